//! What the planner decides.

use std::ops::Range;

use baton_ir::{Capacity, DType, StateKind, sizing::Footprint};

use crate::{Goal, StageCost};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The model's name.
    pub model: String,
    pub goal: Goal,
    /// Of each replica.
    pub capacity: Capacity,
    /// The kind of each of its pools.
    pub groups: Vec<StateKind>,
    /// The positions that a replica's sequences may have together.
    pub cache_tokens: usize,
    pub kv: DType,
    pub replicas: Vec<Replica>,
    pub left_out: Vec<LeftOut>,
    /// What was minimised, in seconds: a typical turn under `Latency`, and a token of any stream under `Throughput`.
    pub cost: f64,
}

impl Plan {
    /// Of all replicas together.
    pub fn predicted(&self) -> Option<Rates> {
        self.replicas.iter().try_fold(Rates { prefill: 0.0, decode: 0.0 }, |sum, replica| {
            let rates = replica.predicted?;
            Some(Rates { prefill: sum.prefill + rates.prefill, decode: sum.decode + rates.decode })
        })
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.replicas.iter().flat_map(|replica| &replica.stages)
    }
}

/// One whole copy of the model.
#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub stages: Vec<Stage>,
    /// `None` unless all of its devices were measured.
    pub predicted: Option<Rates>,
    pub bottleneck: Option<Bottleneck>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Stage {
    /// Its index in [`Cluster::devices`](crate::Cluster::devices).
    pub device: usize,
    pub layers: Range<usize>,
    pub footprint: Footprint,
    /// Predicts any step. Like the two figures below, it is `None` if the device was not measured.
    pub cost: Option<StageCost>,
    /// Of one decode step at shallow depth.
    pub decode_seconds: Option<f64>,
    /// Of one token of a prompt.
    pub prefill_seconds: Option<f64>,
}

/// Tokens a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    /// Of a typical turn's prompt.
    pub prefill: f64,
    /// At shallow depth: of one stream under `Latency`, and of all streams together under `Throughput`.
    pub decode: f64,
}

/// What takes the most time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bottleneck {
    /// The stage with this index.
    Stage(usize),
    /// The link from the stage with this index to the next.
    Link(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    pub device: usize,
    pub reason: String,
}

/// A stage before it is sized and timed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub device: usize,
    pub layers: Range<usize>,
}

/// A replica before it is sized and timed.
pub(crate) type Chain = Vec<Piece>;
