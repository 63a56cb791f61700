#version 460
// Tiled matmul on integer dot products, or in f32 for float weights.
//
// 16 x 16 lanes each hold LANE_ROWS x LANE_TOKENS sums, 16 apart. A step brings 64 bytes of every row and token into
// shared memory: two groups of codes, or 16 floats. x counts bundles, and y tiles of rows.

#include "prelude.glsl"
#include "products.glsl"

layout(constant_id = 7) const uint LANE_ROWS = 8;
layout(constant_id = 8) const uint LANE_TOKENS = 4;

const uint EDGE = 16;
const uint ROWS = EDGE * LANE_ROWS, TOKENS = EDGE * LANE_TOKENS;
const uint STEP = IS_FLOAT ? 16 : 2 * GROUP;

shared uvec4 weights[4][ROWS];
shared uvec4 inputs[4][TOKENS];
shared vec4 weight_scales[2][ROWS];
shared vec2 input_scales[2][TOKENS];

float sums[LANE_TOKENS][LANE_ROWS];

// A lane fills one half of the step for one row.
void stage_weights(uint row, uint slot, uint part, uint first) {
    Tile tile = tile_of(matrix, row, args.cols);
    uvec4 words[2] = {uvec4(0), uvec4(0)};
    vec4 scales = vec4(0.0);
    if (first < args.cols) {
        if (IS_FLOAT) {
            Eight values = load_unquantised(tile, row % PACKED_ROWS, first);
            words = uvec4[](floatBitsToUint(values[0]), floatBitsToUint(values[1]));
        } else {
            Side sides[2];
            [[unroll]] for (uint i = 0; i < SIDES; i++) sides[i] = decode(tile, row % PACKED_ROWS, first / GROUP, i);
            words = uvec4[](sides[0].codes, sides[1].codes);
            scales = scales_of(sides[0], sides[1]);
        }
    }
    weights[2 * part][slot] = words[0];
    weights[2 * part + 1][slot] = words[1];
    if (!IS_FLOAT) weight_scales[part][slot] = scales;
}

void stage_inputs(uint row, uint slot, uint part, uint first) {
    uvec4 words[2] = {uvec4(0), uvec4(0)};
    vec2 scales = vec2(0.0);
    if (first < args.cols) {
        if (IS_FLOAT) {
            Eight values = load_floats(float_row(args.x, row, args.cols), first, args.cols);
            words = uvec4[](floatBitsToUint(values[0]), floatBitsToUint(values[1]));
        } else {
            Address x = prepared_row(args.x, row, args.cols);
            words = uvec4[](load16(x, first), load16(x, first + 16));
            scales = uintBitsToFloat(load8(x, scales_offset(args.cols) + first / 4));
        }
    }
    inputs[2 * part][slot] = words[0];
    inputs[2 * part + 1][slot] = words[1];
    if (!IS_FLOAT) input_scales[part][slot] = scales;
}

Eight as_floats(uvec4 low, uvec4 high) { return Eight(uintBitsToFloat(low), uintBitsToFloat(high)); }

void multiply(uint part, uint lane_row, uint lane_token) {
    uvec4 x_low[LANE_TOKENS], x_high[LANE_TOKENS];
    vec2 x_scales[LANE_TOKENS];
    [[unroll]] for (uint t = 0; t < LANE_TOKENS; t++) {
        x_low[t] = inputs[2 * part][lane_token + EDGE * t];
        x_high[t] = inputs[2 * part + 1][lane_token + EDGE * t];
        if (!IS_FLOAT) x_scales[t] = input_scales[part][lane_token + EDGE * t];
    }
    [[unroll]] for (uint r = 0; r < LANE_ROWS; r++) {
        uint slot = lane_row + EDGE * r;
        uvec4 low = weights[2 * part][slot], high = weights[2 * part + 1][slot];
        vec4 scales = IS_FLOAT ? vec4(0.0) : weight_scales[part][slot];
        [[unroll]] for (uint t = 0; t < LANE_TOKENS; t++) {
            if (IS_FLOAT) sums[t][r] = add_dot(sums[t][r], as_floats(low, high), as_floats(x_low[t], x_high[t]));
            else sums[t][r] = add_group(sums[t][r], low, high, scales, x_low[t], x_high[t], x_scales[t]);
        }
    }
}

void main() {
    if (!begin(gl_WorkGroupID.y, ROWS, gl_WorkGroupID.x, TOKENS)) return;
    uint lane = lane_index(), lane_row = lane % EDGE, lane_token = lane / EDGE;

    [[unroll]] for (uint i = 0; i < LANE_TOKENS * LANE_ROWS; i++) sums[i / LANE_ROWS][i % LANE_ROWS] = 0.0;
    // Past the last row or token, a tile repeats that one. Those sums are dropped.
    uint slot = lane / 2, part = lane % 2, x_row = input_row(token_at(slot));
    for (uint first = 0; first < args.cols; first += STEP) {
        uint own = first + part * (STEP / 2);
        if (slot < ROWS) stage_weights(min(first_row + slot, rows - 1), slot, part, own);
        if (slot < TOKENS) stage_inputs(x_row, slot, part, own);
        barrier();
        if (lane_token < tokens) {
            [[dont_unroll]] for (uint i = 0; i < 2; i++) multiply(i, lane_row, lane_token);
        }
        barrier();
    }

    [[unroll]] for (uint t = 0; t < LANE_TOKENS; t++) {
        if (lane_token + EDGE * t < tokens) {
            uint token = token_at(lane_token + EDGE * t);
            [[unroll]] for (uint r = 0; r < LANE_ROWS; r++) finish(token, first_row + lane_row + EDGE * r, sums[t][r]);
        }
    }
}
