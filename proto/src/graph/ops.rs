//! Converts ops to their wire form and back.

use baton_ir::{self as ir, RecurrenceId, RotaryId, StateId, Value, WeightId};

use super::{Malformed, narrow, unknown};
use crate::cluster::{self, op};

pub(super) fn write_op(op: &ir::Op) -> op::Kind {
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
        ir::Op::Attention { q, k, v, state, scale, growth, sinks } => {
            let growth =
                growth.map(|ir::ScaleGrowth { rate, period }| cluster::ScaleGrowth { rate, period: narrow(period) });
            op::Kind::Attention(op::Attention {
                q: value(q),
                k: value(k),
                v: value(v),
                state: narrow(state.0),
                scale,
                growth,
                sinks: sinks.map(id),
            })
        }
        ir::Op::Gated { gate, up, activation } => {
            let (activation, alpha, limit) = match activation {
                ir::Activation::Silu => (cluster::Activation::Silu, 0.0, 0.0),
                ir::Activation::Gelu => (cluster::Activation::Gelu, 0.0, 0.0),
                ir::Activation::Sigmoid => (cluster::Activation::Sigmoid, 0.0, 0.0),
                ir::Activation::ClampedSwish { alpha, limit } => (cluster::Activation::ClampedSwish, alpha, limit),
            };
            op::Kind::Gated(op::Gated { gate: value(gate), up: value(up), activation: activation.into(), alpha, limit })
        }
        ir::Op::Add { a, b } => op::Kind::Add(op::Add { a: value(a), b: value(b) }),
        ir::Op::SelectRows { x } => op::Kind::SelectRows(op::SelectRows { x: value(x) }),
        ir::Op::Map { x, function } => {
            let (function, parameter) = match function {
                ir::Function::Scale(factor) => (cluster::Function::Scale, factor),
                ir::Function::SoftCap(cap) => (cluster::Function::SoftCap, cap),
                ir::Function::ReluSquared => (cluster::Function::ReluSquared, 0.0),
            };
            op::Kind::Map(op::Map { x: value(x), function: function.into(), parameter })
        }
        ir::Op::Slice { x, columns: ir::Columns { period, start, len } } => {
            op::Kind::Slice(op::Slice { x: value(x), period: narrow(period), start: narrow(start), len: narrow(len) })
        }
        ir::Op::Route { logits, bias, routing: ir::Routing { chosen, scoring, normalise, scale } } => {
            let scoring = match scoring {
                ir::Scoring::Softmax => cluster::Scoring::Softmax.into(),
                ir::Scoring::Sigmoid => cluster::Scoring::Sigmoid.into(),
            };
            let (logits, bias, chosen) = (value(logits), bias.map(id), narrow(chosen));
            op::Kind::Route(op::Route { logits, bias, chosen, scoring, normalise, scale })
        }
        ir::Op::ExpertMatmul { x, route, weight, bias } => {
            let (x, route) = (value(x), value(route));
            op::Kind::ExpertMatmul(op::ExpertMatmul { x, route, weight: id(weight), bias: bias.map(id) })
        }
        ir::Op::Combine { x, route } => op::Kind::Combine(op::Combine { x: value(x), route: value(route) }),
        ir::Op::Convolve { x, weight, bias, state } => {
            let (weight, bias) = (id(weight), bias.map(id));
            op::Kind::Convolve(op::Convolve { x: value(x), weight, bias, state: narrow(state.0) })
        }
        ir::Op::DeltaRule { x, beta, step, step_bias, rate, state, heads, eps } => op::Kind::DeltaRule(op::DeltaRule {
            x: value(x),
            beta: value(beta),
            step: value(step),
            step_bias: id(step_bias),
            rate: id(rate),
            state: narrow(state.0),
            key_heads: narrow(heads.key_heads),
            value_heads: narrow(heads.value_heads),
            key_dim: narrow(heads.key_dim),
            value_dim: narrow(heads.value_dim),
            sharing: match heads.sharing {
                ir::Sharing::Consecutive => cluster::Sharing::Consecutive.into(),
                ir::Sharing::Cyclic => cluster::Sharing::Cyclic.into(),
            },
            eps,
        }),
        ir::Op::Scan { x, step, step_bias, rate, skip, state, heads } => op::Kind::Scan(op::Scan {
            x: value(x),
            step: value(step),
            step_bias: id(step_bias),
            rate: id(rate),
            skip: id(skip),
            state: narrow(state.0),
            heads: narrow(heads.heads),
            head_dim: narrow(heads.head_dim),
            groups: narrow(heads.groups),
            state_dim: narrow(heads.state_dim),
        }),
    }
}

pub(super) fn read_op(op: &cluster::Op) -> Result<ir::Op, Malformed> {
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
        op::Kind::Attention(op::Attention { q, k, v, state, scale, growth, sinks }) => {
            let growth = growth.map(|growth| ir::ScaleGrowth { rate: growth.rate, period: growth.period as usize });
            let (state, sinks) = (StateId(state as usize), sinks.map(id));
            ir::Op::Attention { q: value(q), k: value(k), v: value(v), state, scale, growth, sinks }
        }
        op::Kind::Gated(gated) => {
            let activation = match gated.activation() {
                cluster::Activation::Silu => ir::Activation::Silu,
                cluster::Activation::Gelu => ir::Activation::Gelu,
                cluster::Activation::Sigmoid => ir::Activation::Sigmoid,
                cluster::Activation::ClampedSwish => {
                    ir::Activation::ClampedSwish { alpha: gated.alpha, limit: gated.limit }
                }
                cluster::Activation::Unspecified => return Err(unknown("an activation")),
            };
            ir::Op::Gated { gate: value(gated.gate), up: value(gated.up), activation }
        }
        op::Kind::Add(op::Add { a, b }) => ir::Op::Add { a: value(a), b: value(b) },
        op::Kind::SelectRows(op::SelectRows { x }) => ir::Op::SelectRows { x: value(x) },
        op::Kind::Map(map) => {
            let function = match map.function() {
                cluster::Function::Scale => ir::Function::Scale(map.parameter),
                cluster::Function::SoftCap => ir::Function::SoftCap(map.parameter),
                cluster::Function::ReluSquared => ir::Function::ReluSquared,
                cluster::Function::Unspecified => return Err(unknown("a function")),
            };
            ir::Op::Map { x: value(map.x), function }
        }
        op::Kind::Slice(op::Slice { x, period, start, len }) => {
            let columns = ir::Columns { period: period as usize, start: start as usize, len: len as usize };
            ir::Op::Slice { x: value(x), columns }
        }
        op::Kind::Route(route @ op::Route { logits, bias, chosen, normalise, scale, .. }) => {
            let scoring = match route.scoring() {
                cluster::Scoring::Softmax => ir::Scoring::Softmax,
                cluster::Scoring::Sigmoid => ir::Scoring::Sigmoid,
                cluster::Scoring::Unspecified => return Err(unknown("a router")),
            };
            let routing = ir::Routing { chosen: chosen as usize, scoring, normalise, scale };
            ir::Op::Route { logits: value(logits), bias: bias.map(id), routing }
        }
        op::Kind::ExpertMatmul(op::ExpertMatmul { x, route, weight, bias }) => {
            ir::Op::ExpertMatmul { x: value(x), route: value(route), weight: id(weight), bias: bias.map(id) }
        }
        op::Kind::Combine(op::Combine { x, route }) => ir::Op::Combine { x: value(x), route: value(route) },
        op::Kind::Convolve(op::Convolve { x, weight, bias, state }) => {
            let state = RecurrenceId(state as usize);
            ir::Op::Convolve { x: value(x), weight: id(weight), bias: bias.map(id), state }
        }
        op::Kind::DeltaRule(rule) => ir::Op::DeltaRule {
            x: value(rule.x),
            beta: value(rule.beta),
            step: value(rule.step),
            step_bias: id(rule.step_bias),
            rate: id(rule.rate),
            state: RecurrenceId(rule.state as usize),
            heads: ir::DeltaHeads {
                key_heads: rule.key_heads as usize,
                value_heads: rule.value_heads as usize,
                key_dim: rule.key_dim as usize,
                value_dim: rule.value_dim as usize,
                sharing: match rule.sharing() {
                    cluster::Sharing::Consecutive => ir::Sharing::Consecutive,
                    cluster::Sharing::Cyclic => ir::Sharing::Cyclic,
                    cluster::Sharing::Unspecified => return Err(unknown("an order of heads")),
                },
            },
            eps: rule.eps,
        },
        op::Kind::Scan(scan) => ir::Op::Scan {
            x: value(scan.x),
            step: value(scan.step),
            step_bias: id(scan.step_bias),
            rate: id(scan.rate),
            skip: id(scan.skip),
            state: RecurrenceId(scan.state as usize),
            heads: ir::ScanHeads {
                heads: scan.heads as usize,
                head_dim: scan.head_dim as usize,
                groups: scan.groups as usize,
                state_dim: scan.state_dim as usize,
            },
        },
    })
}
