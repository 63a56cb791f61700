//! What a plan decided, in a form that can be stored. The same plan can be had from it again, whatever the speeds are.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{
    Cluster, Model, Plan, Replica, Stage, Wish,
    placer::Placer,
    plan::{Chain, Piece},
    planning::{check, finish},
    pools::PlanSize,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    context: usize,
    cache_tokens: usize,
    batch_size: Option<usize>,
    replicas: Vec<Vec<NamedPiece>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct NamedPiece {
    worker: String,
    device: String,
    layers: Range<usize>,
    /// The layer before which the experts are on the CPU.
    hosted_until: Option<usize>,
    /// The rows from which a step streams those experts.
    streamed_from: Option<usize>,
}

impl Plan {
    pub fn outline(&self, cluster: &Cluster) -> Outline {
        let piece = |stage: &Stage| {
            let device = &cluster.devices[stage.device];
            let hosted_until = stage.hosted.as_ref().map(|hosted| hosted.layers.end);
            NamedPiece {
                worker: device.worker.clone(),
                device: device.id.clone(),
                layers: stage.layers.clone(),
                hosted_until,
                streamed_from: stage.hosted.as_ref().and_then(|hosted| hosted.offload.streamed_from),
            }
        };
        let chain = |replica: &Replica| replica.stages.iter().map(piece).collect();
        let replicas = self.replicas.iter().map(chain).collect();
        Outline {
            context: self.capacity.context,
            cache_tokens: self.cache_tokens,
            batch_size: Some(self.batch_size),
            replicas,
        }
    }
}

/// The plan of an outline. `None` if it is not one of this model, or its devices are gone or no longer hold it.
pub fn revive(model: &Model, cluster: &Cluster, wish: &Wish, outline: &Outline) -> Option<Plan> {
    // The plan may have given `--split` up when it lost a device.
    let unsplit =
        || wish.split.as_ref().and_then(|_| rebuild(model, cluster, &Wish { split: None, ..wish.clone() }, outline));
    rebuild(model, cluster, wish, outline).or_else(unsplit)
}

fn rebuild(model: &Model, cluster: &Cluster, wish: &Wish, outline: &Outline) -> Option<Plan> {
    let batch_size = outline.batch_size.unwrap_or(wish.least_batch_size());
    let size = PlanSize { context: outline.context, tokens: outline.cache_tokens, batch_size };
    let sized = Wish {
        context: Some(size.context),
        cache_tokens: Some(size.tokens),
        batch_size: Some(batch_size),
        ..wish.clone()
    };
    check(model, cluster, &sized).ok()?;
    let chains = outline.replicas.iter().map(|pieces| chain(model, cluster, pieces)).collect::<Option<Vec<_>>>()?;
    let placer = Placer::new(model, cluster, wish, wish.kv).ok()?;
    let fits = !chains.is_empty() && placer.holds(cluster, &chains, size).ok()?;
    fits.then(|| finish(&placer, cluster, size, chains).ok())?
}

fn chain(model: &Model, cluster: &Cluster, pieces: &[NamedPiece]) -> Option<Chain> {
    let (mut chain, mut next_layer) = (Chain::new(), 0);
    for NamedPiece { worker, device, layers, hosted_until, streamed_from } in pieces {
        let device = cluster.devices.iter().position(|known| known.worker == *worker && known.id == *device)?;
        if layers.start != next_layer || layers.is_empty() {
            return None;
        }
        next_layer = layers.end;
        let piece = Piece::new(device, layers.clone());
        chain.push(match *hosted_until {
            Some(until) => piece.hosted_by(cluster.host_of(device)?, until.min(layers.end), *streamed_from),
            None => piece,
        });
    }
    (next_layer == model.layers).then_some(chain)
}
