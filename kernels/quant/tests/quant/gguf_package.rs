use std::{
    env,
    io::Write,
    process::{Command, Stdio},
};

use baton_ir::DType;
use baton_quant::{WRITABLE, dequantize, quantize};
use fastrand::Rng;

const LEN: usize = 256 * 512;

fn peer(direction: &str, dtype: DType, input: &[u8]) -> Vec<u8> {
    let python = env::var_os("BATON_TEST_PYTHON").expect("BATON_TEST_PYTHON names a Python with the gguf package");
    let mut child = Command::new(python)
        .args(["-c", include_str!("gguf_peer.py"), direction, &dtype.id().to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("BATON_TEST_PYTHON can be run");
    let sent = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    assert!(sent.is_ok() && output.status.success(), "the gguf package could not {direction} {dtype}");
    output.stdout
}

/// Blocks of many magnitudes. Some are zero, and some lie on a grid that makes ties in rounding and in magnitude.
fn awkward_values(rng: &mut Rng) -> Vec<f32> {
    let mut values = vec![0.0; LEN];
    for block in values.chunks_mut(32) {
        let magnitude = 2f32.powi(rng.i32(-24..10));
        match rng.u8(..8) {
            0 => {}
            1 => block.fill_with(|| magnitude * f32::from(rng.i8(-16..=16))),
            2 => {
                block.fill_with(|| magnitude * f32::from(rng.i16(-254..=254)));
                block[rng.usize(..32)] = magnitude * 254.0;
            }
            _ => block.fill_with(|| magnitude * (rng.f32() - 0.5)),
        }
    }
    values
}

#[test]
#[ignore = "needs BATON_TEST_PYTHON, a Python with the gguf package"]
fn random_bytes_of_every_type_decode_to_the_same_bits() {
    for dtype in DType::ALL {
        let mut bytes = vec![0; dtype.bytes_for(LEN)];
        Rng::with_seed(dtype.id().into()).fill(&mut bytes);
        let mut ours = vec![0.0; LEN];
        dequantize(dtype, &bytes, &mut ours);
        let theirs: Vec<f32> = bytemuck::pod_collect_to_vec(&peer("dequantize", dtype, &bytes));
        assert_eq!(theirs.len(), LEN);
        for (index, (ours, theirs)) in ours.into_iter().zip(theirs).enumerate() {
            let same = ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan());
            assert!(same, "{dtype}, value {index}: {ours} in place of {theirs}");
        }
    }
}

#[test]
#[ignore = "needs BATON_TEST_PYTHON, a Python with the gguf package"]
fn every_writable_type_encodes_to_the_same_bytes() {
    let values = awkward_values(&mut Rng::with_seed(1));
    for dtype in WRITABLE {
        let mut ours = vec![0; dtype.bytes_for(LEN)];
        quantize(dtype, &values, &mut ours);
        let theirs = peer("quantize", dtype, bytemuck::cast_slice(&values));
        assert_eq!(theirs.len(), ours.len());
        for (index, (ours, theirs)) in
            ours.chunks(dtype.block_bytes()).zip(theirs.chunks(dtype.block_bytes())).enumerate()
        {
            assert_eq!(ours, theirs, "{dtype}, block {index}");
        }
    }
}
