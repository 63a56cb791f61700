// Matmul in tiles, on dot products of bytes or on f32.
//
// A workgroup has a tile of tokens (x) and of rows (y). Its lanes stand 16 x 16, and each has every 16th row and
// token: ROWS_EACH and TOKENS_EACH of them. At each turn every lane decodes one piece into shared memory.
#pragma once
#include "products.h"

namespace baton {

// Part by part, so that neighbouring lanes read neighbouring bytes.
template <Kind KIND, u32 DEPTH, u32 LEN> struct SharedPieces {
    // The padding sends the lanes that write one row to different banks.
    u32x4 parts[DEPTH][KIND == FLOATS ? 2 : 3][LEN + 2];

    DEVICE void put(u32 depth, u32 nth, const Piece& piece) {
        parts[depth][0][nth] = piece.sides[0];
        parts[depth][1][nth] = piece.sides[1];
        if constexpr (KIND != FLOATS) parts[depth][2][nth] = bits_as<u32x4>(piece.factors);
    }

    DEVICE Piece get(u32 depth, u32 nth) const {
        Piece piece = {{parts[depth][0][nth], parts[depth][1][nth]}, 0};
        if constexpr (KIND != FLOATS) piece.factors = bits_as<f32x4>(parts[depth][2][nth]);
        return piece;
    }
};

template <Kind KIND, u32 ROWS_EACH, u32 TOKENS_EACH> DEVICE void matmul_dot(const Matmul& matmul, Workgroup workgroup) {
    constexpr u32 EDGE = 16, ROWS = EDGE * ROWS_EACH, TOKENS = EDGE * TOKENS_EACH, DEPTH = EDGE * EDGE / ROWS;
    SHARED SharedPieces<KIND, DEPTH, ROWS> weights;
    SHARED SharedPieces<KIND, DEPTH, TOKENS> inputs;
    Share<ROWS, TOKENS> share(matmul, workgroup.y, workgroup.x);
    if (share.tokens == 0) return;

    u32 staged = lane() / DEPTH, depth = lane() % DEPTH, pieces = matmul.packing.pieces<KIND>();
    u32 own_row = lane() % EDGE, own_token = lane() / EDGE;
    Row row = share.row(staged);
    const u8* input = share.template input<KIND>(staged);
    float sums[TOKENS_EACH][ROWS_EACH] = {};
    ROLLED for (u32 first = 0; first < pieces; first += DEPTH) {
        u32 nth = least(first + depth, pieces - 1);
        if (staged < TOKENS) inputs.put(depth, staged, input_piece<KIND>(input, matmul.packing.cols, nth));
        weights.put(depth, staged, row.any_piece<KIND>(nth));
        barrier();
        ROLLED for (u32 d = 0; d < least(DEPTH, pieces - first) && own_token < share.tokens; d++) {
            Piece x[TOKENS_EACH];
            UNROLL for (u32 t = 0; t < TOKENS_EACH; t++) x[t] = inputs.get(d, own_token + EDGE * t);
            UNROLL for (u32 r = 0; r < ROWS_EACH; r++) {
#ifdef HAS_DOT
                // With every row's piece read ahead, fewer waves would fit.
                if (r % 2 == 0) keep_order();
#endif
                Piece w = weights.get(d, own_row + EDGE * r);
                UNROLL for (u32 t = 0; t < TOKENS_EACH; t++) sums[t][r] = add_pieces<KIND>(sums[t][r], w, x[t]);
            }
        }
        barrier();
    }
    UNROLL for (u32 t = 0; t < TOKENS_EACH; t++) {
        if (own_token + EDGE * t >= share.tokens) continue;
        u32 token = share.token(own_token + EDGE * t);
        UNROLL for (u32 r = 0; r < ROWS_EACH; r++) share.finish(token, own_row + EDGE * r, sums[t][r]);
    }
}

}  // namespace baton
