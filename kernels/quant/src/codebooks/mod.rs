//! The tables that are part of the I-quants' and MXFP4's formats. The values are those of the `gguf` Python package.
//!
//! A grid's file has a word for each entry, and in it a digit for each element, which numbers one of the levels.

/// What a nibble of IQ4_NL and IQ4_XS stands for.
pub const IQ4: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the value of each E2M1 float.
pub const FP4_DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

pub static IQ2_XXS: [[i8; 8]; 256] = grid(include_bytes!("iq2_xxs.txt"), &[8, 25, 43]);
pub static IQ2_XS: [[i8; 8]; 512] = grid(include_bytes!("iq2_xs.txt"), &[8, 25, 43]);
pub static IQ2_S: [[i8; 8]; 1024] = grid(include_bytes!("iq2_s.txt"), &[8, 25, 43]);
pub static IQ3_XXS: [[i8; 4]; 256] = grid(include_bytes!("iq3_xxs.txt"), &[4, 12, 20, 28, 36, 44, 52, 62]);
pub static IQ3_S: [[i8; 4]; 512] = grid(include_bytes!("iq3_s.txt"), &[1, 3, 5, 7, 9, 11, 13, 15]);
/// IQ1_S and IQ1_M share it.
pub static IQ1: [[i8; 8]; 2048] = grid(include_bytes!("iq1_s.txt"), &[-1, 0, 1]);

const fn grid<const WIDTH: usize, const ENTRIES: usize>(text: &[u8], levels: &[i8]) -> [[i8; WIDTH]; ENTRIES] {
    let (mut grid, mut at, mut filled) = ([[0; WIDTH]; ENTRIES], 0, 0);
    while at < text.len() {
        if text[at].is_ascii_digit() {
            grid[filled / WIDTH][filled % WIDTH] = levels[(text[at] - b'0') as usize];
            filled += 1;
        }
        at += 1;
    }
    assert!(filled == WIDTH * ENTRIES, "a grid's file is cut short");
    grid
}
