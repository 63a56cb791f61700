//! Chooses a device's kernel variants: the fastest that pass the self-test.

use std::{
    env,
    time::{Duration, Instant},
};

use baton_ir::{Backend, BackendError};

use crate::{CacheFile, StepClass, Tuning, Variant, Workload};

/// Small enough for any card, and for eight variants to take seconds on a slow one.
const WORKLOAD: Workload = Workload { width: 2048, kv_heads: 4, context: 1024, ..Workload::TYPICAL };
/// A card needs some of this to raise its clocks.
const TIME_A_TRIAL: Duration = Duration::from_millis(40);

#[derive(Debug, thiserror::Error)]
pub enum TuningError {
    #[error("no kernel variant works on {device}: {cause}\nhelp: update its driver, or leave it out with --device")]
    NoVariant { device: String, cause: String },
    #[error("{variable} is `{value}`, which {device} cannot run\nhelp: unset it, or set it to one of: {known}")]
    UnknownVariant { variable: &'static str, value: String, device: String, known: String },
}

pub struct Tuner<'a, B> {
    pub device: String,
    pub variants: &'a [Variant],
    /// Names the variants to use, for comparing them.
    pub variable: &'static str,
    pub file: CacheFile,
    /// Then its speed does not matter, and the variants are tried in order.
    pub is_software: bool,
    /// The backend with only this variant.
    pub backend: &'a dyn Fn(Variant) -> B,
}

impl<B: Backend> Tuner<'_, B> {
    pub fn find(self) -> Result<Tuning, TuningError> {
        if let Some(value) = env::var(self.variable).ok().filter(|value| !value.is_empty()) {
            return Tuning::parse(&value, self.variants).ok_or_else(|| TuningError::UnknownVariant {
                variable: self.variable,
                value,
                device: self.device,
                known: self.variants.iter().map(Variant::to_string).collect::<Vec<_>>().join(", "),
            });
        }
        let kept = self.file.read().and_then(|text| Tuning::parse(str::from_utf8(&text).ok()?, self.variants));
        if let Some(tuning) = kept {
            return Ok(tuning);
        }
        tracing::info!("testing and timing kernels on {}; this is done once", self.device);
        let tuning = self.choose()?;
        self.file.write(tuning.to_string().as_bytes());
        Ok(tuning)
    }

    fn choose(&self) -> Result<Tuning, TuningError> {
        let (mut untimed, mut wrong) = (None, None);
        let time = |variant, class| match self.is_software || self.variants.len() == 1 {
            true => Some(Duration::ZERO),
            false => {
                time(&(self.backend)(variant), class, WORKLOAD).map_err(|error| untimed = Some(error.to_string())).ok()
            }
        };
        let passes = |variant: Variant| {
            let verdict = baton_optable::self_test(&(self.backend)(variant));
            if let Err(failures) = &verdict {
                tracing::warn!("the {variant} kernels will not be used on {}: {failures}", self.device);
                wrong = Some(failures.to_string());
            }
            verdict.is_ok()
        };
        Tuning::choose(self.variants, time, passes).ok_or_else(|| TuningError::NoVariant {
            device: self.device.clone(),
            cause: wrong.or(untimed).unwrap_or_default(),
        })
    }
}

/// The shortest of a few steps.
pub fn time(backend: &dyn Backend, class: StepClass, workload: Workload) -> Result<Duration, BackendError> {
    let mut program = workload.warm_up(backend, class.typical_rows())?;
    let (batch, trial, mut shortest) = (workload.batch(class.typical_rows()), Instant::now(), Duration::MAX);
    while shortest == Duration::MAX || trial.elapsed() < TIME_A_TRIAL {
        let start = Instant::now();
        program.run(&batch, &[])?;
        shortest = shortest.min(start.elapsed());
    }
    Ok(shortest)
}
