use std::collections::BTreeSet;

use baton_ir::{DType, Graph, Op};
use baton_optable::{Case, cases, check, random_weight, self_test};
use baton_reference::Reference;

fn collect<T: Ord>(pick: impl Fn(&Graph, &Op) -> Option<T>) -> BTreeSet<T> {
    let ops = cases().iter().map(Case::graph).flat_map(|graph| graph.ops.iter().map(move |op| (graph, op)));
    ops.filter_map(|(graph, op)| pick(graph, op)).collect()
}

#[test]
fn every_op_has_a_case() {
    assert_eq!(collect(|_, op| Some(op.name())), Op::NAMES.into());
}

#[test]
fn every_type_is_multiplied_embedded_and_read_as_a_vector() {
    let uses = collect(|graph, op| match *op {
        Op::Matmul { weight, .. } | Op::Embed { table: weight } | Op::RmsNorm { weight, .. } => {
            Some((op.name(), graph.weight(weight).dtype))
        }
        _ => None,
    });
    let all = ["matmul", "embed", "rms_norm"].into_iter().flat_map(|op| DType::ALL.map(|dtype| (op, dtype)));
    assert_eq!(uses, all.collect());
}

#[test]
fn every_cache_type_is_attended_over() {
    let caches = collect(|graph, op| match *op {
        Op::Attention { state, .. } => Some(graph.state(state).dtype),
        _ => None,
    });
    assert_eq!(caches, DType::CACHE.into());
}

#[test]
fn a_name_finds_one_case() {
    assert_eq!(cases().iter().map(Case::name).collect::<BTreeSet<_>>().len(), cases().len());
}

/// NaN fails even against itself, so this also shows that no poisoned page reaches a judged result.
#[test]
fn the_reference_passes() {
    check(&Reference::new()).unwrap();
    self_test(&Reference::new()).unwrap();
}

#[test]
fn random_weights_are_centred_and_keep_the_magnitude_of_an_input() {
    const ROWS: usize = 64;
    const COLS: usize = 1024;
    for dtype in DType::ALL {
        let mut values = vec![0.0; ROWS * COLS];
        baton_quant::dequantize(dtype, &random_weight(dtype, ROWS, COLS, 7), &mut values);
        let row_power = values.iter().map(|value| value * value).sum::<f32>() / ROWS as f32;
        let mean = values.iter().sum::<f32>() / values.len() as f32;
        assert!((0.8..1.3).contains(&row_power) && mean.abs() < 2e-3, "{dtype}: power {row_power}, mean {mean}");
        assert_eq!(random_weight(dtype, 1, COLS, 7), random_weight(dtype, 1, COLS, 7));
        assert_ne!(random_weight(dtype, 1, COLS, 7), random_weight(dtype, 1, COLS, 8));
    }
}
