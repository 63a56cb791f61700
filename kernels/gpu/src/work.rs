//! How much a kernel does, and how much of that may go in one submission.
//!
//! A driver resets a card whose submission runs too long: after 2 seconds on Windows.

use std::{fmt::Display, time::Duration};

use baton_ir::{BackendError, Graph, Value};

use crate::{Bucket, Choice, Kernel, Source};

/// Either takes about a fifth of a second on a small integrated GPU, and milliseconds on a large card.
const SUBMISSION: Work = Work { bytes: 4e9, operations: 1e11 };

/// A submission is meant to take a fraction of a second. One that takes this long will never end.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// For a card whose submission failed or never ended.
pub fn lost(card: &dyn Display, cause: &str) -> BackendError {
    BackendError::Device(format!(
        "{card} was lost ({cause}): it hung, was reset or was removed\nhelp: restart Baton on this machine; if it \
         happens again, look in the system's log and update the driver"
    ))
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// The least that it must read from memory.
    pub bytes: f64,
    /// A multiply-add is two.
    pub operations: f64,
}

impl Work {
    /// For the largest step of the bucket.
    pub(crate) fn of(kernel: &Kernel, graph: &Graph, bucket: Bucket) -> Work {
        let rows = |value: Value| bucket.count(graph.shape(value).rows) as f64;
        let elements = |value: Value| rows(value) * graph.shape(value).width as f64;
        let streaming = |elements: f64| Work { bytes: elements * size_of::<f32>() as f64, operations: elements };
        match *kernel {
            Kernel::Rowwise { source: Source::Combine { x, .. }, .. }
            | Kernel::Route { logits: x, .. }
            | Kernel::Group { route: x, .. } => streaming(elements(x)),
            Kernel::Embed { result, .. } | Kernel::Rowwise { result, .. } | Kernel::Convolve { result, .. } => {
                streaming(elements(result))
            }
            Kernel::Heads { queries, cache } => {
                let cached = cache.into_iter().flat_map(|cache| [cache.keys.x, cache.values]);
                let width: usize = cached.chain(queries.map(|(ops, _)| ops.x)).map(|x| x.width(graph)).sum();
                streaming((bucket.rows * width) as f64)
            }
            Kernel::Matmul { x, ref products, .. } => {
                let weights = || products.iter().map(|product| graph.weight(product.weight));
                Work {
                    bytes: weights().map(|weight| weight.bytes().0 as f64).sum(),
                    operations: weights().map(|weight| 2.0 * elements(x) * weight.rows as f64).sum(),
                }
            }
            Kernel::Experts { route, ref products, .. } => {
                let (choice, weight) = (Choice::of(graph, route), graph.weight(products[0].weight));
                let (pairs, share) = (choice.most_pairs(bucket), products.len() as f64 / choice.experts as f64);
                Work {
                    bytes: share * weight.bytes().0 as f64 * pairs.min(choice.experts) as f64,
                    operations: share * 2.0 * weight.elements() as f64 * pairs as f64,
                }
            }
            Kernel::Attention { q, state, result, .. } => {
                let visible = bucket.visible(graph.kind_of(state)) as f64;
                Work {
                    bytes: bucket.most_tiles() as f64 * visible * graph.state(state).token_bytes() as f64,
                    operations: 2.0 * (elements(q) + elements(result)) * visible,
                }
            }
            Kernel::Recur { x, state, .. } => {
                // A row decays each element of the state, adds to it, and takes it into at most two dot products.
                const OPERATIONS_AN_ELEMENT: f64 = 7.0;
                let (len, sequences) = (graph.recurrence(state).len as f64, bucket.most_tiles() as f64);
                Work { operations: OPERATIONS_AN_ELEMENT * len * rows(x), ..streaming(elements(x) + sequences * len) }
            }
        }
    }
}

/// Cuts a list of dispatches into submissions of bounded work.
#[derive(Clone, Copy, Debug)]
pub struct Pacer {
    limit: Work,
    /// The share of the current submission that is taken.
    taken: f64,
}

impl Default for Pacer {
    fn default() -> Pacer {
        Pacer::new(SUBMISSION)
    }
}

impl Pacer {
    pub fn new(limit: Work) -> Pacer {
        Pacer { limit, taken: 0.0 }
    }

    /// Into how many slices a dispatch must be cut for each to fit a submission.
    pub fn slices(&self, work: Work) -> usize {
        (self.share(work).ceil() as usize).max(1)
    }

    /// Counts one of `slices` equal slices, and says whether it must begin a new submission.
    pub fn overflows(&mut self, work: Work, slices: usize) -> bool {
        let share = self.share(work) / slices as f64;
        let overflows = self.taken > 0.0 && self.taken + share > 1.0;
        self.taken = if overflows { share } else { self.taken + share };
        overflows
    }

    fn share(&self, work: Work) -> f64 {
        (work.bytes / self.limit.bytes).max(work.operations / self.limit.operations)
    }
}
