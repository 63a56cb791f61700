// What the matmul kernels share: up to three matrices of one type on one input, with bias and residual.
//
// "Rows" are a matrix's. "Tokens" are the rows of the batch, or for experts its pairs. A workgroup takes one bundle of
// them: consecutive ones, or some that chose the same expert.

#extension GL_EXT_integer_dot_product : require

#include "grouping.glsl"
#include "prepared.glsl"
#include "weights.glsl"

layout(push_constant) uniform Arguments {
    Address scratch;
    Address x;
    // Zero for none. The experts of a single row have their route here.
    Address residual;
    Address matrices[3];
    // Zero for none.
    Address biases[3];
    Address results[3];
    uint rows[3];
    // Where the only matrix is a part of a larger one, that one's rows. Or else 0.
    uint whole_rows;
    uint cols;
    // Where in the scratch buffer the count of tokens lies, or the grouping.
    uint tokens_at;
    // For experts, how many pairs share a row of x. Or else 0.
    uint sharers;
    // In its low half the first expert that the matrices hold, and in its high half how many.
    uint experts;
} args;

// The workgroup's matrix.
Address matrix, bias, result;
uint rows, first_row;
// Its bundle.
uint tokens, first_token;
bool is_grouped;

// Workgroups take `height` rows each, from one matrix after another.
void choose_rows(uint workgroup, uint height) {
    uint second = divide_up(args.rows[0], height), third = second + divide_up(args.rows[1], height);
    uint nth = workgroup < second ? 0 : workgroup < third ? 1 : 2;
    first_row = height * (workgroup - (nth == 0 ? 0 : nth == 1 ? second : third));
    matrix = args.matrices[nth];
    bias = args.biases[nth];
    result = args.results[nth];
    rows = args.rows[nth];
}

// False where the bundle is empty, or its expert is in another part of the matrix.
bool choose_tokens(uint bundle, uint size) {
    first_token = bundle * size;
    is_grouped = size > 1 && args.sharers != 0;
    uint count = 1, expert;
    if (size > 1) count = load4(args.scratch, args.tokens_at);
    if (args.sharers == 0) {
        tokens = min(size, count - first_token);
        return first_token < count;
    }
    if (is_grouped) {
        if (bundle >= count) return false;
        uvec4 entry = load16(args.scratch, args.tokens_at + grouping_entry(bundle));
        expert = entry.y;
        first_token = entry.z;
        tokens = entry.w;
    } else {
        expert = uint(load_float(args.residual, bundle));
        tokens = 1;
    }
    expert -= args.experts & 0xFFFFu;
    matrix = tile_of(matrix, expert * divide_up(rows, PACKED_ROWS) * PACKED_ROWS, args.cols).base;
    if (bias != 0) bias = float_row(bias, expert, rows);
    return expert < args.experts >> 16;
}

// Every lane must call it, and leave if it gives false.
bool begin(uint row_tile, uint height, uint bundle, uint size) {
    choose_rows(row_tile, height);
    if (!choose_tokens(bundle, size)) return false;
    open_codebook(args.scratch);
    return true;
}

// Past its last token, a bundle repeats that one.
uint token_at(uint slot) {
    uint nth = first_token + min(slot, tokens - 1);
    if (is_grouped) nth = load4(args.scratch, args.tokens_at + grouping_entry(nth));
    return nth;
}

uint input_row(uint token) { return token / max(args.sharers, 1); }

void finish(uint token, uint row, float sum) {
    if (row >= rows) return;
    uint width = max(rows, args.whole_rows);
    precise float value = sum;
    if (bias != 0) value += load_float(bias, row);
    if (args.residual != 0 && args.sharers == 0) value += load_float(float_row(args.residual, token, width), row);
    store_float(float_row(result, token, width), row, value);
}

// The saturating form is the one that becomes a single instruction with the addition. These sums never saturate.
int add_dot(int sum, uvec4 a, uvec4 b) {
    [[unroll]] for (uint i = 0; i < 4; i++) sum = dotPacked4x8AccSatEXT(int(a[i]), int(b[i]), sum);
    return sum;
}

// What a group's codes stand for: each side's scale, the second's offset, and how much higher the first's is.
vec4 scales_of(Side low, Side high) { return vec4(low.scale, high.scale, high.offset, low.offset - high.offset); }

const uvec4 ONES = uvec4(0x01010101u);

// Adds the dot products of a group's two sides. Where they share a scale, `high` includes `low`. `x` has the
// activations' scale and sum, and `x_low` is the sum of their first side's codes.
float add_scaled(float sum, int low, int high, vec4 w, vec2 x, int x_low) {
    float scaled = TWO_SCALES ? fma(w.x, float(low), w.y * float(high)) : w.x * float(high);
    if (TWO_OFFSETS) scaled = fma(w.w, float(x_low), scaled);
    return fma(scaled, x.x, HAS_OFFSET ? fma(w.z, x.y, sum) : sum);
}

// Adds a group of weights times a group of activations.
float add_group(float sum, uvec4 w_low, uvec4 w_high, vec4 w, uvec4 x_low, uvec4 x_high, vec2 x) {
    int low = add_dot(0, w_low, x_low), high = add_dot(TWO_SCALES ? 0 : low, w_high, x_high);
    return add_scaled(sum, low, high, w, x, add_dot(0, ONES, x_low));
}
