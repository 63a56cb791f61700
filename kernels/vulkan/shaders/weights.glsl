// The way to a matrix's weights, in two steps: `fetch` starts the loads of a group's fields, and `decode` makes codes
// of them. So a kernel can have the next group on its way while it multiplies this one. `baton_gpu::packing` has the
// layout.

const uint GROUPS_A_BLOCK = IS_FLOAT ? 1 : BLOCK_LEN / GROUP;
// A bound that only the driver knows, so that a loop over the fields holds each load once in the SPIR-V.
const uint FIELD_COUNT = IS_FLOAT ? 0 : MOST_FIELDS;
const bool HAS_LEVELS = DTYPE == IQ4_NL || DTYPE == IQ4_XS || DTYPE == MXFP4;

// Each field, from the first word on. For floats, just their bytes.
#define Raw uvec4[MOST_FIELDS]

// Two sides of 16 signed bytes, each of which stands for `scale * code + offset`.
struct Group {
    uvec4 low;
    uvec4 high;
    // By side.
    vec2 scales;
    vec2 offsets;
};

// The levels that each byte of codes stands for. Grids stay in the cache: a matvec's tile is smaller than some of them.
shared uint levels[HAS_LEVELS ? 256 : 1];
Address codebook;

// Every lane must call it before it decodes.
void open_codebook(Address scratch) {
    codebook = scratch + CODEBOOK_OFFSET;
    if (HAS_LEVELS) {
        for (uint i = lane_index(); i < 256; i += LANES) levels[i] = load4(codebook, 4 * i);
        barrier();
    }
}

// The tile that holds `row`.
Address tile_of(Address matrix, uint row, uint cols) {
    return matrix + Address(row / PACKED_ROWS) * (cols / BLOCK_LEN * (BLOCK_BYTES * PACKED_ROWS));
}

uint field_len(uint nth) { return FIELDS >> (6 * nth) & 31u; }

// Of the tile's row `row + below`. `below` is a constant and a multiple of 4, which ends up in the instruction.
//
// Shorter fields come as the 4 bytes that they lie in: widening them here would make the lane wait for them.
Raw fetch(Address tile, uint row, uint below, uint group) {
    Raw raw;
    uint column = group / GROUPS_A_BLOCK * (PACKED_ROWS * BLOCK_BYTES), start = 0;
    [[unroll]] for (uint nth = 0; nth < FIELD_COUNT; nth++) {
        uint len = field_len(nth), count = (FIELDS >> (6 * nth) & 32u) == 0 ? GROUPS_A_BLOCK : 1;
        uint offset = column + (group % count * PACKED_ROWS + row) * len;
        Address at = tile + (len < 4 ? offset & ~3u : offset) + (PACKED_ROWS * start + below * len);
        raw[nth] = uvec4(0);
        if (len == 16) raw[nth] = load16(at, 0);
        else if (len == 8) raw[nth].xy = load8(at, 0);
        else if (len > 0) raw[nth].x = load4(at, 0);
        start += count * len;
    }
    return raw;
}

// Eight floats from column `first`, a multiple of 8, into two words.
Raw fetch_floats(Address tile, uint row, uint first, uint cols) {
    Raw raw;
    if (DTYPE == F32) {
        Eight values = load_floats(tile + 4 * row * cols, first, cols);
        raw[0] = floatBitsToUint(values[0]);
        raw[1] = floatBitsToUint(values[1]);
    } else {
        raw[0] = load_shorts(tile + 2 * row * cols, first, cols);
    }
    return raw;
}

Eight widened(uvec4 shorts) {
    if (DTYPE == F16) return from_halves(shorts);
    vec4 even = uintBitsToFloat(shorts << 16), odd = uintBitsToFloat(shorts & 0xFFFF0000u);
    return Eight(even.x, odd.x, even.y, odd.y, even.z, odd.z, even.w, odd.w);
}

Eight decode_floats(Raw raw) { return DTYPE == F32 ? as_floats(raw[0], raw[1]) : widened(raw[0]); }

float half_of(uint bits) { return unpackHalf2x16(bits).x; }

uvec4 nibbles(uvec4 bytes, uint side) { return (bytes >> (4 * side)) & 0x0F0F0F0Fu; }

// A side's share of one more bit for each code, as bit `place`.
uvec4 further_bits(uint bits, uint side, uint place) {
    uvec4 words = 4 * side + uvec4(0, 1, 2, 3);
    return (uvec4(bits) << (max(words, place) - words) >> (max(words, place) - place)) & (0x01010101u << place);
}

#include "small_blocks.glsl"
#include "super_blocks.glsl"
#include "grid_blocks.glsl"

// `row` and `group` are as for `fetch`.
Group decode(Raw raw, uint row, uint group) {
    [[unroll]] for (uint nth = 0; nth < FIELD_COUNT; nth++) {
        uint bits = 8 * field_len(nth);
        if (bits == 8 || bits == 16) raw[nth].x = bitfieldExtract(raw[nth].x, int(row * bits % 32), int(bits));
    }
    Group decoded;
#define DECODE(type, decoder) if (DTYPE == type) decoded = decoder(raw, group % 8);
    EACH_DECODER(DECODE)
    if (HAS_LEVELS) look_up(decoded);
    return decoded;
}
