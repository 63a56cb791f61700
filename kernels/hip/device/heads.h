// Norms and rotates heads, and writes keys and values to their pages.
//
// A workgroup has one head of one row (y), in shared memory. x counts the query heads, the keys, and then the values.
#pragma once
#include "pages.h"

namespace baton {

constexpr u32 HEAD_LANES = WIDEST_HEAD / 8;

struct Heads {
    struct Input {
        View x;
        // Null for none.
        Address<const float> norm;
        float eps;
        u32 is_rotated;
    };

    Address<const Step> step;
    // Queries, keys and values.
    Input inputs[3];
    Address<float> queries;
    Address<const float> frequencies;
    Pool pool;
    u32 query_heads, pairs, has_adjacent_pairs;
    float magnitude;
};

DEVICE void rotate(const Heads& a, float* head, u32 position) {
    for (u32 pair = lane(); pair < a.pairs; pair += HEAD_LANES) {
        f32x2 turn = sine_and_cosine(float(position) * a.frequencies[pair]) * a.magnitude;
        u32 i = a.has_adjacent_pairs ? 2 * pair : pair, j = a.has_adjacent_pairs ? i + 1 : i + a.pairs;
        float first = head[i], second = head[j];
        head[i] = first * turn.y - second * turn.x;
        head[j] = first * turn.x + second * turn.y;
    }
}

DEVICE void heads(const Heads& a, Workgroup workgroup) {
    enum { QUERY, KEY, VALUE };
    SHARED Eight head[HEAD_LANES];
    u32 row = workgroup.y, first = 8 * lane();
    if (row >= a.step->rows) return;
    u32 role = (workgroup.x >= a.query_heads) + (workgroup.x >= a.query_heads + a.pool.kv_heads);
    u32 nth = role == QUERY ? workgroup.x : workgroup.x - a.query_heads - (role - KEY) * a.pool.kv_heads;
    u32 dim = role == VALUE ? a.pool.value_dim : a.pool.key_dim, position = (*a.step)[row].position;
    Heads::Input input = a.inputs[role];

    Eight x = input.x.eight(row, nth * dim + first, (nth + 1) * dim);
    if (input.norm) {
        float squares = across_workgroup<Sum, HEAD_LANES>(add_dot(0, x, x));
        x = x * inverse_root(squares / dim + input.eps) * load_eight<float>(input.norm, first, dim);
    }
    if (input.is_rotated) {
        head[lane()] = x;
        barrier();
        rotate(a, (float*)head, position);
        barrier();
        x = head[lane()];
    }
    if (role == QUERY) return store_eight(a.queries + (u64(row) * a.query_heads + nth) * dim, first, dim, x);
    u32 page = a.step->pages(row, a.pool.group)[position / PAGE_TOKENS];
    Tile tile = role == KEY ? a.pool.keys(page, nth) : a.pool.values(page, nth);
    tile.write(a.pool.type, position % PAGE_TOKENS, first, x);
}

}  // namespace baton
