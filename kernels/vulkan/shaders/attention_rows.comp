#version 460
// Attention for single rows, in f32, for heads of any size.
//
// A workgroup has HEADS query heads that share a KV head (x), one split of the context (y) and one row (z). It takes
// LANES positions at a time: first a lane scores one position for every head, and then it sums 8 elements of the
// values over one slice of the positions. Only positions that the row sees are read.

#include "prelude.glsl"
#include "attention.glsl"
#include "reduce.glsl"

layout(constant_id = 7) const uint HEADS = 4;

const uint SLICES = LANES / VALUE_WORDS;

shared Eight queries[KEY_WORDS][HEADS];
shared float weights[LANES][HEADS];
shared float peaks[SUBGROUPS][HEADS];
shared Address pages[LANES / PAGE_TOKENS];
shared Eight slice_sums[LANES];

float highest[HEADS], totals[HEADS], scores[HEADS];
Eight sums[HEADS];

void score(Address page, uint position) {
    [[unroll]] for (uint h = 0; h < HEADS; h++) scores[h] = 0.0;
    for (uint word = 0; word < KEY_WORDS; word++) {
        Eight key = load_values(keys_at(page), position % PAGE_TOKENS, 8 * word);
        [[unroll]] for (uint h = 0; h < HEADS; h++) scores[h] = add_dot(scores[h], queries[word][h], key);
    }
}

// Turns scores into weights, and moves what has been summed to the new highest score.
void weigh(bool is_seen) {
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        float peak = subgroupMax(is_seen ? scores[h] : UNSEEN);
        if (subgroupElect()) peaks[gl_SubgroupID][h] = peak;
    }
    barrier();
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        float peak = highest[h];
        [[dont_unroll]] for (uint i = 0; i < SUBGROUPS; i++) peak = max(peak, peaks[i][h]);
        float kept = exp(highest[h] - peak), weight = is_seen ? exp(scores[h] - peak) : 0.0;
        highest[h] = peak;
        totals[h] = totals[h] * kept + weight;
        sums[h] *= kept;
        weights[lane_index()][h] = weight;
    }
    barrier();
}

// Of the LANES positions, those from `first` up to `end`.
void add_values(uint first, uint end) {
    uint slice = lane_index() / VALUE_WORDS, word = lane_index() % VALUE_WORDS;
    for (uint i = slice < SLICES ? first + slice : end; i < end; i += SLICES) {
        Eight value = load_values(values_at(pages[i / PAGE_TOKENS]), i % PAGE_TOKENS, 8 * word);
        [[unroll]] for (uint h = 0; h < HEADS; h++) sums[h] += weights[i][h] * value;
    }
}

// `nth` counts heads through the result.
void finish(uint nth, Eight own, float own_total, float peak) {
    uint lane = lane_index();
    float total = workgroup_sum(own_total);
    slice_sums[lane] = own;
    barrier();
    if (lane < VALUE_WORDS) {
        [[dont_unroll]] for (uint slice = 1; slice < SLICES; slice++) own += slice_sums[slice * VALUE_WORDS + lane];
        store_floats(float_row(args.result, nth, VALUE_DIM), 8 * lane, VALUE_DIM, args.splits > 1 ? own : own / total);
    }
    if (lane == 0 && args.splits > 1) store8(args.softmaxes, 8 * nth, floatBitsToUint(vec2(peak, total)));
}

void main() {
    uint lane = lane_index(), split = gl_WorkGroupID.y, row = gl_WorkGroupID.z;
    if (row >= batch_rows(args.batch)) return;
    uint passes = divide_up(args.sharers, HEADS), kv_head = gl_WorkGroupID.x / passes;
    uint first_sharer = gl_WorkGroupID.x % passes * HEADS, heads = min(HEADS, args.sharers - first_sharer);
    uint first_head = kv_head * args.sharers + first_sharer, all_heads = args.kv_heads * args.sharers;
    uint position = position_of(args.batch, row);

    for (uint i = lane; i < HEADS * KEY_WORDS; i += LANES) {
        Address query = float_row(args.q, row * all_heads + first_head + min(i / KEY_WORDS, heads - 1), KEY_DIM);
        queries[i % KEY_WORDS][i / KEY_WORDS] = scale_at(position) * load_floats(query, 8 * (i % KEY_WORDS), KEY_DIM);
    }
    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        highest[h] = UNSEEN;
        totals[h] = 0.0;
        scores[h] = 0.0;
        sums[h] = Eight(0.0);
        if (args.sinks != 0 && split == 0) {
            highest[h] = load_float(args.sinks, first_head + min(h, heads - 1));
            totals[h] = lane == 0 ? 1.0 : 0.0;
        }
    }

    Address table = table_of(args.batch, row, args.state_group);
    uint visible = first_visible(position), start = visible - visible % PAGE_TOKENS;
    uint share = LANES * divide_up(position + 1 - start, LANES * args.splits);
    uint end = min(position + 1, start + share * (split + 1));
    for (uint first = start + share * split; first < end; first += LANES) {
        barrier();
        uint own = first + lane;
        bool is_seen = own >= visible && own < end;
        if (is_seen) {
            Address page = head_in_page(table, own, kv_head);
            if (own % PAGE_TOKENS == 0 || own == visible) pages[lane / PAGE_TOKENS] = page;
            score(page, own);
        }
        weigh(is_seen);
        add_values(max(visible, first) - first, min(LANES, end - first));
    }

    [[unroll]] for (uint h = 0; h < HEADS; h++) {
        if (h < heads) finish((row * args.splits + split) * all_heads + first_head + h, sums[h], totals[h], highest[h]);
    }
}
