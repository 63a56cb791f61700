#version 460
// Matmul for up to 8 tokens, in one pass over the weights.
//
// A workgroup has one packed tile of 8 rows (x) and one bundle (y), and a subgroup has ROWS of the rows. Neighbouring
// lanes take neighbouring groups of 32 weights (or 8 floats), and the subgroup adds up its lanes at the end. A single
// token comes as pairs of bytes, and several as bytes.

#include "prelude.glsl"
#include "products.glsl"

layout(constant_id = 7) const uint TOKENS = 1;

const uint ROWS = PACKED_ROWS / SUBGROUPS;

float sums[TOKENS][ROWS];
uint input_rows[TOKENS];
Side sides[ROWS][2];

int dot_with_pairs(uvec4 codes, uvec4 coarse, uvec4 fine) {
    return add_dot(add_dot(0, codes, coarse) * (1 << FINE_BITS), codes, fine);
}

void add_pairs(uint group) {
    Address x = prepared_row(args.x, input_rows[0], args.cols);
    uvec4 coarse[2], fine[2];
    [[unroll]] for (uint side = 0; side < 2; side++) {
        coarse[side] = load16(x, GROUP * group + 16 * side);
        fine[side] = load16(x, args.cols + GROUP * group + 16 * side);
    }
    vec2 x_scale = uintBitsToFloat(load8(x, scales_offset(args.cols) + 8 * group));
    int x_low = dot_with_pairs(ONES, coarse[0], fine[0]);
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        Side low = sides[r][0], high = sides[r][1];
        int first = dot_with_pairs(low.codes, coarse[0], fine[0]);
        int second = dot_with_pairs(high.codes, coarse[1], fine[1]) + (TWO_SCALES ? 0 : first);
        sums[0][r] = add_scaled(sums[0][r], first, second, scales_of(low, high), x_scale, x_low);
    }
}

void add_bytes(uint group) {
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        if (t < tokens) {
            Address x = prepared_row(args.x, input_rows[t], args.cols);
            uvec4 x_low = load16(x, GROUP * group), x_high = load16(x, GROUP * group + 16);
            vec2 x_scale = uintBitsToFloat(load8(x, scales_offset(args.cols) + 8 * group));
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                Side low = sides[r][0], high = sides[r][1];
                sums[t][r] = add_group(sums[t][r], low.codes, high.codes, scales_of(low, high), x_low, x_high, x_scale);
            }
        }
    }
}

void add_quantised(Tile tile, uint own_row, uint group) {
    [[unroll]] for (uint i = 0; i < 2 * ROWS; i++) sides[i / 2][i % 2] = decode(tile, own_row + i / 2, group, i % 2);
    if (TOKENS == 1) add_pairs(group);
    else add_bytes(group);
}

void add_floats(Tile tile, uint own_row, uint first) {
    Eight weights[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) weights[r] = load_unquantised(tile, own_row + r, first);
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        if (t == 0 || t < tokens) {
            Eight x = load_floats(float_row(args.x, input_rows[t], args.cols), first, args.cols);
            [[unroll]] for (uint r = 0; r < ROWS; r++) sums[t][r] = add_dot(sums[t][r], weights[r], x);
        }
    }
}

void main() {
    if (!begin(gl_WorkGroupID.x, PACKED_ROWS, gl_WorkGroupID.y, TOKENS)) return;
    uint own_row = ROWS * gl_SubgroupID, lane = gl_SubgroupInvocationID;
    Tile tile = tile_of(matrix, first_row, args.cols);

    [[unroll]] for (uint t = 0; t < TOKENS; t++) input_rows[t] = input_row(token_at(t));
    [[unroll]] for (uint i = 0; i < TOKENS * ROWS; i++) sums[i / ROWS][i % ROWS] = 0.0;
    uint pieces = divide_up(args.cols, IS_FLOAT ? 8 : GROUP);
    for (uint piece = lane; piece < pieces; piece += SUBGROUP) {
        if (IS_FLOAT) add_floats(tile, own_row, 8 * piece);
        else add_quantised(tile, own_row, piece);
    }

    // The lanes write the sums in turn, so that one store serves as many as there are lanes.
    const uint SUMS = TOKENS * ROWS;
    [[unroll]] for (uint first = 0; first < SUMS; first += SUBGROUP) {
        float own = 0.0;
        [[unroll]] for (uint i = 0; i < (SUMS < SUBGROUP ? SUMS : SUBGROUP); i++) {
            float sum = subgroupAdd(sums[(first + i) / ROWS][i % ROWS]);
            if (i == lane) own = sum;
        }
        uint slot = (first + lane) / ROWS;
        if (slot < tokens) finish(token_at(slot), first_row + own_row + lane % ROWS, own);
    }
}
