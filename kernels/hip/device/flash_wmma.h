// Flash attention's products on matrix instructions.
//
// A wave has 16 queries, as the columns of both products. So a lane's sums all belong to one query, which it shares
// with the lane 16 away, and the weights go from the first product to the second without leaving the registers.
#pragma once
#include "flash.h"

namespace baton {

template <class Type, u32 DIM> struct FlashWmma {
    // The sums of wider heads leave no registers for the queries, or for as many keys. Nor do gfx11's fragments, beside
    // a cache that must be decoded.
    static constexpr bool HOLDS_QUERIES = DIM <= 128, FETCHES_AHEAD = HOLDS_QUERIES || Type::IS_FLOAT;
    static constexpr bool IS_CROWDED = DIM == 128 && !Type::IS_FLOAT && sizeof(Fragment) > sizeof(f16x8);
    static constexpr u32 KEYS = HOLDS_QUERIES && !IS_CROWDED ? 64 : 32, KEY_FRAGMENTS = KEYS / 16;
    static constexpr u32 AT_ONCE = 64 / sizeof(Fragment);

    const Queries& queries;
    u32 column, query;
    Softmax softmax;
    Fragment held[DIM / 16], weights[KEY_FRAGMENTS];
    Eight sums[DIM / 16] = {};

    DEVICE static u32 row_of_key(u32 position) { return position / 16 * 16 + row_for_element(position % 16); }

    DEVICE FlashWmma(const Queries& queries, Positions share)
        : queries(queries), column(lane() % 16), query(wave() * 16 + column) {
        softmax.begin(queries, query, share, half_wave() == 0);
        if (!HOLDS_QUERIES) share_queries<DIM>(queries);
        UNROLL for (u32 e = 0; e < DIM / 16 && HOLDS_QUERIES; e++) {
            held[e] = fragment_of(queries.word(query, 2 * e + half_wave()));
        }
    }

    DEVICE void weigh(const Turn<DIM, KEYS>& turn, u32 start, bool is_masked) {
        Eight scores[KEY_FRAGMENTS] = {};
        UNROLL for (u32 e = 0; e < DIM / 16; e++) {
            Fragment own = HOLDS_QUERIES ? held[e] : fragment_at(shared_query<DIM>(query) + 2 * e);
            UNROLL for (u32 k = 0; k < KEY_FRAGMENTS; k++) {
                // Fragments that were read further ahead would spill.
                if (k % AT_ONCE == 0) keep_order();
                scores[k] = add_product(scores[k], fragment_at(&turn.keys[16 * k + column][2 * e]), own);
            }
        }
        if (is_masked) {
            UNROLL for (u32 i = 0; i < 8 * KEY_FRAGMENTS; i++) {
                scores[i / 8][i % 8] =
                    softmax.masked(scores[i / 8][i % 8], start + 8 * half_wave() + i / 8 * 16 + i % 8);
            }
        }
        float highest = LOWEST;
        UNROLL for (u32 i = 0; i < 8 * KEY_FRAGMENTS; i++) highest = Highest::of(highest, float(scores[i / 8][i % 8]));
        float kept = softmax.raise(Highest::of(highest, from_neighbour<16>(highest)));
        UNROLL for (Eight& sum : sums) sum *= kept;
        UNROLL for (u32 k = 0; k < KEY_FRAGMENTS; k++) {
            f16x8 own;
            UNROLL for (u32 i = 0; i < 8; i++) own[i] = power_of_2(scores[k][i] - (softmax.highest - Softmax::GAIN));
            softmax.total = add_dot(softmax.total, own, f16x8(1));
            weights[k] = fragment_of(own);
        }
    }

    DEVICE void add_values(const Turn<DIM, KEYS>& turn) {
        UNROLL for (u32 k = 0; k < KEY_FRAGMENTS; k++) {
            UNROLL for (u32 e = 0; e < DIM / 16; e++) {
                if (e % AT_ONCE == 0) keep_order();
                sums[e] = add_product(sums[e], fragment_at(&turn.values[16 * e + column][2 * k]), weights[k]);
            }
        }
    }

    DEVICE void finish() const {
        softmax.finish(queries, query, softmax.total + from_neighbour<16>(softmax.total), [&](auto store) INLINE {
            UNROLL for (u32 i = 0; i < DIM / 2; i++) {
                store(Turn<DIM, KEYS>::element_of(i / 8 * 16 + row_of_sum(i % 8)), sums[i / 8][i % 8]);
            }
        });
    }
};

}  // namespace baton
