//! The embedded code objects, and which of them serves a chip. `cargo xtask hip` builds them.

use std::fmt;

use crate::Version;

/// Older runtimes cannot load a generic target.
const FIRST_WITH_GENERICS: Version = Version { major: 6, minor: 4, build: 0 };

macro_rules! embedded {
    ($($target:literal)*) => {
        &[$(($target, include_bytes!(concat!("../objects/", $target, ".zst")))),*]
    };
}

/// Each target and its code object, compressed.
static OBJECTS: &[(&str, &[u8])] = embedded!(
    "gfx906" "gfx90a" "gfx942" "gfx1010" "gfx1030" "gfx1031" "gfx1032" "gfx1100" "gfx1101" "gfx1102" "gfx1103"
    "gfx1150" "gfx1151" "gfx1200" "gfx1201"
    "gfx9-generic" "gfx10-1-generic" "gfx10-3-generic" "gfx11-generic" "gfx12-generic"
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
