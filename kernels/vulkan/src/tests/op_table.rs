//! The kernels against `reference`.

use baton_gpu::{Pacer, Tuning, Work};
use baton_ir::Op;
use baton_optable::{Case, Failures};

use super::{adapter, open};
use crate::Vulkan;

/// A wide variant differs from its narrow twin only in its matmuls, so it skips the cases that have none.
#[test]
#[ignore = "needs a Vulkan device"]
fn every_variant_passes_the_op_table() {
    let vulkan = open(&adapter());
    let has_matmul = |case: &Case| case.graph().ops.iter().any(|op| matches!(op, Op::Matmul { .. }));
    for &variant in &vulkan.gpu.adapter.variants {
        let backend = vulkan.with(Tuning::only(variant));
        let cases = baton_optable::cases().iter().filter(|case| !variant.wide || has_matmul(case));
        let failures: Vec<_> = cases.filter_map(|case| case.check(&backend).err()).collect();
        assert!(failures.is_empty(), "{variant}: {:?}", Failures(failures));
        println!("passed: {variant}");
    }
}

/// A device with unified memory can play a card, so staging is tested without one.
#[test]
#[ignore = "needs a Vulkan device"]
fn staging_and_small_submissions_change_no_bit() {
    let (mut card, plain) = (adapter(), open(&adapter()));
    card.is_unified = false;
    let paced = Vulkan { pacer: Pacer::new(Work { bytes: 2e4, operations: 2e5 }), ..open(&card) };
    for name in ["Qwen3 model in q8_0 and q8_0", "attention f16 short, 1x2 heads of 32/32", "select_rows, width 5"] {
        let case = baton_optable::cases().iter().find(|case| case.name() == name).expect(name);
        case.check(&paced).unwrap();
        assert!(case.outputs(&paced).unwrap() == case.outputs(&plain).unwrap(), "{name}");
    }
}
