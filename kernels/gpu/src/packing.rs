//! How a matrix lies on the card: in tiles of 8 rows, each with the first field of all its blocks, then the second
//! field, and so on. It takes no more bytes than in the file, and every field starts on a multiple of 16, or in
//! MXFP4 of 8. Each expert starts a tile.

use baton_ir::DType;

pub const TILE_ROWS: usize = 8;

/// The lengths of a block's fields, which the type's decoder in each backend reads. Floats stay as they are.
fn fields(dtype: DType) -> &'static [usize] {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => &[],
        DType::Q8_0 => &[2, 32],
        DType::Q4_0 | DType::IQ4NL => &[2, 16],
        DType::Q4_1 => &[4, 16],
        DType::Q5_0 => &[2, 4, 16],
        DType::Q5_1 => &[4, 4, 16],
        DType::Q4K => &[16, 128],
        DType::Q5K => &[16, 32, 128],
        DType::Q6K => &[128, 64, 16, 2],
        DType::Q2K => &[16, 64, 4],
        DType::Q3K => &[32, 64, 12, 2],
        DType::IQ4XS => &[8, 128],
        DType::MXFP4 => &[1, 16],
        DType::IQ3XXS => &[2, 64, 32],
        DType::IQ3S => &[2, 64, 8, 32, 4],
        DType::IQ2XXS => &[2, 64],
        DType::IQ2XS => &[2, 64, 8],
        DType::IQ2S => &[2, 32, 32, 8, 8],
        DType::IQ1S => &[2, 32, 16],
        DType::IQ1M => &[32, 16, 8],
    }
}

/// `packed` is whole tiles, and is written once from start to end, which suits uncached memory. Rows that the last
/// tile lacks become zero.
pub fn pack(dtype: DType, row_bytes: usize, rows: &[u8], packed: &mut [u8]) {
    let tile_bytes = TILE_ROWS * row_bytes;
    for (rows, mut tile) in rows.chunks(tile_bytes).zip(packed.chunks_exact_mut(tile_bytes)) {
        if fields(dtype).is_empty() {
            tile[..rows.len()].copy_from_slice(rows);
            tile[rows.len()..].fill(0);
        }
        let mut start = 0;
        for &len in fields(dtype) {
            let (plane, rest) = tile.split_at_mut(tile_bytes / dtype.block_bytes() * len);
            for (block, field) in rows.chunks_exact(dtype.block_bytes()).zip(plane.chunks_exact_mut(len)) {
                field.copy_from_slice(&block[start..start + len]);
            }
            plane[rows.len() / dtype.block_bytes() * len..].fill(0);
            (tile, start) = (rest, start + len);
        }
    }
}
