//! The kernels against `reference`.

use baton_gpu::{Pacer, Tuning, Variant, Work};
use baton_ir::{Backend, Op};
use baton_optable::{Case, Failures};
use baton_reference::Reference;

use super::{adapter, open};
use crate::Vulkan;

fn has_matmul(case: &Case) -> bool {
    case.graph().ops.iter().any(|op| matches!(op, Op::Matmul { .. }))
}

fn case(name: &str) -> &'static Case {
    baton_optable::cases().iter().find(|case| case.name() == name).expect(name)
}

/// `.ci/vulkan` reads the lines that this prints.
fn check(part: &str, includes: impl Fn(Variant, &Case) -> bool) {
    let vulkan = open(&adapter());
    for &variant in &vulkan.gpu.adapter.variants {
        let backend = vulkan.with(Tuning::only(variant));
        let cases: Vec<_> = baton_optable::cases().iter().filter(|case| includes(variant, case)).collect();
        let failures: Vec<_> = cases.iter().filter_map(|case| case.check(&backend).err()).collect();
        assert!(failures.is_empty(), "{variant}: {:?}", Failures(failures));
        if !cases.is_empty() {
            println!("{variant} passed {} cases {part}", cases.len());
        }
    }
}

#[test]
#[ignore = "needs a Vulkan device"]
fn every_variant_passes_the_cases_with_a_matmul() {
    check("with a matmul", |_, case| has_matmul(case));
}

/// A wide variant differs from its narrow twin only in its matmuls, so here it would run the same pipelines.
#[test]
#[ignore = "needs a Vulkan device"]
fn every_variant_passes_the_other_cases() {
    check("without a matmul", |variant, case| !variant.wide && !has_matmul(case));
}

/// The results are near 1. Activations of 8 bits would move them by about 5e-3, and those of 15 by 4e-5.
#[test]
#[ignore = "needs a Vulkan device"]
fn a_single_row_keeps_more_than_8_bits() {
    let vulkan = open(&adapter());
    for name in ["matmul q8_0 21x288 with bias", "matmul q4_k 21x512 with bias", "matmul q6_k 21x512 with bias"] {
        let first_step = |backend: &dyn Backend| case(name).outputs(backend).unwrap().swap_remove(0);
        let (found, expected) = (first_step(&vulkan), first_step(&Reference::new()));
        assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 5e-4), "{name}: {found:?}, {expected:?}");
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
        let case = case(name);
        case.check(&paced).unwrap();
        assert!(case.outputs(&paced).unwrap() == case.outputs(&plain).unwrap(), "{name}");
    }
}
