//! Which layers an idle worker should have on its disk, so that it can take over quickly.

use std::{cmp::Reverse, sync::Arc};

use super::mending;
use crate::{Result, engine::Parts, pipeline::StageSpec, registry::Record, survey::Survey};

/// Each idle worker prepares for one loss, so that none fetches more than it would run. The likeliest loss comes
/// first: that of the worker which has failed most, and among equals the one that would take longest to make good.
pub(super) fn stages(parts: &Parts, survey: &Survey, record: &Arc<Record>) -> Result<Vec<StageSpec>> {
    let current = record.placement();
    let mut mortal: Vec<_> = current.stages().filter(|(_, site)| !site.member.is_in_process()).collect();
    mortal.sort_by_key(|(stage, site)| Reverse((parts.fleet.failures(&site.member), stage.weights())));
    let mut prepared: Vec<StageSpec> = Vec::new();
    for (_, lost) in mortal {
        let has_stage = |session| current.stages().any(|(_, site)| site.member.session == session);
        let is_prepared = |session| prepared.iter().any(|spec| spec.member.session == session);
        let rest = survey.without(|site| {
            (site.member.session == lost.member.session || is_prepared(site.member.session)).then(String::new)
        });
        if rest.sites().iter().all(|site| has_stage(site.member.session) || site.member.maps_files()) {
            continue;
        }
        if let Ok(placement) = mending::forced(&parts.registry, &rest, record) {
            let specs = placement.specs(&record.model)?.into_iter().flatten();
            prepared.extend(specs.filter(|spec| !has_stage(spec.member.session)));
        }
    }
    Ok(prepared)
}
