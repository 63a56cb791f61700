// Flash attention's products on dot products of f16.
//
// A team of 8 lanes has 4 queries. A lane has every 8th key of them, and then every 8th row of the values.
#pragma once
#include "flash.h"

namespace baton {

template <class, u32 DIM> struct FlashDot {
    static constexpr u32 KEYS = PAGE_TOKENS, TEAM = 8, QUERIES = FLASH_QUERIES * TEAM / FLASH_LANES;
    static constexpr u32 OWN_KEYS = KEYS / TEAM;
    // The sums of wider heads leave no registers for it.
    static constexpr bool FETCHES_AHEAD = DIM <= 128;

    const Queries& queries;
    u32 first, member;
    Softmax softmaxes[QUERIES];
    float sums[QUERIES][DIM / TEAM] = {};

    DEVICE static u32 row_of_key(u32 position) { return position; }

    DEVICE static f16x8* weights_of(u32 query) {
        SHARED f16x8 weights[FLASH_QUERIES][KEYS / 8 + 1];
        return weights[query];
    }

    DEVICE FlashDot(const Queries& queries, Positions share)
        : queries(queries), first(lane() / TEAM * QUERIES), member(lane() % TEAM) {
        share_queries<DIM>(queries);
        UNROLL for (u32 q = 0; q < QUERIES; q++) softmaxes[q].begin(queries, first + q, share, member == 0);
    }

    DEVICE void weigh(const Turn<DIM, KEYS>& turn, u32 start, bool) {
        float scores[QUERIES][OWN_KEYS] = {};
        ROLLED for (u32 word = 0; word < queries.a.fixed.key_dim / 8; word++) {
            UNROLL for (u32 i = 0; i < QUERIES * OWN_KEYS; i++) {
                u32 q = i / OWN_KEYS, k = i % OWN_KEYS;
                scores[q][k] =
                    add_dot(scores[q][k], shared_query<DIM>(first + q)[word], turn.keys[member + TEAM * k][word]);
            }
        }
        UNROLL for (u32 q = 0; q < QUERIES; q++) {
            Softmax& softmax = softmaxes[q];
            float highest = LOWEST;
            UNROLL for (u32 k = 0; k < OWN_KEYS; k++) {
                scores[q][k] = softmax.masked(scores[q][k], start + member + TEAM * k);
                highest = Highest::of(highest, scores[q][k]);
            }
            float kept = softmax.raise(across<Highest, TEAM>(highest));
            UNROLL for (float& sum : sums[q]) sum *= kept;
            UNROLL for (u32 k = 0; k < OWN_KEYS; k++) {
                f16 weight = power_of_2(scores[q][k] - (softmax.highest - Softmax::GAIN));
                softmax.total += weight;
                ((f16*)weights_of(first + q))[member + TEAM * k] = weight;
            }
        }
    }

    DEVICE void add_values(const Turn<DIM, KEYS>& turn) {
        ROLLED for (u32 word = 0; word < KEYS / 8; word++) {
            f16x8 weights[QUERIES];
            UNROLL for (u32 q = 0; q < QUERIES; q++) weights[q] = weights_of(first + q)[word];
            UNROLL for (u32 e = 0; e < DIM / TEAM; e++) {
                if (e % 4 == 0) keep_order();
                f16x8 values = turn.values[member + TEAM * e][word];
                UNROLL for (u32 q = 0; q < QUERIES; q++) sums[q][e] = add_dot(sums[q][e], weights[q], values);
                if (e % 4 != 3) continue;
                UNROLL for (u32 i = 0; i < 4 * QUERIES; i++) settle(sums[i % QUERIES][e - i / QUERIES]);
            }
        }
    }

    DEVICE void finish() const {
        UNROLL for (u32 q = 0; q < QUERIES; q++) {
            softmaxes[q].finish(queries, first + q, across<Sum, TEAM>(softmaxes[q].total), [&](auto store) INLINE {
                UNROLL for (u32 e = 0; e < DIM / TEAM; e++) {
                    store(Turn<DIM, KEYS>::element_of(member + TEAM * e), sums[q][e]);
                }
            });
        }
    }
};

}  // namespace baton
