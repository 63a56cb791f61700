//! The list of dispatches for a bucket, with a barrier only where one needs what an earlier one touched.

use baton_ir::{Graph, StateId, Value, sizing::Slots};

use crate::{AttentionMethod, Bucket, Kernel, Source, Variant, Work, fusion};

#[derive(Clone, Debug, PartialEq)]
pub struct Dispatch {
    pub kernel: Kernel,
    /// Whether everything before it must have finished.
    pub waits: bool,
    pub work: Work,
}

pub fn dispatches(graph: &Graph, slots: &Slots, bucket: Bucket, variant: Variant) -> Vec<Dispatch> {
    let mut unfinished = Accesses::default();
    let dispatch = |kernel: Kernel| {
        let own = Accesses::of(&kernel, graph, slots);
        let waits = own.conflicts_with(&unfinished);
        if waits {
            unfinished = Accesses::default();
        }
        unfinished.reads.extend(own.reads);
        unfinished.writes.extend(own.writes);
        Dispatch { work: Work::of(&kernel, graph, bucket), kernel, waits }
    };
    fusion::fuse(graph, &slots.of_value, bucket, variant).into_iter().map(dispatch).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Resource {
    Slot(usize),
    State(StateId),
    Prepared,
    Partials,
}

/// Of memory that changes during a step.
#[derive(Default)]
struct Accesses {
    reads: Vec<Resource>,
    writes: Vec<Resource>,
}

impl Accesses {
    fn of(kernel: &Kernel, graph: &Graph, slots: &Slots) -> Accesses {
        let slot = |value: Value| Resource::Slot(slots.of_value[value.0]);
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        match *kernel {
            Kernel::Embed { result, .. } => writes.push(slot(result)),
            Kernel::Rowwise { source, result, keeps_floats, prepares } => {
                match source {
                    Source::Itself => reads.push(slot(result)),
                    Source::Norm(x, _) | Source::Select(x) => reads.push(slot(x)),
                    Source::Gated { gate: a, up: b, .. } | Source::Add(a, b) => reads.extend([slot(a), slot(b)]),
                    Source::Merge { .. } => reads.push(Resource::Partials),
                }
                writes.extend(keeps_floats.then_some(slot(result)));
                writes.extend(prepares.map(|_| Resource::Prepared));
            }
            Kernel::Matmul { x, ref products, residual, method } => {
                reads.push(method.form(graph.weight(products[0].weight).dtype).map_or(slot(x), |_| Resource::Prepared));
                reads.extend(residual.map(slot));
                writes.extend(products.iter().map(|product| slot(product.result)));
            }
            Kernel::Heads { queries, cache } => {
                if let Some((ops, result)) = queries {
                    reads.push(slot(ops.x));
                    writes.push(slot(result));
                }
                if let Some(cache) = cache {
                    reads.extend([slot(cache.keys.x), slot(cache.values)]);
                    writes.push(Resource::State(cache.state));
                }
            }
            Kernel::Attention { q, state, result, method, .. } => {
                reads.extend([slot(q), Resource::State(state)]);
                let is_split = matches!(method, AttentionMethod::Rows { splits: 2.. });
                writes.push(if is_split { Resource::Partials } else { slot(result) });
            }
        }
        Accesses { reads, writes }
    }

    fn conflicts_with(&self, other: &Accesses) -> bool {
        let overlap = |a: &[Resource], b: &[Resource]| a.iter().any(|resource| b.contains(resource));
        overlap(&self.reads, &other.writes)
            || overlap(&self.writes, &other.writes)
            || overlap(&self.writes, &other.reads)
    }
}
