#version 460
// The ops that work along a row, each fused with an add and with the rounding that the next matmul wants.
//
// A workgroup has one span (x) of one row (y). A lane has 8 values at a time, so four lanes share a scale.

#include "prelude.glsl"
#include "batch.glsl"
#include "prepared.glsl"
#include "reduce.glsl"
#include "view.glsl"

const uint COPY = 0, NORM = 1, SELECT = 2, MERGE = 3, COMBINE = 4, SCALE = 5, SOFT_CAP = 6, RELU_SQUARED = 7;
// These have two operands.
const uint ADD = 8, SILU = 9, GELU = 10, SIGMOID = 11, CLAMPED_SWISH = 12;
const uint UNPREPARED = 0, BYTES = 1, HALVES = 2, BYTE_PAIRS = 3;

layout(constant_id = 5) const uint SOURCE = COPY;
layout(constant_id = 6) const uint FORM = UNPREPARED;
// Whether `a` has one element for the whole row.
layout(constant_id = 7) const bool ONE_GATE = false;

// A row's largest magnitude, once it is f16.
const float HIGHEST_HALF = 16384.0;

layout(push_constant) uniform Arguments {
    Address batch;
    Address row_count;
    View a;
    // The second operand. Or at its base a norm's weight, a route, or the highest score and the total weight of each
    // partial attention.
    View b;
    // Each is zero for none.
    Address residual;
    Address result;
    Address prepared;
    uint width;
    uint span;
    // The width of a prepared row.
    uint cols;
    // The rows of a norm's weight, the splits of an attention, or the experts of a row.
    uint parts;
    uint head_dim;
    // A norm's eps, or the figures of a function.
    float first_figure;
    float second_figure;
} args;

uint row, start, end;

Eight operand(View view, uint from_row, uint first) { return view_floats(view, from_row, args.width, first, end); }

vec2 softmax_of_split(uint split, uint first) {
    uint heads = args.width / args.head_dim;
    return uintBitsToFloat(load8(args.b.base, 8 * ((row * args.parts + split) * heads + first / args.head_dim)));
}

// Joins attentions over parts of the context, each of which is relative to its own highest score.
Eight merged(uint first) {
    float highest = softmax_of_split(0, first).x, total = 0.0;
    for (uint split = 1; split < args.parts; split++) highest = max(highest, softmax_of_split(split, first).x);
    Eight sum = Eight(0.0);
    for (uint split = 0; split < args.parts; split++) {
        vec2 softmax = softmax_of_split(split, first);
        float weight = exp(softmax.x - highest);
        total += weight * softmax.y;
        sum += weight * operand(args.a, row * args.parts + split, first);
    }
    return sum / total;
}

Eight combined(uint first) {
    Eight sum = Eight(0.0);
    for (uint nth = 0; nth < args.parts; nth++) {
        float weight = load_float(args.b.base, (2 * row + 1) * args.parts + nth);
        sum += weight * operand(args.a, row * args.parts + nth, first);
    }
    return sum;
}

float norm_factor() {
    float squares = 0.0;
    for (uint first = start + 8 * lane_index(); first < end; first += 8 * LANES) {
        Eight x = operand(args.a, row, first);
        squares = add_dot(squares, x, x);
    }
    return inversesqrt(workgroup_sum(squares) / float(args.span) + args.first_figure);
}

vec4 sigmoid(vec4 x) { return 1.0 / (1.0 + exp(-x)); }

// A driver's own may overflow, and near 0 is a difference of two numbers near 1.
vec4 exact_tanh(vec4 x) {
    return mix(2.0 * sigmoid(2.0 * x) - 1.0, x - x * x * x / 3.0, lessThan(abs(x), vec4(0.04)));
}

// Keeps NaN, which must reach the result.
vec4 at_most(vec4 x, float limit) { return mix(x, vec4(limit), greaterThan(x, vec4(limit))); }

vec4 apply(vec4 a, vec4 b) {
    float figure = args.first_figure, limit = args.second_figure;
    if (SOURCE == SCALE) return figure * a;
    if (SOURCE == SOFT_CAP) return figure * exact_tanh(a / figure);
    if (SOURCE == RELU_SQUARED) return max(a, 0.0) * a;
    if (SOURCE == ADD) return a + b;
    if (SOURCE == SILU) return a * sigmoid(a) * b;
    if (SOURCE == GELU) return a * sigmoid(1.5957691216 * (a + 0.044715 * a * a * a)) * b;
    if (SOURCE == SIGMOID) return sigmoid(a) * b;
    if (SOURCE != CLAMPED_SWISH) return a;
    vec4 gate = at_most(a, limit);
    return gate * sigmoid(figure * gate) * (1.0 - at_most(-at_most(b, limit), limit));
}

Eight from_source(uint first, float factor) {
    if (SOURCE == MERGE) return merged(first);
    if (SOURCE == COMBINE) return combined(first);
    Eight a, b = Eight(0.0);
    if (ONE_GATE) a = Eight(0.0) + view_float(args.a, row, 1, 0);
    else a = operand(args.a, SOURCE == SELECT ? selected_row(args.batch, row) : row, first);
    if (SOURCE == NORM) {
        Address weight = float_row(args.b.base, gl_WorkGroupID.x % args.parts, args.span);
        return matrixCompMult(a * factor, load_floats(weight, first - start, args.span));
    }
    if (SOURCE >= ADD) b = operand(args.b, row, first);
    return Eight(apply(a[0], b[0]), apply(a[1], b[1]));
}

Eight compute(uint first, float factor) {
    Eight values = from_source(first, factor);
    if (args.residual != 0) values += load_floats(float_row(args.residual, row, args.width), first, end);
    return values;
}

// Compares bits, by which NaN is the largest: it must reach the result, so that the request fails.
uint magnitude_bits(Eight values) {
    uvec4 bits = max(floatBitsToUint(values[0]) & 0x7FFFFFFFu, floatBitsToUint(values[1]) & 0x7FFFFFFFu);
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

float inverse_of(float scale) { return scale < 1e-37 ? 0.0 : 1.0 / scale; }

void store_as_bytes(Address prepared, uint first, Eight values) {
    float scale = uintBitsToFloat(subgroupClusteredMax(magnitude_bits(values), 4)) / 127.0;
    if (FORM == BYTE_PAIRS) scale /= float(1 << FINE_BITS);
    values *= inverse_of(scale);
    ivec4 low = ivec4(roundEven(values[0])), high = ivec4(roundEven(values[1])), both = low + high;
    int sum = subgroupClusteredAdd(both.x + both.y + both.z + both.w, 4);
    if (FORM == BYTE_PAIRS) {
        const int FINE = (1 << FINE_BITS) - 1;
        store8(prepared, args.cols + first, uvec2(to_bytes(low & FINE), to_bytes(high & FINE)));
        low >>= FINE_BITS;
        high >>= FINE_BITS;
    }
    store8(prepared, first, uvec2(to_bytes(low), to_bytes(high)));
    if (first % 32 == 0) {
        store8(prepared, scales_offset(args.cols) + first / 4, floatBitsToUint(vec2(scale, scale * float(sum))));
    }
}

// The span is one prepared row.
float scale_of_halves(float factor) {
    uint highest = 0;
    for (uint first = start + 8 * lane_index(); first < end; first += 8 * LANES) {
        highest = max(highest, magnitude_bits(compute(first, factor)));
    }
    return workgroup_max(uintBitsToFloat(highest)) / HIGHEST_HALF;
}

Address prepared_at(uint first) {
    return prepared_row(args.prepared, row * (args.width / args.cols) + first / args.cols, args.cols);
}

void main() {
    row = gl_WorkGroupID.y;
    if (row >= load4(args.row_count, 0)) return;
    start = gl_WorkGroupID.x * args.span;
    end = min(start + args.span, args.width);

    float factor = 1.0, scale = 1.0;
    if (SOURCE == NORM) factor = norm_factor();
    if (FORM == HALVES) {
        scale = scale_of_halves(factor);
        if (lane_index() == 0) store4(prepared_at(start), scales_offset(args.cols), floatBitsToUint(scale));
    }
    for (uint first = start + 8 * lane_index(); first < end; first += 8 * LANES) {
        Eight values = compute(first, factor);
        if (args.result != 0) store_floats(float_row(args.result, row, args.width), first, end, values);
        if (FORM == BYTES || FORM == BYTE_PAIRS) store_as_bytes(prepared_at(first), first % args.cols, values);
        if (FORM == HALVES) store16(prepared_at(start), 2 * (first - start), to_halves(values * inverse_of(scale)));
    }
}
