// Matmul in tiles on matrix instructions, in f16 with sums in f32. x counts bundles, and y tiles of rows.
//
// In a turn each lane decodes one group of weights into shared memory, and the next turn's are on their way while those
// are multiplied. Two waves lie along the tokens, and the others along the rows.
#pragma once
#include "share.h"

namespace baton {

constexpr u32 wmma_lanes(u32 tokens) { return tokens > 64 ? 256 : 128; }

template <class Format> DEVICE Raw fetch_group(const u8* tile, u32 row, u32 group, u32 cols) {
    if constexpr (Format::IS_FLOAT) {
        Raw raw = {};
        UNROLL for (u32 i = 0; i < 4; i++) {
            raw.fields[i] = load<u32x4>(tile + 2 * (row * cols + GROUP * group) + 16 * i);
        }
        return raw;
    } else {
        return Format::fetch(tile, row, 0, group);
    }
}

template <class Format> DEVICE void stage_group(const Raw& raw, u32 group, const u8* scratch, f16x8* to) {
    if constexpr (Format::IS_FLOAT) {
        UNROLL for (u32 i = 0; i < 4; i++) to[i] = crossed(each_as<f16>(floats_of(Format{}, Raw{{raw[i]}})));
    } else {
        Codes codes = decode_group<Format>(raw, group, scratch);
        UNROLL for (u32 i = 0; i < 4; i++) {
            f16x8 halves = halves_of<Format>(codes.eight(i));
            f16 scale = codes.scales[i / 2] * HALF_CODE_SCALE, offset = codes.offsets[i / 2];
            to[i] = Format::HAS_OFFSET ? halves * scale + offset : halves * scale;
        }
    }
}

template <class Format, u32 TOKENS> DEVICE void matmul_wmma(const Matmul& a, Workgroup workgroup) {
    // The groups of a row in one turn, and their words of 8 halves. One more word spreads rows over the banks.
    constexpr u32 LANES = wmma_lanes(TOKENS), ROWS = TOKENS > 32 ? 128 : 64, DEPTH = LANES / ROWS, WORDS = 4 * DEPTH;
    // The inputs of the largest tile come in phases, so that shared memory holds 8 waves a SIMD.
    constexpr u32 PHASES = TOKENS > 64 ? DEPTH : 1, PHASE_WORDS = WORDS / PHASES;
    constexpr u32 OWN_WORDS = TOKENS * PHASE_WORDS / LANES;
    constexpr u32 ROW_FRAGMENTS = ROWS / (LANES / WAVE / 2) / 16, TOKEN_FRAGMENTS = TOKENS / 2 / 16;
    SHARED f16x8 weights[ROWS][WORDS + 1];
    SHARED f16x8 inputs[TOKENS][PHASE_WORDS + 1];
    SHARED u32 token_of[TOKENS];
    SHARED float scale_of[TOKENS];
    Share<Format, TOKENS> share(a, ROWS, workgroup.y, workgroup.x);
    if (share.tokens == 0) return;

    u32 groups = a.cols / GROUP, column = lane() % 16;
    u32 own_row = wave() / 2 * 16 * ROW_FRAGMENTS, own_token = wave() % 2 * 16 * TOKEN_FRAGMENTS;
    if (lane() < TOKENS) {
        token_of[lane()] = share.token(lane());
        scale_of[lane()] = load<float>(share.prepared(share.token(lane())) + 2 * a.cols);
    }
    // Past the last row, token or group, a lane repeats that one.
    u32 row = least(share.first_row + lane() % ROWS, share.rows - 1), depth = lane() / ROWS;
    u32 word = lane() % PHASE_WORDS;
    auto slot_of = [](u32 nth) INLINE { return (lane() + nth * LANES) / PHASE_WORDS; };
    const u8 *tile = share.tile(share.matrix, share.expert, row), *rows[OWN_WORDS];
    UNROLL for (u32 i = 0; i < OWN_WORDS; i++) rows[i] = share.prepared(share.token(slot_of(i)));
    Raw raw;
    f16x8 own_inputs[PHASES][OWN_WORDS];
    auto fetch = [&](u32 first, u32 phase) INLINE {
        keep_order();
        u32 offset = 16 * least(4 * (first + phase) + word, 4 * groups - 1), group = least(first + depth, groups - 1);
        UNROLL for (u32 i = 0; i < OWN_WORDS; i++) own_inputs[phase][i] = load<f16x8>(rows[i] + offset);
        if (phase == 0) raw = fetch_group<Format>(tile, row % PACKED_ROWS, group, a.cols);
        keep_order();
    };

    Eight sums[TOKEN_FRAGMENTS][ROW_FRAGMENTS] = {};
    auto multiply = [&](u32 input_word, u32 weight_word) INLINE {
        Fragment x[TOKEN_FRAGMENTS];
        UNROLL for (u32 t = 0; t < TOKEN_FRAGMENTS; t++) {
            x[t] = fragment_at(&inputs[own_token + 16 * t + column][input_word]);
        }
        UNROLL for (u32 r = 0; r < ROW_FRAGMENTS; r++) {
            Fragment w = fragment_at(&weights[own_row + 16 * r + column][weight_word]);
            UNROLL for (u32 t = 0; t < TOKEN_FRAGMENTS; t++) sums[t][r] = add_product(sums[t][r], x[t], w);
        }
        keep_order();
    };
    UNROLL for (u32 phase = 0; phase < PHASES; phase++) fetch(0, phase);
    ROLLED for (u32 first = 0; first < groups; first += DEPTH) {
        stage_group<Format>(raw, least(first + depth, groups - 1), a.scratch, &weights[lane() % ROWS][4 * depth]);
        UNROLL for (u32 phase = 0; phase < PHASES; phase++) {
            bool is_within = PHASE_WORDS == 4 || 4 * first + word < 4 * groups;
            UNROLL for (u32 i = 0; i < OWN_WORDS; i++) inputs[slot_of(i)][word] = is_within ? own_inputs[phase][i] : 0;
            fetch(first + DEPTH, phase);
            barrier();
            // An expert's bundle often leaves half the waves without a token.
            if (own_token < share.tokens && first + phase < groups) {
                UNROLL for (u32 i = 0; i < PHASE_WORDS; i += 2) multiply(i, phase * PHASE_WORDS + i);
            }
            barrier();
        }
    }

    // A slot past the last token has that one's sums, and writes them again.
    float biases[ROW_FRAGMENTS];
    u32 columns[ROW_FRAGMENTS];
    UNROLL for (u32 r = 0; r < ROW_FRAGMENTS; r++) {
        columns[r] = share.first_row + own_row + 16 * r + column;
        biases[r] = share.biased(share.matrix, share.expert, least(columns[r], share.rows - 1), 0, 0);
    }
    UNROLL for (u32 t = 0; t < TOKEN_FRAGMENTS; t++) {
        if (own_token + 16 * t >= share.tokens) continue;
        u64 starts[8];
        UNROLL for (u32 i = 0; i < 8; i++) {
            u32 slot = own_token + 16 * t + row_of_sum(i);
            starts[i] = u64(token_of[slot]) * share.rows;
            UNROLL for (u32 r = 0; r < ROW_FRAGMENTS; r++) sums[t][r][i] = sums[t][r][i] * scale_of[slot] + biases[r];
        }
        UNROLL for (u32 r = 0; r < ROW_FRAGMENTS; r++) {
            if (columns[r] >= share.rows) continue;
            if (a.residual) UNROLL for (u32 i = 0; i < 8; i++) sums[t][r][i] += a.residual[starts[i] + columns[r]];
            UNROLL for (u32 i = 0; i < 8; i++) a.results[share.matrix][starts[i] + columns[r]] = sums[t][r][i];
        }
    }
}

}  // namespace baton
