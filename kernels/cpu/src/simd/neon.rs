//! Eight lanes on NEON, as pairs of registers. That makes 16 vectors, so the tiles that fit AVX2 fit here.

use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};

use super::Simd;

type Floats = [float32x4_t; 2];
type Ints = [int32x4_t; 2];

/// `SDOT` says whether the dot product extension is used. Boards before Armv8.2 lack it.
#[derive(Clone, Copy)]
pub struct Neon<const SDOT: bool>(());

impl<const SDOT: bool> Neon<SDOT> {
    pub fn detect() -> Option<Self> {
        (is_aarch64_feature_detected!("neon") && (!SDOT || is_aarch64_feature_detected!("dotprod"))).then_some(Neon(()))
    }
}

#[target_feature(enable = "neon,dotprod")]
#[inline(never)]
fn enter_with_sdot<T>(kernel: impl FnOnce() -> T) -> T {
    kernel()
}

#[target_feature(enable = "neon")]
#[inline(never)]
fn enter<T>(kernel: impl FnOnce() -> T) -> T {
    kernel()
}

/// In assembly, as stable Rust has no intrinsic for it. It is not declared pure, which holds a tile to its written
/// order: the optimiser would gather the loads and spill.
#[target_feature(enable = "neon,dotprod")]
#[inline]
fn sdot(mut sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the function requires the extension, and the instruction touches only its operands.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) a, in(vreg) b,
            options(nostack, preserves_flags),
        );
    }
    sums
}

/// `sdot` from widening multiplies. Two products fit 16 bits, since `b` is never -128.
#[target_feature(enable = "neon")]
#[inline]
fn widening_dot(sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    let (a, b) = (vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
    vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)))
}

#[target_feature(enable = "neon")]
#[inline]
fn halves_dot(sums: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    let (a, b) = (vreinterpretq_s16_s32(a), vreinterpretq_s16_s32(b));
    vaddq_s32(sums, vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
}

#[target_feature(enable = "neon")]
#[inline]
fn high_bytes(a: int32x4_t) -> int32x4_t {
    vreinterpretq_s32_s16(vshrq_n_s16::<8>(vreinterpretq_s16_s32(a)))
}

#[target_feature(enable = "neon")]
#[inline]
fn from_halves(halves: uint16x8_t) -> Floats {
    let (low, high): (float32x4_t, float32x4_t);
    // SAFETY: both instructions are part of NEON, and touch only their operands.
    unsafe {
        asm!(
            "fcvtl {0:v}.4s, {2:v}.4h",
            "fcvtl2 {1:v}.4s, {2:v}.8h",
            out(vreg) low, lateout(vreg) high, in(vreg) halves,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    [low, high]
}

/// Shifts left, or right by a negative count, filling with zeros.
#[target_feature(enable = "neon")]
#[inline]
fn shifted(a: int32x4_t, bits: i32) -> int32x4_t {
    vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(a), vdupq_n_s32(bits)))
}

impl<const SDOT: bool> Simd for Neon<SDOT> {
    type F32 = Floats;
    type I32 = Ints;

    const LANES: usize = 8;

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        // SAFETY: `self` exists only where the features were detected.
        unsafe { if SDOT { enter_with_sdot(kernel) } else { enter(kernel) } }
    }

    intrinsics! {
        fn splat(value: f32) -> Floats = [vdupq_n_f32(value); 2];
        fn add(a: Floats, b: Floats) -> Floats = [vaddq_f32(a[0], b[0]), vaddq_f32(a[1], b[1])];
        fn sub(a: Floats, b: Floats) -> Floats = [vsubq_f32(a[0], b[0]), vsubq_f32(a[1], b[1])];
        fn mul(a: Floats, b: Floats) -> Floats = [vmulq_f32(a[0], b[0]), vmulq_f32(a[1], b[1])];
        fn div(a: Floats, b: Floats) -> Floats = [vdivq_f32(a[0], b[0]), vdivq_f32(a[1], b[1])];
        fn fma(a: Floats, b: Floats, c: Floats) -> Floats = [vfmaq_f32(c[0], a[0], b[0]), vfmaq_f32(c[1], a[1], b[1])];
        fn max(a: Floats, b: Floats) -> Floats = [vmaxq_f32(a[0], b[0]), vmaxq_f32(a[1], b[1])];
        fn min(a: Floats, b: Floats) -> Floats = [vminq_f32(a[0], b[0]), vminq_f32(a[1], b[1])];
        fn any_greater(a: Floats, b: Floats) -> bool =
            vmaxvq_u32(vorrq_u32(vcgtq_f32(a[0], b[0]), vcgtq_f32(a[1], b[1]))) != 0;
        fn sum_lanes(a: Floats) -> f32 = vaddvq_f32(vaddq_f32(a[0], a[1]));
        fn max_lane(a: Floats) -> f32 = vmaxvq_f32(vmaxq_f32(a[0], a[1]));

        fn to_float(a: Ints) -> Floats = [vcvtq_f32_s32(a[0]), vcvtq_f32_s32(a[1])];
        fn as_bits(a: Floats) -> Ints = [vreinterpretq_s32_f32(a[0]), vreinterpretq_s32_f32(a[1])];
        fn as_float(a: Ints) -> Floats = [vreinterpretq_f32_s32(a[0]), vreinterpretq_f32_s32(a[1])];

        fn splat_int(value: u32) -> Ints = [vdupq_n_s32(value as i32); 2];
        fn add_int(a: Ints, b: Ints) -> Ints = [vaddq_s32(a[0], b[0]), vaddq_s32(a[1], b[1])];
        fn mul_int(a: Ints, b: Ints) -> Ints = [vmulq_s32(a[0], b[0]), vmulq_s32(a[1], b[1])];
        fn and(a: Ints, b: Ints) -> Ints = [vandq_s32(a[0], b[0]), vandq_s32(a[1], b[1])];
        fn or(a: Ints, b: Ints) -> Ints = [vorrq_s32(a[0], b[0]), vorrq_s32(a[1], b[1])];
        fn xor(a: Ints, b: Ints) -> Ints = [veorq_s32(a[0], b[0]), veorq_s32(a[1], b[1])];
        fn shl(a: Ints, bits: usize) -> Ints = [shifted(a[0], bits as i32), shifted(a[1], bits as i32)];
        fn shr(a: Ints, bits: usize) -> Ints = [shifted(a[0], -(bits as i32)), shifted(a[1], -(bits as i32))];
        fn shr_signed(a: Ints, bits: usize) -> Ints = {
            let count = vdupq_n_s32(-(bits as i32));
            [vshlq_s32(a[0], count), vshlq_s32(a[1], count)]
        };
        fn look_up(table: [i8; 16], bytes: Ints) -> Ints = {
            let table = vld1q_s8(table.as_ptr());
            let [low, high] = [vreinterpretq_u8_s32(bytes[0]), vreinterpretq_u8_s32(bytes[1])];
            [vreinterpretq_s32_s8(vqtbl1q_s8(table, low)), vreinterpretq_s32_s8(vqtbl1q_s8(table, high))]
        };
        fn odd_bytes(a: Ints) -> Ints = [high_bytes(a[0]), high_bytes(a[1])];

        fn dot_halves(sums: Ints, a: Ints, b: Ints) -> Ints =
            [halves_dot(sums[0], a[0], b[0]), halves_dot(sums[1], a[1], b[1])];
        fn dot(sums: Ints, codes: Ints, x: Ints) -> Ints = if SDOT {
            [sdot(sums[0], codes[0], x[0]), sdot(sums[1], codes[1], x[1])]
        } else {
            [widening_dot(sums[0], codes[0], x[0]), widening_dot(sums[1], codes[1], x[1])]
        };
    }

    intrinsics! {
        unsafe fn load(from: *const f32) -> Floats = from.cast::<Floats>().read_unaligned();
        unsafe fn load_int(from: *const u8) -> Ints = from.cast::<Ints>().read_unaligned();
        unsafe fn load_i8(from: *const u8) -> Ints = {
            let shorts = vmovl_s8(vld1_s8(from.cast()));
            [vmovl_s16(vget_low_s16(shorts)), vmovl_high_s16(shorts)]
        };
        unsafe fn load_i8_pairs(from: *const u8) -> Ints = {
            let bytes = vld1q_s8(from.cast());
            [vreinterpretq_s32_s16(vmovl_s8(vget_low_s8(bytes))), vreinterpretq_s32_s16(vmovl_high_s8(bytes))]
        };
        unsafe fn load_f16(from: *const u8) -> Floats = from_halves(from.cast::<uint16x8_t>().read_unaligned());
        unsafe fn load_bf16(from: *const u8) -> Floats = {
            let halves = from.cast::<uint16x8_t>().read_unaligned();
            let (low, high) = (vshll_n_u16::<16>(vget_low_u16(halves)), vshll_high_n_u16::<16>(halves));
            [vreinterpretq_f32_u32(low), vreinterpretq_f32_u32(high)]
        };
        unsafe fn splat_f16(from: *const u8) -> Floats = from_halves(vdupq_n_u16(from.cast::<u16>().read_unaligned()));
        unsafe fn store(to: *mut f32, a: Floats) = to.cast::<Floats>().write_unaligned(a);
        unsafe fn store_low_bytes(to: *mut u8, a: Ints) =
            vst1_s8(to.cast(), vmovn_s16(vmovn_high_s32(vmovn_s32(a[0]), a[1])));
    }
}
