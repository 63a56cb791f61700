//! Compiles every pipeline with RADV, behind a stand-in for the kernel's driver, and reads what comes out.
//! Nothing is executed.

use std::{collections::HashSet, env, path::PathBuf, process::Command};

use baton_gpu::{Bucket, Variant, Workload};
use baton_ir::{Activation, Capacity, DType, Graph, GraphBuilder, Weight};

use super::{adapter, open};
use crate::{
    arena::Arena,
    launch,
    shader::{Shader, Specialised},
};

/// A folder with Debian's `mesa-vulkan-drivers` and `mesa-drm-shim` unpacked in it.
const ROOT: &str = "BATON_TEST_RADV";
/// Set in the process that compiles.
const CHIP: &str = "AMDGPU_GPU_ID";
/// Words from the names of the cases that have what a made-up layer lacks.
const FROM_THE_TABLE: [&str; 3] = ["activations and functions", "Interleaved experts", "Squared experts"];
const MARK: &str = "pipeline: ";
const OCCUPANCY: &str = "Subgroups per SIMD:";

#[test]
#[ignore = "needs RADV"]
fn vega20() {
    check("vega20", false, 2);
}

#[test]
#[ignore = "needs RADV"]
fn navi21() {
    check("navi21", false, 6);
}

#[test]
#[ignore = "needs RADV"]
fn navi31() {
    check("navi31", true, 6);
}

#[test]
#[ignore = "needs RADV"]
fn gfx1201() {
    check("gfx1201", true, 6);
}

/// `flash_subgroups` share a SIMD in the attention of prompts, on heads of 128.
fn check(chip: &str, has_wmma: bool, flash_subgroups: u32) {
    if env::var_os(CHIP).is_some() {
        return compile_all();
    }
    let listing = listing(chip);
    let pipelines: Vec<_> = listing.split(MARK).skip(1).map(|text| text.split_once('\n').unwrap()).collect();
    let mut faults = Vec::new();
    for (name, code) in &pipelines {
        for label in ["Spilled SGPRs:", "Spilled VGPRs:", "Scratch size:"] {
            let found = figure(code, label);
            faults.extend((found != Some(0)).then(|| format!("{name}: {label} {found:?}")));
        }
        let (instruction, _) = name.split_once(' ').unwrap();
        faults.extend((!code.contains(instruction)).then(|| format!("{name}: the instruction is missing")));
    }
    assert!(faults.is_empty(), "on {chip}:\n{}", faults.join("\n"));
    let is_flash = |name: &str| name.contains("AttentionTiles") || name.contains("AttentionCooperative");
    let flash = pipelines.iter().filter(|(name, _)| is_flash(name) && name.contains("[128, 128,"));
    let fewest = flash.map(|(_, code)| figure(code, OCCUPANCY)).min().flatten();
    assert!(fewest >= Some(flash_subgroups), "on {chip}, flash attention has {fewest:?} subgroups a SIMD");
    for shader in Shader::ALL {
        let is_expected = has_wmma || !is_cooperative(shader);
        assert_eq!(pipelines.iter().any(|(name, _)| name.contains(&format!("shader: {shader:?},"))), is_expected);
    }
    println!("{chip}: {} pipelines", pipelines.len());
    for shader in Shader::ALL {
        let own = pipelines.iter().filter(|(name, _)| name.contains(&format!("shader: {shader:?},")));
        if let Some((least, name)) = own.filter_map(|(name, code)| Some((figure(code, OCCUPANCY)?, name))).min() {
            println!("  {OCCUPANCY} at least {least}, in {name}");
        }
    }
}

fn figure(code: &str, label: &str) -> Option<u32> {
    code.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok())
}

/// Runs the same test again in a process that has RADV, with its own C library.
fn listing(chip: &str) -> String {
    let root = PathBuf::from(env::var_os(ROOT).unwrap_or_else(|| panic!("this test needs {ROOT}; see .ci/vulkan")));
    let libraries = root.join("usr/lib/x86_64-linux-gnu");
    let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    command.arg("--library-path").arg(&libraries).arg("--preload").arg(libraries.join("libamdgpu_noop_drm_shim.so"));
    command.arg(env::current_exe().unwrap()).args(["--ignored", "--nocapture", &format!("amd_compiler::{chip}")]);
    command.env_clear().env("VK_ICD_FILENAMES", root.join("usr/share/vulkan/icd.d/radeon_icd.json"));
    let output = command.envs([(CHIP, chip), ("RADV_DEBUG", "cs,asm,shaderstats,nocache")]).output().unwrap();
    let listing = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{}", listing.rsplit(MARK).next().unwrap());
    listing
}

/// Names each pipeline, after the instruction that it must have, before RADV prints it.
fn compile_all() {
    let vulkan = open(&adapter());
    let mut seen = HashSet::new();
    for graph in graphs() {
        let capacity = Capacity { rows: 64, selected: 1, context: 4096, pages: vec![1] };
        let arena = Arena::allocate(&vulkan.gpu, &graph, &capacity, &vulkan.device.layout).unwrap();
        let of_variant = |&variant: &Variant| {
            let buckets = Bucket::representatives(&capacity);
            buckets.into_iter().flat_map(|bucket| launch::steps(&graph, &arena, bucket, variant)).collect::<Vec<_>>()
        };
        for launch in vulkan.gpu.adapter.variants.iter().flat_map(of_variant).flat_map(|step| step.launches) {
            if seen.insert(launch.pipeline.clone()) {
                eprintln!("{MARK}{} {:?}", instruction(&launch.pipeline), launch.pipeline);
                vulkan.pipelines.get(&launch.pipeline).unwrap();
            }
        }
    }
}

fn is_cooperative(shader: Shader) -> bool {
    matches!(shader, Shader::MatmulCooperative | Shader::AttentionCooperative)
}

fn instruction(pipeline: &Specialised) -> &'static str {
    match pipeline.shader {
        Shader::Matvec | Shader::Matmul if pipeline.dtype.block_len() > 1 => "v_dot4",
        shader if is_cooperative(shader) => "v_wmma_f32_16x16x16_f16",
        _ => "s_endpgm",
    }
}

/// Every weight type, every cache type and recurrence with the heads of real models, and every function.
fn graphs() -> Vec<Graph> {
    let mut workloads = DType::ALL.map(|dtype| Workload { dtype, ..Workload::TINY }).to_vec();
    for (head_dim, sharers) in [(64, 7), (128, 8), (256, 2)] {
        let heads = Workload { head_dim, sharers, dtype: DType::Q8_0, ..Workload::TINY };
        workloads.extend(DType::CACHE.map(|cache| Workload { cache, ..heads }));
    }
    for head_dim in [64, 128, 256] {
        workloads.extend(Workload { head_dim, dtype: DType::Q8_0, ..Workload::TINY }.other_layers());
    }
    let unfused = [DType::F32, DType::F16, DType::BF16].map(ragged_and_unfused);
    let cases =
        baton_optable::cases().iter().filter(|case| FROM_THE_TABLE.iter().any(|word| case.name().contains(word)));
    workloads.iter().map(Workload::graph).chain(unfused).chain(cases.map(|case| case.graph().clone())).collect()
}

fn ragged_and_unfused(dtype: DType) -> Graph {
    let table = Weight { name: "table".into(), dtype, rows: 9, cols: 75 };
    let mut g = GraphBuilder::new(&[]);
    let x = g.embed(&table);
    let h = g.rms_norm(x, &Weight { name: "norm".into(), rows: 1, ..table.clone() }, 1e-6);
    let h = g.gated(h, x, Activation::Silu);
    let h = g.add(h, x);
    let results = [g.select_rows(h), g.matmul(h, &table, None)];
    g.finish(&results).unwrap()
}
