mod experts;
mod slices;

use std::time::Duration;

use baton_ir::{
    Activation, Batch, Capacity,
    DType::{self, F16, F32, Q4K, Q5_0, Q5K, Q6K, Q8_0},
    Graph, GraphBuilder, GroupId, PageId, Pairing, Rotary, Span, State, StateKind, Weight,
    sizing::Slots,
};

use crate::*;

const DOT: Variant = Variant { subgroup: 32, fragment: None, wide: false, shared_bytes: 64 << 10 };
const MATRIX: Variant = Variant { fragment: Some(16), ..DOT };
const WIDTH: usize = 4096;

/// The types of q, k, v, gate, up and down. The attention's output has that of q.
type Mix = [DType; 6];
/// The layers to which llama.cpp gives more bits. The others have one type.
const Q4_K_M: Mix = [Q4K, Q4K, Q6K, Q4K, Q4K, Q6K];
/// The same where the width is no multiple of 256, as in SmolLM2.
const NARROW_Q4_K_M: Mix = [Q5_0, Q5_0, Q8_0, Q5_0, Q5_0, Q6K];

/// Layers of Qwen3-8B.
fn layers(count: usize, [q_type, k_type, v_type, gate_type, up_type, down_type]: Mix) -> Graph {
    let rotary = Rotary { head_dim: 128, pairing: Pairing::Halves, frequencies: vec![0.5; 64], magnitude: 1.0 };
    let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
    let mut x = g.input(WIDTH);
    for layer in 0..count {
        let weight = |name: &str, dtype, rows, cols| Weight { name: format!("{layer}.{name}"), dtype, rows, cols };
        let h = g.rms_norm(x, &weight("norm", F32, 1, WIDTH), 1e-6);
        let [q, k, v] = [("q", q_type, WIDTH), ("k", k_type, 1024), ("v", v_type, 1024)]
            .map(|(name, dtype, rows)| g.matmul(h, &weight(name, dtype, rows, WIDTH), None));
        let [q, k] = [q, k].map(|x| g.rms_norm(x, &weight("head_norm", F32, 1, 128), 1e-6));
        let [q, k] = [q, k].map(|x| g.rotary(x, &rotary));
        let state = State { group: GroupId(0), dtype: F16, kv_heads: 8, key_dim: 128, value_dim: 128 };
        let h = g.attention([q, k, v], state, 0.1);
        let h = g.matmul(h, &weight("out", q_type, WIDTH, WIDTH), None);
        x = g.add(x, h);
        let h = g.rms_norm(x, &weight("norm", F32, 1, WIDTH), 1e-6);
        let [gate, up] = [("gate", gate_type), ("up", up_type)]
            .map(|(name, dtype)| g.matmul(h, &weight(name, dtype, 12288, WIDTH), None));
        let h = g.gated(gate, up, Activation::Silu);
        let h = g.matmul(h, &weight("down", down_type, WIDTH, 12288), None);
        x = g.add(x, h);
    }
    g.finish(&[x]).unwrap()
}

fn batch(spans: &[(usize, usize)]) -> Batch {
    let span = |&(start, rows): &(usize, usize)| Span { tokens: vec![7; rows], start, tables: vec![], selected: 1 };
    Batch { copies: vec![], spans: spans.iter().map(span).collect() }
}

fn list(graph: &Graph, spans: &[(usize, usize)], variant: Variant) -> Vec<Dispatch> {
    let capacity = Capacity { rows: 512, selected: 8, context: 1 << 17, pages: vec![4096] };
    dispatches(graph, &Slots::assign(graph, &capacity), Bucket::of(&batch(spans)), variant)
}

/// The most, over a short context, a long one and eight streams.
fn decode_dispatches_a_layer(mix: Mix) -> usize {
    const LAYERS: usize = 6;
    let count = |spans: &[(usize, usize)]| list(&layers(LAYERS, mix), spans, MATRIX).len().div_ceil(LAYERS);
    count(&[(5, 1)]).max(count(&[(100_000, 1)])).max(count(&[(3000, 1); 8]))
}

#[test]
fn a_dense_decode_step_has_at_most_12_dispatches_a_layer() {
    let mixes = [[Q5K; 6], Q4_K_M, NARROW_Q4_K_M, [F16, F16, Q6K, F16, F16, Q6K], [Q4K, Q5K, Q6K, Q4K, Q4K, Q6K]];
    assert_eq!(mixes.map(decode_dispatches_a_layer), [10, 11, 11, 11, 12]);
}

#[test]
fn three_types_among_q_k_and_v_and_two_in_gate_and_up_take_13() {
    assert_eq!(decode_dispatches_a_layer([Q4K, Q5K, Q6K, Q4K, Q5K, Q6K]), 13);
}

#[test]
fn a_step_without_rows_has_no_dispatch() {
    assert_eq!(list(&layers(2, Q4_K_M), &[], DOT), []);
}

#[test]
fn only_matmuls_on_one_input_run_without_a_barrier_between_them() {
    let waits: Vec<bool> = list(&layers(1, Q4_K_M), &[(900, 1)], DOT).iter().map(|each| each.waits).collect();
    assert_eq!(waits, [false, true, false, true, true, true, true, true, true, true, true]);
}

#[test]
fn a_kernel_waits_before_it_overwrites_what_another_reads() {
    let mut g = GraphBuilder::new(&[]);
    let inputs = [g.input(256), g.input(256)];
    let results = inputs.map(|x| g.matmul(x, &Weight { name: "w".into(), dtype: Q4K, rows: 8, cols: 256 }, None));
    let list = list(&g.finish(&results).unwrap(), &[(0, 1)], DOT);
    assert!(matches!(list[2], Dispatch { kernel: Kernel::Rowwise { source: Source::Copy(_), .. }, waits: true, .. }));
}

#[test]
fn attention_follows_the_shape_of_the_step() {
    let graph = layers(1, [Q4K; 6]);
    let method = |spans: &[(usize, usize)], variant| {
        list(&graph, spans, variant).into_iter().find_map(|dispatch| match dispatch.kernel {
            Kernel::Attention { method, .. } => Some(method),
            _ => None,
        })
    };
    assert_eq!(method(&[(10, 1)], DOT), Some(AttentionMethod::Rows { splits: 1 }));
    assert_eq!(method(&[(129_000, 1)], DOT), Some(AttentionMethod::Rows { splits: 64 }));
    assert_eq!(method(&[(4000, 1); 16], MATRIX), Some(AttentionMethod::Rows { splits: 4 }));
    assert_eq!(method(&[(0, 100), (50, 1)], DOT), Some(AttentionMethod::Tiles));
    assert_eq!(method(&[(0, 100)], MATRIX), Some(AttentionMethod::Cooperative));
}

#[test]
fn no_submission_of_a_deep_prompt_passes_the_limit() {
    let (mut pacer, mut submissions) = (Pacer::default(), vec![0.0]);
    for Dispatch { work, .. } in list(&layers(4, Q4_K_M), &[(129_000, 512)], DOT) {
        let slices = pacer.slices(work);
        for _ in 0..slices {
            if pacer.overflows(work, slices) {
                submissions.push(0.0);
            }
            *submissions.last_mut().unwrap() += work.operations / slices as f64;
        }
    }
    // One attention alone is 512 rows x 131,072 positions x 32 heads x 128 x 4 operations.
    assert!(submissions.iter().sum::<f64>() > 4.0 * 1.09e12);
    assert!(submissions.iter().all(|&operations| operations <= 1.001e11), "{submissions:?}");
}

#[test]
fn a_step_table_has_its_documented_layout() {
    let mut batch = batch(&[(31, 2), (0, 1)]);
    batch.spans[0].tables = vec![[4, 9, 77].map(PageId).into()];
    batch.spans[1].tables = vec![vec![PageId(2)]];
    let entries = [[7, 31, 28, 2, 1, 0, 2, 2], [7, 32, 28, 2, 2, 2, 1, 1], [7, 0, 30, 1, 0, 0, 0, 0]].concat();
    assert_eq!(StepTable::default().describe(&batch, 1), [&[3, 2, 2, 0], &entries[..], &[4, 9, 2]].concat());
}

#[test]
fn only_the_first_tile_of_a_sequence_has_its_rows_and_a_recurrent_table_is_padded() {
    let mut batch = batch(&[(0, 40)]);
    batch.spans[0].tables = vec![vec![PageId(5)], [4, 9].map(PageId).into()];
    let mut table = StepTable::default();
    let words = table.describe(&batch, 2);
    assert_eq!([&words[9..12], &words[17..20], &words[4 + 40 * 8..]], [&[0, 32, 40][..], &[32, 8, 0], &[5, 0, 4, 9]]);
}

#[test]
fn attention_in_a_window_does_no_more_at_depth() {
    let mut g = GraphBuilder::new(&[StateKind::Window { tokens: 1024 }]);
    let x = g.input(128);
    let y =
        g.attention([x; 3], State { group: GroupId(0), dtype: F16, kv_heads: 1, key_dim: 128, value_dim: 128 }, 0.1);
    let graph = g.finish(&[y]).unwrap();
    for rows in [1, 200] {
        assert_eq!(list(&graph, &[(1500, rows)], DOT), list(&graph, &[(129_000, rows)], DOT));
    }
}

#[test]
fn each_codebook_lies_where_its_offset_says() {
    use baton_quant::codebooks::{IQ2_S, IQ3_S};
    let bytes = codebooks::bytes();
    let at = |dtype, skipped: usize| bytes[codebooks::offset(dtype).unwrap() + skipped..][..4].to_vec();
    assert_eq!(bytes.len(), codebooks::BYTES);
    assert_eq!(at(DType::MXFP4, 4 * 0x97), [12, 0, 255, 0]);
    assert_eq!(at(DType::IQ2S, 8 * 1023), IQ2_S[1023].map(i8::cast_unsigned)[..4]);
    assert_eq!(at(DType::IQ3S, 4 * 511), IQ3_S[511].map(i8::cast_unsigned));
    assert_eq!(codebooks::offset(Q4K), None);
}

#[test]
fn the_fastest_variant_that_passes_is_chosen() {
    let [broken, slow] = [8, 64].map(|subgroup| Variant { subgroup, ..DOT });
    let variants = [slow, DOT, MATRIX, broken];
    let time = |variant: Variant, class| match variant {
        MATRIX if class == StepClass::Prompt => Some(Duration::from_millis(10)),
        MATRIX => None,
        _ => Some(Duration::from_millis(variant.subgroup.into())),
    };
    let mut tested = Vec::new();
    let passes = |variant| {
        tested.push(variant);
        variant != broken
    };
    let tuning = Tuning::choose(&variants, time, passes).unwrap();
    assert_eq!(tuning.to_string(), "wave32-dot/wave32-dot/wave32-matrix");
    assert_eq!(tested, [broken, DOT, MATRIX]);
    assert_eq!(Tuning::parse(&tuning.to_string(), &variants), Some(tuning));
    assert_eq!(Tuning::parse("wave32-matrix", &[DOT]), None);
    assert_eq!(Tuning::choose(&variants, time, |_| false), None);
}
