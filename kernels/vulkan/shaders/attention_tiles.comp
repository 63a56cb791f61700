#version 460
// Flash attention on packed f16. A lane has two queries: for them it scores every eighth position, and sums every
// eighth word of the values.

#include "prelude.glsl"
#include "attention.glsl"

const uint VALUE_ROWS = KEYS, VALUE_STRIDE = VALUE_WORDS + 1;
const bool IS_AHEAD = true;

#include "flash.glsl"

const uint OWN_POSITIONS = KEYS / 8, OWN_WORDS = (VALUE_WORDS + 7) / 8;

shared uvec4 queries[KEY_WORDS][QUERIES];

Eight sums[2][OWN_WORDS];

uint own_query(uint nth) { return lane_index() / 8 * 2 + nth; }
uint own_column(uint nth) { return lane_index() % 8 + 8 * nth; }

void start() {
    for (uint i = lane_index(); i < QUERIES * KEY_WORDS; i += LANES) {
        queries[i % KEY_WORDS][i / KEY_WORDS] = query_word(i / KEY_WORDS, i % KEY_WORDS);
    }
    [[unroll]] for (uint i = 0; i < 2 * OWN_WORDS; i++) sums[i % 2][i / 2] = Eight(0.0);
}

void score_keys() {
    float dots[2][OWN_POSITIONS];
    [[unroll]] for (uint i = 0; i < 2 * OWN_POSITIONS; i++) dots[i % 2][i / 2] = 0.0;
    [[dont_unroll]] for (uint word = 0; word < KEY_WORDS; word++) {
        Eight first = from_halves(queries[word][own_query(0)]);
        Eight second = from_halves(queries[word][own_query(1)]);
        [[unroll]] for (uint p = 0; p < OWN_POSITIONS; p++) {
            Eight key = from_halves(page[own_column(p) * KEY_STRIDE + word]);
            dots[0][p] = add_dot(dots[0][p], first, key);
            dots[1][p] = add_dot(dots[1][p], second, key);
        }
    }
    [[unroll]] for (uint i = 0; i < 2 * OWN_POSITIONS; i++) {
        uint position = own_column(i / 2);
        scores[own_query(i % 2) * SCORE_STRIDE + position / 4][position % 4] = floatBitsToUint(dots[i % 2][i / 2]);
    }
}

void put_values(uint pair, uint word, uvec4 early, uvec4 late) {
    page[2 * pair * VALUE_STRIDE + word] = early;
    page[(2 * pair + 1) * VALUE_STRIDE + word] = late;
}

void rescale() {
    [[unroll]] for (uint i = 0; i < 2 * OWN_WORDS; i++) {
        sums[i % 2][i / 2] *= uintBitsToFloat(scores[own_query(i % 2) * SCORE_STRIDE + FACTORS].x);
    }
}

void add_values() {
    rescale();
    [[dont_unroll]] for (uint pair = 0; pair < KEYS / 2; pair++) {
        vec2 first = unpackHalf2x16(scores[own_query(0) * SCORE_STRIDE + pair / 4][pair % 4]);
        vec2 second = unpackHalf2x16(scores[own_query(1) * SCORE_STRIDE + pair / 4][pair % 4]);
        [[unroll]] for (uint i = 0; i < 2 * OWN_WORDS; i++) {
            uint p = i / OWN_WORDS, w = i % OWN_WORDS;
            Eight value = from_halves(page[(2 * pair + p) * VALUE_STRIDE + min(own_column(w), VALUE_WORDS - 1)]);
            sums[0][w] += first[p] * value;
            sums[1][w] += second[p] * value;
        }
    }
}

void finish() {
    rescale();
    [[unroll]] for (uint i = 0; i < 2 * OWN_WORDS; i++) {
        uint query = own_query(i % 2), word = own_column(i / 2);
        if (query < query_count && word < VALUE_WORDS) {
            [[unroll]] for (uint j = 0; j < rolled_in_software(8); j++) {
                store_result(query, 8 * word + j, sums[i % 2][i / 2][j / 4][j % 4]);
            }
        }
    }
}
