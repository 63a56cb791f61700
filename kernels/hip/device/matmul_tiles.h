// Matmul in tiles of pieces. x counts bundles, and y tiles of rows.
//
// 16 x 16 lanes each hold every 16th row and token of the tile. In a turn, each lane decodes one piece of weights into
// shared memory, and half of them bring one of inputs. The next turn's are on their way while those are multiplied.
#pragma once
#include "share.h"

namespace baton {

constexpr u32 TILE_LANES = 256;

// Word by word, so that neighbouring lanes read neighbouring bytes.
template <u32 DEPTH, u32 WORDS, u32 LEN> struct SharedPieces {
    u32x4 words[DEPTH][WORDS][LEN];

    DEVICE void put(u32 depth, u32 nth, const Piece& piece) {
        UNROLL for (u32 i = 0; i < WORDS; i++) words[depth][i][nth] = piece.words[i];
    }

    DEVICE Piece get(u32 depth, u32 nth) const {
        Piece piece = {};
        UNROLL for (u32 i = 0; i < WORDS; i++) piece.words[i] = words[depth][i][nth];
        return piece;
    }
};

template <class Format, u32 TOKENS> DEVICE void matmul_tiles(const Matmul& a, Workgroup workgroup) {
    constexpr u32 SIDE = 16, ROWS = 2 * TOKENS, OWN_ROWS = ROWS / SIDE, OWN_TOKENS = TOKENS / SIDE;
    // The pieces of a row in one turn.
    constexpr u32 DEPTH = TILE_LANES / ROWS, WORDS = Format::IS_FLOAT ? 2 : PIECE_WORDS;
    SHARED SharedPieces<DEPTH, WORDS, ROWS> weights;
    SHARED SharedPieces<DEPTH, WORDS, TOKENS> inputs;
    Share<Format, TOKENS> share(a, ROWS, workgroup.y, workgroup.x);
    if (share.tokens == 0) return;

    u32 own_row = lane() % SIDE, own_token = lane() / SIDE, pieces = divide_up(a.cols, Format::IS_FLOAT ? 8 : GROUP);
    // Past the last row, token or piece, a lane repeats that one. Those sums are dropped.
    u32 row = least(share.first_row + lane() % ROWS, share.rows - 1), depth = lane() / ROWS;
    u32 slot = lane() / DEPTH % TOKENS, input_depth = lane() % DEPTH;
    const u8* tile = share.tile(share.matrix, share.expert, row);
    const u8* input = Format::IS_FLOAT ? (const u8*)share.floats(share.token(slot)) : share.prepared(share.token(slot));
    Raw raw = {};
    Piece own_inputs = {};
    auto fetch = [&](u32 first) INLINE {
        u32 nth = least(first + depth, pieces - 1), input_nth = least(first + input_depth, pieces - 1);
        if constexpr (Format::IS_FLOAT) {
            // Only whole eights are fetched ahead.
            u32 last = a.cols / 8 - 1;
            if (a.cols < 8) return;
            raw = fetch_floats<Format, true>(tile, row % PACKED_ROWS, 8 * least(nth, last), a.cols);
            own_inputs = piece_of(load<Eight>(input + 32 * least(input_nth, last)));
        } else {
            raw = Format::fetch(tile, row % PACKED_ROWS, 0, nth);
            UNROLL for (u32 i = 0; i < WORDS; i++) {
                own_inputs.words[i] = load<u32x4>(input + 16 * WORDS * input_nth + 16 * i);
            }
        }
    };

    float sums[OWN_TOKENS][OWN_ROWS] = {};
    fetch(0);
    ROLLED for (u32 first = 0; first < pieces; first += DEPTH) {
        if constexpr (Format::IS_FLOAT) {
            u32 end = a.cols & ~7u;
            if (end < a.cols && first + DEPTH >= pieces) {
                if (8 * (first + depth) == end) raw = fetch_floats<Format, false>(tile, row % PACKED_ROWS, end, a.cols);
                if (8 * (first + input_depth) == end) {
                    own_inputs = piece_of(load_eight((const float*)input, end, a.cols));
                }
            }
            weights.put(depth, lane() % ROWS, piece_of(floats_of(Format{}, raw)));
        } else {
            weights.put(depth, lane() % ROWS,
                        piece_of<Format>(decode_group<Format>(raw, least(first + depth, pieces - 1), a.scratch)));
        }
        if (lane() < TOKENS * DEPTH) inputs.put(input_depth, slot, own_inputs);
        keep_order();
        fetch(first + DEPTH);
        barrier();
        ROLLED for (u32 d = 0; d < least(DEPTH, pieces - first); d++) {
            Piece x[OWN_TOKENS];
            UNROLL for (u32 t = 0; t < OWN_TOKENS; t++) x[t] = inputs.get(d, own_token + SIDE * t);
            UNROLL for (u32 r = 0; r < OWN_ROWS; r++) {
                // With every row's piece read ahead, fewer waves would fit.
                if (r % 2 == 0) keep_order();
                Piece w = weights.get(d, own_row + SIDE * r);
                UNROLL for (u32 t = 0; t < OWN_TOKENS; t++) sums[t][r] = add_products<Format>(sums[t][r], w, x[t]);
            }
        }
        barrier();
    }
    UNROLL for (u32 t = 0; t < OWN_TOKENS; t++) {
        if (own_token + SIDE * t >= share.tokens) continue;
        u32 token = share.token(own_token + SIDE * t);
        UNROLL for (u32 r = 0; r < OWN_ROWS; r++) {
            share.finish(token, share.first_row + own_row + SIDE * r, sums[t][r], 1);
        }
    }
}

}  // namespace baton
