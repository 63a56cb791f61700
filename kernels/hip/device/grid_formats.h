// The decoders of the I-quants of 1 to 3 bits. A group is four runs of 8 values, each one or two entries of a grid.
// `codebooks.rs` in kernels/gpu says how the grids are stored.
#pragma once
#include "blocks.h"

namespace baton {

// `run(nth)` gives the codes of each.
template <class Run> DEVICE Piece of_runs(f32x2 scales, f32x2 offsets, Run run) {
    u32x2 a = run(0), b = run(1), c = run(2), d = run(3);
    return with_factors(u32x4{a.x, a.y, b.x, b.y}, u32x4{c.x, c.y, d.x, d.y}, scales, offsets);
}

// Negates those whose bit is set. No magnitude is zero, so nothing carries into the next byte.
DEVICE u32x2 with_signs(u32x2 magnitudes, u32 signs) {
    u32x2 ones = {spread_bits(signs), spread_bits(signs >> 4)};
    return (magnitudes ^ ((ones << 8) - ones)) + ones;
}

// The lowest seven bits, and an eighth that makes the count of negatives even.
DEVICE u32 with_parity(u32 bits) { return (bits & 127) | __builtin_popcount(bits & 127) << 7; }

DEVICE u32 byte_of(u32 word, u32 nth) { return word >> (8 * nth) & 0xFF; }
DEVICE f32x2 two_nibbles(u32 byte) { return {float(byte & 0xF), float(byte >> 4)}; }

struct IQ2_XXS : Block<256, GROUPS, false, 2, 64> {
    DEVICE Piece decode(u32 group) const {
        u32x2 words = read<u32x2, 2>(8 * group);
        return of_runs(scale<0>() * (0.5f + (words.y >> 28)) * 0.25f, 0, [&](u32 run) INLINE {
            return with_signs(entry<u32x2>(byte_of(words.x, run)), with_parity(words.y >> (7 * run)));
        });
    }
};

struct IQ2_XS : Block<256, SIDES, false, 2, 64, 8> {
    DEVICE Piece decode(u32 group) const {
        u32x4 codes = each_as<u32>(read<Vector<u16, 4>, 2>(8 * group));
        return of_runs(scale<0>() * (0.5f + two_nibbles(read<u8, 66>(group))) * 0.25f, 0, [&](u32 run) INLINE {
            return with_signs(entry<u32x2>(codes[run] & 511), with_parity(codes[run] >> 9));
        });
    }
};

struct IQ2_S : Block<256, SIDES, false, 2, 32, 32, 8, 8> {
    DEVICE Piece decode(u32 group) const {
        u32 low = read<u32, 2>(4 * group), signs = read<u32, 34>(4 * group), high = read<u8, 66>(group);
        return of_runs(scale<0>() * (0.5f + two_nibbles(read<u8, 74>(group))) * 0.25f, 0, [&](u32 run) INLINE {
            return with_signs(entry<u32x2>(byte_of(low, run) | (high >> (2 * run) & 3) << 8), byte_of(signs, run));
        });
    }
};

struct IQ3_XXS : Block<256, GROUPS, false, 2, 64, 32> {
    DEVICE Piece decode(u32 group) const {
        u32x2 indexes = read<u32x2, 2>(8 * group);
        u32 signs = read<u32, 66>(4 * group);
        auto four = [&](u32 nth) INLINE { return entry<u32>(byte_of(indexes[nth / 4], nth % 4)); };
        return of_runs(scale<0>() * (0.5f + (signs >> 28)) * 0.5f, 0, [&](u32 run) INLINE {
            return with_signs(u32x2{four(2 * run), four(2 * run + 1)}, with_parity(signs >> (7 * run)));
        });
    }
};

struct IQ3_S : Block<256, GROUPS, false, 2, 64, 8, 32, 4> {
    DEVICE Piece decode(u32 group) const {
        u32x2 low = read<u32x2, 2>(8 * group);
        u32 high = read<u8, 66>(group), signs = read<u32, 74>(4 * group);
        u32 factor = read<u32, 106>() >> (4 * group) & 0xF;
        auto four = [&](u32 nth) INLINE { return entry<u32>(byte_of(low[nth / 4], nth % 4) | (high >> nth & 1) << 8); };
        return of_runs(scale<0>() * (2 * factor + 1), 0, [&](u32 run) INLINE {
            return with_signs(u32x2{four(2 * run), four(2 * run + 1)}, byte_of(signs, run));
        });
    }
};

// A level of -1, 0 or 1, moved down or up by an eighth, is this code less 9, in eighths.
DEVICE u32x2 shifted_levels(u32 entry, bool is_lowered) {
    return (u32x2{entry, entry >> 4} & 0x03030303) << 3 | (is_lowered ? 0u : 0x02020202u);
}

struct IQ1_S : Block<256, GROUPS, true, 2, 32, 16> {
    DEVICE Piece decode(u32 group) const {
        u32 low = read<u32, 2>(4 * group), high = read<u16, 34>(2 * group);
        float eighth = scale<0>() * (2 * (high >> 12 & 7) + 1) * 0.125f;
        return of_runs(eighth, -9 * eighth, [&](u32 run) INLINE {
            return shifted_levels(entry<u32>(byte_of(low, run) | (high >> (3 * run) & 7) << 8), high >> 15);
        });
    }
};

struct IQ1_M : Block<256, SIDES, true, 32, 16, 8> {
    DEVICE Piece decode(u32 group) const {
        u32 low = read<u32, 0>(4 * group), high = read<u16, 32>(2 * group);
        u64 words = read<u64, 48>();
        u16 half = (words >> 12 & 0xF) | (words >> 24 & 0xF0) | (words >> 36 & 0xF00) | (words >> 48 & 0xF000);
        u32x2 factors = u32x2(u32(words >> (group / 2 * 16 + group % 2 * 6))) >> u32x2{0, 3} & 7;
        f32x2 eighths = each_as<float>(2 * factors + 1) * (float(bits_as<f16>(half)) * 0.125f);
        return of_runs(eighths, -9 * eighths, [&](u32 run) INLINE {
            return shifted_levels(entry<u32>(byte_of(low, run) | (high >> (4 * run) & 7) << 8), high >> (4 * run) & 8);
        });
    }
};

}  // namespace baton
