#version 460
// Flash attention on packed f16. A lane has two queries: for them it scores four positions, 8 apart, and sums every
// eighth word of the values.

#include "prelude.glsl"
#include "attention.glsl"
#include "flash.glsl"

const uint OWN_WORDS = (VALUE_WORDS + 7) / 8;

shared uvec4 queries[KEY_WORDS][QUERIES];

Eight sums[2][OWN_WORDS];

uint own_query(uint nth) { return lane_index() / 8 * 2 + nth; }
uint own_column(uint nth) { return lane_index() % 8 + 8 * nth; }

float factor_of(uint query) { return uintBitsToFloat(scores[query * SCORE_STRIDE + FACTORS]); }

void start() {
    for (uint i = lane_index(); i < QUERIES * KEY_WORDS; i += LANES) {
        queries[i / QUERIES][i % QUERIES] = page[i % QUERIES * KEY_STRIDE + i / QUERIES];
    }
    [[unroll]] for (uint i = 0; i < 2 * OWN_WORDS; i++) sums[i % 2][i / 2] = Eight(0.0);
}

void score_page() {
    mat2x4 dots = mat2x4(0.0);
    [[dont_unroll]] for (uint word = 0; word < KEY_WORDS; word++) {
        Eight first = from_halves(queries[word][own_query(0)]);
        Eight second = from_halves(queries[word][own_query(1)]);
        [[unroll]] for (uint p = 0; p < 4; p++) {
            Eight key = from_halves(page[own_column(p) * KEY_STRIDE + word]);
            dots[0][p] = add_dot(dots[0][p], first, key);
            dots[1][p] = add_dot(dots[1][p], second, key);
        }
    }
    [[unroll]] for (uint i = 0; i < 8; i++) {
        scores[own_query(i / 4) * SCORE_STRIDE + own_column(i % 4)] = floatBitsToUint(dots[i / 4][i % 4]);
    }
}

float weight_of(uint query, uint position) {
    return unpackHalf2x16(scores[query * SCORE_STRIDE + position / 2] >> (16 * (position % 2))).x;
}

void add_page() {
    [[unroll]] for (uint i = 0; i < 2 * OWN_WORDS; i++) sums[i % 2][i / 2] *= factor_of(own_query(i % 2));
    [[dont_unroll]] for (uint position = 0; position < PAGE_TOKENS; position++) {
        float first = weight_of(own_query(0), position), second = weight_of(own_query(1), position);
        [[unroll]] for (uint w = 0; w < OWN_WORDS; w++) {
            Eight value = from_halves(page[position * VALUE_STRIDE + min(own_column(w), VALUE_WORDS - 1)]);
            sums[0][w] += first * value;
            sums[1][w] += second * value;
        }
    }
}

void finish() {
    [[unroll]] for (uint i = 0; i < 2 * OWN_WORDS; i++) {
        uint query = own_query(i % 2), word = own_column(i / 2);
        if (query < query_count && word < VALUE_WORDS) {
            Address to = float_row(args.result, head_of(query), VALUE_DIM);
            store_floats(to, 8 * word, VALUE_DIM, sums[i % 2][i / 2] * factor_of(query));
        }
    }
}
