//! What goes wrong with cards in the field.

use ash::vk;
use baton_gpu::{Repeating, StepClass, Workload, tuner};
use baton_ir::{
    Backend, BackendError, Batch, Bytes, Capacity, DType, GraphBuilder, GroupId, PageCopy, PageId, Span, State,
    StateKind, Weight,
};

use super::{adapter, open};
use crate::{Vulkan, arena::Arena};

/// The table is 7 MiB and the cache 10, and each passes through staging in more than one go.
#[test]
#[ignore = "needs a Vulkan device"]
fn tensors_beyond_the_largest_allocation_are_split() {
    const WIDTH: usize = 64;
    let table = Weight { name: "table".into(), dtype: DType::F32, rows: 28_003, cols: WIDTH };
    let bias = Weight { name: "bias".into(), rows: 1, cols: table.rows, ..table.clone() };
    let state = State { group: GroupId(0), dtype: DType::F32, kv_heads: 1, key_dim: WIDTH, value_dim: WIDTH };
    let mut g = GraphBuilder::new(&[StateKind::FullAttention]);
    let x = g.embed(&table);
    let h = g.attention([x; 3], state, 1.0);
    let first = g.matmul(x, &Weight { name: "other".into(), ..table.clone() }, None);
    let second = g.matmul(h, &table, Some(&bias));
    let sum = g.add(first, second);
    let graph = g.finish(&[sum]).unwrap();
    let draw = |weight: &Weight| baton_optable::random_weight(weight.dtype, weight.rows, weight.cols, 1);
    let weights: Vec<_> = graph.weights.iter().map(draw).collect();

    let outputs = |vulkan: Vulkan| {
        let capacity = Capacity { rows: 2, selected: 0, context: 32, pages: vec![640] };
        let mut program = vulkan.load(&graph, &capacity, &(&graph, weights.as_slice())).unwrap();
        let copy = PageCopy { group: GroupId(0), from: PageId(639), to: PageId(1) };
        let steps = [(vec![], 0, 639), (vec![copy], 2, 1)].map(|(copies, start, page)| {
            let span = Span { tokens: vec![28_002, 5], start, tables: vec![vec![PageId(page)]], selected: 0 };
            program.run(&Batch { copies, spans: vec![span] }, &[]).unwrap();
            program.output(0).to_vec()
        });
        (steps, program.allocated())
    };
    let mut small = adapter();
    (small.largest_allocation, small.is_unified) = (Bytes::mib(6).0, false);
    assert!(outputs(open(&small)) == outputs(open(&adapter())));
}

#[test]
#[ignore = "needs a Vulkan device"]
fn more_than_the_budget_is_refused_before_anything_is_allocated() {
    let (vulkan, graph) = (open(&adapter()), Workload::TINY.graph());
    let pages = vulkan.memory().unwrap().total.0 as usize / (32 * graph.states[0].token_bytes()) + 1;
    let loaded =
        vulkan.load(&graph, &Capacity { pages: vec![pages], ..Workload::TINY.capacity(1) }, &Repeating(&graph));
    assert!(matches!(loaded, Err(BackendError::OutOfMemory(_))));
}

#[test]
#[ignore = "needs a Vulkan device"]
fn each_allocation_on_a_card_is_timed_beside_the_yardstick() {
    let mut card = adapter();
    (card.largest_allocation, card.is_unified) = (Bytes::mib(16).0, false);
    let (vulkan, graph) = (open(&card), Workload::TINY.graph());
    let pages = Bytes::mib(40).0 as usize / (32 * graph.states[0].token_bytes());
    let capacity = Capacity { pages: vec![pages], ..Workload::TINY.capacity(1) };
    let arena = Arena::allocate(&vulkan.gpu, &graph, &capacity, &vulkan.device.layout).unwrap();
    let readings = vulkan.yardstick.as_ref().unwrap().read(&vulkan.gpu, &arena).unwrap();
    assert!(readings.iter().map(|reading| reading.size).sum::<Bytes>() >= Bytes::mib(40), "{readings:?}");
    assert!(readings.iter().all(|reading| !reading.own.is_zero() && !reading.yardstick.is_zero()), "{readings:?}");
}

/// No driver loses a device on request, so this one is given up as it would be after a failed wait.
#[test]
#[ignore = "needs a Vulkan device"]
fn a_lost_device_fails_its_steps_and_loads() {
    let vulkan = open(&adapter());
    let mut program = Workload::TINY.warm_up(&vulkan, 1).unwrap();
    vulkan.gpu.lose(vk::Result::ERROR_DEVICE_LOST);
    let errors = [program.run(&Workload::TINY.batch(1), &[]).err(), Workload::TINY.warm_up(&vulkan, 1).err()];
    for error in errors.map(|error| error.unwrap().to_string()) {
        assert!(error.contains("was lost (ERROR_DEVICE_LOST)") && error.contains("help: restart"), "{error}");
    }
}

#[test]
#[ignore = "needs a Vulkan device"]
fn a_variant_can_be_timed() {
    let vulkan = open(&adapter());
    let time = tuner::time(&vulkan, StepClass::Decode, Workload::TINY).unwrap();
    assert!(!time.is_zero() && time.as_secs() < 60, "{time:?}");
}
