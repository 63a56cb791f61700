//! The list of dispatches for a bucket, with a barrier only where one needs what an earlier one touched.

use baton_ir::{Graph, RecurrenceId, StateId, Value, sizing::Slots};

use crate::{AttentionMethod, Bucket, Kernel, MatmulMethod, Product, Rule, Source, Variant, Work, fusion};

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
    Recurrence(RecurrenceId),
    Prepared,
    Grouping,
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
        let input = |x: Value, product: &Product, method: MatmulMethod| {
            method.form(graph.weight(product.weight).dtype).map_or(slot(x), |_| Resource::Prepared)
        };
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        match *kernel {
            Kernel::Embed { result, .. } => writes.push(slot(result)),
            Kernel::Rowwise { source, residual, result, keeps_floats, prepares } => {
                match source {
                    Source::Copy(x) | Source::Norm(x, _) | Source::Map(x, _) => reads.push(slot(x.of)),
                    Source::Select(x) => reads.push(slot(x)),
                    Source::Gated { gate, up, .. } => reads.extend([slot(gate.of), slot(up.of)]),
                    Source::Add(a, b) | Source::Combine { x: a, route: b } => reads.extend([slot(a), slot(b)]),
                    Source::Merge { .. } => reads.push(Resource::Partials),
                }
                reads.extend(residual.map(slot));
                writes.extend(keeps_floats.then_some(slot(result)));
                writes.extend(prepares.map(|_| Resource::Prepared));
            }
            Kernel::Matmul { x, ref products, residual, method } => {
                reads.push(input(x, &products[0], method));
                reads.extend(residual.map(slot));
                writes.extend(products.iter().map(|product| slot(product.result)));
            }
            Kernel::Route { logits, result, .. } => {
                reads.push(slot(logits));
                writes.push(slot(result));
            }
            Kernel::Group { route, .. } => {
                reads.push(slot(route));
                writes.push(Resource::Grouping);
            }
            Kernel::Experts { x, route, ref products, method } => {
                reads.push(input(x, &products[0], method));
                reads.push(if method.needs_grouping() { Resource::Grouping } else { slot(route) });
                writes.extend(products.iter().map(|product| slot(product.result)));
            }
            Kernel::Heads { queries, cache } => {
                if let Some((ops, result)) = queries {
                    reads.push(slot(ops.x.of));
                    writes.push(slot(result));
                }
                if let Some(cache) = cache {
                    reads.extend([slot(cache.keys.x.of), slot(cache.values.of)]);
                    writes.push(Resource::State(cache.state));
                }
            }
            Kernel::Convolve { x, state, result, .. } => {
                reads.push(slot(x.of));
                writes.extend([slot(result), Resource::Recurrence(state)]);
            }
            Kernel::Recur { x, decay, rule, state, result } => {
                reads.extend([slot(x), slot(decay.step.of)]);
                if let Rule::Delta { beta, .. } = rule {
                    reads.push(slot(beta.of));
                }
                writes.extend([slot(result), Resource::Recurrence(state)]);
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
