use baton_ir::DType;
use baton_quant::{dequantize, quantize};

/// Little-endian f16.
const HALF: [u8; 2] = [0x00, 0x38];
const ONE: [u8; 2] = [0x00, 0x3C];
const TWO: [u8; 2] = [0x00, 0x40];

/// One block that is zero but for `fields`, decoded from an odd address.
fn decoded(dtype: DType, fields: &[(usize, &[u8])]) -> Vec<f32> {
    let mut buffer = vec![0; 1 + dtype.block_bytes()];
    let block = &mut buffer[1..];
    fields.iter().for_each(|(at, bytes)| block[*at..][..bytes.len()].copy_from_slice(bytes));
    let mut values = vec![f32::NAN; dtype.block_len()];
    dequantize(dtype, block, &mut values);
    values
}

/// One block that starts with `first` and goes on with zeros.
fn encoded(dtype: DType, first: &[f32]) -> Vec<u8> {
    let mut values = first.to_vec();
    values.resize(dtype.block_len(), 0.0);
    let mut block = vec![0xAA; dtype.block_bytes()];
    quantize(dtype, &values, &mut block);
    block
}

#[test]
fn floats_have_their_ieee_bits() {
    let forms: [(DType, &[u8]); 3] =
        [(DType::F32, &[0, 0, 0xC0, 0xBF]), (DType::F16, &[0, 0xBE]), (DType::BF16, &[0xC0, 0xBF])];
    for (dtype, bytes) in forms {
        assert_eq!(decoded(dtype, &[(0, bytes)]), [-1.5]);
        assert_eq!(encoded(dtype, &[-1.5]), bytes);
    }
}

#[test]
fn a_long_row_of_small_integers_survives_each_float_type() {
    let values: Vec<f32> = (-150..151i16).map(f32::from).collect();
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let (mut bytes, mut back) = (vec![0; dtype.bytes_for(values.len())], vec![0.0; values.len()]);
        quantize(dtype, &values, &mut bytes);
        dequantize(dtype, &bytes, &mut back);
        assert_eq!(back, values, "{dtype}");
    }
}

#[test]
fn small_blocks_decode_by_their_layout() {
    let pick = |values: Vec<f32>| [values[0], values[1], values[17]];
    let (nibbles, bit_17): (&[u8], &[u8]) = (&[0, 0xA3], &[0, 0, 0b10, 0]);
    assert_eq!(pick(decoded(DType::Q8_0, &[(0, &HALF), (3, &[0x80]), (19, &[7])])), [0.0, -64.0, 3.5]);
    assert_eq!(pick(decoded(DType::Q4_0, &[(0, &TWO), (2, nibbles)])), [-16.0, -10.0, 4.0]);
    assert_eq!(pick(decoded(DType::Q4_1, &[(0, &TWO), (2, &HALF), (4, nibbles)])), [0.5, 6.5, 20.5]);
    assert_eq!(pick(decoded(DType::Q5_0, &[(0, &TWO), (2, bit_17), (6, nibbles)])), [-32.0, -26.0, 20.0]);
    assert_eq!(pick(decoded(DType::Q5_1, &[(0, &TWO), (2, &HALF), (4, bit_17), (8, nibbles)])), [0.5, 6.5, 52.5]);
}

#[test]
fn super_blocks_decode_by_their_layout() {
    // Group 1 has the factors 3 and 2. Group 5 has 0x15 and 0x27, which borrow the top bits of group 1's bytes.
    let header = [TWO, HALF, [0, 0x43], [0, 0], [0, 0x82], [0, 0], [0, 0x75], [0, 0]].concat();
    let q4 = decoded(DType::Q4K, &[(0, &header), (16, &[0x90]), (16 + 64, &[0x40])]);
    assert_eq!([q4[32], q4[160]], [2.0 * 3.0 * 9.0 - 0.5 * 2.0, 2.0 * 21.0 * 4.0 - 0.5 * 39.0]);
    let q5 = decoded(DType::Q5K, &[(0, &header), (16, &[1 << 5]), (48, &[0x90]), (48 + 64, &[0x40])]);
    assert_eq!([q5[32], q5[160]], [q4[32], 2.0 * 21.0 * 20.0 - 0.5 * 39.0]);

    // Value 241 is in the last run of the second half, and in the last group.
    let q6 = decoded(DType::Q6K, &[(96 + 17, &[0x50]), (160 + 17, &[0b1100_0000]), (207, &[0xFD]), (208, &HALF)]);
    assert_eq!([q6[0], q6[240], q6[241]], [0.0, 0.5 * -3.0 * -32.0, 0.5 * -3.0 * 21.0]);
}

#[test]
fn q8_0_rounds_halves_away_from_zero() {
    assert_eq!(encoded(DType::Q8_0, &[-127.0, 0.5, -2.5, 2.4])[..7], [ONE[0], ONE[1], 0x81, 1, 0xFD, 2, 0]);
}

#[test]
fn q4_0_gives_the_first_extreme_the_lowest_code_and_clips_its_opposite() {
    assert_eq!(encoded(DType::Q4_0, &[-8.0, 8.0, -0.5, 0.5])[..6], [ONE[0], ONE[1], 0x80, 0x8F, 0x88, 0x89]);
}

#[test]
fn a_block_of_zeros_stays_zero() {
    for dtype in [DType::Q8_0, DType::Q4_0] {
        assert_eq!(decoded(dtype, &[(0, &encoded(dtype, &[]))]), [0.0; 32]);
    }
}

#[test]
#[should_panic(expected = "q6_k can be read but not written")]
fn a_type_that_is_only_read_is_not_written() {
    encoded(DType::Q6K, &[]);
}

#[test]
#[should_panic(expected = "34 bytes of q8_0 don't hold 64 values")]
fn lengths_must_agree() {
    dequantize(DType::Q8_0, &[0; 34], &mut [0.0; 64]);
}
