//! The embedded SPIR-V, which `cargo xtask shaders` compiles from `shaders/`.

use baton_ir::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shader {
    Embed,
    Rowwise,
    Matvec,
    Matmul,
    MatmulCooperative,
    Heads,
    AttentionRows,
    AttentionTiles,
    AttentionCooperative,
    Route,
    Group,
    Convolve,
    Recur,
}

impl Shader {
    pub const ALL: [Shader; 13] = {
        use Shader::*;
        [
            Embed,
            Rowwise,
            Matvec,
            Matmul,
            MatmulCooperative,
            Heads,
            AttentionRows,
            AttentionTiles,
            AttentionCooperative,
            Route,
            Group,
            Convolve,
            Recur,
        ]
    };

    pub fn spirv(self) -> &'static [u8] {
        match self {
            Shader::Embed => include_bytes!("../spirv/embed.spv"),
            Shader::Rowwise => include_bytes!("../spirv/rowwise.spv"),
            Shader::Matvec => include_bytes!("../spirv/matvec.spv"),
            Shader::Matmul => include_bytes!("../spirv/matmul.spv"),
            Shader::MatmulCooperative => include_bytes!("../spirv/matmul_cooperative.spv"),
            Shader::Heads => include_bytes!("../spirv/heads.spv"),
            Shader::AttentionRows => include_bytes!("../spirv/attention_rows.spv"),
            Shader::AttentionTiles => include_bytes!("../spirv/attention_tiles.spv"),
            Shader::AttentionCooperative => include_bytes!("../spirv/attention_cooperative.spv"),
            Shader::Route => include_bytes!("../spirv/route.spv"),
            Shader::Group => include_bytes!("../spirv/group.spv"),
            Shader::Convolve => include_bytes!("../spirv/convolve.spv"),
            Shader::Recur => include_bytes!("../spirv/recur.spv"),
        }
    }
}

/// A shader with its specialisation constants: one pipeline.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Specialised {
    pub shader: Shader,
    pub lanes: u32,
    pub subgroup: u32,
    pub dtype: DType,
    pub is_aligned: bool,
    /// The shader's own, from id 5.
    pub own: Vec<u32>,
}

impl Specialised {
    /// By id, as `prelude.glsl` has them.
    pub fn constants(&self) -> Vec<u32> {
        [&[self.lanes, self.lanes, self.subgroup, self.dtype.id(), self.is_aligned.into()], &self.own[..]].concat()
    }
}
