// The block formats: one decoder each, which every kernel reaches through `decode` or `load_values`.
//
// A tile is a few rows whose blocks are stored field by field (`baton_gpu::packing`): the first field of every block,
// then the second, and so on. So codes are aligned, and neighbouring lanes read neighbouring bytes.

const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8;
const uint Q2_K = 10, Q3_K = 11, Q4_K = 12, Q5_K = 13, Q6_K = 14, BF16 = 30, MXFP4 = 39;
const uint IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19, IQ4_NL = 20, IQ3_S = 21, IQ2_S = 22, IQ4_XS = 23;
const uint IQ1_M = 29;

const bool IS_FLOAT = DTYPE == F32 || DTYPE == F16 || DTYPE == BF16;
// Whether the two sides of a group differ in scale, and in offset.
const bool TWO_SCALES =
    DTYPE == Q2_K || DTYPE == Q3_K || DTYPE == Q6_K || DTYPE == IQ2_XS || DTYPE == IQ2_S || DTYPE == IQ1_M;
const bool TWO_OFFSETS = DTYPE == Q2_K;
const bool HAS_OFFSET = (DTYPE >= Q4_0 && DTYPE <= Q5_1) || DTYPE == Q2_K || DTYPE == Q4_K || DTYPE == Q5_K;

// The values in a group, which has two sides of 16.
const uint GROUP = 32;
// A bound that only the driver knows, so that a loop over the sides holds each decoder once in the SPIR-V.
const uint SIDES = IS_FLOAT ? 0 : 2;

struct Tile {
    Address base;
    uint rows;
    uint cols;
};

// One side of a group: 16 signed bytes, each of which stands for `scale * code + offset`.
struct Side {
    uvec4 codes;
    float scale;
    float offset;
};

// Block `nth` of a tile that has `count`.
struct Block {
    Address tile;
    uint count;
    uint nth;
};

// The offset in its tile of the block's field that has `len` bytes from byte `start` in a file.
uint field(Block b, uint start, uint len) { return b.count * start + b.nth * len; }

float half_at(Block b, uint start) { return unpackHalf2x16(load2(b.tile, field(b, start, 2))).x; }

uvec4 nibbles(uvec4 bytes, uint high) { return (bytes >> (4 * high)) & 0x0F0F0F0Fu; }

Side decode_q8_0(Block b, uint side) { return Side(load16(b.tile, field(b, 2, 32) + 16 * side), half_at(b, 0), 0.0); }

Side decode_q4_0(Block b, uint side) {
    float scale = half_at(b, 0);
    return Side(nibbles(load16(b.tile, field(b, 2, 16)), side), scale, -8.0 * scale);
}

// In weights.glsl. `nth` counts groups from the tile's first.
Side decode_weights(Address tile, uint groups, uint nth, uint side);

// `row` counts from the tile's first, and `group` from the row's first.
Side decode(Tile tile, uint row, uint group, uint side) {
    uint groups = tile.rows * (tile.cols / GROUP), nth = row * (tile.cols / GROUP) + group;
    if (DTYPE == Q8_0) return decode_q8_0(Block(tile.base, groups, nth), side);
#ifndef CACHE_TYPES_ONLY
    if (DTYPE != Q4_0) return decode_weights(tile.base, groups, nth, side);
#endif
    return decode_q4_0(Block(tile.base, groups, nth), side);
}

vec4 from_bytes(uint codes) { return vec4((ivec4(codes) << ivec4(24, 16, 8, 0)) >> 24); }

// The first or the second eight values of a side.
Eight values_of(Side side, bool second) {
    uvec2 codes = second ? side.codes.zw : side.codes.xy;
    return Eight(from_bytes(codes.x), from_bytes(codes.y)) * side.scale + side.offset;
}

// The bits of eight 16-bit floats, of which those from `len` on are zero.
uvec4 load_shorts(Address row, uint first, uint len) {
    if (ALIGNED) return load16(row, 2 * first);
    uvec4 bits = uvec4(0);
    [[unroll]] for (uint i = 0; i < SINGLES; i++) {
        uint value = load2(row, 2 * min(first + i, len - 1));
        bits[i / 2] |= (first + i < len ? value : 0) << (16 * (i % 2));
    }
    return bits;
}

// Eight values of a float type from column `first`, a multiple of 8.
Eight load_unquantised(Tile tile, uint row, uint first) {
    if (DTYPE == F32) return load_floats(tile.base + 4 * row * tile.cols, first, tile.cols);
    uvec4 bits = load_shorts(tile.base + 2 * row * tile.cols, first, tile.cols);
    if (DTYPE == F16) return from_halves(bits);
    vec4 even = uintBitsToFloat(bits << 16), odd = uintBitsToFloat(bits & 0xFFFF0000u);
    return Eight(even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w);
}

// The same for any type.
Eight load_values(Tile tile, uint row, uint first) {
    if (IS_FLOAT) return load_unquantised(tile, row, first);
    return values_of(decode(tile, row, first / GROUP, first / 16 % 2), first % 16 != 0);
}

// The same as f16, for aligned rows.
uvec4 load_as_halves(Tile tile, uint row, uint first) {
    if (DTYPE == F16) return load16(tile.base, 2 * (row * tile.cols + first));
    return to_halves(load_values(tile, row, first));
}
