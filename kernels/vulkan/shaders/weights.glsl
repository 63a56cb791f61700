// The formats that only weights have, and the way to a row of a matrix.

#include "formats.glsl"

// The bytes that 256 weights take.
layout(constant_id = 5) const uint BYTES_OF_256 = 1024;
// Where the type's table lies in the scratch buffer. `baton_gpu::codebooks` has the layouts.
layout(constant_id = 6) const uint CODEBOOK = 0;

const uint PACKED_ROWS = 8;
const bool HAS_LEVELS = DTYPE == IQ4_NL || DTYPE == IQ4_XS || DTYPE == MXFP4;

// The levels that each byte of codes stands for. Grids stay in the cache: a matvec's tile is smaller than some of them.
shared uint levels[HAS_LEVELS ? 256 : 1];
Address codebook;

// Every lane must call it before it decodes.
void open_codebook(Address scratch) {
    codebook = scratch + CODEBOOK;
    if (HAS_LEVELS) {
        for (uint i = lane_index(); i < 256; i += LANES) levels[i] = load4(codebook, 4 * i);
        barrier();
    }
}

// The tile of a matrix that holds `row`.
Tile tile_of(Address matrix, uint row, uint cols) {
    uint tile_bytes = IS_FLOAT ? cols * (BYTES_OF_256 / GROUP) : cols / GROUP * BYTES_OF_256;
    return Tile(matrix + Address(row / PACKED_ROWS) * tile_bytes, PACKED_ROWS, cols);
}

uint byte_at(Address base, uint offset) { return load2(base, offset & ~1u) >> (8 * (offset % 2)) & 0xFFu; }

// Moves bit `i` of 16 to the lowest of byte `i`.
uvec4 spread(uint bits) { return ((uvec4(bits) >> uvec4(0, 4, 8, 12) & 0xFu) * 0x00204081u) & 0x01010101u; }

// Takes `amount` from every byte, with no borrow between them. Bytes are below 128.
uvec4 lowered(uvec4 bytes, uvec4 amount) { return (bytes + (128 - amount) * 0x01010101u) ^ 0x80808080u; }

#include "small_blocks.glsl"
#include "super_blocks.glsl"
#include "grid_blocks.glsl"

Side decode_weights(Address tile, uint groups, uint nth, uint side) {
    Block small = Block(tile, groups, nth), b = Block(tile, groups / 8, nth / 8);
    uint group = nth % 8;
    Side decoded;
    if (DTYPE == Q4_1) decoded = decode_q4_1(small, side);
    else if (DTYPE == Q5_0) decoded = decode_q5_0(small, side);
    else if (DTYPE == Q5_1) decoded = decode_q5_1(small, side);
    else if (DTYPE == IQ4_NL) decoded = decode_iq4_nl(small, side);
    else if (DTYPE == MXFP4) decoded = decode_mxfp4(small, side);
    else if (DTYPE == Q2_K) decoded = decode_q2_k(b, group, side);
    else if (DTYPE == Q3_K) decoded = decode_q3_k(b, group, side);
    else if (DTYPE == Q4_K) decoded = decode_q4_k(b, group, side);
    else if (DTYPE == Q5_K) decoded = decode_q5_k(b, group, side);
    else if (DTYPE == Q6_K) decoded = decode_q6_k(b, group, side);
    else if (DTYPE == IQ4_XS) decoded = decode_iq4_xs(b, group, side);
    else if (DTYPE == IQ3_XXS) decoded = decode_iq3_xxs(b, group, side);
    else if (DTYPE == IQ3_S) decoded = decode_iq3_s(b, group, side);
    else if (DTYPE == IQ2_XXS) decoded = decode_iq2_xxs(b, group, side);
    else if (DTYPE == IQ2_XS) decoded = decode_iq2_xs(b, group, side);
    else if (DTYPE == IQ2_S) decoded = decode_iq2_s(b, group, side);
    else if (DTYPE == IQ1_S) decoded = decode_iq1_s(b, group, side);
    else decoded = decode_iq1_m(b, group, side);
    if (HAS_LEVELS) decoded.codes = look_up(decoded.codes, side);
    return decoded;
}
