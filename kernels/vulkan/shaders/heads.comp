#version 460
// Norms and rotates heads, and writes keys and values to their pages.
//
// A workgroup has one head of one row (y), in shared memory. x counts the query heads, the keys, and then the values.

#define CACHE_TYPES_ONLY
#include "prelude.glsl"
#include "batch.glsl"
#include "formats.glsl"
#include "reduce.glsl"
#include "view.glsl"

layout(push_constant) uniform Arguments {
    Address batch;
    Address q;
    Address k;
    Address v;
    Address q_result;
    // Zero for none.
    Address q_norm;
    Address k_norm;
    Address frequencies;
    Address pool[4];
    uint pages_in_part;
    uint state_group;
    uint kv_heads;
    uint query_heads;
    uint pairs;
    float magnitude;
    float q_eps;
    float k_eps;
} args;

#include "pages.glsl"

layout(constant_id = 7) const bool ROTATES_Q = true;
layout(constant_id = 8) const bool ROTATES_K = true;
layout(constant_id = 9) const bool ADJACENT_PAIRS = true;
// Those of q, k and v as views, or 1 and 1 for a whole value. The arguments have no room left.
layout(constant_id = 10) const uint Q_PERIOD = 1;
layout(constant_id = 11) const uint Q_LEN = 1;
layout(constant_id = 12) const uint K_PERIOD = 1;
layout(constant_id = 13) const uint K_LEN = 1;
layout(constant_id = 14) const uint V_PERIOD = 1;
layout(constant_id = 15) const uint V_LEN = 1;

shared float head[KEY_DIM > VALUE_DIM ? KEY_DIM : VALUE_DIM];

// `index` counts elements through the whole batch.
float element(bool is_query, bool is_value, uint index) {
    View q = View(args.q, Q_PERIOD, Q_LEN), k = View(args.k, K_PERIOD, K_LEN), v = View(args.v, V_PERIOD, V_LEN);
    uint at = is_query ? view_index(q, index) : is_value ? view_index(v, index) : view_index(k, index);
    return load_float(is_query ? q.base : is_value ? v.base : k.base, at);
}

void load_head(bool is_query, bool is_value, uint nth, uint dim) {
    Address norm = is_query ? args.q_norm : is_value ? 0ul : args.k_norm;
    float squares = 0.0;
    for (uint i = lane_index(); i < dim; i += LANES) {
        head[i] = element(is_query, is_value, nth * dim + i);
        squares += head[i] * head[i];
    }
    if (norm != 0) {
        float factor = inversesqrt(workgroup_sum(squares) / float(dim) + (is_query ? args.q_eps : args.k_eps));
        for (uint i = lane_index(); i < dim; i += LANES) head[i] = head[i] * factor * load_float(norm, i);
    }
    barrier();
}

// The same angle within [-pi, pi]. A card's sine is only exact there, and angles reach millions, so whole turns are
// taken off in integers: the 24 bits of the angle times 2^42 / 2pi.
float within_one_turn(float angle) {
    int exponent;
    uint64_t mantissa = uint64_t(uint(frexp(abs(angle), exponent) * 16777216.0));
    int fraction = int(uint((mantissa * 699970842190ul) >> clamp(34 - exponent, 0, 63)));
    return sign(angle) * float(fraction) * (6.283185307179586 / 4294967296.0);
}

void rotate(uint position) {
    for (uint pair = lane_index(); pair < args.pairs; pair += LANES) {
        precise float exact = float(position) * load_float(args.frequencies, pair);
        float angle = within_one_turn(exact), sine = args.magnitude * sin(angle), cosine = args.magnitude * cos(angle);
        uint i = ADJACENT_PAIRS ? 2 * pair : pair, j = ADJACENT_PAIRS ? i + 1 : i + args.pairs;
        float a = head[i], b = head[j];
        head[i] = a * cosine - b * sine;
        head[j] = a * sine + b * cosine;
    }
}

// Rounds to nearest, ties to even, and overflows to infinity. Drivers differ in how packHalf2x16 rounds.
uint half_bits(float value) {
    uint bits = floatBitsToUint(value), magnitude = bits & 0x7FFFFFFFu, sign_bit = bits >> 16 & 0x8000u;
    if (magnitude > 0x7F800000u) return 0x7E00u;
    if (magnitude < 0x38800000u) return sign_bit | uint(roundEven(abs(value) * 16777216.0));
    return sign_bit | min((magnitude - 0x38000000u + 0xFFFu + (magnitude >> 13 & 1u)) >> 13, 0x7C00u);
}

vec4 four_at(uint first) { return vec4(head[first], head[first + 1], head[first + 2], head[first + 3]); }

// Rounds the 32 values from `first` as GGUF's quantisers do.
void store_block(Tile tile, uint row, uint first) {
    float extreme = 0.0;
    [[dont_unroll]] for (uint i = first; i < first + GROUP; i++) {
        if ((floatBitsToUint(head[i]) << 1) > (floatBitsToUint(extreme) << 1)) extreme = head[i];
    }
    float scale = DTYPE == Q8_0 ? abs(extreme) / 127.0 : extreme / -8.0, inverse = scale == 0.0 ? 0.0 : 1.0 / scale;
    Block block = Block(tile.base, tile.rows * (tile.cols / GROUP), (row * tile.cols + first) / GROUP);
    store2(tile.base, field(block, 0, 2), half_bits(scale));
    const uint CODE_BYTES = BYTES_OF_32 - 2;
    [[dont_unroll]] for (uint i = 0; i < CODE_BYTES; i += 4) {
        precise vec4 low = four_at(first + i) * inverse;
        ivec4 codes = ivec4(low + 0.5 * sign(low));
        if (DTYPE == Q4_0) {
            precise vec4 high = four_at(first + i + 16) * inverse;
            codes = min(ivec4(low + 8.5), 15) | min(ivec4(high + 8.5), 15) << 4;
        }
        store4(tile.base, field(block, 2, CODE_BYTES) + i, to_bytes(codes));
    }
}

void store_head(Tile tile, uint row) {
    const uint STEP = IS_FLOAT ? 1 : GROUP;
    for (uint i = STEP * lane_index(); i < tile.cols; i += STEP * LANES) {
        if (DTYPE == F32) store_float(tile.base, row * tile.cols + i, head[i]);
        else if (DTYPE == F16) store2(tile.base, 2 * (row * tile.cols + i), half_bits(head[i]));
        else store_block(tile, row, i);
    }
}

void main() {
    uint row = gl_WorkGroupID.y, index = gl_WorkGroupID.x;
    if (row >= batch_rows(args.batch)) return;
    bool is_query = index < args.query_heads, is_value = index >= args.query_heads + args.kv_heads;
    if (!is_query) index -= args.query_heads + (is_value ? args.kv_heads : 0);
    uint dim = is_value ? VALUE_DIM : KEY_DIM, nth = row * (is_query ? args.query_heads : args.kv_heads) + index;
    uint position = position_of(args.batch, row);

    load_head(is_query, is_value, nth, dim);
    if (is_query ? ROTATES_Q : ROTATES_K && !is_value) rotate(position);
    barrier();

    if (is_query) {
        for (uint i = lane_index(); i < dim; i += LANES) store_float(float_row(args.q_result, nth, dim), i, head[i]);
    } else {
        Address page = head_in_page(table_of(args.batch, row, args.state_group), position, index);
        store_head(is_value ? values_at(page) : keys_at(page), position % PAGE_TOKENS);
    }
}
