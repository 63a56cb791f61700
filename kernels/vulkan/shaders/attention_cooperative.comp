#version 460
// Flash attention on cooperative matrices. Subgroups take the fragments of the scores, and of the sums, in turn.

#include "prelude.glsl"
#include "fragments.glsl"
#include "attention.glsl"
#include "flash.glsl"

layout(constant_id = 7) const uint EDGE = 16;

// Fragments along the queries, and along a page.
const uint ACROSS = QUERIES / EDGE;
const uint FRAGMENTS = ACROSS * (VALUE_DIM / EDGE), OWN_FRAGMENTS = (FRAGMENTS + SUBGROUPS - 1) / SUBGROUPS;
const uint EDGE_WORDS = EDGE / 8;

Sums sums[OWN_FRAGMENTS];

uint own_fragment(uint nth) { return gl_SubgroupID + nth * SUBGROUPS; }
uint first_query_of(uint fragment) { return fragment % ACROSS * EDGE; }
uint first_column_of(uint fragment) { return fragment / ACROSS * EDGE; }

void start_sums() {
    [[unroll]] for (uint i = 0; i < OWN_FRAGMENTS; i++) sums[i] = Sums(0.0);
}

void score_page() {
    for (uint fragment = gl_SubgroupID; fragment < ACROSS * ACROSS; fragment += SUBGROUPS) {
        uint query = first_query_of(fragment), position = first_column_of(fragment);
        Sums dots = Sums(0.0);
        [[dont_unroll]] for (uint word = 0; word < KEY_WORDS; word += EDGE_WORDS) {
            Left q;
            Right k;
            coopMatLoad(q, queries, query * KEY_STRIDE + word, KEY_STRIDE, BY_ROW);
            coopMatLoad(k, page, position * KEY_STRIDE + word, KEY_STRIDE, BY_COLUMN);
            dots = coopMatMulAdd(q, k, dots);
        }
        coopMatStore(dots, scores, query * SCORE_STRIDE + position, SCORE_STRIDE, BY_ROW);
    }
}

// Which lane holds which sum is the driver's secret, so the factors become a matrix too, where the scores were.
void spread_factors() {
    for (uint i = lane_index(); i < QUERIES * EDGE; i += LANES) scores[i] = factors[i / EDGE];
    barrier();
}

void add_page() {
    spread_factors();
    [[unroll]] for (uint i = 0; i < OWN_FRAGMENTS; i++) {
        uint fragment = min(own_fragment(i), FRAGMENTS - 1), query = first_query_of(fragment);
        Sums kept;
        coopMatLoad(kept, scores, query * EDGE, EDGE, BY_ROW);
        sums[i] = sums[i] * kept;
        [[dont_unroll]] for (uint position = 0; position < PAGE_TOKENS; position += EDGE) {
            Left w;
            Right v;
            coopMatLoad(w, weights, query * WEIGHT_STRIDE + position / 8, WEIGHT_STRIDE, BY_ROW);
            coopMatLoad(v, page, position * VALUE_STRIDE + first_column_of(fragment) / 8, VALUE_STRIDE, BY_ROW);
            sums[i] = coopMatMulAdd(w, v, sums[i]);
        }
    }
}

// Each fragment passes through the subgroup's own part of `scores`.
void finish() {
    uint own = gl_SubgroupID * EDGE * EDGE;
    [[unroll]] for (uint i = 0; i < OWN_FRAGMENTS; i++) {
        uint fragment = own_fragment(i);
        coopMatStore(sums[i], scores, own, EDGE, BY_ROW);
        barrier();
        [[dont_unroll]] for (uint j = gl_SubgroupInvocationID; j < EDGE * EDGE; j += SUBGROUP) {
            uint query = first_query_of(fragment) + j / EDGE;
            if (fragment < FRAGMENTS && query < query_count) {
                Address to = float_row(args.result, head_of(query), VALUE_DIM);
                store_float(to, first_column_of(fragment) + j % EDGE, scores[own + j] * factors[query]);
            }
        }
        barrier();
    }
}
