// What a lane multiplies at a time: a group as bytes or, on chips without dot products, as f16. Or eight floats.
#pragma once
#include "formats.h"
#include "grid_formats.h"

namespace baton {

// `group` counts from the row's first.
template <class Format> DEVICE Codes decode_group(const Raw& raw, u32 group, const u8* scratch) {
    return decode(Format{}, raw, Place{group % 8, scratch + Format::CODEBOOK_OFFSET});
}

#ifdef HAS_DOT
constexpr u32 CODE_WORDS = 2;
#else
constexpr u32 CODE_WORDS = 4;
#endif
constexpr u32 PIECE_WORDS = CODE_WORDS + 1;

// The codes, and then the factors: for weights each side's scale and each one's offset, and for inputs as prepared.
struct Piece {
    u32x4 words[PIECE_WORDS];

    DEVICE f32x4 factors() const { return bits_as<f32x4>(words[CODE_WORDS]); }
};

DEVICE Piece piece_of(Eight floats) { return {{bits_as<u32x4>(floats.lo), bits_as<u32x4>(floats.hi)}}; }

#ifdef HAS_DOT

template <class Format> DEVICE Piece piece_of(const Codes& codes) {
    return {{codes.sides[0], codes.sides[1],
             bits_as<u32x4>(__builtin_shufflevector(codes.scales, codes.offsets, 0, 1, 2, 3))}};
}

template <class Format> DEVICE f32x2 side_products(const Piece& w, const Piece& x) {
    int sums[2] = {};
    UNROLL for (u32 i = 0; i < 8; i++) {
        int& sum = sums[Format::HAS_SIDES ? i / 4 : 0];
        sum = add_dot(sum, u32(w.words[i / 4][i % 4]), u32(x.words[i / 4][i % 4]));
    }
    return {float(sums[0]), float(sums[1])};
}

#else

template <class Format> DEVICE Piece piece_of(const Codes& codes) {
    Piece piece;
    UNROLL for (u32 i = 0; i < 4; i++) piece.words[i] = bits_as<u32x4>(halves_of<Format>(codes.eight(i)));
    piece.words[4] = bits_as<u32x4>(__builtin_shufflevector(codes.scales * HALF_CODE_SCALE, codes.offsets, 0, 1, 2, 3));
    return piece;
}

// No sum can overflow: the codes are within 1 and 127.
template <class Format> DEVICE f32x2 side_products(const Piece& w, const Piece& x) {
    f16x2 sums[2] = {};
    UNROLL for (u32 i = 0; i < 16; i++) {
        sums[i / 8] += bits_as<f16x2>(u32(w.words[i / 4][i % 4])) * bits_as<f16x2>(u32(x.words[i / 4][i % 4]));
    }
    if (!Format::HAS_SIDES) sums[0] += sums[1];
    return {float(sums[0].x) + float(sums[0].y), float(sums[1].x) + float(sums[1].y)};
}

#endif

template <class Format> DEVICE float add_products(float sum, const Piece& w, const Piece& x) {
    if (Format::IS_FLOAT) return add_dot(sum, as_floats(w.words[0], w.words[1]), as_floats(x.words[0], x.words[1]));
    // Where the sides share their factors, the first's sum includes the second's.
    f32x2 sides = side_products<Format>(w, x);
    f32x4 of_w = w.factors(), of_x = x.factors();
    if (Format::HAS_OFFSET) sum = Format::HAS_SIDES ? sum + of_w.z * of_x.z + of_w.w * of_x.w : sum + of_w.z * of_x.y;
    return sum + (Format::HAS_SIDES ? of_w.x * sides.x + of_w.y * sides.y : of_w.x * sides.x) * of_x.x;
}

}  // namespace baton
