// What differs among chips, and all that the kernels ask of the compiler. No HIP header or library is used.
// Memory is read through several types, so everything is compiled with -fno-strict-aliasing.
#pragma once

// The tests' stand-in runtime has its own of these.
#ifndef KERNEL
#define DEVICE __attribute__((device, always_inline)) inline
#define SHARED __attribute__((shared))
#define GLOBAL __attribute__((address_space(1)))
// A launch may be a slice of a grid, so it names its first workgroup. The arguments are read where the launch put them,
// and not copied. An upper bound on waves would reserve registers that the kernel does not use.
#define KERNEL(name, lanes, Arguments, ...)                                                             \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(lanes, lanes))) void                  \
    name(Arguments, Workgroup first) {                                                                  \
        __VA_ARGS__(*(const Arguments*)__builtin_amdgcn_kernarg_segment_ptr(), workgroup_after(first)); \
    }
#define UNROLL _Pragma("unroll")
#endif

#define BY_FOURS _Pragma("unroll 4")
#define ROLLED _Pragma("nounroll")
#define INLINE __attribute__((always_inline))

namespace baton {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using f16 = _Float16;
template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));
using u32x2 = Vector<u32, 2>;
using u32x4 = Vector<u32, 4>;
using f32x2 = Vector<float, 2>;
using f32x4 = Vector<float, 4>;
using f16x2 = Vector<f16, 2>;
using f16x8 = Vector<f16, 8>;
using Eight = Vector<float, 8>;

#ifdef __GFX9__
constexpr u32 WAVE = 64;
#else
constexpr u32 WAVE = 32;
#endif

// hiprtc compiles for chips that came after this code, whose matrix layouts it cannot know.
#if (defined(__GFX11__) || defined(__GFX12__)) && !defined(__HIPCC_RTC__)
#define HAS_WMMA
#endif
#if defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) ||     \
    defined(__gfx950__) || defined(__gfx1030__) || defined(__gfx1031__) || defined(__gfx1032__) ||  \
    defined(__gfx1033__) || defined(__gfx1034__) || defined(__gfx1035__) || defined(__gfx1036__) || \
    defined(__gfx10_3_generic__)
#define HAS_SIGNED_DOT
#endif
#if defined(__GFX11__) || defined(__GFX12__) || defined(HAS_SIGNED_DOT)
#define HAS_DOT
#endif

template <class To, class From> DEVICE To bits_as(From from) { return __builtin_bit_cast(To, from); }

template <class To, class From, int N> DEVICE Vector<To, N> each_as(Vector<From, N> from) {
    return __builtin_convertvector(from, Vector<To, N>);
}

// An argument that points into the card's memory. Not knowing that, the compiler would use slower instructions.
template <class T> struct Address {
    GLOBAL T* at;

    DEVICE operator T*() const { return (T*)at; }
    DEVICE T* operator->() const { return (T*)at; }
};

// These reach the card's memory, which allows any alignment. They are not for shared memory.
template <class T> DEVICE T load(const void* at) {
    typedef T Unaligned __attribute__((aligned(1)));
    return *(const GLOBAL Unaligned*)at;
}

template <class T> DEVICE void store(void* at, T value) {
    typedef T Unaligned __attribute__((aligned(1)));
    *(GLOBAL Unaligned*)at = value;
}

constexpr u32 least(u32 a, u32 b) { return a < b ? a : b; }
constexpr u32 most(u32 a, u32 b) { return a > b ? a : b; }
constexpr u32 divide_up(u32 a, u32 b) { return (a + b - 1) / b; }

struct Workgroup {
    u32 x, y, z;
};

DEVICE Workgroup workgroup_after(Workgroup first) {
    return {first.x + __builtin_amdgcn_workgroup_id_x(), first.y + __builtin_amdgcn_workgroup_id_y(),
            first.z + __builtin_amdgcn_workgroup_id_z()};
}

// In its workgroup.
DEVICE u32 lane() { return __builtin_amdgcn_workitem_id_x(); }

// Its wave's number there, which the compiler knows to be alike for the wave.
DEVICE u32 wave() { return __builtin_amdgcn_readfirstlane(lane() / WAVE); }

// For all that the workgroup has written.
DEVICE void full_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// For shared memory alone, so that loads stay on their way across it. Older compilers cannot tell the two apart.
DEVICE void barrier() {
#if __clang_major__ >= 19
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup", "local");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup", "local");
#else
    full_barrier();
#endif
}

// For what the wave's lanes have written to shared memory. It costs no instruction.
DEVICE void wave_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

// The compiler moves nothing across it: no read ahead to take more registers, and none back to be waited for alone.
DEVICE void keep_order() { __builtin_amdgcn_sched_barrier(0); }

// The value is made by here. Otherwise the compiler may put that off, and hold what it is made from.
DEVICE void settle(float& value) { asm volatile("" : "+v"(value)); }

// The value of a lane in the neighbouring run of DISTANCE lanes. At 4 it is not the lane at the same place in
// that run, so the lanes of a run must already agree. Every lane of the wave takes part.
template <u32 DISTANCE, class T> DEVICE T from_neighbour(T value) {
    constexpr int SWAP_ONES = 0xB1, SWAP_TWOS = 0x4E, MIRROR_8 = 0x141, SWAP_8 = 0x128, SWAP_16 = 0x401F;
    int word = bits_as<int>(value);
    if constexpr (DISTANCE == 32) {
        return bits_as<T>(__builtin_amdgcn_ds_bpermute(4 * ((lane() ^ 32) % 64), word));
    } else if constexpr (DISTANCE == 16) {
        return bits_as<T>(__builtin_amdgcn_ds_swizzle(word, SWAP_16));
    } else {
        constexpr int PATTERN =
            DISTANCE == 1 ? SWAP_ONES : DISTANCE == 2 ? SWAP_TWOS : DISTANCE == 4 ? MIRROR_8 : SWAP_8;
        return bits_as<T>(__builtin_amdgcn_update_dpp(0, word, PATTERN, 0xF, 0xF, true));
    }
}

#ifdef HAS_DOT
// Adds the products of four signed bytes.
DEVICE int add_dot(int sum, u32 a, u32 b) {
#ifdef HAS_SIGNED_DOT
    return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#endif
}
#endif

DEVICE float add_dot(float sum, f16x8 a, f16x8 b) {
    UNROLL for (u32 i = 0; i < 8; i += 2) {
#ifdef HAS_DOT
        sum = __builtin_amdgcn_fdot2(f16x2{a[i], a[i + 1]}, f16x2{b[i], b[i + 1]}, sum, false);
#else
        sum = sum + float(a[i]) * float(b[i]) + float(a[i + 1]) * float(b[i + 1]);
#endif
    }
    return sum;
}

// Each byte of `choices` names one of eight: 0 to 3 are those of `low`.
DEVICE u32 choose_bytes(u32 low, u32 high, u32 choices) { return __builtin_amdgcn_perm(high, low, choices); }

constexpr float LN_2 = 0.69314718056f;

DEVICE float power_of_2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float binary_logarithm(float x) { return __builtin_amdgcn_logf(x); }
DEVICE float exponential(float x) { return power_of_2(x * (1 / LN_2)); }
DEVICE float logarithm(float x) { return binary_logarithm(x) * LN_2; }
DEVICE float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
DEVICE float inverse_root(float x) { return __builtin_amdgcn_rsqf(x); }

// The card takes an angle in turns, and is exact only for few of them. Ours reach millions.
DEVICE f32x2 sine_and_cosine(float angle) {
    double turns = angle * 0.15915494309189535;
    float rest = float(turns - __builtin_rint(turns));
    return {__builtin_amdgcn_sinf(rest), __builtin_amdgcn_cosf(rest)};
}

#ifdef HAS_WMMA
// A product of 16 x 16 x 16. Lane `l` feeds row `l % 16` of the first matrix and that column of the second, and
// holds 8 of that column's sums. On gfx11 it feeds all 16 elements, and on gfx12 the half that `l / 16` names.
#ifdef __GFX11__
using Fragment = Vector<f16, 16>;
#else
using Fragment = f16x8;
#endif

DEVICE u32 half_wave() { return lane() / 16 % 2; }

// From the 16 elements at `row`.
DEVICE Fragment fragment_at(const f16x8* row) {
#ifdef __GFX11__
    return __builtin_shufflevector(row[0], row[1], 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
#else
    return row[half_wave()];
#endif
}

// A result as the second matrix of another product, in which a lane's sum `i` is element `8 * half_wave() + i`.
DEVICE Fragment fragment_of(f16x8 own) {
#ifdef __GFX11__
    u32x4 words = bits_as<u32x4>(own), other;
    UNROLL for (u32 i = 0; i < 4; i++) other[i] = from_neighbour<16>(u32(words[i]));
    u32x4 low = half_wave() ? other : words, high = half_wave() ? words : other;
    return bits_as<Fragment>(__builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7));
#else
    return own;
#endif
}

// The row of the first matrix whose sums become this element of `fragment_of`.
DEVICE u32 row_for_element(u32 element) {
#ifdef __GFX11__
    return element % 8 * 2 + element / 8;
#else
    return element;
#endif
}

DEVICE u32 row_of_sum(u32 nth) {
#ifdef __GFX11__
    return 2 * nth + half_wave();
#else
    return 8 * half_wave() + nth;
#endif
}

DEVICE Eight add_product(Eight sums, Fragment a, Fragment b) {
#ifdef __GFX11__
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, sums);
#else
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, sums);
#endif
}
#endif

}  // namespace baton
