//! What this machine gives this process: cores and memory, within its affinity and its cgroup.

mod carve_out;
mod cgroup;

use std::{collections::HashSet, env, fs, path::Path, sync::LazyLock, thread};

use baton_proto::cluster::Pool;
#[cfg(test)]
pub(crate) use carve_out::Amdgpu;
pub(crate) use carve_out::CarveOut;
use cgroup::Cgroups;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, System};

const ROOT: &str = "/";

/// The physical cores that this process may keep busy. A second thread on a core only slows the kernels.
pub fn threads() -> usize {
    let root = Path::new(ROOT);
    let cores = allowed_cores(root).unwrap_or_else(|| {
        let logical = thread::available_parallelism().map_or(1, usize::from);
        System::physical_core_count().unwrap_or(logical).min(logical)
    });
    within_quota(cores, Cgroups::find(root).cpu_quota())
}

/// Rounds down: threads that meet at barriers all stall while one of them is throttled.
fn within_quota(cores: usize, quota: Option<f64>) -> usize {
    quota.map_or(cores, |quota| cores.min(quota as usize)).max(1)
}

pub fn host_name() -> String {
    let name = System::host_name().unwrap_or_default();
    name.split('.').next().filter(|name| !name.is_empty()).unwrap_or("worker").into()
}

/// Equal for all processes under one kernel, in containers too.
pub fn machine() -> &'static str {
    static MACHINE: LazyLock<String> = LazyLock::new(|| {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        boot.map_or_else(|_| host_name(), |id| id.trim().into())
    });
    &MACHINE
}

/// Tells this binary from any other. Builds of one version differ too, with the compiler's flags.
pub fn build() -> String {
    let binary = env::current_exe().and_then(fs::metadata).ok().map(|file| (file.len(), file.modified().ok()));
    format!("{} {binary:?}", crate::VERSION)
}

/// The product name, or nothing where the system has none.
pub(crate) fn processor() -> String {
    let mut system = System::new();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    system.cpus().first().map(|cpu| cpu.brand().trim().to_owned()).unwrap_or_default()
}

/// How much of the processor this process gets, for telling whether a measurement still holds.
pub(crate) fn processor_share() -> String {
    format!("{} cores, quota {:?}", threads(), Cgroups::find(Path::new(ROOT)).cpu_quota())
}

/// All the memory that the system sees, whatever the cgroup's share.
pub(crate) fn installed_memory() -> baton_ir::Bytes {
    baton_ir::Bytes(ram().total_memory())
}

fn ram() -> System {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    system
}

/// The machine's memory, or the cgroup's where that is less.
pub fn memory() -> Pool {
    let system = ram();
    let host = Pool { id: format!("{}/ram", machine()), total: system.total_memory(), free: system.available_memory() };
    within_cgroup(host, &Cgroups::find(Path::new(ROOT)))
}

fn within_cgroup(host: Pool, cgroups: &Cgroups) -> Pool {
    cgroups.memory_limits().fold(host.clone(), |pool, limit| {
        let free = pool.free.min(limit.free);
        if limit.total < pool.total {
            Pool { id: format!("{}/{}", host.id, limit.id), total: limit.total, free }
        } else {
            Pool { free, ..pool }
        }
    })
}

/// Hands freed memory back to the system, which glibc otherwise keeps for later.
#[allow(unsafe_code)]
pub(crate) fn release_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(crate) fn random_id() -> u64 {
    getrandom::u64().expect("the system has a random number generator")
}

/// Counts the distinct cores among the logical processors in Linux's affinity mask.
fn allowed_cores(root: &Path) -> Option<usize> {
    let status = fs::read_to_string(root.join("proc/self/status")).ok()?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let mut cores = HashSet::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for cpu in first.parse::<u32>().ok()?..=last.parse().ok()? {
            // The mask may name processors that are offline, which have no topology.
            let siblings = root.join(format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
            cores.extend(fs::read_to_string(siblings));
        }
    }
    (!cores.is_empty()).then_some(cores.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;
    const V2_MOUNT: (&str, &str) =
        ("proc/self/mountinfo", "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw\n");

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    /// On a host with 16 cores and 64 GiB, half of it free.
    fn threads_and_memory(files: &[(&str, &str)]) -> (usize, u64, u64) {
        let root = tree(files);
        let cgroups = Cgroups::find(root.path());
        let pool = within_cgroup(Pool { id: "host".into(), total: 64 * GIB, free: 32 * GIB }, &cgroups);
        assert_eq!(pool.id == "host", pool.total == 64 * GIB);
        (within_quota(16, cgroups.cpu_quota()), pool.total, pool.free)
    }

    #[test]
    fn a_container_gets_its_v2_quota_and_counts_page_cache_as_free() {
        let container = |cpu, memory| {
            threads_and_memory(&[
                V2_MOUNT,
                ("proc/self/cgroup", "0::/\n"),
                ("sys/fs/cgroup/cpu.max", cpu),
                ("sys/fs/cgroup/memory.max", memory),
                ("sys/fs/cgroup/memory.current", "3221225472\n"),
                ("sys/fs/cgroup/memory.stat", "anon 5\nactive_file 1073741824\ninactive_file 1073741824\n"),
            ])
        };
        assert_eq!(container("max 100000\n", "max\n"), (16, 64 * GIB, 32 * GIB));
        assert_eq!(container("150000 100000\n", "4294967296\n"), (1, 4 * GIB, 3 * GIB));
        assert_eq!(container("20000 100000\n", "max\n").0, 1);
    }

    #[test]
    fn a_parents_limit_holds_for_a_service() {
        let found = threads_and_memory(&[
            V2_MOUNT,
            ("proc/self/cgroup", "0::/a.slice/b.service\n"),
            ("sys/fs/cgroup/a.slice/cpu.max", "400000 100000\n"),
            ("sys/fs/cgroup/a.slice/memory.max", "2147483648\n"),
            ("sys/fs/cgroup/a.slice/b.service/cpu.max", "800000 100000\n"),
            ("sys/fs/cgroup/a.slice/b.service/memory.max", "max\n"),
        ]);
        assert_eq!(found, (4, 2 * GIB, 2 * GIB));
    }

    #[test]
    fn a_v1_container_sees_its_own_group_at_the_mount_point() {
        let mounts = "1 0 0:1 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n";
        let container = |quota, memory| {
            threads_and_memory(&[
                ("proc/self/mountinfo", mounts),
                ("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n"),
                ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", quota),
                ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", memory),
                ("sys/fs/cgroup/memory/memory.usage_in_bytes", "2147483648\n"),
                ("sys/fs/cgroup/memory/memory.stat", "inactive_file 7\ntotal_inactive_file 1073741824\n"),
            ])
        };
        assert_eq!(container("300000\n", "8589934592\n"), (3, 8 * GIB, 7 * GIB));
        assert_eq!(container("-1\n", "9223372036854771712\n"), (16, 64 * GIB, 32 * GIB));
    }

    #[test]
    fn two_threads_of_one_core_count_once() {
        let root = tree(&[
            ("proc/self/status", "Name:\tbaton\nCpus_allowed_list:\t0-1,4,9\n"),
            ("sys/devices/system/cpu/cpu0/topology/thread_siblings_list", "0,4\n"),
            ("sys/devices/system/cpu/cpu1/topology/thread_siblings_list", "1,5\n"),
            ("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "2,6\n"),
            ("sys/devices/system/cpu/cpu4/topology/thread_siblings_list", "0,4\n"),
        ]);
        assert_eq!(allowed_cores(root.path()), Some(2));
    }
}
