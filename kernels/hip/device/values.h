// Rows of numbers, which a lane takes eight at a time, and the functions of one.
#pragma once
#include "platform.h"

namespace baton {

// Those from `end` on are zero, and are not read.
template <class T> DEVICE Vector<T, 8> load_eight(const T* row, u32 first, u32 end) {
    if (first + 8 <= end) return load<Vector<T, 8>>(row + first);
    Vector<T, 8> values = 0;
    ROLLED for (u32 i = 0; first + i < end; i++) values[i] = row[first + i];
    return values;
}

template <class T> DEVICE void store_eight(T* row, u32 first, u32 end, Vector<T, 8> values) {
    if (first + 8 <= end) return store(row + first, values);
    ROLLED for (u32 i = 0; first + i < end; i++) row[first + i] = values[i];
}

DEVICE float add_dot(float sum, Eight a, Eight b) {
    UNROLL for (u32 i = 0; i < 8; i++) sum += a[i] * b[i];
    return sum;
}

// A value, or a slice of one that is read in place: `len` elements of each `period`.
struct View {
    // The first of them in row 0.
    Address<const float> at;
    u32 stride;
    u32 period;
    u32 len;

    DEVICE const float* address(u32 row, u32 i) const {
        return at + u64(row) * stride + (i < len ? i : i / len * period + i % len);
    }

    DEVICE float one(u32 row, u32 i) const { return *address(row, i); }

    DEVICE Eight eight(u32 row, u32 first, u32 end) const {
        if (first + 8 <= end && (first < len ? first : first % len) + 8 <= len) return load<Eight>(address(row, first));
        Eight values = 0;
        ROLLED for (u32 i = 0; i < 8 && first + i < end; i++) values[i] = one(row, first + i);
        return values;
    }
};

// Compared as bits, NaN is the largest magnitude. It must reach the result, so that the request fails.
DEVICE u32 magnitude_bits(float value) { return bits_as<u32>(value) & 0x7FFFFFFF; }

DEVICE u32 magnitude_bits(Eight values) {
    u32 highest = 0;
    UNROLL for (u32 i = 0; i < 8; i++) highest = most(highest, magnitude_bits(values[i]));
    return highest;
}

DEVICE u32x2 to_bytes(Vector<int, 8> codes) { return bits_as<u32x2>(each_as<u8>(codes)); }
DEVICE Eight from_bytes(u32x2 codes) { return each_as<float>(bits_as<Vector<signed char, 8>>(codes)); }

DEVICE float sigmoid(float x) { return reciprocal(1 + exponential(-x)); }

// Near zero the closed forms of these two would cancel, so a series takes over.
DEVICE float hyperbolic_tangent(float x) {
    return __builtin_fabsf(x) < 0.1f ? x * (1 + x * x * (x * x * (2.0f / 15) - 1.0f / 3)) : 2 * sigmoid(2 * x) - 1;
}

DEVICE float softplus(float x) {
    float t = exponential(-__builtin_fabsf(x));
    return __builtin_fmaxf(x, 0) + (t < 0.02f ? t * (1 + t * (t * (1.0f / 3) - 0.5f)) : logarithm(1 + t));
}

}  // namespace baton
