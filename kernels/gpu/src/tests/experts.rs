//! Layers with experts.

use super::*;

/// As in Qwen3-30B-A3B.
const CHOICE: Choice = Choice { experts: 128, chosen: 8 };

fn layer() -> Graph {
    Workload { experts: Some(CHOICE), width: 2048, ..Workload::TYPICAL }.graph()
}

fn methods(rows: usize, variant: Variant) -> Vec<(&'static str, MatmulMethod)> {
    let method = |dispatch: Dispatch| match dispatch.kernel {
        Kernel::Group { method, .. } => Some(("group", method)),
        Kernel::Experts { method, .. } => Some(("experts", method)),
        _ => None,
    };
    list(&layer(), &[(0, rows)], variant).into_iter().filter_map(method).collect()
}

/// Beside the embedding. Seven are for attention, and then come router, route, gate with up, activation, down, and
/// the sum with the residual.
#[test]
fn a_decode_step_has_13_dispatches_a_layer() {
    assert_eq!(list(&layer(), &[(3000, 1)], DOT).len(), 1 + 13);
}

#[test]
fn pairs_are_grouped_once_unless_there_is_one_row_and_tiles_wait_for_enough_of_them() {
    let grouped = |method| [("group", method), ("experts", method), ("experts", method)];
    assert_eq!(methods(1, MATRIX), [("experts", MatmulMethod::Matvec { rows: 1 }); 2]);
    assert_eq!(methods(2, MATRIX), grouped(MatmulMethod::Matvec { rows: 8 }));
    assert_eq!(methods(64, MATRIX), grouped(MatmulMethod::Matvec { rows: 8 }));
    assert_eq!(methods(65, MATRIX), grouped(MatmulMethod::Cooperative));
    assert_eq!(methods(512, DOT), grouped(MatmulMethod::Tiles));
}

#[test]
fn a_single_row_reads_only_its_own_experts() {
    let read = |rows| -> f64 {
        let list = list(&layer(), &[(0, rows)], DOT).into_iter();
        list.filter(|each| matches!(each.kernel, Kernel::Experts { .. })).map(|each| each.work.bytes).sum()
    };
    let expert = (3 * 512 * Q4K.bytes_for(2048)) as f64;
    assert_eq!([read(1), read(512)], [8.0 * expert, 128.0 * expert]);
}

/// Every way to deal up to 16 pairs to three experts.
#[test]
fn a_launch_covers_the_most_bundles_that_there_can_be_and_no_more() {
    for (rows, size) in [1, 2, 4, 8].into_iter().flat_map(|rows| [2, 3, 8].map(|size| (rows, size))) {
        let pairs: usize = 2 * rows;
        let deals = (0..=pairs).flat_map(|a| (0..=pairs - a).map(move |b| [a, b, pairs - a - b]));
        let most = deals.map(|counts| counts.iter().map(|count| count.div_ceil(size)).sum()).max();
        assert_eq!(Some(Choice { experts: 3, chosen: 2 }.most_bundles(Bucket::of(&batch(&[(0, rows)])), size)), most);
    }
}
