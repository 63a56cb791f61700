// Matmul on matrix instructions, in f16 with sums in f32.
//
// A workgroup has a tile of tokens (x) and of rows (y), and two lanes for each row. At each turn they decode a group
// each into shared memory. Two waves lie along the rows, and the others along the tokens.
#pragma once
#include "products.h"

namespace baton {

DEVICE void decode_as_halves(const Row& row, u32 group, f16x8* to) {
    if (row.has_floats()) {
        ROLLED for (u32 i = 0; i < 4; i++) to[i] = each_as<f16>(floats_of(row.any_piece<FLOATS>(4 * group + i)));
    } else {
        Piece piece = row.any_piece<GROUPS, SIDES>(group);
        UNROLL for (u32 i = 0; i < 4; i++) to[i] = each_as<f16>(values_of(piece, i));
    }
}

template <u32 ROWS, u32 TOKENS> DEVICE void matmul_wmma(const Matmul& matmul, Workgroup workgroup) {
    // A turn has 64 columns. A ninth eight of padding sends neighbouring rows to different banks.
    constexpr u32 LANES = 2 * ROWS, EIGHTS = 8, STAGERS = LANES / TOKENS;
    constexpr u32 ROW_FRAGMENTS = ROWS / 2 / 16, TOKEN_FRAGMENTS = TOKENS / (LANES / WAVE / 2) / 16;
    SHARED f16x8 weights[ROWS][EIGHTS + 1];
    SHARED f16x8 inputs[TOKENS][EIGHTS + 1];
    SHARED u32 token_of[TOKENS];
    SHARED float scale_of[TOKENS];
    Share<ROWS, TOKENS> share(matmul, workgroup.y, workgroup.x);
    if (share.tokens == 0) return;

    u32 cols = matmul.packing.cols, groups = cols / GROUP, staged = lane() / STAGERS;
    u32 wave = __builtin_amdgcn_readfirstlane(lane() / WAVE), column = lane() % 16;
    u32 first_row = wave % 2 * 16 * ROW_FRAGMENTS, first_token = wave / 2 * 16 * TOKEN_FRAGMENTS;
    Row row = share.row(lane() / 2);
    const u8* input = share.template input<GROUPS>(staged);
    if (lane() % STAGERS == 0) token_of[staged] = share.token(staged), scale_of[staged] = load<float>(input + 2 * cols);

    Eight sums[TOKEN_FRAGMENTS][ROW_FRAGMENTS] = {};
    ROLLED for (u32 first = 0; first < groups; first += 2) {
        UNROLL for (u32 i = 0; i < EIGHTS; i += STAGERS) {
            u32 eight = i + lane() % STAGERS;
            inputs[staged][eight] = load<f16x8>(input + 16 * least(4 * first + eight, 4 * groups - 1));
        }
        decode_as_halves(row, least(first + lane() % 2, groups - 1), &weights[lane() / 2][lane() % 2 * 4]);
        barrier();
        u32 filled = first_token < share.tokens ? least(EIGHTS, 4 * (groups - first)) : 0;
        ROLLED for (u32 eight = 0; eight < filled; eight += 2) {
            Fragment x[TOKEN_FRAGMENTS];
            UNROLL for (u32 t = 0; t < TOKEN_FRAGMENTS; t++) {
                x[t] = fragment_at(&inputs[first_token + 16 * t + column][eight]);
            }
            UNROLL for (u32 r = 0; r < ROW_FRAGMENTS; r++) {
                Fragment w = fragment_at(&weights[first_row + 16 * r + column][eight]);
                UNROLL for (u32 t = 0; t < TOKEN_FRAGMENTS; t++) sums[t][r] = add_product(sums[t][r], x[t], w);
            }
        }
        barrier();
    }
    UNROLL for (u32 i = 0; i < 8 * TOKEN_FRAGMENTS; i++) {
        u32 nth = first_token + i / 8 * 16 + row_of_sum(i % 8);
        if (nth >= share.tokens) continue;
        UNROLL for (u32 r = 0; r < ROW_FRAGMENTS; r++) {
            share.finish(token_of[nth], first_row + 16 * r + column, sums[i / 8][r][i % 8] * scale_of[nth]);
        }
    }
}

}  // namespace baton
