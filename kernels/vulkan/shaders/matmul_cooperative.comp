#version 460
// Tiled matmul on cooperative matrices, for rows of whole groups.
//
// 2 x 2 subgroups each hold ROW_FRAGMENTS x TOKEN_FRAGMENTS matrices of sums. A step brings 32 columns of every row
// and token into shared memory as f16. x counts bundles, and y tiles of rows.

#include "prelude.glsl"
#include "fragments.glsl"
#include "products.glsl"

layout(constant_id = 7) const uint ROW_FRAGMENTS = 4;
layout(constant_id = 8) const uint TOKEN_FRAGMENTS = 2;
layout(constant_id = 9) const uint EDGE = 16;

const uint ROWS = 2 * EDGE * ROW_FRAGMENTS, TOKENS = 2 * EDGE * TOKEN_FRAGMENTS;
// Four words of 8 halves, and one of padding that spreads rows over the banks.
const uint STRIDE = 5;

// At the end each subgroup's sums pass through it, which leaves room for more workgroups.
shared uvec4 weights[ROWS * STRIDE];
shared uvec4 inputs[TOKENS * STRIDE];
// For each of the bundle's slots, its token and that one's row of x.
shared uvec2 slots[TOKENS];

// A lane takes 16 values at a time. Past the last row or token, a tile repeats that one.
void stage(uint group) {
    for (uint i = lane_index(); i < 2 * ROWS; i += LANES) {
        uint row = min(first_row + i / 2, rows - 1), side = i % 2, at = i / 2 * STRIDE + 2 * side;
        Tile tile = tile_of(matrix, row, args.cols);
        if (IS_FLOAT) {
            uint first = GROUP * group + 16 * side;
            weights[at] = to_halves(load_unquantised(tile, row % PACKED_ROWS, first));
            weights[at + 1] = to_halves(load_unquantised(tile, row % PACKED_ROWS, first + 8));
        } else {
            Side decoded = decode(tile, row % PACKED_ROWS, group, side);
            weights[at] = to_halves(values_of(decoded, false));
            weights[at + 1] = to_halves(values_of(decoded, true));
        }
    }
    for (uint i = lane_index(); i < 4 * TOKENS; i += LANES) {
        Address x = prepared_row(args.x, slots[i / 4].y, args.cols);
        inputs[i / 4 * STRIDE + i % 4] = load16(x, 2 * GROUP * group + 16 * (i % 4));
    }
}

// Writes the fragment that the subgroup has left in `weights`.
void finish_fragment(uint row, uint first_slot) {
    [[dont_unroll]] for (uint i = gl_SubgroupInvocationID; i < EDGE * EDGE; i += SUBGROUP) {
        if (first_slot + i / EDGE < tokens) {
            uvec2 slot = slots[first_slot + i / EDGE];
            float scale = uintBitsToFloat(load4(prepared_row(args.x, slot.y, args.cols), scales_offset(args.cols)));
            float sum = uintBitsToFloat(weights[(gl_SubgroupID * EDGE * EDGE + i) / 4][i % 4]);
            finish(slot.x, row + i % EDGE, scale * sum);
        }
    }
}

void main() {
    if (!begin(gl_WorkGroupID.y, ROWS, gl_WorkGroupID.x, TOKENS)) return;
    if (lane_index() < TOKENS) {
        uint token = token_at(lane_index());
        slots[lane_index()] = uvec2(token, input_row(token));
    }
    barrier();
    uint own_row = gl_SubgroupID % 2 * (ROWS / 2), own_token = gl_SubgroupID / 2 * (TOKENS / 2);

    Sums sums[TOKEN_FRAGMENTS * ROW_FRAGMENTS];
    [[unroll]] for (uint i = 0; i < TOKEN_FRAGMENTS * ROW_FRAGMENTS; i++) sums[i] = Sums(0.0);
    // An expert's bundle often leaves half the subgroups without a token.
    uint words = own_token < tokens ? GROUP / 8 : 0;
    for (uint group = 0; group < args.cols / GROUP; group++) {
        stage(group);
        barrier();
        [[dont_unroll]] for (uint word = 0; word < words; word += EDGE / 8) {
            Left x[TOKEN_FRAGMENTS];
            [[unroll]] for (uint t = 0; t < TOKEN_FRAGMENTS; t++) {
                coopMatLoad(x[t], inputs, (own_token + EDGE * t) * STRIDE + word, STRIDE, BY_ROW);
            }
            [[unroll]] for (uint r = 0; r < ROW_FRAGMENTS; r++) {
                Right w;
                coopMatLoad(w, weights, (own_row + EDGE * r) * STRIDE + word, STRIDE, BY_COLUMN);
                [[unroll]] for (uint t = 0; t < TOKEN_FRAGMENTS; t++) {
                    sums[t * ROW_FRAGMENTS + r] = coopMatMulAdd(x[t], w, sums[t * ROW_FRAGMENTS + r]);
                }
            }
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < TOKEN_FRAGMENTS * ROW_FRAGMENTS; i++) {
        coopMatStore(sums[i], weights, gl_SubgroupID * EDGE * EDGE / 4, EDGE / 4, BY_ROW);
        barrier();
        uint row = first_row + own_row + EDGE * (i % ROW_FRAGMENTS);
        finish_fragment(row, own_token + EDGE * (i / ROW_FRAGMENTS));
        barrier();
    }
}
