//! Element and block types.

use std::fmt;

/// How a row of numbers is stored. The discriminant is the type's number in GGUF and on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DType {
    F32 = 0,
    F16 = 1,
    Q4_0 = 2,
    Q4_1 = 3,
    Q5_0 = 6,
    Q5_1 = 7,
    Q8_0 = 8,
    Q4K = 12,
    Q5K = 13,
    Q6K = 14,
    BF16 = 30,
}

impl DType {
    pub const ALL: [DType; 11] = {
        use DType::*;
        [F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K, Q6K]
    };

    /// The types that keys and values can be cached in.
    pub const CACHE: [DType; 4] = [DType::F32, DType::F16, DType::Q8_0, DType::Q4_0];

    /// The name, the elements in a block and the bytes in a block.
    const fn facts(self) -> (&'static str, usize, usize) {
        match self {
            DType::F32 => ("f32", 1, 4),
            DType::F16 => ("f16", 1, 2),
            DType::BF16 => ("bf16", 1, 2),
            DType::Q8_0 => ("q8_0", 32, 34),
            DType::Q4_0 => ("q4_0", 32, 18),
            DType::Q4_1 => ("q4_1", 32, 20),
            DType::Q5_0 => ("q5_0", 32, 22),
            DType::Q5_1 => ("q5_1", 32, 24),
            DType::Q4K => ("q4_k", 256, 144),
            DType::Q5K => ("q5_k", 256, 176),
            DType::Q6K => ("q6_k", 256, 210),
        }
    }

    pub fn from_id(id: u32) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| dtype.id() == id)
    }

    pub fn from_name(name: &str) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(name))
    }

    pub const fn id(self) -> u32 {
        self as u32
    }

    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    pub const fn block_len(self) -> usize {
        self.facts().1
    }

    pub const fn block_bytes(self) -> usize {
        self.facts().2
    }

    /// The bytes that `len` elements take in a file. `len` is a whole number of blocks.
    pub const fn bytes_for(self, len: usize) -> usize {
        len / self.block_len() * self.block_bytes()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
