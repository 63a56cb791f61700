//! Cuts a stage's graph around its experts, so that another device can run them. It knows no architecture.

use std::ops::Range;

use baton_ir::{Graph, GraphError, GraphParts, Op, Reference, Value};

/// Each run of ops from a route to the last op that reads it.
pub(crate) fn expert_blocks(graph: &Graph) -> Vec<Range<usize>> {
    let mut blocks: Vec<Range<usize>> = Vec::new();
    for (Value(index), op) in graph.nodes() {
        if let Op::ExpertMatmul { route, .. } | Op::Combine { route, .. } = *op {
            let mut block = route.0..index + 1;
            while let Some(earlier) = blocks.pop_if(|earlier| earlier.end > block.start) {
                block.start = block.start.min(earlier.start);
            }
            blocks.push(block);
        }
    }
    blocks
}

/// Graphs that compute the same, one after another. Every second one, from the second on, is one of the first `blocks`
/// blocks of experts. A value that a later segment reads passes through those between.
pub fn segments(graph: &Graph, blocks: usize) -> Result<Vec<Graph>, GraphError> {
    let mut last_use: Vec<usize> = (0..graph.ops.len()).collect();
    for (Value(user), op) in graph.nodes() {
        op.operands().into_iter().for_each(|Value(used)| last_use[used] = user);
    }
    graph.outputs.iter().for_each(|output| last_use[output.0] = usize::MAX);

    let cuts = expert_blocks(graph).into_iter().take(blocks).flat_map(|block| [block.start, block.end]);
    let (mut segments, mut start, mut inputs) = (Vec::new(), 0, Vec::new());
    for end in cuts {
        let known = inputs.iter().copied().chain((start..end).map(Value));
        let outputs: Vec<Value> = known.filter(|value| last_use[value.0] >= end).collect();
        segments.push(segment(graph, &inputs, start..end, &outputs)?);
        (start, inputs) = (end, outputs);
    }
    segments.push(segment(graph, &inputs, start..graph.ops.len(), &graph.outputs)?);
    Ok(segments)
}

fn segment(whole: &Graph, inputs: &[Value], ops: Range<usize>, outputs: &[Value]) -> Result<Graph, GraphError> {
    let own = |value: Value| match inputs.iter().position(|input| *input == value) {
        Some(input) => Value(input),
        None => Value(inputs.len() + value.0 - ops.start),
    };
    let mut parts = GraphParts {
        groups: whole.groups.clone(),
        ops: inputs.iter().map(|&input| Op::Input { width: whole.shape(input).width }).collect(),
        outputs: outputs.iter().copied().map(own).collect(),
        ..GraphParts::default()
    };
    let (mut weights, mut states, mut recurrences, mut rotaries) = Default::default();
    for mut op in whole.ops[ops.clone()].iter().cloned() {
        op.visit_ids(|reference, id| {
            *id = match reference {
                Reference::Operand => own(Value(*id)).0,
                Reference::Matrix | Reference::Table | Reference::Vector => place(&mut weights, *id),
                Reference::State => place(&mut states, *id),
                Reference::Recurrence => place(&mut recurrences, *id),
                Reference::Rotary => place(&mut rotaries, *id),
            };
        });
        parts.ops.push(op);
    }
    parts.weights = picked(&whole.weights, &weights);
    parts.states = picked(&whole.states, &states);
    parts.recurrences = picked(&whole.recurrences, &recurrences);
    parts.rotaries = picked(&whole.rotaries, &rotaries);
    Graph::new(parts)
}

/// Where an id of the whole graph stands among those that a segment uses.
fn place(used: &mut Vec<usize>, id: usize) -> usize {
    used.iter().position(|&known| known == id).unwrap_or_else(|| {
        used.push(id);
        used.len() - 1
    })
}

fn picked<T: Clone>(all: &[T], used: &[usize]) -> Vec<T> {
    used.iter().map(|&id| all[id].clone()).collect()
}
