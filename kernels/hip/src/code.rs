//! The embedded code objects, and which of them serves a chip. `cargo xtask hip` builds them.

use std::{fmt, io::Read, path::Path, sync::Arc};

use baton_gpu::{CacheFile, Variant};
use ruzstd::decoding::StreamingDecoder;

use crate::{
    Adapter, Error, Version,
    driver::{Compiler, Gpu, Module},
};

const CACHE_FOLDER: &str = "hip-v1";
/// Older runtimes cannot load a generic target.
const FIRST_WITH_GENERICS: Version = Version { major: 6, minor: 4, build: 0 };

macro_rules! embedded {
    ($($target:literal)*) => {
        &[$(($target, include_bytes!(concat!("../objects/", $target, ".zst")))),*]
    };
}

/// Each target and its code object, compressed.
pub(crate) static OBJECTS: &[(&str, &[u8])] = embedded!(
    "gfx906" "gfx90a" "gfx942" "gfx1010" "gfx1030" "gfx1031" "gfx1032" "gfx1100" "gfx1101" "gfx1102" "gfx1103"
    "gfx1150" "gfx1151" "gfx1200" "gfx1201"
    "gfx9-generic" "gfx10-1-generic" "gfx10-3-generic" "gfx11-generic" "gfx12-generic"
);

macro_rules! sources {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../device/", $name)))),*]
    };
}

/// For hiprtc.
pub(crate) static SOURCES: &[(&str, &str)] = sources!(
    "kernels.hip" "attention.h" "attention_rows.h" "blocks.h" "embed.h" "flash.h" "flash_dot.h" "flash_wmma.h"
    "formats.h" "grid_formats.h" "heads.h" "matmul_dot.h" "matmul_wmma.h" "matrix.h" "matvec.h" "pages.h" "platform.h"
    "prepared.h" "products.h" "recurrent.h" "reduce.h" "routing.h" "rowwise.h" "step.h" "values.h"
);

/// The chips that each generic target covers, by LLVM's AMDGPU guide.
const FAMILIES: [(&str, &[&str]); 5] = [
    ("gfx9-generic", &["900", "902", "904", "906", "909", "90c"]),
    ("gfx10-1-generic", &["1010", "1011", "1012", "1013"]),
    ("gfx10-3-generic", &["1030", "1031", "1032", "1033", "1034", "1035", "1036"]),
    ("gfx11-generic", &["1100", "1101", "1102", "1103", "1150", "1151", "1152", "1153"]),
    ("gfx12-generic", &["1200", "1201"]),
];

/// Where a chip's kernels come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// Built for this very chip.
    Exact(&'static str),
    /// Built for its family.
    Generic(&'static str),
    /// Compiled by hiprtc when the device is first opened.
    Hiprtc,
}

impl Code {
    /// In the order in which they are tried.
    pub(crate) fn candidates(arch: &str, runtime: Version) -> Vec<Code> {
        let exact = OBJECTS.iter().find(|(target, _)| *target == arch).map(|(target, _)| Code::Exact(target));
        let family = FAMILIES.iter().find(|(_, chips)| chips.contains(&arch.trim_start_matches("gfx")));
        let generic = family.filter(|_| runtime >= FIRST_WITH_GENERICS).map(|(target, _)| Code::Generic(target));
        [exact, generic, Some(Code::Hiprtc)].into_iter().flatten().collect()
    }

    /// The plainest comes first. They follow `platform.h`.
    pub(crate) fn variants(self, arch: &str) -> Vec<Variant> {
        // What flash attention on heads of 256 counts as needing.
        const SHARED_BYTES: usize = 41 << 10;
        let has_wmma = self != Code::Hiprtc && (arch.starts_with("gfx11") || arch.starts_with("gfx12"));
        let subgroup = if arch.starts_with("gfx9") { 64 } else { 32 };
        let pair =
            |fragment| [false, true].map(|wide| Variant { subgroup, fragment, wide, shared_bytes: SHARED_BYTES });
        [None].into_iter().chain(has_wmma.then_some(Some(16))).flat_map(pair).collect()
    }
}

/// The first candidate that the runtime takes.
pub(crate) fn load(gpu: &Arc<Gpu>, cache_dir: &Path) -> Result<(Code, Module), Error> {
    let (adapter, mut causes) = (&gpu.adapter, Vec::new());
    for code in Code::candidates(&adapter.arch, adapter.runtime_version) {
        let object = match code {
            Code::Exact(target) | Code::Generic(target) => embedded(target),
            Code::Hiprtc => compiled(adapter, cache_dir),
        };
        match object.and_then(|object| Module::load(gpu, object).map_err(|error| error.to_string())) {
            Ok(module) if causes.is_empty() => return Ok((code, module)),
            Ok(module) => {
                tracing::warn!("{adapter} runs {code}, for want of {}", causes.join("; "));
                return Ok((code, module));
            }
            Err(cause) => causes.push(format!("{code}: {cause}")),
        }
    }
    Err(Error::NoCode { device: adapter.to_string(), cause: causes.join("; ") })
}

pub(crate) fn embedded(target: &str) -> Result<Vec<u8>, String> {
    let (_, compressed) = OBJECTS.iter().find(|(known, _)| *known == target).ok_or("there are none")?;
    let (mut decoder, mut object) = (StreamingDecoder::new(*compressed).map_err(|e| e.to_string())?, Vec::new());
    decoder.read_to_end(&mut object).map_err(|error| error.to_string())?;
    Ok(object)
}

fn compiled(adapter: &Adapter, cache_dir: &Path) -> Result<Vec<u8>, String> {
    let file = cache_file(adapter, cache_dir, "kernels");
    if let Some(object) = file.read() {
        return Ok(object);
    }
    let compiler = Compiler::open(&adapter.library, adapter.runtime_version)?;
    tracing::info!("compiling kernels for {adapter}; this is done once");
    compiler.compile(SOURCES, &adapter.arch).inspect(|object| file.write(object))
}

pub(crate) fn cache_file(adapter: &Adapter, cache_dir: &Path, kind: &str) -> CacheFile {
    let Adapter { card, arch, runtime_version, driver_version, .. } = adapter;
    let sources: Vec<_> = SOURCES.iter().map(|(_, text)| text.as_bytes()).collect();
    let (device, driver) = (format!("{card} {arch}"), format!("{runtime_version} {driver_version}"));
    CacheFile::new(cache_dir.join(CACHE_FOLDER), &device, &driver, &sources, kind)
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Code::Exact(target) | Code::Generic(target) => write!(f, "kernels built for {target}"),
            Code::Hiprtc => f.write_str("kernels compiled by hiprtc"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Code::*, *};

    #[test]
    fn a_chip_gets_its_own_kernels_then_its_familys_then_hiprtcs() {
        let hip = |major, minor| Version { major, minor, build: 1 };
        assert_eq!(Code::candidates("gfx1201", hip(7, 0)), [Exact("gfx1201"), Generic("gfx12-generic"), Hiprtc]);
        assert_eq!(Code::candidates("gfx1036", hip(6, 4)), [Generic("gfx10-3-generic"), Hiprtc]);
        assert_eq!(Code::candidates("gfx1036", hip(6, 3)), [Hiprtc]);
        assert_eq!(Code::candidates("gfx950", hip(7, 0)), [Hiprtc]);
    }
}
