//! A model's graphs for one cache type, each built once.

use std::{cell::RefCell, collections::HashMap, ops::Range, rc::Rc};

use baton_ir::{DType, Graph};

use crate::{Model, PlanError};

pub(crate) struct Graphs<'a> {
    pub model: Model<'a>,
    pub kv: DType,
    built: RefCell<HashMap<Range<usize>, Rc<Graph>>>,
}

impl<'a> Graphs<'a> {
    pub fn new(model: &Model<'a>, kv: DType) -> Graphs<'a> {
        Graphs { model: *model, kv, built: RefCell::default() }
    }

    pub fn of(&self, layers: Range<usize>) -> Result<Rc<Graph>, PlanError> {
        if let Some(graph) = self.built.borrow().get(&layers) {
            return Ok(graph.clone());
        }
        let graph = Rc::new((self.model.graph)(layers.clone(), self.kv).map_err(PlanError::Model)?);
        self.built.borrow_mut().insert(layers, graph.clone());
        Ok(graph)
    }
}

/// The elements in each row that a stage hands to the next.
pub(crate) fn output_width(graph: &Graph) -> usize {
    graph.outputs.iter().map(|output| graph.shape(*output).width).sum()
}
