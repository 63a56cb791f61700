//! Lanes as plain arrays, for any processor.

use std::array::from_fn;

use super::Simd;

/// The path itself has 8 lanes. With 16, the tests stand in for AVX-512: its layouts, tiles and unsigned bytes.
#[derive(Clone, Copy)]
pub struct Portable<const N: usize>;

#[inline]
fn zip<T: Copy, const N: usize>(a: [T; N], b: [T; N], op: impl Fn(T, T) -> T) -> [T; N] {
    from_fn(|lane| op(a[lane], b[lane]))
}

/// Free of branches, unlike `half`'s, so that it vectorises.
#[inline]
fn from_half(half: u16) -> f32 {
    const REBIAS: f32 = (1u128 << (127 - 15)) as f32;
    let (sign, magnitude) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7FFF));
    let not_finite = if magnitude >= 0x7C00 { f32::INFINITY.to_bits() } else { 0 };
    f32::from_bits((f32::from_bits(magnitude << 13) * REBIAS).to_bits() | not_finite | sign)
}

/// Works on halves of lanes, which the plainest vector instructions can multiply.
#[inline]
fn narrow_dot<const N: usize>(mut sums: [u32; N], codes: [u32; N], x: [u32; N]) -> [u32; N] {
    let (codes, x): (&[i16], &[i16]) = (bytemuck::cast_slice(&codes), bytemuck::cast_slice(&x));
    for (at, sum) in bytemuck::cast_slice_mut::<_, i16>(&mut sums).iter_mut().enumerate() {
        let (low, high) = ((codes[at] << 8 >> 8) * (x[at] << 8 >> 8), (codes[at] >> 8) * (x[at] >> 8));
        *sum = sum.wrapping_add(low).wrapping_add(high);
    }
    sums
}

/// Only tests take it, so it is kept out of line, which is quicker to compile.
#[inline(never)]
fn wide_dot<const N: usize>(sums: [u32; N], codes: [u32; N], x: [u32; N]) -> [u32; N] {
    let (codes, x): (&[u8], &[i8]) = (bytemuck::cast_slice(&codes), bytemuck::cast_slice(&x));
    let product = |at: usize| i32::from(codes[at]) * i32::from(x[at]);
    from_fn(|lane| sums[lane].wrapping_add_signed((4 * lane..4 * lane + 4).map(product).sum()))
}

impl<const N: usize> Simd for Portable<N> {
    type F32 = [f32; N];
    type I32 = [u32; N];

    const LANES: usize = N;
    const UNROLLS: bool = false;
    const NARROW_SUMS: bool = N == 8;
    const UNSIGNED_BYTES: bool = N == 16;

    #[inline(never)]
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    #[inline]
    fn splat(self, value: f32) -> [f32; N] {
        [value; N]
    }

    #[inline]
    fn add(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a + b)
    }

    #[inline]
    fn sub(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a - b)
    }

    #[inline]
    fn mul(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a * b)
    }

    #[inline]
    fn div(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| a / b)
    }

    #[inline]
    fn fma(self, a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
        self.add(self.mul(a, b), c)
    }

    #[inline]
    fn max(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| if a > b { a } else { b })
    }

    #[inline]
    fn min(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
        zip(a, b, |a, b| if a < b { a } else { b })
    }

    #[inline]
    fn any_greater(self, a: [f32; N], b: [f32; N]) -> bool {
        a.into_iter().zip(b).any(|(a, b)| a > b)
    }

    #[inline]
    fn sum_lanes(self, a: [f32; N]) -> f32 {
        a.into_iter().sum()
    }

    #[inline]
    fn max_lane(self, a: [f32; N]) -> f32 {
        a.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    #[inline]
    fn to_float(self, a: [u32; N]) -> [f32; N] {
        a.map(|a| a as i32 as f32)
    }

    #[inline]
    fn as_bits(self, a: [f32; N]) -> [u32; N] {
        a.map(f32::to_bits)
    }

    #[inline]
    fn as_float(self, a: [u32; N]) -> [f32; N] {
        a.map(f32::from_bits)
    }

    #[inline]
    fn splat_int(self, value: u32) -> [u32; N] {
        [value; N]
    }

    #[inline]
    fn add_int(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
        zip(a, b, u32::wrapping_add)
    }

    #[inline]
    fn mul_int(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
        zip(a, b, u32::wrapping_mul)
    }

    #[inline]
    fn and(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
        zip(a, b, |a, b| a & b)
    }

    #[inline]
    fn or(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
        zip(a, b, |a, b| a | b)
    }

    #[inline]
    fn xor(self, a: [u32; N], b: [u32; N]) -> [u32; N] {
        zip(a, b, |a, b| a ^ b)
    }

    #[inline]
    fn shl(self, a: [u32; N], bits: usize) -> [u32; N] {
        a.map(|a| a << bits)
    }

    #[inline]
    fn shr(self, a: [u32; N], bits: usize) -> [u32; N] {
        a.map(|a| a >> bits)
    }

    #[inline]
    fn shr_signed(self, a: [u32; N], bits: usize) -> [u32; N] {
        a.map(|a| (a as i32 >> bits) as u32)
    }

    #[inline(never)]
    fn look_up(self, table: [i8; 16], bytes: [u32; N]) -> [u32; N] {
        bytes.map(|word| u32::from_le_bytes(word.to_le_bytes().map(|byte| table[usize::from(byte & 0xF)] as u8)))
    }

    #[inline]
    fn odd_bytes(self, mut a: [u32; N]) -> [u32; N] {
        bytemuck::cast_slice_mut::<_, i16>(&mut a).iter_mut().for_each(|half| *half >>= 8);
        a
    }

    #[inline]
    fn dot(self, sums: [u32; N], codes: [u32; N], x: [u32; N]) -> [u32; N] {
        if const { Self::NARROW_SUMS } { narrow_dot(sums, codes, x) } else { wide_dot(sums, codes, x) }
    }

    #[inline(never)]
    fn dot_halves(self, sums: [u32; N], a: [u32; N], b: [u32; N]) -> [u32; N] {
        let (a, b): (&[i16], &[i16]) = (bytemuck::cast_slice(&a), bytemuck::cast_slice(&b));
        let product = |at: usize| i32::from(a[at]) * i32::from(b[at]);
        from_fn(|lane| sums[lane].wrapping_add_signed(product(2 * lane).wrapping_add(product(2 * lane + 1))))
    }

    #[inline]
    unsafe fn load(self, from: *const f32) -> [f32; N] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.cast::<[f32; N]>().read_unaligned() }
    }

    #[inline]
    unsafe fn load_int(self, from: *const u8) -> [u32; N] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.cast::<[u32; N]>().read_unaligned() }
    }

    #[inline]
    unsafe fn load_i8(self, from: *const u8) -> [u32; N] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.cast::<[i8; N]>().read() }.map(|byte| i32::from(byte) as u32)
    }

    #[inline]
    unsafe fn load_i8_pairs(self, from: *const u8) -> [u32; N] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.cast::<[[i8; 2]; N]>().read() }.map(|pair| bytemuck::cast(pair.map(i16::from)))
    }

    #[inline]
    unsafe fn load_f16(self, from: *const u8) -> [f32; N] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.cast::<[u16; N]>().read_unaligned() }.map(from_half)
    }

    #[inline]
    unsafe fn load_bf16(self, from: *const u8) -> [f32; N] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.cast::<[u16; N]>().read_unaligned() }.map(|half| f32::from_bits(u32::from(half) << 16))
    }

    #[inline]
    unsafe fn splat_f16(self, from: *const u8) -> [f32; N] {
        // SAFETY: the caller vouches for the pointer.
        [from_half(unsafe { from.cast::<u16>().read_unaligned() }); N]
    }

    #[inline]
    unsafe fn store(self, to: *mut f32, a: [f32; N]) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.cast::<[f32; N]>().write_unaligned(a) }
    }

    #[inline]
    unsafe fn store_low_bytes(self, to: *mut u8, a: [u32; N]) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.cast::<[u8; N]>().write(a.map(|a| a as u8)) }
    }
}
