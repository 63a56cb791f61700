// The decoders of the types that need no grid. Each gives one group of its block, and kernels/quant has the layouts.
#pragma once
#include "blocks.h"

namespace baton {

struct F32 {
    static constexpr Kind KIND = FLOATS;
    DEVICE static Eight decode(const u8* row, u32 first, u32 end) { return load_eight((const float*)row, first, end); }
};

struct F16 : F32 {
    DEVICE static Eight decode(const u8* row, u32 first, u32 end) {
        return each_as<float>(load_eight((const f16*)row, first, end));
    }
};

struct BF16 : F32 {
    DEVICE static Eight decode(const u8* row, u32 first, u32 end) {
        return bits_as<Eight>(each_as<u32>(load_eight((const u16*)row, first, end)) << 16);
    }
};

struct Q8_0 : Block<32, GROUPS, false, 2, 32> {
    DEVICE Piece decode(u32) const { return with_factors(read<u32x4, 2>(), read<u32x4, 18>(), scale<0>()); }
};

struct Q4_0 : Block<32, GROUPS, true, 2, 16> {
    DEVICE Piece decode(u32) const {
        u32x4 nibbles = read<u32x4, 2>();
        return centred(from_each_byte<4>(nibbles, 0), from_each_byte<4>(nibbles, 4), scale<0>(), 8);
    }
};

struct Q4_1 : Block<32, GROUPS, true, 4, 16> {
    DEVICE Piece decode(u32) const {
        u32x4 nibbles = read<u32x4, 4>();
        return with_factors(from_each_byte<4>(nibbles, 0), from_each_byte<4>(nibbles, 4), scale<0>(), scale<2>());
    }
};

DEVICE Piece five_bit_codes(u32x4 nibbles, u32 bits, float scale, float offset) {
    u32x4 low = from_each_byte<4>(nibbles, 0), high = from_each_byte<4>(nibbles, 4);
    return with_factors(low | fifth_bits(bits), high | fifth_bits(bits >> 16), scale, offset);
}

struct Q5_0 : Block<32, GROUPS, true, 2, 4, 16> {
    DEVICE Piece decode(u32) const {
        return five_bit_codes(read<u32x4, 6>(), read<u32, 2>(), scale<0>(), -16 * scale<0>());
    }
};

struct Q5_1 : Block<32, GROUPS, true, 4, 4, 16> {
    DEVICE Piece decode(u32) const { return five_bit_codes(read<u32x4, 8>(), read<u32, 4>(), scale<0>(), scale<2>()); }
};

DEVICE Piece iq4_codes(u32x4 nibbles, float scale) {
    return looked_up(nibbles, Levels{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, scale);
}

struct IQ4_NL : Block<32, GROUPS, false, 2, 16> {
    DEVICE Piece decode(u32) const { return iq4_codes(read<u32x4, 2>(), scale<0>()); }
};

struct IQ4_XS : Block<256, GROUPS, false, 8, 128> {
    DEVICE Piece decode(u32 group) const {
        u32 factor = (read<u32, 4>() >> (4 * group) & 0xF) | (read<u16, 2>() >> (2 * group) & 3) << 4;
        return iq4_codes(read<u32x4, 8>(16 * group), scale<0>() * (float(factor) - 32));
    }
};

struct MXFP4 : Block<32, GROUPS, false, 1, 16> {
    DEVICE Piece decode(u32) const {
        u32 exponent = read<u8, 0>();
        float half_scale = bits_as<float>(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23);
        return looked_up(read<u32x4, 1>(), Levels{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, half_scale);
    }
};

// In the K-quants, a group's codes lie at the same bits of 32 bytes, which are from `AT + 32 * nth`.
template <u32 AT, u32 BITS, class Format> DEVICE Piece run_of(const Format& block, u32 nth, u32 first_bit) {
    u32x4 low = block.template read<u32x4, AT>(32 * nth), high = block.template read<u32x4, AT>(32 * nth + 16);
    return {{from_each_byte<BITS>(low, first_bit), from_each_byte<BITS>(high, first_bit)}, 0};
}

template <u32 LOW_BITS> DEVICE Piece joined(Piece low, Piece high) {
    return {{low.sides[0] | high.sides[0] << LOW_BITS, low.sides[1] | high.sides[1] << LOW_BITS}, 0};
}

struct Q2_K : Block<256, SIDES, true, 16, 64, 4> {
    DEVICE Piece decode(u32 group) const {
        Piece codes = run_of<16, 2>(*this, group / 4, group % 4 * 2);
        u32x2 factors = u32x2(read<u16, 0>(2 * group)) >> u32x2{0, 8};
        f32x2 scales = each_as<float>(factors & 0xF) * scale<80>();
        f32x2 mins = each_as<float>(factors >> 4 & 0xF) * scale<82>();
        return with_factors(codes.sides[0], codes.sides[1], scales, -mins);
    }
};

struct Q3_K : Block<256, SIDES, true, 32, 64, 12, 2> {
    DEVICE Piece decode(u32 group) const {
        Piece codes = joined<2>(run_of<32, 2>(*this, group / 4, group % 4 * 2), run_of<0, 1>(*this, 0, group));
        u32x2 low = u32x2(read<u16, 96>(group % 4 * 2)) >> (u32x2{0, 8} + group / 4 * 4) & 0xF;
        u32x2 high = u32x2(read<u16, 104>(group % 2 * 2)) >> (u32x2{0, 8} + group / 2 * 2) & 3;
        return centred(codes.sides[0], codes.sides[1], (each_as<float>(low | high << 4) - 32) * scale<108>(), 4);
    }
};

// Q4_K and Q5_K start alike: two halves, and a six-bit factor of each for every group.
DEVICE Piece with_six_bit_factors(Piece codes, u32x4 header, u32 group) {
    u32x4 bytes = header >> (group % 4 * 8) & 0xFF;
    u32x2 late = u32x2{bytes.w & 0xF, bytes.w >> 4} | bytes.yz >> 6 << 4;
    f32x2 halves = each_as<float>(bits_as<Vector<f16, 2>>(u32(header.x)));
    f32x2 factors = halves * each_as<float>(group < 4 ? bytes.yz & 0x3F : late);
    return with_factors(codes.sides[0], codes.sides[1], factors.x, -factors.y);
}

struct Q4_K : Block<256, GROUPS, true, 16, 128> {
    DEVICE Piece decode(u32 group) const {
        return with_six_bit_factors(run_of<16, 4>(*this, group / 2, group % 2 * 4), read<u32x4, 0>(), group);
    }
};

struct Q5_K : Block<256, GROUPS, true, 16, 32, 128> {
    DEVICE Piece decode(u32 group) const {
        Piece codes = joined<4>(run_of<48, 4>(*this, group / 2, group % 2 * 4), run_of<16, 1>(*this, 0, group));
        return with_six_bit_factors(codes, read<u32x4, 0>(), group);
    }
};

struct Q6_K : Block<256, SIDES, true, 128, 64, 16, 2> {
    DEVICE Piece decode(u32 group) const {
        u32 part = group / 4, run = group % 4;
        Piece low = run_of<0, 4>(*this, 2 * part + run % 2, run / 2 * 4);
        Piece codes = joined<4>(low, run_of<128, 2>(*this, part, 2 * run));
        f32x2 factors = each_as<float>(read<Vector<signed char, 2>, 192>(2 * group));
        return centred(codes.sides[0], codes.sides[1], factors * scale<208>(), 32);
    }
};

}  // namespace baton
