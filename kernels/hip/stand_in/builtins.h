// The card's instructions that the kernels use, as AMD's instruction set manuals describe them.
#pragma once
#include "lanes.h"

template <class T, int N> using Packed = T __attribute__((ext_vector_type(N)));

#define BUILTIN __attribute__((always_inline)) inline
#define __builtin_amdgcn_fence(...)
#define __builtin_amdgcn_sched_barrier(mask)

BUILTIN unsigned __builtin_amdgcn_workgroup_id_x() { return lanes::workgroup[0]; }
BUILTIN unsigned __builtin_amdgcn_workgroup_id_y() { return lanes::workgroup[1]; }
BUILTIN unsigned __builtin_amdgcn_workgroup_id_z() { return lanes::workgroup[2]; }
BUILTIN unsigned __builtin_amdgcn_workitem_id_x() { return lanes::current; }
BUILTIN void __builtin_amdgcn_s_barrier() { lanes::meet(lanes::BARRIER); }
BUILTIN void __builtin_amdgcn_wave_barrier() { lanes::exchange(lanes::WAVE_BARRIER, 0); }

BUILTIN float __builtin_amdgcn_exp2f(float x) { return __builtin_exp2f(x); }
BUILTIN float __builtin_amdgcn_logf(float x) { return __builtin_log2f(x); }
BUILTIN float __builtin_amdgcn_rcpf(float x) { return 1 / x; }
BUILTIN float __builtin_amdgcn_rsqf(float x) { return 1 / __builtin_sqrtf(x); }
BUILTIN float __builtin_amdgcn_sinf(float turns) { return __builtin_sinf(turns * 6.2831853072f); }
BUILTIN float __builtin_amdgcn_cosf(float turns) { return __builtin_cosf(turns * 6.2831853072f); }

// The kernels ask it only of what the lanes agree on, and also where some of them are idle.
BUILTIN int __builtin_amdgcn_readfirstlane(int value) { return value; }

BUILTIN int __builtin_amdgcn_ds_bpermute(int byte, int value) {
    return lanes::exchange(1, value)[byte / 4 % lanes::WAVE];
}

// In the mode of bit masks, which works within each 32 lanes.
BUILTIN int __builtin_amdgcn_ds_swizzle(int value, int masks) {
    unsigned own = lanes::current % lanes::WAVE;
    unsigned source = ((own & masks & 31) | (masks >> 5 & 31)) ^ (masks >> 10 & 31);
    return lanes::exchange(masks, value)[(own & 32) | source];
}

// A permutation of each four lanes, the mirror of each 8, or a rotation of each 16 by 8.
BUILTIN int __builtin_amdgcn_update_dpp(int, int value, int control, int rows, int banks, bool) {
    bool is_known = control < 0x100 || control == 0x141 || control == 0x128;
    require(is_known && rows == 15 && banks == 15, lanes::kernel, "uses unknown DPP");
    unsigned own = lanes::current % lanes::WAVE;
    unsigned in_four = (own & ~3) | (control >> own % 4 * 2 & 3);
    unsigned source = control == 0x128 ? own ^ 8 : control == 0x141 ? own ^ 7 : in_four;
    return lanes::exchange(control, value)[source];
}

BUILTIN unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned choices) {
    require((choices & 0xF8F8F8F8) == 0, lanes::kernel, "chooses a byte beyond the eighth");
    unsigned long long both = (unsigned long long)high << 32 | low;
    unsigned chosen = 0;
    for (int shift = 0; shift < 32; shift += 8) chosen |= (both >> (choices >> shift & 7) * 8 & 0xFF) << shift;
    return chosen;
}

BUILTIN int __builtin_amdgcn_sudot4(bool a_is_signed, unsigned a, bool b_is_signed, unsigned b, int sum, bool) {
    auto widened = [](unsigned word, bool is_signed) {
        return is_signed ? __builtin_convertvector(__builtin_bit_cast(Packed<signed char, 4>, word), Packed<int, 4>)
                         : __builtin_convertvector(__builtin_bit_cast(Packed<unsigned char, 4>, word), Packed<int, 4>);
    };
    return sum + __builtin_reduce_add(widened(a, a_is_signed) * widened(b, b_is_signed));
}

BUILTIN int __builtin_amdgcn_sdot4(unsigned a, unsigned b, int sum, bool clamps) {
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, clamps);
}

BUILTIN float __builtin_amdgcn_fdot2(Packed<_Float16, 2> a, Packed<_Float16, 2> b, float sum, bool) {
    return sum + float(a.x) * float(b.x) + float(a.y) * float(b.y);
}

// What a lane feeds to a matrix product.
template <int N> struct Operands {
    Packed<float, N> row, column;

    Operands() = default;
    Operands(Packed<_Float16, N> a, Packed<_Float16, N> b)
        : row(__builtin_convertvector(a, Packed<float, N>)), column(__builtin_convertvector(b, Packed<float, N>)) {}
};

inline float total(Packed<float, 8> x) {
    Packed<float, 4> half = x.lo + x.hi;
    return (half.x + half.z) + (half.y + half.w);
}

// gfx11: both halves of the wave must feed the same. A lane's sum `i` is in row `2 * i + half`.
inline Packed<float, 8> __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(Packed<_Float16, 16> a, Packed<_Float16, 16> b,
                                                                   Packed<float, 8> sums) {
    unsigned own = lanes::current % 32;
    const Operands<16>* all = lanes::exchange(lanes::MATRIX_PRODUCT, Operands<16>(a, b));
    bool halves_agree = own >= 16 || !std::memcmp(all + own, all + own + 16, sizeof *all);
    require(halves_agree, lanes::kernel, "feeds unlike operands from the halves of a wave");
    for (unsigned i = 0; i < 8; i++) {
        Packed<float, 16> products = all[2 * i + own / 16].row * all[own].column;
        sums[i] += total(products.lo + products.hi);
    }
    return sums;
}

// gfx12: each half of the wave feeds half of the elements. A lane's sum `i` is in row `8 * half + i`.
inline Packed<float, 8> __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(Packed<_Float16, 8> a, Packed<_Float16, 8> b,
                                                                         Packed<float, 8> sums) {
    unsigned column = lanes::current % 16, first_row = lanes::current % 32 / 16 * 8;
    const Operands<8>* all = lanes::exchange(lanes::MATRIX_PRODUCT, Operands<8>(a, b));
    for (unsigned i = 0, row = first_row; i < 8; i++, row++) {
        sums[i] += total(all[row].row * all[column].column + all[row + 16].row * all[column + 16].column);
    }
    return sums;
}
