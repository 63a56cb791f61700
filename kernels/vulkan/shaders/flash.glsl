// Flash attention for prompts, with f16 factors and f32 sums. Heads are multiples of 16.
//
// A tile (y) is up to 32 rows of one sequence. Its rows times the query heads of one KV head are its queries, of which
// a workgroup (x) of 128 lanes takes 32. It goes page by page: keys into shared memory, scores, a running softmax with
// four lanes a query, values into shared memory, sums. Positions that no query sees are never read, and count as 0.
//
// The file that includes this one defines the two products, `start` and `finish`. Shared memory decides how many workgroups
// fit a compute unit, so each part of it serves several purposes in turn.

const uint QUERIES = 32;
// Each row of shared memory has a word of padding, which spreads rows over the banks.
const uint KEY_STRIDE = KEY_WORDS + 1, VALUE_STRIDE = VALUE_WORDS + 1;
const uint SCORE_STRIDE = PAGE_TOKENS + 4, FACTORS = PAGE_TOKENS / 2;

// The queries until `start` has taken them. Then a page's keys, and then its values.
shared uvec4 page[PAGE_TOKENS * (KEY_STRIDE > VALUE_STRIDE ? KEY_STRIDE : VALUE_STRIDE)];
// A row for each query, with its scores in f32. They give way to its weights in f16, and from FACTORS on to 16 copies of
// what its sums must be multiplied by: after a page to follow its highest score, and at the end to be a mean.
shared uint scores[QUERIES * SCORE_STRIDE];

uint kv_head, first_row, first_query, query_count;

void start();
void score_page();
void add_page();
void finish();

// Counts heads through the batch.
uint head_of(uint query) {
    uint nth = first_query + query;
    return ((first_row + nth / args.sharers) * args.kv_heads + kv_head) * args.sharers + nth % args.sharers;
}

uint position_of_query(uint query) {
    return position_of(args.batch, first_row) + (first_query + min(query, query_count - 1)) / args.sharers;
}

void stage_queries() {
    for (uint i = lane_index(); i < QUERIES * KEY_WORDS; i += LANES) {
        uint query = i / KEY_WORDS, word = i % KEY_WORDS;
        Address from = float_row(args.q, head_of(min(query, query_count - 1)), KEY_DIM);
        page[query * KEY_STRIDE + word] = to_halves(load_floats(from, 8 * word, KEY_DIM));
    }
}

// Positions `seen.x` to `seen.y`, counted from the page's first.
bool is_among(uint position, ivec2 seen) { return int(position) >= seen.x && int(position) <= seen.y; }

void stage_page(Tile tile, uint words, ivec2 seen) {
    for (uint i = lane_index(); i < PAGE_TOKENS * words; i += LANES) {
        uint position = i / words, word = i % words;
        uvec4 halves = uvec4(0);
        if (is_among(position, seen)) halves = load_as_halves(tile, position, 8 * word);
        page[position * (words + 1) + word] = halves;
    }
}

void put_factor(float factor) {
    uint first = lane_index() / 4 * SCORE_STRIDE + FACTORS + lane_index() % 4 * 4;
    [[unroll]] for (uint i = 0; i < 4; i++) scores[first + i] = floatBitsToUint(factor);
}

// A lane weighs 8 positions for one query. What it sums before it has seen any, the first that it sees wipes out.
void weigh(ivec2 seen, float scale, inout float highest, inout float total) {
    uint query = lane_index() / 4, word = lane_index() % 4;
    Eight own;
    float peak = highest;
    [[unroll]] for (uint i = 0; i < 8; i++) {
        float score = scale * uintBitsToFloat(scores[query * SCORE_STRIDE + 8 * word + i]);
        own[i / 4][i % 4] = is_among(8 * word + i, seen) ? score : UNSEEN;
        peak = max(peak, own[i / 4][i % 4]);
    }
    peak = subgroupClusteredMax(peak, 4);
    uvec4 halves = to_halves(Eight(exp(own[0] - peak), exp(own[1] - peak)));
    float kept = exp(highest - peak);
    highest = peak;
    total = add_dot(total * kept, from_halves(halves), Eight(vec4(1.0), vec4(1.0)));
    subgroupBarrier();
    [[unroll]] for (uint i = 0; i < 4; i++) scores[query * SCORE_STRIDE + 4 * word + i] = halves[i];
    put_factor(kept);
}

void main() {
    uint tile = gl_WorkGroupID.y;
    if (tile >= batch_tiles(args.batch)) return;
    kv_head = gl_WorkGroupID.x / args.sharers;
    first_query = gl_WorkGroupID.x % args.sharers * QUERIES;
    first_row = first_row_of_tile(args.batch, tile);
    uint queries_of_tile = rows_of_tile(args.batch, tile) * args.sharers;
    if (first_query >= queries_of_tile) return;
    query_count = min(QUERIES, queries_of_tile - first_query);

    stage_queries();
    barrier();
    start();
    barrier();
    Address table = table_of(args.batch, first_row, args.state_group);
    uint query = lane_index() / 4, position = position_of_query(query);
    ivec2 own = ivec2(first_visible(position), position);
    ivec2 seen = ivec2(first_visible(position_of_query(0)), position_of_query(QUERIES - 1));
    float scale = scale_at(position), highest = UNSEEN, total = 0.0;
    for (int first = seen.x - seen.x % int(PAGE_TOKENS); first <= seen.y; first += int(PAGE_TOKENS)) {
        Address head = head_in_page(table, first, kv_head);
        stage_page(keys_at(head), KEY_WORDS, seen - first);
        barrier();
        score_page();
        barrier();
        weigh(own - first, scale, highest, total);
        stage_page(values_at(head), VALUE_WORDS, seen - first);
        barrier();
        add_page();
        barrier();
    }
    total = subgroupClusteredAdd(total, 4);
    if (args.sinks != 0) {
        total += exp(load_float(args.sinks, kv_head * args.sharers + (first_query + query) % args.sharers) - highest);
    }
    put_factor(1.0 / total);
    barrier();
    finish();
}
