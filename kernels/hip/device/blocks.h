// The way to a matrix's weights, in two steps: `fetch` starts the loads of a group's fields, and a decoder makes codes
// of them. So a kernel can have the next group on its way while it multiplies this one. `packing.rs` in kernels/gpu has
// the layout.
#pragma once
#include "values.h"

namespace baton {

// Each field, from the first word on. For floats, just their bytes.
struct Raw {
    u32x4 fields[MOST_FIELDS];

    DEVICE u32x4 operator[](u32 nth) const { return fields[nth]; }
};

// Two sides of 16 signed bytes, each of which stands for `scale * code + offset`.
struct Codes {
    u32x4 sides[2];
    // By side.
    f32x2 scales, offsets;

    // Those of the `nth` eight values.
    DEVICE u32x2 eight(u32 nth) const { return nth % 2 ? sides[nth / 2].zw : sides[nth / 2].xy; }
};

enum Scaling { FLOATS, SIGNED, OFFSET, SIGNED_SIDES, OFFSET_SIDES };

template <u32 NUMBER, Scaling SCALING, u32 BLOCK_LEN, u32 BLOCK_BYTES, u32 CODEBOOK, u32... FIELDS> struct Layout {
    static constexpr u32 ID = NUMBER, BYTES = BLOCK_BYTES, CODEBOOK_OFFSET = CODEBOOK;
    static constexpr bool IS_FLOAT = SCALING == FLOATS, HAS_OFFSET = SCALING == OFFSET || SCALING == OFFSET_SIDES;
    static constexpr bool HAS_SIDES = SCALING == SIGNED_SIDES || SCALING == OFFSET_SIDES;

    // The tile that holds `row`.
    DEVICE static const u8* tile_of(const u8* matrix, u32 row, u32 cols) {
        return matrix + u64(row / PACKED_ROWS) * (cols / BLOCK_LEN * (BLOCK_BYTES * PACKED_ROWS));
    }

    // Of the tile's row `row + below`. `below` is a constant, which ends up in the instruction.
    DEVICE static Raw fetch(const u8* tile, u32 row, u32 below, u32 group) {
        constexpr u32 GROUPS = BLOCK_LEN / GROUP, CODES[] = {FIELDS...};
        Raw raw = {};
        u32 column = group / GROUPS * (PACKED_ROWS * BLOCK_BYTES), start = 0;
        UNROLL for (u32 nth = 0; nth < sizeof...(FIELDS); nth++) {
            u32 len = CODES[nth] % 32, count = CODES[nth] < 32 ? GROUPS : 1;
            const u8* at =
                tile + (column + (group % count * PACKED_ROWS + row) * len) + (PACKED_ROWS * start + below * len);
            if (len == 16) raw.fields[nth] = load<u32x4>(at);
            else if (len == 8) raw.fields[nth].xy = load<u32x2>(at);
            else raw.fields[nth].x = len == 4 ? load<u32>(at) : len == 2 ? load<u16>(at) : load<u8>(at);
            start += count * len;
        }
        return raw;
    }
};

#define DECLARE_FORMAT(Format, name, ...) \
    struct Format : Layout<__VA_ARGS__> {};
EACH_FORMAT(DECLARE_FORMAT)

// Eight floats from column `first`. Unless IS_WHOLE, the row may end among them.
template <class Format, bool IS_WHOLE> DEVICE Raw fetch_floats(const u8* tile, u32 row, u32 first, u32 cols) {
    const u8* start = tile + row * cols * Format::BYTES;
    if constexpr (Format::BYTES == 4) {
        Eight values = IS_WHOLE ? load<Eight>(start + 4 * first) : load_eight((const float*)start, first, cols);
        return {{bits_as<u32x4>(values.lo), bits_as<u32x4>(values.hi)}};
    } else {
        if (IS_WHOLE) return {{load<u32x4>(start + 2 * first)}};
        return {{bits_as<u32x4>(load_eight((const u16*)start, first, cols))}};
    }
}

DEVICE Eight as_floats(u32x4 low, u32x4 high) {
    return bits_as<Eight>(__builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7));
}

DEVICE Eight floats_of(F32, const Raw& raw) { return as_floats(raw[0], raw[1]); }
DEVICE Eight floats_of(F16, const Raw& raw) { return each_as<float>(bits_as<f16x8>(raw[0])); }
DEVICE Eight floats_of(BF16, const Raw& raw) {
    return bits_as<Eight>(each_as<u32>(bits_as<Vector<u16, 8>>(raw[0])) << 16);
}

// What a decoder is given beside the fields.
struct Place {
    // Within the block.
    u32 group;
    const u8* codebook;

    template <class T> DEVICE T entry(u32 nth) const { return load<T>(codebook + u32(sizeof(T)) * nth); }
};

// In the low 16 bits.
DEVICE float half_of(u32 bits) { return bits_as<f16>(u16(bits)); }

// The lowest four fields of `width` bits.
DEVICE u32x4 fields_of(u32 word, u32 width) { return u32x4(word) >> (width * u32x4{0, 1, 2, 3}) & ((1u << width) - 1); }

// The codes come out this much too small as f16, which keeps their scales well above the subnormal ones.
constexpr float HALF_CODE_SCALE = 128;

// Eight codes as f16 in the crossed order, without converting each: a byte below 0x48 is the f16 8 + byte / 128.
template <class Format> DEVICE f16x8 halves_of(u32x2 codes) {
    // Signed ones are raised by 128 first.
    if (!Format::HAS_OFFSET) codes ^= 0x80808080;
    u32x4 bits;
    UNROLL for (u32 i = 0; i < 4; i++) bits[i] = choose_bytes(codes[i / 2], 0x48, i % 2 ? 0x04030401 : 0x04020400);
    return bits_as<f16x8>(bits) - f16(Format::HAS_OFFSET ? 8 : 9);
}

}  // namespace baton
