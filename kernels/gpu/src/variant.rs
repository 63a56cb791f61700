//! The ways in which a device can run the kernels, and the choice among them.

use std::{fmt, time::Duration};

use baton_ir::{DType, PAGE_TOKENS, State};

use crate::{StepClass, TILE_ROWS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// Lanes in a subgroup.
    pub subgroup: u32,
    /// The edge of the cooperative matrices that prompts run on, if they do.
    pub fragment: Option<u32>,
    /// Whether a matmul's tiles are twice as long each way, which suits long prompts on large cards.
    pub wide: bool,
    /// The memory that a workgroup may share.
    pub shared_bytes: usize,
}

impl Variant {
    /// Flash attention rounds to f16, which whoever asks for an f32 cache does not want.
    pub(crate) fn has_flash_attention_for(&self, state: &State) -> bool {
        const HALF_BYTES: usize = 2;
        const SCORES_AND_PADDING: usize = 9 << 10;
        let &State { dtype, key_dim, value_dim, .. } = state;
        let staged = HALF_BYTES * (TILE_ROWS * key_dim + PAGE_TOKENS * key_dim.max(value_dim));
        let has_whole_fragments = key_dim.is_multiple_of(16) && value_dim.is_multiple_of(16);
        dtype != DType::F32 && has_whole_fragments && staged + SCORES_AND_PADDING <= self.shared_bytes
    }
}

/// Such as `wave32-dot` or `wave64-matrix-wide`.
impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let products = if self.fragment.is_some() { "matrix" } else { "dot" };
        write!(f, "wave{}-{products}{}", self.subgroup, if self.wide { "-wide" } else { "" })
    }
}

/// A variant for each class of step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning([Variant; StepClass::ALL.len()]);

impl Tuning {
    pub fn only(variant: Variant) -> Tuning {
        Tuning([variant; _])
    }

    /// For each class, the fastest variant that passes. Only variants that would win are tested, each once, and one
    /// that cannot be timed is out. `None` if a class is left with none.
    pub fn choose(
        variants: &[Variant],
        mut time: impl FnMut(Variant, StepClass) -> Option<Duration>,
        mut passes: impl FnMut(Variant) -> bool,
    ) -> Option<Tuning> {
        let mut verdicts = vec![None; variants.len()];
        let mut chosen = Vec::new();
        for class in StepClass::ALL {
            let timed = variants.iter().enumerate().filter_map(|(nth, &variant)| Some((time(variant, class)?, nth)));
            let mut ranked: Vec<_> = timed.collect();
            ranked.sort_unstable();
            let mut in_order = ranked.into_iter().map(|(_, nth)| nth);
            chosen.push(variants[in_order.find(|&nth| *verdicts[nth].get_or_insert_with(|| passes(variants[nth])))?]);
        }
        chosen.try_into().ok().map(Tuning)
    }

    /// Reads what `Display` wrote, of these variants.
    pub fn parse(text: &str, variants: &[Variant]) -> Option<Tuning> {
        let named = |name: &str| variants.iter().copied().find(|variant| variant.to_string() == name);
        match text.trim().split('/').map(named).collect::<Option<Vec<_>>>()?.as_slice() {
            &[variant] => Some(Tuning::only(variant)),
            each => each.try_into().ok().map(Tuning),
        }
    }

    pub fn of(&self, class: StepClass) -> Variant {
        self.0[class as usize]
    }
}

/// One name, or those for decoding, batches and prompts with `/` between them.
impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [decode, ..] if *self == Tuning::only(decode) => write!(f, "{decode}"),
            [decode, batch, prompt] => write!(f, "{decode}/{batch}/{prompt}"),
        }
    }
}
