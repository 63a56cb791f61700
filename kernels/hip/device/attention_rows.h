// Attention for rows that each read their context alone, as in decoding.
//
// A workgroup has up to HEADS query heads of one KV head (x), one split of the context (y) and one row (z). It takes
// four pages at a time. First each lane scores one position for all the heads. Then a team of lanes has eight
// elements of the values, and shares out the positions.
#pragma once
#include "attention.h"

namespace baton {

template <CacheType TYPE, u32 HEADS> struct RowAttention {
    static constexpr u32 LANES = ATTENTION_LANES, LARGEST_TEAM = 16;
    using ByHead = Vector<float, HEADS>;

    struct Shared {
        Eight queries[WIDEST_HEAD / 8][HEADS];
        ByHead weights[LANES];
        ByHead of_wave[LANES / WAVE];
    };

    const Attention& a;
    Shared& shared;
    const u32* pages;
    // The positions of this split are `from..to`.
    u32 kv_head, from, to, team;
    Softmax softmaxes[HEADS];
    float sums[HEADS][8];

    // It is also a barrier, but another must come before the next.
    template <class Op> DEVICE ByHead across_all(ByHead values) {
        UNROLL for (u32 h = 0; h < HEADS; h++) values[h] = across<Op, WAVE>(float(values[h]));
        if (lane() % WAVE == 0) shared.of_wave[lane() / WAVE] = values;
        barrier();
        values = shared.of_wave[0];
        UNROLL for (u32 wave = 1; wave < LANES / WAVE; wave++) {
            UNROLL for (u32 h = 0; h < HEADS; h++) values[h] = Op::of(float(values[h]), float(shared.of_wave[wave][h]));
        }
        return values;
    }

    DEVICE ByHead scores(u32 position, float scale) const {
        if (position < from || position >= to) return -__builtin_inff();
        Tile keys = a.pool.keys(pages[position / PAGE_TOKENS], kv_head);
        ByHead dots = 0;
        auto add = [&](u32 first, Eight key) INLINE {
            UNROLL for (u32 h = 0; h < HEADS; h++) {
                if (h % 2 == 0) keep_order();
                dots[h] = add_dot(dots[h], key, shared.queries[first / 8][h]);
            }
        };
        u32 first = 0, in_page = position % PAGE_TOKENS;
        ROLLED for (; first + GROUP <= keys.dim; first += GROUP) {
            Eight group[GROUP / 8];
            UNROLL for (u32 i = 0; i < GROUP / 8; i++) group[i] = keys.read_whole(TYPE, in_page, first + 8 * i);
            UNROLL for (u32 i = 0; i < GROUP / 8; i++) add(first + 8 * i, group[i]);
        }
        if (TYPE == CACHE_F32 || TYPE == CACHE_F16) {
            ROLLED for (; first < keys.dim; first += 8) add(first, keys.read(TYPE, in_page, first));
        }
        return dots * scale;
    }

    DEVICE void weigh(ByHead scores) {
        ByHead highest = across_all<Highest>(scores), weights;
        UNROLL for (u32 h = 0; h < HEADS; h++) {
            float kept = softmaxes[h].raise(highest[h]);
            UNROLL for (float& sum : sums[h]) sum *= kept;
            weights[h] = softmaxes[h].template weigh<float>(scores[h]);
        }
        shared.weights[lane()] = weights;
        barrier();
    }

    // A hidden position has no weight, and reads the value of a visible one.
    DEVICE void add_page(u32 start, const ByHead* weights) {
        Tile values = a.pool.values(pages[start / PAGE_TOKENS], kv_head);
        u32 first = lane() / team * 8, low = most(from, start) - start, high = least(to - 1 - start, PAGE_TOKENS - 1);
        if (first >= values.dim) return;
        ROLLED for (u32 position = lane() % team; position < PAGE_TOKENS; position += 2 * team) {
            auto read = [&](u32 at) INLINE { return values.read(TYPE, least(most(at, low), high), first); };
            Eight early = read(position), late = read(position + team);
            ByHead of_early = weights[position], of_late = weights[position + team];
            UNROLL for (u32 i = 0; i < 8 * HEADS; i++) {
                float& sum = sums[i / 8][i % 8];
                sum = sum + early[i % 8] * of_early[i / 8] + late[i % 8] * of_late[i / 8];
            }
        }
    }

    template <u32 DISTANCE> DEVICE void add_up_team() {
        if (team <= DISTANCE) return;
        UNROLL for (u32 i = 0; i < 8 * HEADS; i++) sums[i / 8][i % 8] += from_neighbour<DISTANCE>(sums[i / 8][i % 8]);
        if constexpr (2 * DISTANCE < LARGEST_TEAM) add_up_team<2 * DISTANCE>();
    }

    // `index` counts the heads of all the results.
    DEVICE void finish(u32 index, u32 heads) {
        ByHead totals, highest;
        UNROLL for (u32 h = 0; h < HEADS; h++) totals[h] = softmaxes[h].total, highest[h] = softmaxes[h].highest;
        totals = across_all<Sum>(totals);
        add_up_team<1>();
        // The queries have served, and leave their place to the results.
        if (lane() % team == 0) {
            UNROLL for (u32 i = 0; i < 8 * HEADS; i++) shared.queries[lane() / team][i / 8][i % 8] = sums[i / 8][i % 8];
        }
        barrier();
        u32 dim = a.pool.value_dim;
        if (8 * lane() >= dim) return;
        ROLLED for (u32 h = 0; h < heads; h++) {
            Eight result = shared.queries[lane()][h] * (a.splits > 1 ? 1 : reciprocal(totals[h]));
            store_eight(a.result + u64(index + h) * dim, 8 * lane(), dim, result);
            if (a.splits > 1 && lane() == 0) a.softmaxes[index + h] = {highest[h], totals[h]};
        }
    }
};

template <CacheType TYPE, u32 HEADS> DEVICE void attention_rows(const Attention& a, Workgroup workgroup) {
    using Own = RowAttention<TYPE, HEADS>;
    SHARED typename Own::Shared shared;
    u32 row = workgroup.z, split = workgroup.y, dim = a.pool.key_dim;
    if (row >= a.step->rows) return;
    u32 parts = divide_up(a.sharers, HEADS), kv_head = workgroup.x / parts, sharer = workgroup.x % parts * HEADS;
    u32 head = kv_head * a.sharers + sharer, heads = least(HEADS, a.sharers - sharer);
    ROLLED for (u32 i = lane(); i < HEADS * divide_up(dim, 8); i += Own::LANES) {
        const float* query = a.q + (u64(row) * a.heads() + head + least(i % HEADS, heads - 1)) * dim;
        shared.queries[i / HEADS][i % HEADS] = load_eight(query, i / HEADS * 8, dim);
    }
    barrier();

    // Splits are whole pages.
    u32 position = (*a.step)[row].position, first = a.first_visible(position), first_page = first / PAGE_TOKENS;
    u32 pages = divide_up(position / PAGE_TOKENS + 1 - first_page, a.splits);
    u32 start = (first_page + split * pages) * PAGE_TOKENS, end = least(start + pages * PAGE_TOKENS, position + 1);
    u32 team = Own::LARGEST_TEAM;
    while (8 * Own::LANES < team * a.pool.value_dim) team /= 2;
    Own own = {a, shared, a.step->pages(row, a.pool.group), kv_head, most(first, start), end, team, {}, {}};
    UNROLL for (u32 h = 0; h < HEADS; h++) {
        own.softmaxes[h].begin(split == 0 ? a.sinks : Address<const float>{}, head + least(h, heads - 1), lane() == 0);
    }
    float scale = a.scale_at(position);
    ROLLED for (; start < end; start += Own::LANES) {
        own.weigh(own.scores(start + lane(), scale));
        ROLLED for (u32 at = 0; at < Own::LANES && start + at < end; at += PAGE_TOKENS) {
            own.add_page(start + at, shared.weights + at);
        }
    }
    own.finish((row * a.splits + split) * a.heads() + head, heads);
}

}  // namespace baton
