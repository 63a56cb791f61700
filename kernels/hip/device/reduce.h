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

// Over each run of LANES, a power of two.
template <class Op, u32 LANES, class T> DEVICE T across(T value) {
    if constexpr (LANES > 1) {
        value = across<Op, LANES / 2>(value);
        value = Op::of(value, from_neighbour<LANES / 2>(value));
    }
    return value;
}

// For a workgroup of LANES. It is also a barrier.
template <class Op, u32 LANES, class T> DEVICE T across_workgroup(T value) {
    SHARED T of_wave[LANES / WAVE];
    value = across<Op, WAVE>(value);
    barrier();
    if (lane() % WAVE == 0) of_wave[lane() / WAVE] = value;
    barrier();
    value = of_wave[0];
    UNROLL for (u32 wave = 1; wave < LANES / WAVE; wave++) value = Op::of(value, of_wave[wave]);
    return value;
}

}  // namespace baton
