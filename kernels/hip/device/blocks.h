// What a decoder takes and gives, and the bit tricks that decoders share.
#pragma once
#include "values.h"

namespace baton {

// A matrix lies in tiles of this many rows. Each has the first field of all its blocks, then the second, and so on.
constexpr u32 PACKED_ROWS = 8;
constexpr u32 GROUP = 32;

// What a lane multiplies at a time, as two sides of 16 bytes: eight f32, or a group of signed codes.
struct Piece {
    u32x4 sides[2];
    // A weight stands for `scale * code + offset`: each side's scale, and then each one's offset.
    // For activations: the scale, the sum of the values, and then that sum for each side.
    f32x4 factors;
};

DEVICE Piece piece_of(Eight floats) { return {{bits_as<u32x4>(floats.lo), bits_as<u32x4>(floats.hi)}, 0}; }

DEVICE Eight floats_of(const Piece& piece) {
    return bits_as<Eight>(__builtin_shufflevector(piece.sides[0], piece.sides[1], 0, 1, 2, 3, 4, 5, 6, 7));
}

// How pieces are multiplied: as floats, as groups with one scale and offset, or side by side.
enum Kind { FLOATS, GROUPS, SIDES };

// A type of block. FIELDS are the lengths that `packing.rs` in kernels/gpu cuts it into.
template <u32 VALUES, Kind HOW, bool WITH_OFFSET, u32... FIELDS> struct Block {
    static constexpr Kind KIND = HOW;
    static constexpr u32 GROUPS_A_BLOCK = VALUES / GROUP;
    static constexpr bool HAS_OFFSET = WITH_OFFSET;

    const u8* tile;
    // The blocks in the tile, and which of them this is.
    u32 blocks, index;
    const u8* codebook;

    // What is at byte `AT + more` of the block in a file. `more` stays within AT's field.
    template <class T, u32 AT> DEVICE T read(u32 more = 0) const {
        constexpr Field FIELD = field_of(AT);
        return load<T>(tile + (blocks * FIELD.start + index * FIELD.len + (AT - FIELD.start) + more));
    }

    template <u32 AT> DEVICE float scale() const { return read<f16, AT>(); }

    template <class T> DEVICE T entry(u32 nth) const { return reinterpret_cast<const T*>(codebook)[nth]; }

  private:
    struct Field {
        u32 start, len;
    };

    static constexpr Field field_of(u32 at) {
        const u32 lens[] = {FIELDS...};
        u32 start = 0, nth = 0;
        while (at >= start + lens[nth]) start += lens[nth++];
        return {start, lens[nth]};
    }
};

DEVICE Piece with_factors(u32x4 low, u32x4 high, f32x2 scales, f32x2 offsets = 0) {
    return {{low, high}, {scales.x, scales.y, offsets.x, offsets.y}};
}

// Codes from 0, of which `zero` stands for nothing.
DEVICE Piece centred(u32x4 low, u32x4 high, f32x2 scales, float zero) {
    return with_factors(low, high, scales, scales * -zero);
}

// BITS bits of each byte, from bit `first`.
template <u32 BITS> DEVICE u32x4 from_each_byte(u32x4 bytes, u32 first) {
    return bytes >> first & ((1u << BITS) - 1) * 0x01010101;
}

// Moves bit `i` of the lowest four to bit 0 of byte `i`.
DEVICE u32 spread_bits(u32 bits) { return (bits & 0xF) * 0x00204081 & 0x01010101; }

// The lowest 16 bits, each as bit 4 of a byte.
DEVICE u32x4 fifth_bits(u32 bits) {
    return u32x4{spread_bits(bits), spread_bits(bits >> 4), spread_bits(bits >> 8), spread_bits(bits >> 12)} << 4;
}

using Levels = Vector<signed char, 16>;

// Nibbles that each name one of 16 levels, with the first 16 values in the low ones.
DEVICE Piece looked_up(u32x4 nibbles, Levels levels, float scale) {
    u32x4 table = bits_as<u32x4>(levels), sides[2];
    UNROLL for (u32 i = 0; i < 8; i++) {
        u32 codes = nibbles[i % 4] >> (i / 4 * 4), within = codes & 0x07070707;
        u32 early = choose_bytes(table.x, table.y, within), late = choose_bytes(table.z, table.w, within);
        sides[i / 4][i % 4] = choose_bytes(early, late, 0x03020100 | (codes >> 1 & 0x04040404));
    }
    return with_factors(sides[0], sides[1], scale);
}

// The `nth` eight values of a group.
DEVICE Eight values_of(const Piece& piece, u32 nth) {
    u32x4 codes = nth < 2 ? piece.sides[0] : piece.sides[1];
    f32x2 factors = nth < 2 ? piece.factors.xz : piece.factors.yw;
    return from_bytes(nth % 2 ? codes.zw : codes.xy) * factors.x + factors.y;
}

}  // namespace baton
