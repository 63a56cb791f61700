//! The inner loop of a tall tile on AVX2, for unpacked q4_k. It needs all 16 vectors, and the compiler would spill.

use std::arch::asm;

use super::{
    activations::{CHUNK, LARGE},
    formats::{Large, unpacked::Unpacked},
    tile::{PANELS, TALL_BAND},
};

const VECTOR: usize = 32;

/// Adds each chunk's totals of one block, times its activations' scale, to `scaled`.
///
/// Vectors 0 to 11 are the products, 12 and 13 the panels' codes, 14 the activations, and 15 is spare.
///
/// # Safety
/// The processor has AVX2 and FMA. There is a block at each of `panels` and `x`, and `scaled` has a vector for each row
/// and panel.
#[target_feature(enable = "avx2,fma")]
#[inline]
pub unsafe fn add_scaled(panels: [*const u8; PANELS], x: [*const u8; TALL_BAND], scaled: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe {
        asm!(
            ".macro baton_each_row action",
            r"\action {x0}, 0, 1",
            r"\action {x1}, 2, 3",
            r"\action {x2}, 4, 5",
            r"\action {x3}, 6, 7",
            r"\action {x4}, 8, 9",
            r"\action {x5}, 10, 11",
            ".endm",
            ".macro baton_multiply x, first, second",
            r"vpbroadcastd ymm14, [\x + 8 * {at} + 4 * .Lstep]",
            ".if .Lstep == 0",
            r"vpmaddubsw ymm\first, ymm12, ymm14",
            r"vpmaddubsw ymm\second, ymm13, ymm14",
            ".else",
            "vpmaddubsw ymm15, ymm12, ymm14",
            r"vpaddw ymm\first, ymm\first, ymm15",
            "vpmaddubsw ymm15, ymm13, ymm14",
            r"vpaddw ymm\second, ymm\second, ymm15",
            ".endif",
            ".endm",
            ".macro baton_widen x, first, second",
            r"vpmaddwd ymm\first, ymm\first, ymm12",
            r"vpmaddwd ymm\second, ymm\second, ymm13",
            ".endm",
            ".macro baton_scale x, first, second",
            r"vbroadcastss ymm14, [\x + {at} + {scales}]",
            r".irp product, \first, \second",
            r"vcvtdq2ps ymm\product, ymm\product",
            r"vfmadd213ps ymm\product, ymm14, [{scaled} + {vector} * \product]",
            r"vmovups [{scaled} + {vector} * \product], ymm\product",
            ".endr",
            ".endm",
            "2:",
            ".set .Lstep, 0",
            ".rept {steps}",
            "vmovdqu ymm12, [{first} + {codes} + {vector} * .Lstep]",
            "vmovdqu ymm13, [{second} + {codes} + {vector} * .Lstep]",
            "baton_each_row baton_multiply",
            ".set .Lstep, .Lstep + 1",
            ".endr",
            "vmovdqu ymm12, [{first} + 8 * {at} + {multipliers}]",
            "vmovdqu ymm13, [{second} + 8 * {at} + {multipliers}]",
            "baton_each_row baton_widen",
            "baton_each_row baton_scale",
            "add {codes}, {steps} * {vector}",
            "add {at}, 4",
            "cmp {at}, 4 * {chunks}",
            "jne 2b",
            ".irp name, each_row, multiply, widen, scale",
            r".purgem baton_\name",
            ".endr",
            first = in(reg) panels[0],
            second = in(reg) panels[1],
            x0 = in(reg) x[0],
            x1 = in(reg) x[1],
            x2 = in(reg) x[2],
            x3 = in(reg) x[3],
            x4 = in(reg) x[4],
            x5 = in(reg) x[5],
            scaled = in(reg) scaled,
            // Where a chunk's codes are in a panel, and its scale among a row's.
            codes = inout(reg) 0usize => _,
            at = inout(reg) 0usize => _,
            vector = const VECTOR,
            steps = const CHUNK / 4,
            chunks = const LARGE / CHUNK,
            scales = const LARGE,
            multipliers = const Unpacked::<Large<4, 32>>::MULTIPLIERS * VECTOR,
            out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _, out("ymm4") _, out("ymm5") _,
            out("ymm6") _, out("ymm7") _, out("ymm8") _, out("ymm9") _, out("ymm10") _, out("ymm11") _,
            out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
            options(nostack),
        );
    }
}
