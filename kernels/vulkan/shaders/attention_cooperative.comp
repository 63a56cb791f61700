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
const uint EDGE_WORDS = EDGE / 8, KEY_FRAGMENTS = KEY_DIM / EDGE;
// A subgroup's fragments of scores. They all have the same queries, since SUBGROUPS is a multiple of ACROSS.
const uint OWN_SCORES = (ACROSS * ACROSS + SUBGROUPS - 1) / SUBGROUPS;

Left queries[KEY_FRAGMENTS];
Sums sums[OWN_FRAGMENTS];

uint own_fragment(uint nth) { return gl_SubgroupID + nth * SUBGROUPS; }
uint first_query_of(uint fragment) { return fragment % ACROSS * EDGE; }
uint first_column_of(uint fragment) { return fragment / ACROSS * EDGE; }

void start() {
    [[unroll]] for (uint i = 0; i < KEY_FRAGMENTS; i++) {
        coopMatLoad(queries[i], page, first_query_of(gl_SubgroupID) * KEY_STRIDE + i * EDGE_WORDS, KEY_STRIDE, BY_ROW);
    }
    [[unroll]] for (uint i = 0; i < OWN_FRAGMENTS; i++) sums[i] = Sums(0.0);
}

void score_page() {
    [[unroll]] for (uint nth = 0; nth < OWN_SCORES; nth++) {
        uint fragment = own_fragment(nth), query = first_query_of(fragment), position = first_column_of(fragment);
        if (fragment < ACROSS * ACROSS) {
            Sums dots = Sums(0.0);
            [[unroll]] for (uint i = 0; i < KEY_FRAGMENTS; i++) {
                Right k;
                coopMatLoad(k, page, position * KEY_STRIDE + i * EDGE_WORDS, KEY_STRIDE, BY_COLUMN);
                dots = coopMatMulAdd(queries[i], k, dots);
            }
            coopMatStore(dots, scores, query * SCORE_STRIDE + position, SCORE_STRIDE, BY_ROW);
        }
    }
}

// Which lane holds which sum is the driver's secret, so the factors are a matrix too.
Sums factors_of(uint fragment) {
    Sums factors;
    coopMatLoad(factors, scores, first_query_of(fragment) * SCORE_STRIDE + FACTORS, SCORE_STRIDE, BY_ROW);
    return factors;
}

void add_page() {
    [[unroll]] for (uint i = 0; i < OWN_FRAGMENTS; i++) {
        uint fragment = min(own_fragment(i), FRAGMENTS - 1), query = first_query_of(fragment);
        sums[i] = sums[i] * factors_of(fragment);
        [[dont_unroll]] for (uint position = 0; position < PAGE_TOKENS; position += EDGE) {
            Left w;
            Right v;
            coopMatLoad(w, scores, query * SCORE_STRIDE + position / 2, SCORE_STRIDE, BY_ROW);
            coopMatLoad(v, page, position * VALUE_STRIDE + first_column_of(fragment) / 8, VALUE_STRIDE, BY_ROW);
            sums[i] = coopMatMulAdd(w, v, sums[i]);
        }
    }
}

// Each fragment passes through the subgroup's own part of `scores`.
void finish() {
    [[unroll]] for (uint i = 0; i < OWN_FRAGMENTS; i++) sums[i] = sums[i] * factors_of(own_fragment(i));
    barrier();
    uint own = gl_SubgroupID * EDGE * EDGE;
    [[unroll]] for (uint i = 0; i < OWN_FRAGMENTS; i++) {
        uint fragment = own_fragment(i);
        coopMatStore(sums[i], scores, own, EDGE, BY_ROW);
        barrier();
        [[dont_unroll]] for (uint j = gl_SubgroupInvocationID; j < EDGE * EDGE; j += SUBGROUP) {
            uint query = first_query_of(fragment) + j / EDGE;
            if (fragment < FRAGMENTS && query < query_count) {
                Address to = float_row(args.result, head_of(query), VALUE_DIM);
                store_float(to, first_column_of(fragment) + j % EDGE, uintBitsToFloat(scores[own + j]));
            }
        }
        barrier();
    }
}
