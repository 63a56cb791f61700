//! GGUF's tensor types, by number.

use baton_ir::DType;

use crate::{Error, Result, source::SourceFile};

/// Types that GGUF defines and no backend reads, so that a refusal can name them.
const UNREAD: [(u32, &str); 14] = [
    (9, "Q8_1"),
    (15, "Q8_K"),
    (24, "I8"),
    (25, "I16"),
    (26, "I32"),
    (27, "I64"),
    (28, "F64"),
    (31, "Q4_0_4_4"),
    (32, "Q4_0_4_8"),
    (33, "Q4_0_8_8"),
    (34, "TQ1_0"),
    (35, "TQ2_0"),
    (40, "NVFP4"),
    (41, "Q1_0"),
];

pub(super) fn dtype(id: u32, tensor: &str, file: &SourceFile) -> Result<DType> {
    DType::from_id(id).ok_or_else(|| {
        let name = UNREAD.iter().find(|(known, _)| *known == id);
        let name = name.map_or(format!("number {id}"), |(_, name)| name.to_string());
        let read = DType::ALL.map(|dtype| dtype.name().to_uppercase()).join(", ");
        Error::unsupported(
            format!("{file} stores {tensor} in block type {name}, which Baton does not support"),
            format!("use another quantisation of this model, such as Q4_K_M or Q8_0; Baton reads {read}"),
        )
    })
}
