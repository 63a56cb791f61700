//! Tells whether other programs kept the processor busy during some work.

use std::time::Instant;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Others may take this share of the machine, as a desktop at rest does.
const QUIET_SHARE: f64 = 0.15;

/// The outcome of `work`, and whether the machine was otherwise quiet.
pub(super) fn watch<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let (mut system, start) = (System::new(), Instant::now());
    let before = sample(&mut system);
    let outcome = work();
    let own_seconds = sample(&mut system) - before;
    let own_cores = own_seconds / start.elapsed().as_secs_f64();
    (outcome, is_quiet(system.global_cpu_usage(), own_cores, system.cpus().len()))
}

fn is_quiet(busy_percent: f32, own_cores: f64, cores: usize) -> bool {
    f64::from(busy_percent) / 100.0 - own_cores / cores.max(1) as f64 <= QUIET_SHARE
}

/// Notes the machine's counters in `system`, and returns this process's seconds on the processor so far.
fn sample(system: &mut System) -> f64 {
    system.refresh_cpu_usage();
    let Ok(own) = sysinfo::get_current_pid() else { return 0.0 };
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing().with_cpu(),
    );
    system.process(own).map_or(0.0, |process| process.accumulated_cpu_time() as f64 / 1e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_load_of_other_programs_counts() {
        assert!(is_quiet(100.0, 1.9, 2) && is_quiet(55.0, 8.0, 16));
        assert!(!is_quiet(100.0, 1.0, 2) && !is_quiet(90.0, 8.0, 16));
    }
}
