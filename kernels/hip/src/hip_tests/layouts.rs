//! Holds every launch to what the code objects say of their kernels.

use std::collections::{BTreeMap, BTreeSet};

use baton_gpu::{Bucket, Places, Room};
use baton_ir::{Bytes, Capacity, sizing::Layout};
use serde::Deserialize;

use crate::{Code, code, driver::Range, launch};

/// Of the `NT_AMDGPU_METADATA` note, in MessagePack.
#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Kernel>,
}

#[derive(Debug, Deserialize, PartialEq)]
pub(super) struct Kernel {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args")]
    arguments: Vec<Argument>,
    #[serde(rename = ".max_flat_workgroup_size")]
    lanes: usize,
    #[serde(rename = ".wavefront_size")]
    wave: u32,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: usize,
    #[serde(rename = ".size")]
    size: usize,
    #[serde(rename = ".value_kind")]
    kind: String,
}

/// Without the arguments that the runtime adds.
pub(super) fn kernels_of(object: &[u8]) -> BTreeMap<String, Kernel> {
    // A note's type, and its owner's name.
    const MARK: &[u8] = b"\x20\0\0\0AMDGPU\0\0";
    let note = object.windows(MARK.len()).position(|bytes| bytes == MARK).expect("it has metadata") + MARK.len();
    let Metadata { mut kernels } = rmp_serde::from_read(&object[note..]).unwrap();
    kernels.iter_mut().for_each(|kernel| kernel.arguments.retain(|each| !each.kind.starts_with("hidden_")));
    kernels.into_iter().map(|kernel| (kernel.name.clone(), kernel)).collect()
}

/// The op table's graphs in steps of every class use every kernel, so none is left unchecked.
#[test]
fn every_launch_fits_its_kernel_in_every_code_object() {
    let mut of_variant = BTreeMap::new();
    for (target, _) in code::OBJECTS {
        let (kernels, mut used) = (kernels_of(&code::embedded(target).unwrap()), BTreeSet::new());
        for variant in Code::Exact(target).variants(target) {
            for (name, lanes, size) in of_variant.entry(variant.to_string()).or_insert_with(|| launches(variant)).iter()
            {
                let by_value = |offset, size| Argument { offset, size, kind: "by_value".into() };
                let arguments = vec![by_value(0, *size), by_value(*size, size_of::<[u32; 3]>())];
                let expected = Kernel { name: name.clone(), arguments, lanes: *lanes, wave: variant.subgroup };
                assert_eq!(kernels.get(name), Some(&expected), "{target}");
                used.insert(name.clone());
            }
        }
        assert_eq!(used, kernels.into_keys().collect(), "{target}");
    }
}

/// Each one's kernel, lanes and bytes of arguments.
fn launches(variant: baton_gpu::Variant) -> BTreeSet<(String, usize, usize)> {
    let (layout, mut all) = (Layout { scratch: baton_gpu::SCRATCH_RULE, ..Layout::plain() }, BTreeSet::new());
    for graph in baton_optable::cases().iter().map(|case| case.graph()) {
        let capacity = Capacity { rows: 64, selected: 1, context: 1024, pages: vec![1; graph.groups.len()] };
        let room = Room { free: Bytes::MAX, largest_allocation: usize::MAX, keeps_outputs_apart: false };
        let places = Places::allocate(graph, &capacity, &layout, room, |len, _| Ok(Range::made_up(len))).unwrap();
        for (rows, tiles) in [(1, 0), (8, 0), (64, 2)] {
            let each = launch::launches(graph, &places, Bucket { rows, selected: 1, depth: 1024, tiles }, variant);
            all.extend(each.into_iter().map(|(_, each)| (each.kernel, each.lanes, each.arguments.bytes().len())));
        }
    }
    all
}
