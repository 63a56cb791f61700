//! Our hot kernels: HIP's from the code objects, and Vulkan's as RADV compiles them.

use std::{collections::HashSet, fs, path::Path};

use anyhow::Result;
use baton_gpu::{Function, Limits, MatmulKind, Products, Specialised, Variant, hot};
use baton_hip::entry::{self, Entry};
use baton_vulkan::shader::{self, Abilities, Shader};
use rayon::prelude::*;

use super::{
    chip::Chip,
    code_object::CodeObject,
    job::Job,
    kernel::{Kernel, Resources},
    radv::{Pipeline, Radv},
};

/// RADV's.
const VULKAN_LIMITS: Limits =
    Limits { largest_allocation: usize::MAX, shared_bytes: 64 << 10, flash_tile: shader::flash_tile };
/// Each process of RADV compiles so many pipelines.
const PIPELINES_AT_A_TIME: usize = 8;

struct Hot {
    job: Job,
    kernel: Specialised,
    weights: Option<u32>,
}

/// Those of the variant with the chip's best instructions and the larger tiles. A kernel that serves several counts
/// of rows comes once.
fn hot_kernels(chip: Chip, subgroup: u32, limits: &Limits, is_wanted: &dyn Fn(Job) -> bool) -> Vec<Hot> {
    let products = match chip {
        _ if chip.has_wmma() => Products::Matrix { edge: 16 },
        _ if chip.has_integer_dot() => Products::Dot,
        _ => Products::Half,
    };
    let all = hot::kernels(&hot::TYPES, Variant { subgroup, products, wide: true }, limits).into_iter().map(|found| {
        let kernel @ Specialised { function, dtype, .. } = found.launch.kernel;
        let job = match function {
            Function::Matmul { kind: MatmulKind::Matvec, tokens } => Job::Matvec { dtype, rows: tokens as u32 },
            Function::Matmul { .. } => Job::Matmul(dtype),
            _ if found.rows == 1 => Job::DecodeAttention,
            _ => Job::PromptAttention,
        };
        let weights = found.weights_a_turn.filter(|_| matches!(job, Job::Matvec { .. }));
        Hot { job, kernel, weights: weights.map(|count| count as u32) }
    });
    let mut seen = HashSet::new();
    all.filter(|hot| is_wanted(hot.job) && seen.insert(hot.job)).collect()
}

pub fn hip(chip: Chip, object: &Path, is_wanted: &dyn Fn(Job) -> bool) -> Result<Vec<(Job, Kernel)>> {
    let hot = hot_kernels(chip, chip.subgroups()[0], &entry::LIMITS, is_wanted);
    let object = CodeObject::read(object, chip)?;
    let read = |hot: &Hot| Ok((hot.job, object.kernel(&Entry::of(&hot.kernel).name, hot.weights)?));
    hot.par_iter().map(read).collect()
}

pub fn vulkan(radv: &Radv, chip: Chip, subgroup: u32, is_wanted: &dyn Fn(Job) -> bool) -> Result<Vec<(Job, Kernel)>> {
    let abilities = Abilities { has_dot: chip.has_integer_dot(), can_preserve_denormals: true, is_software: false };
    let compile = |some: &[Hot]| {
        let folder = tempfile::tempdir()?;
        let shaders: Vec<_> = some.iter().map(|hot| Shader::of(&hot.kernel, abilities)).collect();
        let mut pipelines = Vec::new();
        for shader in &shaders {
            let spirv = folder.path().join(shader.name);
            fs::write(&spirv, bytemuck::cast_slice(&shader.spirv))?;
            pipelines.push(Pipeline { spirv, constants: shader.constants.clone(), subgroup, is_robust: false });
        }
        let read = |((hot, shader), listing): ((&Hot, &Shader), String)| {
            let resources = Resources::from_radv(&listing, chip, subgroup)?;
            Ok((hot.job, Kernel::read(format!("Vulkan {}", shader.name), &listing, resources, hot.weights)?))
        };
        some.iter().zip(&shaders).zip(radv.listings(chip, &pipelines)?).map(read).collect::<Result<Vec<_>>>()
    };
    let hot = hot_kernels(chip, subgroup, &VULKAN_LIMITS, is_wanted);
    Ok(hot.par_chunks(PIPELINES_AT_A_TIME).map(compile).collect::<Result<Vec<_>>>()?.concat())
}
