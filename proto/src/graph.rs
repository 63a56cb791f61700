//! Converts graphs, capacities and layouts to their wire form and back.

use baton_ir::{self as ir, DType, GroupId, RotaryId, StateId, Value, WeightId, sizing};

use crate::cluster::{self, op};

/// A message that does not describe a valid graph, capacity or layout.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

fn unknown(what: &str) -> Malformed {
    Malformed(format!("the graph has {what} that this version of Baton does not know"))
}

/// Saturates, so that the receiver refuses an absurd size instead of taking it for a small one.
fn narrow(value: usize) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

fn dtype(id: u32) -> Result<DType, Malformed> {
    DType::from_id(id).ok_or_else(|| unknown(&format!("a block type ({id})")))
}

impl From<&ir::Graph> for cluster::Graph {
    fn from(graph: &ir::Graph) -> cluster::Graph {
        let group = |kind: &ir::StateKind| match kind {
            ir::StateKind::FullAttention => cluster::StateKind::FullAttention as i32,
        };
        cluster::Graph {
            weights: graph.weights.iter().map(write_weight).collect(),
            groups: graph.groups.iter().map(group).collect(),
            states: graph.states.iter().map(write_state).collect(),
            rotaries: graph.rotaries.iter().map(write_rotary).collect(),
            ops: graph.ops.iter().map(|op| cluster::Op { kind: Some(write_op(op)) }).collect(),
            outputs: graph.outputs.iter().map(|value| narrow(value.0)).collect(),
        }
    }
}

impl TryFrom<&cluster::Graph> for ir::Graph {
    type Error = Malformed;

    fn try_from(graph: &cluster::Graph) -> Result<ir::Graph, Malformed> {
        let group = |&kind: &i32| match cluster::StateKind::try_from(kind).unwrap_or_default() {
            cluster::StateKind::FullAttention => Ok(ir::StateKind::FullAttention),
            cluster::StateKind::Unspecified => Err(unknown("a kind of state")),
        };
        let parts = ir::GraphParts {
            weights: graph.weights.iter().map(read_weight).collect::<Result<_, _>>()?,
            groups: graph.groups.iter().map(group).collect::<Result<_, _>>()?,
            states: graph.states.iter().map(read_state).collect::<Result<_, _>>()?,
            rotaries: graph.rotaries.iter().map(read_rotary).collect::<Result<_, _>>()?,
            ops: graph.ops.iter().map(read_op).collect::<Result<_, _>>()?,
            outputs: graph.outputs.iter().map(|&index| Value(index as usize)).collect(),
        };
        ir::Graph::new(parts).map_err(|error| Malformed(error.to_string()))
    }
}

fn write_weight(weight: &ir::Weight) -> cluster::Weight {
    let ir::Weight { name, dtype, rows, cols } = weight;
    cluster::Weight { name: name.clone(), dtype: dtype.id(), rows: narrow(*rows), cols: narrow(*cols) }
}

fn read_weight(weight: &cluster::Weight) -> Result<ir::Weight, Malformed> {
    let (rows, cols) = (weight.rows as usize, weight.cols as usize);
    Ok(ir::Weight { name: weight.name.clone(), dtype: dtype(weight.dtype)?, rows, cols })
}

fn write_state(state: &ir::State) -> cluster::State {
    cluster::State {
        group: narrow(state.group.0),
        dtype: state.dtype.id(),
        kv_heads: narrow(state.kv_heads),
        key_dim: narrow(state.key_dim),
        value_dim: narrow(state.value_dim),
    }
}

fn read_state(state: &cluster::State) -> Result<ir::State, Malformed> {
    Ok(ir::State {
        group: GroupId(state.group as usize),
        dtype: dtype(state.dtype)?,
        kv_heads: state.kv_heads as usize,
        key_dim: state.key_dim as usize,
        value_dim: state.value_dim as usize,
    })
}

fn write_rotary(rotary: &ir::Rotary) -> cluster::Rotary {
    let pairing = match rotary.pairing {
        ir::Pairing::Adjacent => cluster::Pairing::Adjacent,
        ir::Pairing::Halves => cluster::Pairing::Halves,
    };
    cluster::Rotary {
        head_dim: narrow(rotary.head_dim),
        pairing: pairing.into(),
        frequencies: rotary.frequencies.clone(),
        magnitude: rotary.magnitude,
    }
}

fn read_rotary(rotary: &cluster::Rotary) -> Result<ir::Rotary, Malformed> {
    let pairing = match rotary.pairing() {
        cluster::Pairing::Adjacent => ir::Pairing::Adjacent,
        cluster::Pairing::Halves => ir::Pairing::Halves,
        cluster::Pairing::Unspecified => return Err(unknown("a rotary pairing")),
    };
    Ok(ir::Rotary {
        head_dim: rotary.head_dim as usize,
        pairing,
        frequencies: rotary.frequencies.clone(),
        magnitude: rotary.magnitude,
    })
}

fn write_op(op: &ir::Op) -> op::Kind {
    let value = |value: Value| narrow(value.0);
    let id = |weight: WeightId| narrow(weight.0);
    match *op {
        ir::Op::Input { width } => op::Kind::Input(op::Input { width: narrow(width) }),
        ir::Op::Embed { table } => op::Kind::Embed(op::Embed { table: id(table) }),
        ir::Op::Matmul { x, weight, bias } => {
            op::Kind::Matmul(op::Matmul { x: value(x), weight: id(weight), bias: bias.map(id) })
        }
        ir::Op::RmsNorm { x, weight, eps } => op::Kind::RmsNorm(op::RmsNorm { x: value(x), weight: id(weight), eps }),
        ir::Op::Rotary { x, rotary } => op::Kind::Rotate(op::Rotate { x: value(x), rotary: narrow(rotary.0) }),
        ir::Op::Attention { q, k, v, state, scale } => {
            op::Kind::Attention(op::Attention { q: value(q), k: value(k), v: value(v), state: narrow(state.0), scale })
        }
        ir::Op::Gated { gate, up, activation } => {
            let activation = match activation {
                ir::Activation::Silu => cluster::Activation::Silu.into(),
            };
            op::Kind::Gated(op::Gated { gate: value(gate), up: value(up), activation })
        }
        ir::Op::Add { a, b } => op::Kind::Add(op::Add { a: value(a), b: value(b) }),
        ir::Op::SelectRows { x } => op::Kind::SelectRows(op::SelectRows { x: value(x) }),
    }
}

fn read_op(op: &cluster::Op) -> Result<ir::Op, Malformed> {
    let value = |index: u32| Value(index as usize);
    let id = |index: u32| WeightId(index as usize);
    Ok(match op.kind.ok_or_else(|| unknown("an op"))? {
        op::Kind::Input(op::Input { width }) => ir::Op::Input { width: width as usize },
        op::Kind::Embed(op::Embed { table }) => ir::Op::Embed { table: id(table) },
        op::Kind::Matmul(op::Matmul { x, weight, bias }) => {
            ir::Op::Matmul { x: value(x), weight: id(weight), bias: bias.map(id) }
        }
        op::Kind::RmsNorm(op::RmsNorm { x, weight, eps }) => ir::Op::RmsNorm { x: value(x), weight: id(weight), eps },
        op::Kind::Rotate(op::Rotate { x, rotary }) => ir::Op::Rotary { x: value(x), rotary: RotaryId(rotary as usize) },
        op::Kind::Attention(op::Attention { q, k, v, state, scale }) => {
            ir::Op::Attention { q: value(q), k: value(k), v: value(v), state: StateId(state as usize), scale }
        }
        op::Kind::Gated(gated) => {
            let activation = match gated.activation() {
                cluster::Activation::Silu => ir::Activation::Silu,
                cluster::Activation::Unspecified => return Err(unknown("an activation")),
            };
            ir::Op::Gated { gate: value(gated.gate), up: value(gated.up), activation }
        }
        op::Kind::Add(op::Add { a, b }) => ir::Op::Add { a: value(a), b: value(b) },
        op::Kind::SelectRows(op::SelectRows { x }) => ir::Op::SelectRows { x: value(x) },
    })
}

impl From<&ir::Capacity> for cluster::Capacity {
    fn from(capacity: &ir::Capacity) -> cluster::Capacity {
        cluster::Capacity {
            rows: narrow(capacity.rows),
            selected: narrow(capacity.selected),
            context: narrow(capacity.context),
            pages: capacity.pages.iter().copied().map(narrow).collect(),
        }
    }
}

impl TryFrom<&cluster::Capacity> for ir::Capacity {
    type Error = Malformed;

    fn try_from(capacity: &cluster::Capacity) -> Result<ir::Capacity, Malformed> {
        if capacity.rows == 0 || capacity.context == 0 {
            return Err(Malformed("a stage needs room for at least one row and one position".into()));
        }
        Ok(ir::Capacity {
            rows: capacity.rows as usize,
            selected: capacity.selected as usize,
            context: capacity.context as usize,
            pages: capacity.pages.iter().map(|&pages| pages as usize).collect(),
        })
    }
}

impl From<&sizing::Layout> for cluster::Layout {
    fn from(layout: &sizing::Layout) -> cluster::Layout {
        let packing = |&(dtype, bytes): &(DType, usize)| cluster::layout::Packing {
            dtype: dtype.id(),
            block_bytes: narrow(bytes),
        };
        cluster::Layout {
            alignment: layout.alignment,
            largest_buffer: layout.largest_buffer.0,
            row_tile: narrow(layout.row_tile),
            packings: layout.packed_block_bytes.iter().map(packing).collect(),
            scratch_fixed: layout.scratch.fixed.0,
            scratch_per_matmul_element: narrow(layout.scratch.per_matmul_element),
            scratch_per_attention_element: narrow(layout.scratch.per_attention_element),
            scratch_per_row: narrow(layout.scratch.per_row),
            scratch_per_table_entry: narrow(layout.scratch.per_table_entry),
        }
    }
}

/// Drops the block types that only a newer worker knows.
impl TryFrom<&cluster::Layout> for sizing::Layout {
    type Error = Malformed;

    fn try_from(layout: &cluster::Layout) -> Result<sizing::Layout, Malformed> {
        if layout.alignment == 0 || layout.row_tile == 0 {
            return Err(Malformed("a device's alignment and row tile must be at least 1".into()));
        }
        let known =
            |packing: &cluster::layout::Packing| Some((DType::from_id(packing.dtype)?, packing.block_bytes as usize));
        Ok(sizing::Layout {
            alignment: layout.alignment,
            largest_buffer: ir::Bytes(layout.largest_buffer),
            row_tile: layout.row_tile as usize,
            packed_block_bytes: layout.packings.iter().filter_map(known).collect(),
            scratch: sizing::ScratchRule {
                fixed: ir::Bytes(layout.scratch_fixed),
                per_matmul_element: layout.scratch_per_matmul_element as usize,
                per_attention_element: layout.scratch_per_attention_element as usize,
                per_row: layout.scratch_per_row as usize,
                per_table_entry: layout.scratch_per_table_entry as usize,
            },
        })
    }
}
