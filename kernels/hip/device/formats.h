// The decoders of the types that need no grid. kernels/quant describes each, and `packing.rs` how it is regrouped.
#pragma once
#include "blocks.h"

namespace baton {

DEVICE Codes decode(Q8_0, const Raw& raw, Place) { return {{raw[1], raw[2]}, half_of(raw[0].x), 0}; }

DEVICE Codes of_nibbles(u32x4 bytes, float scale, float offset) {
    return {{bytes & 0x0F0F0F0F, bytes >> 4 & 0x0F0F0F0F}, scale, offset};
}

// Gives each code one more bit, as bit PLACE.
template <u32 PLACE> DEVICE Codes with_further_bits(Codes codes, u32 bits) {
    UNROLL for (u32 word = 0; word < 8; word++) {
        u32 moved = word < PLACE ? bits << (PLACE - word) : bits >> (word - PLACE);
        codes.sides[word / 4][word % 4] |= moved & 0x01010101u << PLACE;
    }
    return codes;
}

DEVICE Codes decode(Q4_0, const Raw& raw, Place) {
    return of_nibbles(raw[1], half_of(raw[0].x), -8 * half_of(raw[0].x));
}

DEVICE Codes decode(Q4_1, const Raw& raw, Place) {
    return of_nibbles(raw[1], half_of(raw[0].x), half_of(raw[0].x >> 16));
}

DEVICE Codes decode(Q5_0, const Raw& raw, Place) {
    return with_further_bits<4>(of_nibbles(raw[2], half_of(raw[0].x), -16 * half_of(raw[0].x)), raw[1].x);
}

DEVICE Codes decode(Q5_1, const Raw& raw, Place) {
    return with_further_bits<4>(of_nibbles(raw[2], half_of(raw[0].x), half_of(raw[0].x >> 16)), raw[1].x);
}

using Levels = Vector<signed char, 16>;

// Nibbles that each name one of 16 levels.
DEVICE Codes looked_up(u32x4 nibbles, Levels levels, float scale) {
    u32x4 table = bits_as<u32x4>(levels);
    Codes codes = {{}, scale, 0};
    UNROLL for (u32 i = 0; i < 8; i++) {
        u32 word = nibbles[i % 4] >> (i / 4 * 4), within = word & 0x07070707;
        u32 early = choose_bytes(table.x, table.y, within), late = choose_bytes(table.z, table.w, within);
        codes.sides[i / 4][i % 4] = choose_bytes(early, late, 0x03020100 | (word >> 1 & 0x04040404));
    }
    return codes;
}

DEVICE Codes iq4_codes(u32x4 nibbles, float scale) {
    return looked_up(nibbles, Levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, scale);
}

DEVICE Codes decode(IQ4_NL, const Raw& raw, Place) { return iq4_codes(raw[1], half_of(raw[0].x)); }

DEVICE Codes decode(IQ4_XS, const Raw& raw, Place at) {
    u32 factor = (raw[0].y >> (4 * at.group) & 0xF) | (raw[0].x >> (16 + 2 * at.group) & 3) << 4;
    return iq4_codes(raw[1], half_of(raw[0].x) * (float(factor) - 32));
}

DEVICE Codes decode(MXFP4, const Raw& raw, Place) {
    u32 exponent = raw[0].x;
    float half_scale = bits_as<float>(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23);
    return looked_up(raw[1], Levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, half_scale);
}

DEVICE Codes of_bit_pairs(u32x4 sides, f32x2 scales, f32x2 offsets) {
    constexpr u32x4 SHIFTS = {0, 2, 4, 6};
    return {{sides.xxxx >> SHIFTS & 0x03030303, sides.yyyy >> SHIFTS & 0x03030303}, scales, offsets};
}

DEVICE f32x2 six_bit_factors(u32 shared_nibbles, u32 own_byte, u32 group) {
    return each_as<float>(fields_of((shared_nibbles >> (4 * group)) << 8 | own_byte, 6).xy);
}

DEVICE Codes decode(Q2_K, const Raw& raw, Place) {
    f32x4 factors = each_as<float>(fields_of(raw[0].x, 4));
    return of_bit_pairs(raw[1], half_of(raw[2].x) * factors.xz, -half_of(raw[2].x >> 16) * factors.yw);
}

DEVICE Codes decode(Q3_K, const Raw& raw, Place at) {
    f32x2 scales = half_of(raw[4].x) * (six_bit_factors(raw[2].x, raw[3].x, at.group) - 32);
    return with_further_bits<2>(of_bit_pairs(raw[1], scales, -4 * scales), raw[0].x);
}

// Q4_K and Q5_K start alike.
DEVICE Codes with_mins(const Raw& raw, u32 group, u32x4 bytes) {
    f32x2 factors = six_bit_factors(raw[0].y, raw[1].x, group);
    return of_nibbles(bytes, half_of(raw[0].x) * factors.x, -half_of(raw[0].x >> 16) * factors.y);
}

DEVICE Codes decode(Q4_K, const Raw& raw, Place at) { return with_mins(raw, at.group, raw[2]); }

DEVICE Codes decode(Q5_K, const Raw& raw, Place at) {
    return with_further_bits<4>(with_mins(raw, at.group, raw[3]), raw[2].x);
}

DEVICE u32 of_low_pairs(u32 a, u32 b, u32 c) {
    return (a << 6 & 0xC0C0C0C0) | (b << 4 & 0x30303030) | (c << 2 & 0x0C0C0C0C);
}

// Its codes are four times their values.
DEVICE Codes decode(Q6_K, const Raw& raw, Place) {
    u32x4 low = raw[0], high = raw[1] & 0xFCFCFCFC;
    high.zw = u32x2{of_low_pairs(low.x, low.y, low.z), of_low_pairs(low.w, raw[1].x, raw[1].y)};
    f32x2 factors = {float((signed char)raw[2].x), float((signed char)(raw[2].x >> 8))};
    return {{low & 0xFCFCFCFC, high}, 0.25f * half_of(raw[3].x) * factors, 0};
}

}  // namespace baton
