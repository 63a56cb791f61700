// Flash attention's products on matrix instructions.
//
// A wave has 16 queries, as the columns of both products. So a lane's sums all belong to one query, which it shares
// with the lane 16 away, and the weights go from the first product to the second without leaving the registers.
#pragma once
#include "flash.h"

namespace baton {

template <u32 DIM> struct FlashWmma {
    static constexpr u32 KEY_FRAGMENTS = PAGE_TOKENS / 16;

    const Queries& queries;
    u32 column, query;
    float scale;
    Softmax softmax;
    Fragment weights[KEY_FRAGMENTS];
    Eight sums[DIM / 16] = {};

    DEVICE FlashWmma(const Queries& queries)
        : queries(queries), column(lane() % 16), query(lane() / WAVE * 16 + column) {
        scale = queries.a.scale_at(queries.position(query));
        softmax.begin(queries.a.sinks, queries.head(query), half_wave() == 0);
    }

    DEVICE void weigh(const FlashShared<DIM>& shared, u32 start) {
        Eight scores[KEY_FRAGMENTS] = {};
        ROLLED for (u32 eight = 0; eight < queries.a.pool.key_dim / 8; eight += 2) {
            Fragment own = fragment_at(&shared.queries[query][eight]);
            UNROLL for (u32 k = 0; k < KEY_FRAGMENTS; k++) {
                scores[k] = add_product(scores[k], fragment_at(&shared.keys[16 * k + column][eight]), own);
            }
        }
        float highest = LOWEST;
        UNROLL for (u32 i = 0; i < 8 * KEY_FRAGMENTS; i++) {
            bool is_seen = queries.a.sees(queries.position(query), start + i / 8 * 16 + row_of_sum(i % 8));
            scores[i / 8][i % 8] = is_seen ? scores[i / 8][i % 8] * scale : -__builtin_inff();
            highest = Highest::of(highest, float(scores[i / 8][i % 8]));
        }
        float kept = softmax.raise(Highest::of(highest, from_neighbour<16>(highest)));
        UNROLL for (Eight& sum : sums) sum *= kept;
        UNROLL for (u32 k = 0; k < KEY_FRAGMENTS; k++) {
            f16x8 own;
            UNROLL for (u32 i = 0; i < 8; i++) own[i] = softmax.weigh<f16>(scores[k][i]);
            weights[k] = fragment_of(own);
        }
    }

    DEVICE void add_values(const FlashShared<DIM>& shared) {
        UNROLL for (u32 e = 0; e < DIM / 16; e++) {
            if (16 * e >= queries.a.pool.value_dim) continue;
            UNROLL for (u32 k = 0; k < KEY_FRAGMENTS; k++) {
                sums[e] = add_product(sums[e], fragment_at(&shared.values[16 * e + column][2 * k]), weights[k]);
            }
        }
    }

    DEVICE void finish() const {
        float factor = reciprocal(softmax.total + from_neighbour<16>(softmax.total));
        if (!queries.has(query)) return;
        u32 dim = queries.a.pool.value_dim;
        float* result = queries.a.result + queries.index(query) * dim;
        UNROLL for (u32 e = 0; e < DIM / 16; e++) {
            if (16 * e >= dim) continue;
            UNROLL for (u32 i = 0; i < 8; i++) result[16 * e + row_of_sum(i)] = sums[e][i] * factor;
        }
    }
};

}  // namespace baton
