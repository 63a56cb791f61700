// Matmul for up to 8 tokens, in one pass over the weights.
//
// A workgroup has one packed tile (x) of one bundle (y). A team of 32 lanes has ROWS of its rows: neighbouring lanes
// take neighbouring pieces, and the team adds up its lanes at the end.
#pragma once
#include "products.h"

namespace baton {

constexpr u32 MATVEC_TEAM = 32;

// Lane `r` of a team writes its row `r`.
template <u32 ROWS, class Part> DEVICE void finish_rows(const Part& share, u32 token, const float (&sums)[ROWS]) {
    u32 member = lane() % MATVEC_TEAM;
    float own = 0;
    UNROLL for (u32 r = 0; r < ROWS; r++) {
        float sum = across<Sum, MATVEC_TEAM>(sums[r]);
        own = member == r ? sum : own;
    }
    if (member < ROWS) share.finish(share.token(token), lane() / MATVEC_TEAM * ROWS + member, own);
}

// One token, which comes as pairs of bytes. Decoding spends its time here, so each type has a kernel of its own.
template <class Format> DEVICE void matvec(const Matmul& matmul, Workgroup workgroup) {
    constexpr u32 ROWS = 2;
    constexpr Kind KIND = Format::KIND;
    Share<PACKED_ROWS, 1> share(matmul, workgroup.x, workgroup.y);
    const u8* input = share.input<KIND>(0);
    u32 cols = matmul.packing.cols;
    Row first = share.row(0).below(lane() / MATVEC_TEAM * ROWS);
    float sums[ROWS] = {};
    ROLLED for (u32 nth = lane() % MATVEC_TEAM; nth < matmul.packing.pieces<KIND>(); nth += MATVEC_TEAM) {
        Piece x = input_piece<KIND>(input, cols, nth);
        u32x4 fine[2];
        UNROLL for (u32 side = 0; side < 2 && KIND != FLOATS; side++) {
            fine[side] = load<u32x4>(input + (cols + GROUP * nth + 16 * side));
        }
        keep_order();
        UNROLL for (u32 r = 0; r < ROWS; r++) {
            Piece w = first.below(r).piece(Format{}, nth);
            if constexpr (KIND == FLOATS) {
                sums[r] = add_pieces<FLOATS>(sums[r], w, x);
            } else {
                int dots[2];
                UNROLL for (u32 side = 0; side < 2; side++) {
                    int coarse = add_dot(0, w.sides[side], x.sides[side]) * (1 << FINE_BITS);
                    dots[side] = add_dot(coarse, w.sides[side], fine[side]);
                }
                int high = KIND == SIDES ? dots[1] : dots[0] + dots[1];
                sums[r] = add_scaled<KIND, Format::HAS_OFFSET>(sums[r], dots[0], high, w.factors, x.factors);
            }
        }
    }
    finish_rows(share, 0, sums);
}

// Several tokens, which come as bytes. A team has more rows, so that it reads the tokens less often.
template <Kind KIND> DEVICE void matvecs(const Matmul& matmul, Workgroup workgroup) {
    constexpr u32 ROWS = 4, TOKENS = 8;
    Share<PACKED_ROWS, TOKENS> share(matmul, workgroup.x, workgroup.y);
    if (share.tokens == 0) return;
    const u8* inputs[TOKENS];
    UNROLL for (u32 t = 0; t < TOKENS; t++) inputs[t] = share.input<KIND>(t);
    Row first = share.row(0).below(lane() / MATVEC_TEAM * ROWS);
    float sums[TOKENS][ROWS] = {};
    ROLLED for (u32 nth = lane() % MATVEC_TEAM; nth < matmul.packing.pieces<KIND>(); nth += MATVEC_TEAM) {
        Piece w[ROWS] = {};
        matmul.packing.with_format<KIND>([&](auto format) INLINE {
            UNROLL for (u32 r = 0; r < ROWS; r++) {
                if (r == ROWS / 2) keep_order();
                w[r] = first.below(r).piece(format, nth);
            }
        });
        UNROLL for (u32 t = 0; t < TOKENS; t++) {
            if (t >= share.tokens) continue;
            // Or the compiler would keep an address for each token, and for each part of its piece.
            HIDE(nth);
            Piece x = input_piece<KIND>(inputs[t], matmul.packing.cols, nth);
            UNROLL for (u32 r = 0; r < ROWS; r++) sums[t][r] = add_pieces<KIND>(sums[t][r], w[r], x);
        }
    }
    UNROLL for (u32 t = 0; t < TOKENS; t++) {
        if (t < share.tokens) finish_rows(share, t, sums[t]);
    }
}

}  // namespace baton
