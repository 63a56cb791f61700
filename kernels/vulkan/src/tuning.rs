//! Chooses a device's kernel variants: the fastest that pass the self-test.

use std::{
    env,
    path::Path,
    time::{Duration, Instant},
};

use baton_gpu::{StepClass, Tuning, Variant};
use baton_ir::{BackendError, Program};

use crate::{Error, Vulkan, workload::Workload};

/// Names the variants to use, for comparing them.
const VARIABLE: &str = "BATON_VULKAN_VARIANT";
/// Small enough for any card, and for eight variants to take seconds on a slow one.
const WORKLOAD: Workload = Workload { width: 2048, kv_heads: 4, context: 1024, ..Workload::TYPICAL };
/// A card needs some of this to raise its clocks.
const TIME_A_TRIAL: Duration = Duration::from_millis(40);

pub(crate) fn find(vulkan: &Vulkan, cache_dir: &Path) -> Result<Tuning, Error> {
    let adapter = &vulkan.gpu.adapter;
    if let Some(value) = env::var(VARIABLE).ok().filter(|value| !value.is_empty()) {
        return Tuning::parse(&value, &adapter.variants).ok_or_else(|| Error::UnknownVariant {
            variable: VARIABLE,
            value,
            device: adapter.to_string(),
            known: adapter.variants.iter().map(Variant::to_string).collect::<Vec<_>>().join(", "),
        });
    }
    let file = adapter.cache_file(cache_dir, "tuning");
    let kept = file.read().and_then(|text| Tuning::parse(str::from_utf8(&text).ok()?, &adapter.variants));
    if let Some(tuning) = kept {
        return Ok(tuning);
    }
    tracing::info!("testing and timing kernels on {adapter}; this is done once");
    let tuning = choose(vulkan)?;
    file.write(tuning.to_string().as_bytes());
    Ok(tuning)
}

fn choose(vulkan: &Vulkan) -> Result<Tuning, Error> {
    let adapter = &vulkan.gpu.adapter;
    let (mut untimed, mut wrong) = (None, None);
    let time = |variant, class| match adapter.is_software {
        // Its speed does not matter, and compiling every variant would take long. Equals are tried in order.
        true => Some(Duration::ZERO),
        false => time(vulkan, variant, class, WORKLOAD).map_err(|error| untimed = Some(error.to_string())).ok(),
    };
    let passes = |variant: Variant| {
        let verdict = baton_optable::self_test(&vulkan.with(Tuning::only(variant)));
        if let Err(failures) = &verdict {
            tracing::warn!("the {variant} kernels will not be used on {adapter}: {failures}");
            wrong = Some(failures.to_string());
        }
        verdict.is_ok()
    };
    let tuning = Tuning::choose(&adapter.variants, time, passes);
    tuning.ok_or_else(|| Error::NoVariant { device: adapter.to_string(), cause: wrong.or(untimed).unwrap_or_default() })
}

/// The shortest of a few steps.
pub(crate) fn time(
    vulkan: &Vulkan,
    variant: Variant,
    class: StepClass,
    workload: Workload,
) -> Result<Duration, BackendError> {
    let mut program = workload.warm_up(&vulkan.with(Tuning::only(variant)), class.typical_rows())?;
    let (batch, trial, mut shortest) = (workload.batch(class.typical_rows()), Instant::now(), Duration::MAX);
    while shortest == Duration::MAX || trial.elapsed() < TIME_A_TRIAL {
        let start = Instant::now();
        program.run(&batch, &[])?;
        shortest = shortest.min(start.elapsed());
    }
    Ok(shortest)
}
