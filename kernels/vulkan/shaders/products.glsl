// What the matmul kernels share: up to three matrices of one type on one input, with bias and residual.
// "Rows" are a matrix's, and "tokens" are the rows of the batch.

#extension GL_EXT_integer_dot_product : require

#include "formats.glsl"
#include "prepared.glsl"

struct Product {
    Address matrix;
    // Zero for none.
    Address bias;
    Address result;
    uint rows;
    // More than `rows` where the matrix is a part of a larger one.
    uint result_width;
};

layout(push_constant) uniform Arguments {
    Address token_count;
    Address x;
    // Zero for none.
    Address residual;
    uint cols;
    uint row_bytes;
    Product products[3];
} args;

// Workgroups take `height` rows each, from one matrix after another.
Product product_of(uint workgroup, uint height, out uint first_row) {
    uint second = divide_up(args.products[0].rows, height), third = second + divide_up(args.products[1].rows, height);
    first_row = height * (workgroup - (workgroup < second ? 0 : workgroup < third ? second : third));
    return args.products[workgroup < second ? 0 : workgroup < third ? 1 : 2];
}

void finish(Product product, uint token, uint row, float sum) {
    if (row >= product.rows) return;
    precise float value = sum;
    if (product.bias != 0) value += load_float(product.bias, row);
    if (args.residual != 0) value += load_float(float_row(args.residual, token, product.result_width), row);
    store_float(float_row(product.result, token, product.result_width), row, value);
}

// The saturating form is the one that becomes a single instruction with the addition. These sums never saturate.
int add_dot(int sum, uvec4 a, uvec4 b) {
    [[unroll]] for (uint i = 0; i < 4; i++) sum = dotPacked4x8AccSatEXT(int(a[i]), int(b[i]), sum);
    return sum;
}

// Adds the dot products of a group's two sides. Where they share a scale, `high` includes `low`. `w` has the weights'
// scales of both sides and their offset, and `x` has the activations' scale and sum.
float add_scaled(float sum, int low, int high, vec3 w, vec2 x) {
    float scaled = TWO_SCALES ? fma(w.x, float(low), w.y * float(high)) : w.x * float(high);
    return fma(scaled, x.x, HAS_OFFSET ? fma(w.z, x.y, sum) : sum);
}

// Adds a group of weights times a group of activations.
float add_group(float sum, uvec4 w_low, uvec4 w_high, vec3 w, uvec4 x_low, uvec4 x_high, vec2 x) {
    int low = add_dot(0, w_low, x_low), high = add_dot(TWO_SCALES ? 0 : low, w_high, x_high);
    return add_scaled(sum, low, high, w, x);
}
