// A matmul's input once it is rounded. A row of `cols` values takes 3 * cols bytes.
//
//   as bytes:   from 0, a signed byte a value; from 2 * cols, the factors of each group's Piece
//   as pairs:   the same for codes of 15 bits, whose low FINE_BITS are in a second byte a value, from cols
//   as halves:  from 0, an f16 a value; at 2 * cols, the f32 that they were all divided by to stay in range
#pragma once
#include "blocks.h"
#include "reduce.h"

namespace baton {

enum Form : u32 { UNPREPARED, BYTES, BYTE_PAIRS, HALVES };

constexpr u32 FINE_BITS = 7;
constexpr u32 PREPARED_BYTES = 3;

DEVICE float inverse_of(float scale) { return scale < 1e-37f ? 0 : reciprocal(scale); }

// Four lanes share a group. Those that are past the row's end take part, with no `row`.
DEVICE void store_as_bytes(u8* row, u32 cols, u32 first, Eight values, Form form) {
    float highest = bits_as<float>(across<Highest, 4>(magnitude_bits(values)));
    float scale = highest * (form == BYTE_PAIRS ? 1.0f / (127 << FINE_BITS) : 1.0f / 127);
    Vector<int, 8> codes = each_as<int>(__builtin_elementwise_rint(values * inverse_of(scale)));
    int side = across<Sum, 2>(__builtin_reduce_add(codes)), other = from_neighbour<2>(side);
    if (!row) return;
    if (form == BYTE_PAIRS) {
        store(row + cols + first, to_bytes(codes & ((1 << FINE_BITS) - 1)));
        codes >>= FINE_BITS;
    }
    store(row + first, to_bytes(codes));
    f32x4 factors = {1, float(side + other), float(side), float(other)};
    if (first % GROUP == 0) store(row + 2 * cols + first / 2, factors * scale);
}

// From a row of f32 or of bytes.
template <Kind KIND> DEVICE Piece input_piece(const u8* row, u32 cols, u32 nth) {
    if constexpr (KIND == FLOATS) {
        return piece_of(load_eight((const float*)row, 8 * nth, cols));
    } else {
        const u8* codes = row + GROUP * nth;
        return {{load<u32x4>(codes), load<u32x4>(codes + 16)}, load<f32x4>(row + (2 * cols + 16 * nth))};
    }
}

}  // namespace baton
