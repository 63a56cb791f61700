// Flash attention's products on dot products of f16.
//
// A team of 8 lanes has 4 queries. A lane has every 8th key of them, and then every 8th element of their results.
#pragma once
#include "flash.h"

namespace baton {

template <u32 DIM> struct FlashDot {
    static constexpr u32 TEAM = 8, QUERIES = FLASH_QUERIES * TEAM / ATTENTION_LANES, KEYS = PAGE_TOKENS / TEAM;

    const Queries& queries;
    u32 first, member;
    float scales[QUERIES];
    Softmax softmaxes[QUERIES];
    float sums[QUERIES][DIM / TEAM] = {};

    DEVICE static f16x8* weights_of(u32 query) {
        SHARED f16x8 weights[FLASH_QUERIES][PAGE_TOKENS / 8 + 1];
        return weights[query];
    }

    DEVICE FlashDot(const Queries& queries) : queries(queries), first(lane() / TEAM * QUERIES), member(lane() % TEAM) {
        UNROLL for (u32 q = 0; q < QUERIES; q++) {
            scales[q] = queries.a.scale_at(queries.position(first + q));
            softmaxes[q].begin(queries.a.sinks, queries.head(first + q), member == 0);
        }
    }

    DEVICE void weigh(const FlashShared<DIM>& shared, u32 start) {
        float scores[QUERIES][KEYS] = {};
        ROLLED for (u32 eight = 0; eight < queries.a.pool.key_dim / 8; eight++) {
            UNROLL for (u32 i = 0; i < QUERIES * KEYS; i++) {
                u32 q = i / KEYS, k = i % KEYS;
                f16x8 key = shared.keys[member + TEAM * k][eight];
                scores[q][k] = add_dot(scores[q][k], shared.queries[first + q][eight], key);
            }
        }
        UNROLL for (u32 q = 0; q < QUERIES; q++) {
            float highest = LOWEST;
            UNROLL for (u32 k = 0; k < KEYS; k++) {
                bool is_seen = queries.a.sees(queries.position(first + q), start + member + TEAM * k);
                scores[q][k] = is_seen ? scores[q][k] * scales[q] : -__builtin_inff();
                highest = Highest::of(highest, scores[q][k]);
            }
            float kept = softmaxes[q].raise(across<Highest, TEAM>(highest));
            UNROLL for (float& sum : sums[q]) sum *= kept;
            UNROLL for (u32 k = 0; k < KEYS; k++) {
                ((f16*)weights_of(first + q))[member + TEAM * k] = softmaxes[q].template weigh<f16>(scores[q][k]);
            }
        }
    }

    DEVICE void add_values(const FlashShared<DIM>& shared) {
        // The elements of a head between two looks at its width.
        constexpr u32 RUN = 64;
        ROLLED for (u32 eight = 0; eight < PAGE_TOKENS / 8; eight++) {
            f16x8 weights[QUERIES];
            UNROLL for (u32 q = 0; q < QUERIES; q++) weights[q] = weights_of(first + q)[eight];
            UNROLL for (u32 run = 0; run < DIM; run += RUN) {
                if (run >= queries.a.pool.value_dim) continue;
                UNROLL for (u32 e = run / TEAM; e < (run + RUN) / TEAM; e++) {
                    f16x8 values = shared.values[member + TEAM * e][eight];
                    UNROLL for (u32 q = 0; q < QUERIES; q++) sums[q][e] = add_dot(sums[q][e], weights[q], values);
                }
            }
        }
    }

    DEVICE void finish() const {
        u32 dim = queries.a.pool.value_dim;
        UNROLL for (u32 q = 0; q < QUERIES; q++) {
            float factor = reciprocal(across<Sum, TEAM>(softmaxes[q].total));
            if (!queries.has(first + q)) continue;
            float* result = queries.a.result + queries.index(first + q) * dim + member;
            UNROLL for (u32 e = 0; e < DIM / TEAM; e += 2) {
                if (TEAM * e >= dim) continue;
                result[TEAM * e] = sums[q][e] * factor;
                result[TEAM * (e + 1)] = sums[q][e + 1] * factor;
            }
        }
    }
};

}  // namespace baton
