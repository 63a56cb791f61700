// What a lane multiplies at a time: a group as bytes or, with HALF_PRODUCTS, as f16. Or eight floats.

#ifdef HALF_PRODUCTS
#include "halves.glsl"
const uint CODE_WORDS = 4;
#else
#extension GL_EXT_integer_dot_product : require
const uint CODE_WORDS = 2;
#endif

// The codes, and then the factors: for weights each side's scale and each one's offset, and for inputs as prepared.
const uint PIECE_WORDS = CODE_WORDS + 1;
#define Piece uvec4[PIECE_WORDS]

Piece piece_of(Eight values) {
    Piece piece;
    piece[0] = floatBitsToUint(values[0]);
    piece[1] = floatBitsToUint(values[1]);
    piece[CODE_WORDS] = uvec4(0);
    return piece;
}

#ifdef HALF_PRODUCTS

Piece piece_of(Group group) {
    Piece piece;
    [[unroll]] for (uint i = 0; i < 16; i++) {
        piece[i / 4][i % 4] = packFloat2x16(code_pair(eight_codes(group, i / 4)[i / 2 % 2], i % 2));
    }
    piece[CODE_WORDS] = floatBitsToUint(vec4(group.scales * HALF_CODE_SCALE, group.offsets));
    return piece;
}

// Each side's sum. Neither can overflow: its codes are within 1 and 127.
vec2 side_products(Piece w, Piece x) {
    f16vec2 sums[2] = {f16vec2(0.0), f16vec2(0.0)};
    [[unroll]] for (uint i = 0; i < 16; i++) {
        sums[i / 8] = fma(unpackFloat2x16(w[i / 4][i % 4]), unpackFloat2x16(x[i / 4][i % 4]), sums[i / 8]);
    }
    if (!HAS_SIDES) sums[1] += sums[0];
    return vec2(float(sums[0].x) + float(sums[0].y), float(sums[1].x) + float(sums[1].y));
}

#else

Piece piece_of(Group group) {
    return Piece(group.low, group.high, floatBitsToUint(vec4(group.scales, group.offsets)));
}

// The saturating form is the one that becomes a single instruction with the addition, and these sums never saturate.
// It is also by far the dearer to emulate.
int add_dot(int sum, uvec4 a, uvec4 b) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (HAS_DOT) sum = dotPacked4x8AccSatEXT(int(a[i]), int(b[i]), sum);
        else sum += dotPacked4x8EXT(int(a[i]), int(b[i]));
    }
    return sum;
}

vec2 side_products(Piece w, Piece x) {
    int low = add_dot(0, w[0], x[0]);
    return vec2(low, add_dot(HAS_SIDES ? 0 : low, w[1], x[1]));
}

#endif

float add_products(float sum, Piece w, Piece x) {
    if (IS_FLOAT) return add_dot(sum, as_floats(w[0], w[1]), as_floats(x[0], x[1]));
    // Where the sides share their factors, the second's sum includes the first's.
    vec2 sides = side_products(w, x);
    vec4 of_w = uintBitsToFloat(w[CODE_WORDS]), of_x = uintBitsToFloat(x[CODE_WORDS]);
    if (HAS_OFFSET) sum = HAS_SIDES ? fma(of_w.z, of_x.z, fma(of_w.w, of_x.w, sum)) : fma(of_w.z, of_x.y, sum);
    return fma(HAS_SIDES ? fma(of_w.x, sides.x, of_w.y * sides.y) : of_w.x * sides.y, of_x.x, sum);
}
