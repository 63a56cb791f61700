#version 460
// The ops that work along a row, each fused with the rounding that the next matmul wants.
//
// A workgroup has one span (x) of one row (y). A lane has 8 values at a time, so four lanes share a scale.

#include "prelude.glsl"
#include "batch.glsl"
#include "prepared.glsl"
#include "reduce.glsl"

const uint COPY = 0, NORM = 1, GATED_SILU = 2, ADD = 3, SELECT = 4, MERGE = 5;
const uint UNPREPARED = 0, BYTES = 1, HALVES = 2, BYTE_PAIRS = 3;

layout(constant_id = 5) const uint SOURCE = COPY;
layout(constant_id = 6) const uint FORM = UNPREPARED;
layout(constant_id = 7) const bool KEEPS_FLOATS = true;

// A row's largest magnitude, once it is f16.
const float HIGHEST_HALF = 16384.0;

layout(push_constant) uniform Arguments {
    Address batch;
    Address row_count;
    Address a;
    // The second operand, a norm's weight, or the highest score and the total weight of each partial attention.
    Address b;
    Address result;
    Address prepared;
    uint width;
    uint span;
    float eps;
    uint splits;
    uint head_dim;
} args;

uint row, start, end;

Eight operand(Address matrix, uint from_row, uint first) {
    return load_floats(float_row(matrix, from_row, args.width), first, end);
}

vec2 softmax_of_split(uint split, uint first) {
    uint heads = args.width / args.head_dim;
    return uintBitsToFloat(load8(args.b, 8 * ((row * args.splits + split) * heads + first / args.head_dim)));
}

// Joins attentions over parts of the context, each of which is relative to its own highest score.
Eight merged(uint first) {
    float highest = softmax_of_split(0, first).x, total = 0.0;
    for (uint split = 1; split < args.splits; split++) highest = max(highest, softmax_of_split(split, first).x);
    Eight sum = Eight(0.0);
    for (uint split = 0; split < args.splits; split++) {
        vec2 softmax = softmax_of_split(split, first);
        float weight = exp(softmax.x - highest);
        total += weight * softmax.y;
        sum += weight * operand(args.a, row * args.splits + split, first);
    }
    return sum / total;
}

float norm_factor() {
    float squares = 0.0;
    for (uint first = start + 8 * lane_index(); first < end; first += 8 * LANES) {
        Eight x = operand(args.a, row, first);
        squares = add_dot(squares, x, x);
    }
    return inversesqrt(workgroup_sum(squares) / float(args.span) + args.eps);
}

Eight compute(uint first, float factor) {
    if (SOURCE == MERGE) return merged(first);
    Eight a = operand(args.a, SOURCE == SELECT ? selected_row(args.batch, row) : row, first);
    if (SOURCE == NORM) return matrixCompMult(a * factor, load_floats(args.b, first - start, args.span));
    if (SOURCE == COPY || SOURCE == SELECT) return a;
    Eight b = operand(args.b, row, first);
    if (SOURCE == ADD) return a + b;
    return matrixCompMult(Eight(a[0] / (1.0 + exp(-a[0])), a[1] / (1.0 + exp(-a[1]))), b);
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
        store8(prepared, args.width + first, uvec2(to_bytes(low & FINE), to_bytes(high & FINE)));
        low >>= FINE_BITS;
        high >>= FINE_BITS;
    }
    store8(prepared, first, uvec2(to_bytes(low), to_bytes(high)));
    if (first % 32 == 0) {
        store8(prepared, scales_offset(args.width) + first / 4, floatBitsToUint(vec2(scale, scale * float(sum))));
    }
}

// The span is the whole row.
float scale_of_halves(float factor) {
    uint highest = 0;
    for (uint first = 8 * lane_index(); first < end; first += 8 * LANES) {
        highest = max(highest, magnitude_bits(compute(first, factor)));
    }
    return workgroup_max(uintBitsToFloat(highest)) / HIGHEST_HALF;
}

void main() {
    row = gl_WorkGroupID.y;
    if (row >= load4(args.row_count, 0)) return;
    start = gl_WorkGroupID.x * args.span;
    end = min(start + args.span, args.width);
    Address prepared = prepared_row(args.prepared, row, args.width);

    float factor = 1.0, scale = 1.0;
    if (SOURCE == NORM) factor = norm_factor();
    if (FORM == HALVES) {
        scale = scale_of_halves(factor);
        if (lane_index() == 0) store4(prepared, scales_offset(args.width), floatBitsToUint(scale));
    }
    for (uint first = start + 8 * lane_index(); first < end; first += 8 * LANES) {
        Eight values = compute(first, factor);
        if (KEEPS_FLOATS) store_floats(float_row(args.result, row, args.width), first, end, values);
        if (FORM == BYTES || FORM == BYTE_PAIRS) store_as_bytes(prepared, first, values);
        if (FORM == HALVES) store16(prepared, 2 * first, to_halves(values * inverse_of(scale)));
    }
}
