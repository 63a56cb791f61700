// Sums and maxima over lanes. Every lane gets the result, and every lane of a wave must take part.
#pragma once
#include "platform.h"

namespace baton {

struct Sum {
    template <class T> DEVICE static T of(T a, T b) { return a + b; }
};

struct Highest {
    DEVICE static u32 of(u32 a, u32 b) { return most(a, b); }
    DEVICE static float of(float a, float b) { return __builtin_fmaxf(a, b); }
};

// Over each run of LANES, a power of two. With APART of 8 or more, only over the lanes that are multiples of that
// apart.
template <class Op, u32 LANES, u32 APART = 1, class T> DEVICE T across(T value) {
    if constexpr (LANES > APART) {
        value = across<Op, LANES / 2, APART>(value);
        value = Op::of(value, from_neighbour<LANES / 2>(value));
    }
    return value;
}

// Sums each of the values over each run of `team` lanes: 4, 8, 16 or 32.
template <u32 COUNT> DEVICE void add_up_team(float (&values)[COUNT], u32 team) {
    UNROLL for (float& value : values) value = across<Sum, 4>(value);
    if (team > 4) UNROLL for (float& value : values) value += from_neighbour<4>(value);
    if (team > 8) UNROLL for (float& value : values) value += from_neighbour<8>(value);
    if (team > 16) UNROLL for (float& value : values) value += from_neighbour<16>(value);
}

// For a workgroup of LANES. It is also a barrier.
template <class Op, u32 LANES, class T> DEVICE T across_workgroup(T value) {
    SHARED T of_wave[LANES / WAVE];
    value = across<Op, WAVE>(value);
    barrier();
    if (lane() % WAVE == 0) of_wave[lane() / WAVE] = value;
    barrier();
    value = of_wave[0];
    UNROLL for (u32 nth = 1; nth < LANES / WAVE; nth++) value = Op::of(value, of_wave[nth]);
    return value;
}

}  // namespace baton
