//! The instruction sets that the kernels are compiled for, and which of them this processor has.

use std::{env, fmt};

use baton_ir::BackendError;

const VARIABLE: &str = "BATON_CPU_PATH";

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Portable,
    /// With FMA and F16C.
    Avx2,
    /// With BW, DQ, VL and VNNI.
    Avx512,
    Neon,
}

impl Path {
    /// From slowest to fastest.
    const ALL: [Path; 4] = [Path::Portable, Path::Neon, Path::Avx2, Path::Avx512];

    /// The paths that this processor can run, from slowest to fastest.
    pub fn available() -> Vec<Path> {
        Path::ALL.into_iter().filter(|path| path.is_available()).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Path::Portable => "portable",
            Path::Avx2 => "avx2",
            Path::Avx512 => "avx512",
            Path::Neon => "neon",
        }
    }

    /// The path that the environment forces, or else the fastest.
    pub(crate) fn from_environment() -> Result<Path, BackendError> {
        Path::choose(&env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())
    }

    fn choose(name: &str) -> Result<Path, BackendError> {
        let name = name.trim();
        if name.is_empty() {
            return Ok(Path::available().pop().unwrap_or(Path::Portable));
        }
        let known = Path::ALL.into_iter().find(|path| path.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| refusal(&format!("{VARIABLE} is {name:?}, which is not a CPU path")))
    }

    pub(crate) fn unavailable(self) -> BackendError {
        refusal(&format!("this processor cannot run the {self} path"))
    }

    fn is_available(self) -> bool {
        self == Path::Portable
    }
}

fn refusal(cause: &str) -> BackendError {
    let names: Vec<_> = Path::available().into_iter().map(Path::name).collect();
    BackendError::Unsupported(format!("{cause}\nhelp: unset {VARIABLE}, or set it to one of: {}", names.join(", ")))
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
