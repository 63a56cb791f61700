//! A stage as its worker gets it: one graph on one device, or many where the CPU runs its experts.

use std::collections::HashMap;

use baton_ir::Graph;
use baton_proto::cluster::{Segment, TensorSource};

use super::StageSpec;
use crate::{Error, Result};

impl StageSpec {
    /// `sources` are those of the graph's weights.
    pub(super) fn segments(&self, sources: &[TensorSource]) -> Result<Vec<Segment>> {
        let by_name: HashMap<_, _> = self.graph.weights.iter().map(|weight| &weight.name).zip(sources).collect();
        let segment = |graph: &Graph, device: &String| Segment {
            device: device.clone(),
            graph: Some(graph.into()),
            tensors: graph.weights.iter().map(|weight| by_name[&weight.name].clone()).collect(),
        };
        let Some((host, blocks)) = &self.hosted else { return Ok(vec![segment(&self.graph, &self.device)]) };
        let graphs = baton_planner::segments(&self.graph, *blocks).map_err(Error::failed)?;
        Ok(graphs.iter().zip([&self.device, host].into_iter().cycle()).map(|(graph, on)| segment(graph, on)).collect())
    }
}
