// The block formats: one decoder each, which every kernel reaches through `decode` or `load_values`.
//
// A tile is a few rows whose blocks are stored field by field (src/packing.rs): the first field of every block, then
// the second, and so on. So codes are 16-byte aligned, and neighbouring lanes read neighbouring bytes.

const uint F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8;
const uint Q4_K = 12, Q5_K = 13, Q6_K = 14, BF16 = 30;

const bool IS_FLOAT = DTYPE == F32 || DTYPE == F16 || DTYPE == BF16;
// Whether the two sides of a group differ in scale. They always share their offset.
const bool TWO_SCALES = DTYPE == Q6_K;
const bool HAS_OFFSET = DTYPE != Q8_0 && DTYPE != Q6_K;

// The values in a group, which has two sides of 16.
const uint GROUP = 32;
const uint PACKED_ROWS = 8;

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

// The tile of a matrix that holds `row`.
Tile tile_of(Address matrix, uint row, uint cols, uint row_bytes) {
    return Tile(matrix + Address(row - row % PACKED_ROWS) * row_bytes, PACKED_ROWS, cols);
}

// The offset in a tile of `blocks` blocks of the field that has `len` bytes from byte `start` of a block.
uint field(uint blocks, uint block, uint start, uint len) { return blocks * start + block * len; }

float load_half(Address base, uint offset) { return unpackHalf2x16(load2(base, offset)).x; }

uvec4 nibbles(uvec4 bytes, uint high) { return (bytes >> (4 * high)) & 0x0F0F0F0Fu; }

// Moves bit `i` of a side's 16 to bit 4 of byte `i`.
uvec4 fifth_bits(uint bits, uint side) {
    uvec4 fours = (uvec4(bits) >> (16 * side + uvec4(0, 4, 8, 12))) & 0xFu;
    return ((fours * 0x00204081u) & 0x01010101u) << 4;
}

Side decode_q8_0(Address t, uint n, uint block, uint side) {
    return Side(load16(t, field(n, block, 2, 32) + 16 * side), load_half(t, field(n, block, 0, 2)), 0.0);
}

Side decode_q4_0(Address t, uint n, uint block, uint side) {
    float scale = load_half(t, field(n, block, 0, 2));
    return Side(nibbles(load16(t, field(n, block, 2, 16)), side), scale, -8.0 * scale);
}

Side decode_q4_1(Address t, uint n, uint block, uint side) {
    vec2 header = unpackHalf2x16(load4(t, field(n, block, 0, 4)));
    return Side(nibbles(load16(t, field(n, block, 4, 16)), side), header.x, header.y);
}

Side decode_q5_0(Address t, uint n, uint block, uint side) {
    float scale = load_half(t, field(n, block, 0, 2));
    uvec4 high = fifth_bits(load4(t, field(n, block, 2, 4)), side);
    return Side(nibbles(load16(t, field(n, block, 6, 16)), side) | high, scale, -16.0 * scale);
}

Side decode_q5_1(Address t, uint n, uint block, uint side) {
    vec2 header = unpackHalf2x16(load4(t, field(n, block, 0, 4)));
    uvec4 high = fifth_bits(load4(t, field(n, block, 4, 4)), side);
    return Side(nibbles(load16(t, field(n, block, 8, 16)), side) | high, header.x, header.y);
}

// Q4_K and Q5_K start alike: two halves, and a six-bit factor of each for every group.
Side with_six_bit_factors(uvec4 codes, uvec4 header, uint group) {
    uvec3 bytes = (header.yzw >> (8 * (group % 4))) & 0xFFu;
    uvec2 late = uvec2(bytes.z & 0xFu, bytes.z >> 4) | (bytes.xy >> 6) << 4;
    vec2 factors = unpackHalf2x16(header.x) * vec2(group < 4 ? bytes.xy & 0x3Fu : late);
    return Side(codes, factors.x, -factors.y);
}

Side decode_q4_k(Address t, uint n, uint block, uint group, uint side) {
    uvec4 low = nibbles(load16(t, field(n, block, 16, 128) + 32 * (group / 2) + 16 * side), group % 2);
    return with_six_bit_factors(low, load16(t, field(n, block, 0, 16)), group);
}

Side decode_q5_k(Address t, uint n, uint block, uint group, uint side) {
    uvec4 low = nibbles(load16(t, field(n, block, 48, 128) + 32 * (group / 2) + 16 * side), group % 2);
    uvec4 high = (load16(t, field(n, block, 16, 32) + 16 * side) >> group) & 0x01010101u;
    return with_six_bit_factors(low | high << 4, load16(t, field(n, block, 0, 16)), group);
}

Side decode_q6_k(Address t, uint n, uint block, uint group, uint side) {
    uint part = group / 4, run = group % 4;
    uvec4 low = nibbles(load16(t, field(n, block, 0, 128) + 64 * part + 32 * (run % 2) + 16 * side), run / 2);
    uvec4 high = (load16(t, field(n, block, 128, 64) + 32 * part + 16 * side) >> (2 * run)) & 0x03030303u;
    int factor = bitfieldExtract(int(load2(t, field(n, block, 192, 16) + 2 * group)), int(8 * side), 8);
    // Takes 32 from every byte, with no borrow between them.
    uvec4 codes = ((low | high << 4) + 0x60606060u) ^ 0x80808080u;
    return Side(codes, load_half(t, field(n, block, 208, 2)) * float(factor), 0.0);
}

// `row` counts from the tile's first, and `group` from the row's first.
Side decode(Tile tile, uint row, uint group, uint side) {
    uint n = tile.rows * (tile.cols / GROUP), index = row * (tile.cols / GROUP) + group;
    if (DTYPE == Q8_0) return decode_q8_0(tile.base, n, index, side);
    if (DTYPE == Q4_0) return decode_q4_0(tile.base, n, index, side);
#ifndef CACHE_TYPES_ONLY
    if (DTYPE == Q4_1) return decode_q4_1(tile.base, n, index, side);
    if (DTYPE == Q5_0) return decode_q5_0(tile.base, n, index, side);
    if (DTYPE == Q5_1) return decode_q5_1(tile.base, n, index, side);
    if (DTYPE == Q4_K) return decode_q4_k(tile.base, n / 8, index / 8, index % 8, side);
    if (DTYPE == Q5_K) return decode_q5_k(tile.base, n / 8, index / 8, index % 8, side);
    if (DTYPE == Q6_K) return decode_q6_k(tile.base, n / 8, index / 8, index % 8, side);
#endif
    return Side(uvec4(0), 0.0, 0.0);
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
    [[unroll]] for (uint i = 0; i < 8; i++) {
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
