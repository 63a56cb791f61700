//! A model's graphs for one cache type, each built once.

use std::{cell::RefCell, collections::HashMap, ops::Range, rc::Rc};

use baton_ir::{DType, Graph};

use crate::{
    Model, PlanError,
    segments::{expert_blocks, segments},
};

type Segments = Rc<Vec<Graph>>;

pub(crate) struct Graphs<'a> {
    pub model: Model<'a>,
    pub kv: DType,
    built: RefCell<HashMap<Range<usize>, Rc<Graph>>>,
    cut: RefCell<HashMap<(Range<usize>, usize), Segments>>,
}

impl<'a> Graphs<'a> {
    pub fn new(model: &Model<'a>, kv: DType) -> Graphs<'a> {
        Graphs { model: *model, kv, built: RefCell::default(), cut: RefCell::default() }
    }

    pub fn of(&self, layers: Range<usize>) -> Result<Rc<Graph>, PlanError> {
        if let Some(graph) = self.built.borrow().get(&layers) {
            return Ok(graph.clone());
        }
        let graph = Rc::new((self.model.graph)(layers.clone(), self.kv).map_err(PlanError::Model)?);
        self.built.borrow_mut().insert(layers, graph.clone());
        Ok(graph)
    }

    pub fn has_experts(&self, layers: Range<usize>) -> Result<bool, PlanError> {
        Ok(!expert_blocks(&*self.of(layers)?).is_empty())
    }

    /// The blocks of experts in these layers.
    pub fn blocks(&self, layers: Range<usize>) -> Result<usize, PlanError> {
        layers.map(|layer| Ok(expert_blocks(&*self.of(layer..layer + 1)?).len())).sum()
    }

    /// Their graph, cut around its first `blocks` blocks of experts.
    pub fn segments(&self, layers: Range<usize>, blocks: usize) -> Result<Segments, PlanError> {
        if let Some(segments) = self.cut.borrow().get(&(layers.clone(), blocks)) {
            return Ok(segments.clone());
        }
        let cut = segments(&*self.of(layers.clone())?, blocks).map_err(|error| PlanError::Model(error.to_string()))?;
        Ok(self.cut.borrow_mut().entry((layers, blocks)).or_insert(Rc::new(cut)).clone())
    }
}

/// The elements in each row that a stage hands to the next.
pub(crate) fn output_width(graph: &Graph) -> usize {
    graph.outputs.iter().map(|output| graph.shape(*output).width).sum()
}
