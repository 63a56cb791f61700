//! A stage's part in the traces of the requests that a step serves.

use std::time::{Instant, SystemTime};

use baton_proto::cluster::{StageId, Step};
use baton_telemetry::{
    opentelemetry::{KeyValue, trace::SpanBuilder},
    trace,
};

/// Records the work from `start` until now, once for each span that asks.
pub(super) fn record(stage: StageId, step: &Step, start: Instant) {
    for span in step.spans.iter().filter(|span| !span.trace.is_empty()) {
        let Some(parent) = trace::read(&span.trace) else { continue };
        let attributes = [
            KeyValue::new("baton.position", i64::from(span.start)),
            KeyValue::new("baton.rows", span.tokens.len() as i64),
            KeyValue::new("baton.batch.rows", step.spans.iter().map(|span| span.tokens.len() as i64).sum::<i64>()),
        ];
        let work = SpanBuilder::from_name(format!("stage {}", stage.index)).with_attributes(attributes);
        drop(trace::start(work.with_start_time(SystemTime::now() - start.elapsed()), &parent));
    }
}
