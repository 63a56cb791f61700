//! Eight lanes on AVX2 with FMA and F16C.

use std::arch::{asm, x86_64::*};

use super::Simd;

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Avx2> {
        let found = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        (found && is_x86_feature_detected!("f16c")).then_some(Avx2(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
#[inline(never)]
fn enter<T>(kernel: impl FnOnce() -> T) -> T {
    kernel()
}

/// Holds a tile's loads and sums to the order they are written in. The optimiser would gather them and spill.
#[target_feature(enable = "avx2")]
#[inline]
fn pinned(mut sums: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sums, options(nostack, preserves_flags)) };
    sums
}

impl Simd for Avx2 {
    type F32 = __m256;
    type I32 = __m256i;

    const LANES: usize = 8;
    const NARROW_SUMS: bool = true;
    const IS_AVX2: bool = true;

    #[inline(always)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        // SAFETY: `self` exists only where the features were detected.
        unsafe { enter(kernel) }
    }

    intrinsics! {
        fn splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        fn add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        fn fma(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fn max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        fn min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        fn any_greater(a: __m256, b: __m256) -> bool = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GT_OQ>(a, b)) != 0;
        fn sum_lanes(a: __m256) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        fn max_lane(a: __m256) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };

        fn to_float(a: __m256i) -> __m256 = _mm256_cvtepi32_ps(a);
        fn as_bits(a: __m256) -> __m256i = _mm256_castps_si256(a);
        fn as_float(a: __m256i) -> __m256 = _mm256_castsi256_ps(a);

        fn splat_int(value: u32) -> __m256i = _mm256_set1_epi32(value as i32);
        fn add_int(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        fn mul_int(a: __m256i, b: __m256i) -> __m256i = _mm256_mullo_epi32(a, b);
        fn and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        fn or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        fn xor(a: __m256i, b: __m256i) -> __m256i = _mm256_xor_si256(a, b);
        fn shl(a: __m256i, bits: usize) -> __m256i = _mm256_sll_epi32(a, _mm_cvtsi32_si128(bits as i32));
        fn shr(a: __m256i, bits: usize) -> __m256i = _mm256_srl_epi32(a, _mm_cvtsi32_si128(bits as i32));
        fn shr_signed(a: __m256i, bits: usize) -> __m256i = _mm256_sra_epi32(a, _mm_cvtsi32_si128(bits as i32));
        fn look_up(table: [i8; 16], bytes: __m256i) -> __m256i =
            _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())), bytes);
        fn odd_bytes(a: __m256i) -> __m256i = _mm256_srai_epi16::<8>(a);

        fn dot(sums: __m256i, codes: __m256i, x: __m256i) -> __m256i =
            pinned(_mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, x)));
        // The multiply wants one side unsigned and would saturate on codes up to 255, so `x` takes the codes' signs.
        fn dot_bytes(sums: __m256i, codes: __m256i, x: __m256i) -> __m256i =
            pinned(_mm256_add_epi16(sums, _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(x, codes))));
        fn dot_halves(sums: __m256i, a: __m256i, b: __m256i) -> __m256i =
            pinned(_mm256_add_epi32(sums, _mm256_madd_epi16(a, b)));
        fn multiplier(factor: __m256i) -> __m256i =
            _mm256_shufflehi_epi16::<0b1010_0000>(_mm256_shufflelo_epi16::<0b1010_0000>(factor));
    }

    intrinsics! {
        unsafe fn load(from: *const f32) -> __m256 = _mm256_loadu_ps(from);
        unsafe fn load_int(from: *const u8) -> __m256i = _mm256_loadu_si256(from.cast());
        unsafe fn load_i8(from: *const u8) -> __m256i = _mm256_cvtepi8_epi32(_mm_loadu_si64(from));
        unsafe fn load_i8_pairs(from: *const u8) -> __m256i = _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast()));
        unsafe fn load_f16(from: *const u8) -> __m256 = _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
        unsafe fn load_bf16(from: *const u8) -> __m256 =
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))));
        unsafe fn splat_f16(from: *const u8) -> __m256 =
            _mm256_cvtph_ps(_mm_set1_epi16(from.cast::<i16>().read_unaligned()));
        unsafe fn store(to: *mut f32, a: __m256) = _mm256_storeu_ps(to, a);
        unsafe fn store_low_bytes(to: *mut u8, a: __m256i) = {
            let halves = _mm256_shuffle_epi8(a, _mm256_set1_epi32(0x0C08_0400));
            let bytes = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storeu_si64(to, bytes)
        };
    }
}
