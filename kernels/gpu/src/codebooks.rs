//! The block types' tables as kernels read them, end to end in the scratch buffer.
//!
//! | types | an entry |
//! |---|---|
//! | IQ4_NL, IQ4_XS, MXFP4 | for each byte of codes a u32: its low nibble's level in byte 0, its high one's in byte 2 |
//! | IQ2_XXS, IQ2_XS, IQ2_S | 8 magnitudes, a byte each |
//! | IQ3_XXS, IQ3_S | 4 magnitudes |
//! | IQ1_S, IQ1_M | a u32 of 8 levels plus 1: the first four in the low nibbles of its bytes, the rest in the high |

use baton_ir::DType;
use baton_quant::codebooks::{FP4_DOUBLED, IQ1, IQ2_S, IQ2_XS, IQ2_XXS, IQ3_S, IQ3_XXS, IQ4};

/// Each table's readers, and its bytes.
const TABLES: [(&[DType], usize); 8] = [
    (&[DType::IQ4NL, DType::IQ4XS], 256 * 4),
    (&[DType::MXFP4], 256 * 4),
    (&[DType::IQ2XXS], 256 * 8),
    (&[DType::IQ2XS], 512 * 8),
    (&[DType::IQ2S], 1024 * 8),
    (&[DType::IQ3XXS], 256 * 4),
    (&[DType::IQ3S], 512 * 4),
    (&[DType::IQ1S, DType::IQ1M], 2048 * 4),
];
pub(crate) const BYTES: usize = 27 << 10;

/// Where a type's table starts among them, if it has one.
pub(crate) fn offset(dtype: DType) -> Option<usize> {
    let nth = TABLES.iter().position(|(readers, _)| readers.contains(&dtype))?;
    Some(TABLES[..nth].iter().map(|(_, bytes)| bytes).sum())
}

/// All the tables.
pub(crate) fn bytes() -> Vec<u8> {
    let by_byte = |levels: [i8; 16]| (0..256).flat_map(move |byte| [levels[byte % 16], 0, levels[byte / 16], 0]);
    let grids = [
        IQ2_XXS.as_flattened(),
        IQ2_XS.as_flattened(),
        IQ2_S.as_flattened(),
        IQ3_XXS.as_flattened(),
        IQ3_S.as_flattened(),
    ];
    let ternary = IQ1.iter().flat_map(|levels| (0..4).map(|i| (levels[i] + 1) | (levels[i + 4] + 1) << 4));
    let all = by_byte(IQ4).chain(by_byte(FP4_DOUBLED)).chain(grids.concat()).chain(ternary);
    all.map(i8::cast_unsigned).collect()
}
