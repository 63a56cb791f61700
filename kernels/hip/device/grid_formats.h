// The decoders of the I-quants of 1 to 3 bits. A group is four runs of 8 values, each one or two entries of a grid.
// `codebooks.rs` in kernels/gpu says how the grids are stored.
#pragma once
#include "blocks.h"

namespace baton {

// `run(nth)` gives the codes of each.
template <class Run> DEVICE Codes of_runs(f32x2 scales, f32x2 offsets, Run run) {
    u32x2 a = run(0), b = run(1), c = run(2), d = run(3);
    return {{u32x4{a.x, a.y, b.x, b.y}, u32x4{c.x, c.y, d.x, d.y}}, scales, offsets};
}

// Negates those whose bit is set. No magnitude is zero, so nothing carries into the next byte.
DEVICE u32x2 with_signs(u32x2 magnitudes, u32 signs) {
    u32x2 ones = fields_of(signs, 4).xy * 0x00204081 & 0x01010101;
    return (magnitudes ^ ((ones << 8) - ones)) + ones;
}

// The lowest seven bits, and an eighth that makes the count of negatives even.
DEVICE u32 with_parity(u32 bits) { return (bits & 127) | __builtin_popcount(bits & 127) << 7; }

DEVICE u32 byte_of(u32 word, u32 nth) { return word >> (8 * nth) & 0xFF; }

DEVICE f32x2 iq2_scales(const Raw& raw, u32x2 factors) {
    return half_of(raw[0].x) * (0.5f + each_as<float>(factors)) * 0.25f;
}

DEVICE Codes decode(IQ2_XXS, const Raw& raw, Place at) {
    return of_runs(iq2_scales(raw, raw[1].y >> 28), 0, [&](u32 run) INLINE {
        return with_signs(at.entry<u32x2>(byte_of(raw[1].x, run)), with_parity(raw[1].y >> (7 * run)));
    });
}

DEVICE Codes decode(IQ2_XS, const Raw& raw, Place at) {
    u32x4 codes = raw[1].xxyy >> u32x4{0, 16, 0, 16} & 0xFFFF;
    return of_runs(iq2_scales(raw, fields_of(raw[2].x, 4).xy), 0, [&](u32 run) INLINE {
        return with_signs(at.entry<u32x2>(codes[run] & 511), with_parity(codes[run] >> 9));
    });
}

DEVICE Codes decode(IQ2_S, const Raw& raw, Place at) {
    u32x4 indexes = fields_of(raw[1].x, 8) | fields_of(raw[3].x, 2) << 8;
    return of_runs(iq2_scales(raw, fields_of(raw[4].x, 4).xy), 0, [&](u32 run) INLINE {
        return with_signs(at.entry<u32x2>(indexes[run]), byte_of(raw[2].x, run));
    });
}

DEVICE Codes decode(IQ3_XXS, const Raw& raw, Place at) {
    auto four = [&](u32 nth) INLINE { return at.entry<u32>(byte_of(raw[1][nth / 4], nth % 4)); };
    return of_runs(2 * iq2_scales(raw, raw[2].x >> 28), 0, [&](u32 run) INLINE {
        return with_signs(u32x2{four(2 * run), four(2 * run + 1)}, with_parity(raw[2].x >> (7 * run)));
    });
}

DEVICE Codes decode(IQ3_S, const Raw& raw, Place at) {
    auto four = [&](u32 nth) INLINE {
        return at.entry<u32>(byte_of(raw[1][nth / 4], nth % 4) | (raw[2].x >> nth & 1) << 8);
    };
    return of_runs(half_of(raw[0].x) * (2 * (raw[4].x >> (4 * at.group) & 0xF) + 1), 0, [&](u32 run) INLINE {
        return with_signs(u32x2{four(2 * run), four(2 * run + 1)}, byte_of(raw[3].x, run));
    });
}

// A level of -1, 0 or 1, moved down or up by an eighth, is this code less 9, in eighths.
DEVICE Codes shifted_levels(Place at, u32x4 indexes, u32x4 is_lowered, float scale, u32x2 factors) {
    f32x2 eighths = each_as<float>(2 * (factors & 7) + 1) * (scale * 0.125f);
    return of_runs(eighths, -9 * eighths, [&](u32 run) INLINE {
        u32 entry = at.entry<u32>(indexes[run]);
        return (u32x2{entry, entry >> 4} & 0x03030303) << 3 | (is_lowered[run] ? 0u : 0x02020202u);
    });
}

DEVICE Codes decode(IQ1_S, const Raw& raw, Place at) {
    u32x4 indexes = fields_of(raw[1].x, 8) | fields_of(raw[2].x, 3) << 8;
    return shifted_levels(at, indexes, raw[2].x >> 15, half_of(raw[0].x), raw[2].x >> 12);
}

DEVICE Codes decode(IQ1_M, const Raw& raw, Place at) {
    u32x4 high = fields_of(raw[1].x, 4);
    u64 words = bits_as<u64>(u32x2(raw[2].xy));
    u32 half = (words >> 12 & 0xF) | (words >> 24 & 0xF0) | (words >> 36 & 0xF00) | (words >> 48 & 0xF000);
    u32x2 factors = fields_of(words >> (at.group / 2 * 16 + at.group % 2 * 6), 3).xy;
    return shifted_levels(at, fields_of(raw[0].x, 8) | (high & 7) << 8, high >> 3, half_of(half), factors);
}

}  // namespace baton
