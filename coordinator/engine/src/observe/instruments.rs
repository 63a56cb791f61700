//! The metrics that are counted as things happen.

use std::{sync::LazyLock, time::Duration};

use baton_telemetry::{
    SCOPE,
    opentelemetry::{
        KeyValue, global,
        metrics::{Counter, Histogram},
    },
};

/// A prompt of 100,000 tokens takes many minutes, so these go on past the GenAI conventions' own.
const LONG_WAITS: [f64; 17] =
    [0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92, 163.84, 327.68, 655.36];
const SHORT_WAITS: [f64; 15] = [0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5];

pub(super) static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(Instruments::new);

pub(super) struct Instruments {
    pub request_duration: Histogram<f64>,
    pub first_token: Histogram<f64>,
    pub per_token: Histogram<f64>,
    pub queue_wait: Histogram<f64>,
    pub prompt_tokens: Counter<u64>,
    pub cached_tokens: Counter<u64>,
    pub generated_tokens: Counter<u64>,
    replans: Counter<u64>,
    recoveries: Counter<u64>,
    recovery_time: Counter<f64>,
}

impl Instruments {
    fn new() -> Instruments {
        let meter = global::meter(SCOPE);
        let seconds = |name: &'static str, about: &'static str, bounds: &[f64]| {
            meter.f64_histogram(name).with_description(about).with_unit("s").with_boundaries(bounds.into()).build()
        };
        let count = |name: &'static str, about: &'static str| meter.u64_counter(name).with_description(about).build();
        let recovery_time = meter.f64_counter("baton.recovery.time").with_unit("s");
        Instruments {
            request_duration: seconds("gen_ai.server.request.duration", "From arrival to the end", &LONG_WAITS),
            first_token: seconds("gen_ai.server.time_to_first_token", "From arrival to the first token", &LONG_WAITS),
            per_token: seconds("gen_ai.server.time_per_output_token", "A reply's mean time a token", &SHORT_WAITS),
            queue_wait: seconds("baton.queue.wait", "From arrival to the first step, loading included", &LONG_WAITS),
            prompt_tokens: count("baton.prompt.tokens", "Tokens of prompts, cached or not"),
            cached_tokens: count("baton.prompt.cached_tokens", "Tokens of prompts that the prefix cache had"),
            generated_tokens: count("baton.generated.tokens", "Tokens of replies"),
            replans: count("baton.replans", "Times that a model was placed anew, by choice or after a fault"),
            recoveries: count("baton.recoveries", "Times that a model served again after a fault"),
            recovery_time: recovery_time.with_description("Time from faults to serving again").build(),
        }
    }
}

pub(super) fn of_model(name: &str) -> [KeyValue; 1] {
    [KeyValue::new("model", std::sync::Arc::<str>::from(name))]
}

/// Prometheus sees no increase in a counter whose first sample is already 1, so each starts at 0.
pub(crate) fn note_load(model: &str) {
    let (model, all) = (of_model(model), &*INSTRUMENTS);
    for counter in [&all.prompt_tokens, &all.cached_tokens, &all.generated_tokens, &all.replans, &all.recoveries] {
        counter.add(0, &model);
    }
    all.recovery_time.add(0.0, &model);
}

pub(crate) fn note_replan(model: &str) {
    INSTRUMENTS.replans.add(1, &of_model(model));
}

pub(crate) fn note_recovery(model: &str, took: Duration) {
    INSTRUMENTS.recoveries.add(1, &of_model(model));
    INSTRUMENTS.recovery_time.add(took.as_secs_f64(), &of_model(model));
}
