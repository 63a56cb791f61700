// The ops that work along a row, each fused with an add and with the rounding that the next matmul wants.
//
// A workgroup has one span (x) of one row (y). A lane has 8 values at a time.
#pragma once
#include "prepared.h"
#include "step.h"

namespace baton {

constexpr u32 ROWWISE_LANES = 256;

enum Source : u32 {
    COPY, NORM, ADD, SELECT, COMBINE, MERGE, SILU, GELU, SIGMOID, SWISH, SCALE, SOFT_CAP, RELU_SQUARED
};

struct Rowwise {
    Address<const Step> step;
    Address<const u32> rows;
    View a;
    // The second operand, a norm's weight, a route, or the highest score and total weight of partial attentions.
    View b;
    // Each may be null.
    Address<const float> residual;
    Address<float> result;
    Address<u8> prepared;
    Source source;
    Form form;
    u32 width, span, prepared_cols;
    // The rows of a norm's weight, the experts that are combined or the splits that are merged.
    u32 parts;
    u32 head_dim;
    // A norm's epsilon, or the function's own numbers.
    float settings[2];
};

template <class Function> DEVICE Eight each_of(Eight x, Function function) {
    UNROLL for (u32 i = 0; i < 8; i++) x[i] = function(float(x[i]));
    return x;
}

// Joins attentions over parts of the context, each of which is relative to its own highest score.
DEVICE Eight merged(const Rowwise& a, u32 row, u32 first) {
    const f32x2* softmaxes = (const f32x2*)&*a.b.at + first / a.head_dim;
    u32 heads = a.width / a.head_dim;
    float highest = softmaxes[row * a.parts * heads].x, total = 0;
    Eight sum = 0;
    BY_FOURS for (u32 part = row * a.parts; part < (row + 1) * a.parts; part++) {
        f32x2 softmax = softmaxes[part * heads];
        float higher = __builtin_fmaxf(highest, softmax.x);
        float kept = exponential(highest - higher), weight = exponential(softmax.x - higher);
        sum = sum * kept + weight * load<Eight>(a.a.at + part * a.width + first);
        total = total * kept + weight * softmax.y;
        highest = higher;
    }
    return sum * reciprocal(total);
}

DEVICE Eight combined(const Rowwise& a, u32 row, u32 first, u32 end) {
    Eight sum = 0;
    ROLLED for (u32 part = 0; part < a.parts; part++) {
        sum += a.b.one(row, a.parts + part) * load_eight(a.a.address(row, 0) + part * a.width, first, end);
    }
    return sum;
}

DEVICE Eight gated(const Rowwise& a, Eight gate, Eight up) {
    constexpr float TWICE_ROOT_OF_2_BY_PI = 1.5957691216f;
    Eight inner = gate;
    if (a.source == GELU) inner = TWICE_ROOT_OF_2_BY_PI * (gate + 0.044715f * gate * gate * gate);
    if (a.source == SWISH) {
        Eight limit = a.settings[1];
        gate = __builtin_elementwise_min(gate, limit);
        up = __builtin_elementwise_max(__builtin_elementwise_min(up, limit), -limit) + 1;
        inner = a.settings[0] * gate;
    }
    Eight opening = each_of(inner, [](float x) INLINE { return sigmoid(x); });
    return (a.source == SIGMOID ? opening : gate * opening) * up;
}

DEVICE Eight computed(const Rowwise& a, Workgroup workgroup, u32 first, u32 end, float norm_factor) {
    u32 row = workgroup.y, start = workgroup.x * a.span;
    if (a.source == MERGE) return merged(a, row, first);
    if (a.source == COMBINE) return combined(a, row, first, end);
    Eight x = a.a.eight(a.source == SELECT ? (*a.step)[row].selected_row : row, first, end);
    float setting = a.settings[0];
    switch (a.source) {
        case COPY:
        case SELECT:
            return x;
        case NORM:
            return x * norm_factor * load_eight(a.b.at + workgroup.x % a.parts * a.span, first - start, a.span);
        case SCALE:
            return x * setting;
        case SOFT_CAP:
            return each_of(x * reciprocal(setting), [](float x) INLINE { return hyperbolic_tangent(x); }) * setting;
        case RELU_SQUARED:
            return __builtin_elementwise_max(x, Eight(0)) * x;
        default:
            Eight y = a.b.eight(row, first, end);
            return a.source == ADD ? x + y : gated(a, x, y);
    }
}

DEVICE float factor_of_norm(const Rowwise& a, u32 row, u32 start, u32 end) {
    float squares = 0;
    ROLLED for (u32 first = start + 8 * lane(); first < end; first += 8 * ROWWISE_LANES) {
        Eight x = a.a.eight(row, first, end);
        squares = add_dot(squares, x, x);
    }
    return inverse_root(across_workgroup<Sum, ROWWISE_LANES>(squares) / a.span + a.settings[0]);
}

DEVICE void rowwise(const Rowwise& a, Workgroup workgroup) {
    // A row's largest magnitude, once it is f16.
    constexpr float HIGHEST_HALF = 16384;
    u32 row = workgroup.y, start = workgroup.x * a.span, end = least(start + a.span, a.width), cols = a.prepared_cols;
    if (row >= *a.rows) return;
    float norm_factor = a.source == NORM ? factor_of_norm(a, row, start, end) : 1, scale = 0;

    // Halves take a first pass to find their scale. Their span is one prepared row.
    ROLLED for (u32 pass = a.form == HALVES ? 0 : 1; pass < 2; pass++) {
        u32 highest = 0;
        ROLLED for (u32 first = start + 8 * lane(); first - 8 * (lane() % WAVE) < end; first += 8 * ROWWISE_LANES) {
            Eight values = 0;
            if (first < end) {
                values = computed(a, workgroup, first, end, norm_factor);
                if (a.residual) values += load_eight(a.residual + u64(row) * a.width, first, end);
            }
            highest = most(highest, magnitude_bits(values));
            if (pass == 0) continue;
            if (a.result) store_eight(a.result + u64(row) * a.width, first, end, values);
            if (a.form == UNPREPARED) continue;
            u32 at = first % cols;
            u8* prepared = first < end ? a.prepared + (u64(row) * a.width + first - at) * PREPARED_BYTES : nullptr;
            if (a.form != HALVES) {
                store_as_bytes(prepared, cols, at, values, a.form);
            } else if (prepared) {
                store(prepared + 2 * at, each_as<f16>(values * inverse_of(scale)));
                if (at == 0) store(prepared + 2 * cols, scale);
            }
        }
        if (pass == 0) scale = bits_as<float>(across_workgroup<Highest, ROWWISE_LANES>(highest)) / HIGHEST_HALF;
    }
}

}  // namespace baton
