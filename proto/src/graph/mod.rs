//! Converts graphs, capacities and layouts to their wire form and back.

mod ops;

use baton_ir::{self as ir, DType, GroupId, Value, sizing};
use ops::{read_op, write_op};

use crate::cluster;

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
            ir::StateKind::Window { .. } => cluster::StateKind::Window as i32,
            ir::StateKind::Recurrent => cluster::StateKind::Recurrent as i32,
        };
        let window =
            |kind: &ir::StateKind| if let ir::StateKind::Window { tokens } = kind { narrow(*tokens) } else { 0 };
        let recurrence =
            |state: &ir::Recurrence| cluster::Recurrence { group: narrow(state.group.0), len: narrow(state.len) };
        cluster::Graph {
            weights: graph.weights.iter().map(write_weight).collect(),
            groups: graph.groups.iter().map(group).collect(),
            windows: graph.groups.iter().map(window).collect(),
            recurrences: graph.recurrences.iter().map(recurrence).collect(),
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
        let window = |index: usize| graph.windows.get(index).map_or(0, |&tokens| tokens as usize);
        let recurrence = |state: &cluster::Recurrence| ir::Recurrence {
            group: GroupId(state.group as usize),
            len: state.len as usize,
        };
        let group = |(index, &kind): (usize, &i32)| match cluster::StateKind::try_from(kind).unwrap_or_default() {
            cluster::StateKind::FullAttention => Ok(ir::StateKind::FullAttention),
            cluster::StateKind::Window => Ok(ir::StateKind::Window { tokens: window(index) }),
            cluster::StateKind::Recurrent => Ok(ir::StateKind::Recurrent),
            cluster::StateKind::Unspecified => Err(unknown("a kind of state")),
        };
        let parts = ir::GraphParts {
            weights: graph.weights.iter().map(read_weight).collect::<Result<_, _>>()?,
            groups: graph.groups.iter().enumerate().map(group).collect::<Result<_, _>>()?,
            recurrences: graph.recurrences.iter().map(recurrence).collect(),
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
            scratch_per_chosen_expert: narrow(layout.scratch.per_chosen_expert),
            scratch_per_expert: narrow(layout.scratch.per_expert),
            scratch_per_recurrent_element: narrow(layout.scratch.per_recurrent_element),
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
                per_chosen_expert: layout.scratch_per_chosen_expert as usize,
                per_expert: layout.scratch_per_expert as usize,
                per_recurrent_element: layout.scratch_per_recurrent_element as usize,
            },
        })
    }
}
