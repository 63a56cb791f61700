//! The backend as a whole, on every path that this processor has.

use std::{sync::Arc, thread};

use baton_ir::{
    Backend, BackendError, Batch, Capacity, DType, Graph, GraphBuilder, GroupId, PAGE_TOKENS, PageId, Program, Span,
    State, StateKind, Weight,
};
use baton_optable::random_weight;

use crate::{Cpu, Path, simd::portable::Portable};

const WIDTH: usize = 256;

fn paths(threads: usize) -> Vec<Cpu> {
    Path::available().into_iter().map(|path| Cpu::with_path(threads, path).unwrap()).collect()
}

fn fastest(threads: usize) -> Cpu {
    paths(threads).pop().unwrap()
}

fn assert_matches_reference(cpu: &Cpu) {
    if let Err(failures) = baton_optable::check(cpu) {
        panic!("{}: {failures}", cpu.device().description);
    }
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn random_rows(rows: usize) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(&random_weight(DType::F32, rows * WIDTH, 1, 7))
}

/// A graph with one input of `WIDTH`, and its weights.
struct Model(Graph, Vec<Vec<u8>>);

impl Model {
    fn matmul(dtype: DType) -> Model {
        let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
        let x = g.input(WIDTH);
        let y = g.matmul(x, &Weight { name: "projection".into(), dtype, rows: 40, cols: WIDTH }, None);
        Model(g.finish(&[y]).unwrap(), vec![random_weight(dtype, 40, WIDTH, 1)])
    }

    /// Two query heads on one KV head.
    fn attention(dtype: DType) -> Model {
        let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
        let x = g.input(WIDTH);
        let [q, kv] = [64, 32]
            .map(|rows| g.matmul(x, &Weight { name: rows.to_string(), dtype: DType::F32, rows, cols: WIDTH }, None));
        let y =
            g.attention([q, kv, kv], State { group: GroupId(0), dtype, kv_heads: 1, key_dim: 32, value_dim: 32 }, 0.2);
        Model(g.finish(&[y]).unwrap(), [64, 32].map(|rows| random_weight(DType::F32, rows, WIDTH, 2)).into())
    }

    fn all() -> impl Iterator<Item = Model> {
        DType::ALL.map(Model::matmul).into_iter().chain(DType::CACHE.map(Model::attention))
    }

    fn load(&self, cpu: &Cpu, rows: usize) -> Result<Box<dyn Program>, BackendError> {
        let capacity = Capacity { rows, selected: 0, context: rows, pages: vec![rows.div_ceil(PAGE_TOKENS)] };
        cpu.load(&self.0, &capacity, &(&self.0, self.1.as_slice()))
    }

    /// Runs `input` as one sequence, in steps of these many rows.
    fn run(&self, cpu: &Cpu, input: &[f32], steps: &[usize]) -> Vec<f32> {
        let rows = input.len() / WIDTH;
        let mut program = self.load(cpu, rows).unwrap();
        let table: Vec<_> = (0..rows.div_ceil(PAGE_TOKENS) as u32).map(PageId).collect();
        let (mut start, mut outputs) = (0, Vec::new());
        for &count in steps {
            let span = Span { tokens: vec![0; count], start, tables: vec![table.clone()], selected: 0 };
            let batch = Batch { copies: vec![], spans: vec![span] };
            program.run(&batch, &[&input[start * WIDTH..][..count * WIDTH]]).unwrap();
            outputs.extend(program.output(0));
            start += count;
        }
        outputs
    }
}

#[test]
fn every_path_matches_the_reference() {
    paths(2).iter().for_each(assert_matches_reference);
}

#[test]
fn sixteen_lanes_match_the_reference() {
    assert_matches_reference(&Cpu::with_kernels(1, "16 lanes", Arc::new(Portable::<16>)).unwrap());
}

#[cfg(target_arch = "aarch64")]
#[test]
fn neon_without_sdot_matches_the_reference() {
    let kernels = Arc::new(crate::simd::neon::Neon::<false>::detect().unwrap());
    baton_optable::self_test(&Cpu::with_kernels(1, "neon", kernels).unwrap()).unwrap();
}

#[test]
fn the_thread_count_changes_no_bit() {
    let (one, three) = (fastest(1), fastest(3));
    for case in baton_optable::cases() {
        let [one, three] = [&one, &three].map(|cpu| bits(&case.outputs(cpu).unwrap().concat()));
        assert!(one == three, "{}", case.name());
    }
}

/// The last steps are past the first segment, and few enough rows that attention is split between the threads.
#[test]
fn the_batch_around_a_row_changes_no_bit() {
    let (cpu, input) = (fastest(2), random_rows(530));
    for (index, model) in Model::all().enumerate() {
        let pieces = model.run(&cpu, &input, &[1, 2, 3, 8, 17, 257, 220, 7, 1, 14]);
        assert!(bits(&pieces) == bits(&model.run(&cpu, &input, &[530])), "model {index}");
    }
}

#[test]
fn a_row_that_is_not_finite_spoils_its_result_and_no_earlier_one() {
    for cpu in paths(1) {
        for (index, model) in Model::all().enumerate() {
            for poison in [f32::NAN, f32::NEG_INFINITY] {
                let mut input = random_rows(3);
                input[2 * WIDTH + 37] = poison;
                let output = model.run(&cpu, &input, &[3]);
                let (earlier, last) = output.split_at(output.len() / 3 * 2);
                assert!(earlier.iter().all(|value| value.is_finite()), "model {index}");
                assert!(!last.iter().any(|value| value.is_finite()), "model {index}");
            }
        }
    }
}

#[test]
fn a_nan_survives_in_every_type_of_cache() {
    let mut input = random_rows(2);
    input[5] = f32::NAN;
    for dtype in DType::CACHE {
        let output = Model::attention(dtype).run(&fastest(1), &input, &[1, 1]);
        assert!(output.iter().all(|value| value.is_nan()), "{dtype}");
    }
}

/// With 0x3C in every other byte the scales stay finite, and the rest are the largest or the most negative codes.
#[test]
fn extreme_codes_overflow_no_integer_sum() {
    for (cpu, byte) in paths(1).iter().flat_map(|cpu| [(cpu, 0xFF), (cpu, 0x80)]) {
        for dtype in DType::ALL.into_iter().filter(|dtype| dtype.block_len() > 1) {
            let mut model = Model::matmul(dtype);
            for block in model.1[0].chunks_exact_mut(dtype.block_bytes()) {
                block.fill(byte);
                let scales = if dtype == DType::Q6K { &mut block[208..] } else { &mut block[..4] };
                scales.iter_mut().skip(1).step_by(2).for_each(|high| *high = 0x3C);
            }
            let mut row = [0.0; WIDTH];
            baton_quant::dequantize(dtype, &model.1[0][..dtype.bytes_for(WIDTH)], &mut row);
            let (found, expected) = (model.run(cpu, &[1.0; WIDTH], &[1])[0], row.iter().sum::<f32>());
            assert!((found / expected - 1.0).abs() < 1e-4, "{dtype}: {found} is not {expected}");
        }
    }
}

#[test]
fn programs_of_one_backend_take_turns() {
    let (cpu, input, model) = (fastest(2), random_rows(40), Model::matmul(DType::Q4K));
    let alone = model.run(&cpu, &input, &[40]);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(model.run(&cpu, &input, &[2; 20]), alone));
        }
    });
}

#[test]
fn a_load_that_cannot_succeed_says_why() {
    let (cpu, mut model) = (fastest(1), Model::matmul(DType::Q8_0));
    assert!(matches!(model.load(&cpu, 1 << 50), Err(BackendError::OutOfMemory(_))));
    model.1[0].pop();
    assert!(matches!(model.load(&cpu, 1), Err(BackendError::Weight { name, .. }) if name == "projection"));
    assert!(Cpu::with_path(0, Path::Portable).is_err_and(|error| error.to_string().contains("--threads")));
}
