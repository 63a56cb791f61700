#version 460
// Matmul for up to 8 tokens, in one pass over the weights.
//
// A workgroup has one packed tile of 8 rows, and a subgroup has ROWS of them. Neighbouring lanes take neighbouring
// groups of 32 weights (or 8 floats), and the subgroup adds up its lanes at the end. A single token comes as pairs of
// bytes, and several as bytes.

#include "prelude.glsl"
#include "products.glsl"

layout(constant_id = 5) const uint TOKENS = 1;

const uint ROWS = PACKED_ROWS / SUBGROUPS;

float sums[TOKENS][ROWS];

int dot_with_pairs(uvec4 codes, uvec4 coarse, uvec4 fine) {
    return add_dot(add_dot(0, codes, coarse) * (1 << FINE_BITS), codes, fine);
}

void add_pairs(Tile tile, uint first_row, uint group) {
    uvec4 coarse[2], fine[2];
    [[unroll]] for (uint side = 0; side < 2; side++) {
        coarse[side] = load16(args.x, GROUP * group + 16 * side);
        fine[side] = load16(args.x, args.cols + GROUP * group + 16 * side);
    }
    vec2 x_scale = uintBitsToFloat(load8(args.x, scales_offset(args.cols) + 8 * group));
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        Side low = decode(tile, first_row + r, group, 0), high = decode(tile, first_row + r, group, 1);
        int first = dot_with_pairs(low.codes, coarse[0], fine[0]);
        int second = dot_with_pairs(high.codes, coarse[1], fine[1]) + (TWO_SCALES ? 0 : first);
        sums[0][r] = add_scaled(sums[0][r], first, second, vec3(low.scale, high.scale, low.offset), x_scale);
    }
}

void add_quantised(Tile tile, uint first_row, uint group, uint tokens) {
    Side sides[ROWS][2];
    [[unroll]] for (uint i = 0; i < 2 * ROWS; i++) sides[i / 2][i % 2] = decode(tile, first_row + i / 2, group, i % 2);
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        if (t < tokens) {
            Address x = prepared_row(args.x, t, args.cols);
            uvec4 x_low = load16(x, GROUP * group), x_high = load16(x, GROUP * group + 16);
            vec2 x_scale = uintBitsToFloat(load8(x, scales_offset(args.cols) + 8 * group));
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                Side low = sides[r][0], high = sides[r][1];
                vec3 scales = vec3(low.scale, high.scale, low.offset);
                sums[t][r] = add_group(sums[t][r], low.codes, high.codes, scales, x_low, x_high, x_scale);
            }
        }
    }
}

void add_floats(Tile tile, uint first_row, uint first, uint tokens) {
    Eight weights[ROWS];
    [[unroll]] for (uint r = 0; r < ROWS; r++) weights[r] = load_unquantised(tile, first_row + r, first);
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        if (t < tokens) {
            Eight x = load_floats(float_row(args.x, t, args.cols), first, args.cols);
            [[unroll]] for (uint r = 0; r < ROWS; r++) sums[t][r] = add_dot(sums[t][r], weights[r], x);
        }
    }
}

void main() {
    uint tile_row, first_row = ROWS * gl_SubgroupID;
    Product product = product_of(gl_WorkGroupID.x, PACKED_ROWS, tile_row);
    Tile tile = tile_of(product.matrix, tile_row, args.cols, args.row_bytes);
    uint tokens = TOKENS == 1 ? 1 : load4(args.token_count, 0);

    [[unroll]] for (uint i = 0; i < TOKENS * ROWS; i++) sums[i / ROWS][i % ROWS] = 0.0;
    uint pieces = divide_up(args.cols, IS_FLOAT ? 8 : GROUP);
    for (uint piece = gl_SubgroupInvocationID; piece < pieces; piece += SUBGROUP) {
        if (IS_FLOAT) add_floats(tile, first_row, 8 * piece, tokens);
        else if (TOKENS == 1) add_pairs(tile, first_row, piece);
        else add_quantised(tile, first_row, piece, tokens);
    }

    // Lane `r` writes row `r`.
    [[unroll]] for (uint t = 0; t < TOKENS; t++) {
        if (t < tokens) {
            float own = 0.0;
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                float sum = subgroupAdd(sums[t][r]);
                if (r == gl_SubgroupInvocationID) own = sum;
            }
            if (gl_SubgroupInvocationID < ROWS) finish(product, t, tile_row + first_row + gl_SubgroupInvocationID, own);
        }
    }
}
