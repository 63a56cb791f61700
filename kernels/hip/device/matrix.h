// A packed matrix, and the list of types through which every kernel reaches the decoders.
#pragma once
#include "formats.h"
#include "grid_formats.h"

// The decoder, GGUF's number and the name in a kernel's.
#define EACH_FORMAT(X)                                                                                              \
    X(F32, 0, f32) X(F16, 1, f16) X(BF16, 30, bf16) X(Q8_0, 8, q8_0) X(Q4_0, 2, q4_0) X(Q4_1, 3, q4_1)              \
    X(Q5_0, 6, q5_0) X(Q5_1, 7, q5_1) X(Q2_K, 10, q2_k) X(Q3_K, 11, q3_k) X(Q4_K, 12, q4_k) X(Q5_K, 13, q5_k)       \
    X(Q6_K, 14, q6_k) X(IQ4_NL, 20, iq4_nl) X(IQ4_XS, 23, iq4_xs) X(MXFP4, 39, mxfp4) X(IQ3_XXS, 18, iq3_xxs)       \
    X(IQ3_S, 21, iq3_s) X(IQ2_XXS, 16, iq2_xxs) X(IQ2_XS, 17, iq2_xs) X(IQ2_S, 22, iq2_s) X(IQ1_S, 19, iq1_s)       \
    X(IQ1_M, 29, iq1_m)

namespace baton {

// What matrices of one type and width share.
struct Packing {
    Address<const u8> codebook;
    u32 dtype, cols, row_bytes;

    template <Kind KIND> DEVICE u32 pieces() const { return KIND == FLOATS ? divide_up(cols, 8) : cols / GROUP; }

    // Calls `use` with a decoder, if the type is of one of these kinds. The whole workgroup takes the same branch.
    template <Kind... KINDS, class Use> DEVICE void with_format(Use use) const {
        switch (dtype) {
#define CASE(Format, id, name)                                         \
    case id:                                                           \
        if constexpr (((Format::KIND == KINDS) || ...)) use(Format{}); \
        break;
            EACH_FORMAT(CASE)
#undef CASE
        }
    }
};

struct Row {
    const Packing& packing;
    const u8* tile;
    u32 in_tile;

    DEVICE Row(const Packing& packing, const u8* matrix, u32 row)
        : packing(packing),
          tile(matrix + u64(row - row % PACKED_ROWS) * packing.row_bytes),
          in_tile(row % PACKED_ROWS) {}

    // Within the tile, whose last rows may be padding.
    DEVICE Row below(u32 rows) const { return {packing, tile, (in_tile + rows) % PACKED_ROWS}; }

    template <class Format> DEVICE Piece piece(Format format, u32 nth) const {
        if constexpr (Format::KIND == FLOATS) {
            return piece_of(Format::decode(tile + in_tile * packing.row_bytes, 8 * nth, packing.cols));
        } else {
            constexpr u32 EACH = Format::GROUPS_A_BLOCK;
            u32 blocks = packing.cols / GROUP / EACH;
            format = {{tile, PACKED_ROWS * blocks, in_tile * blocks + nth / EACH, packing.codebook}};
            return format.decode(nth % EACH);
        }
    }

    template <Kind... KINDS> DEVICE Piece any_piece(u32 nth) const {
        Piece found = {};
        packing.with_format<KINDS...>([&](auto format) INLINE { found = piece(format, nth); });
        return found;
    }

    DEVICE bool has_floats() const {
        bool found = false;
        packing.with_format<FLOATS>([&](auto) INLINE { found = true; });
        return found;
    }
};

}  // namespace baton
