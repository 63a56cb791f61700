//! Reads the limits of Linux's control groups, v1 and v2. Other systems have none of these files, and so no limits.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The files of one version of the memory controller.
struct MemoryFiles {
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count page cache, which the kernel gives up on demand.
    reclaimable: [&'static str; 2],
}

const MEMORY_FILES: [MemoryFiles; 2] = [
    MemoryFiles { limit: "memory.max", usage: "memory.current", reclaimable: ["active_file", "inactive_file"] },
    MemoryFiles {
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: ["total_active_file", "total_inactive_file"],
    },
];

pub(super) struct MemoryLimit {
    /// Equal for the processes that share the limit.
    pub id: u64,
    pub total: u64,
    pub free: u64,
}

/// The folders of this process's groups and of their ancestors, all of whose limits apply.
pub(super) struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    pub fn find(root: &Path) -> Cgroups {
        let read = |path| fs::read_to_string(root.join(path)).unwrap_or_default();
        let (groups, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
        let mut folders = Vec::new();
        for (mount_point, group) in mounts.lines().filter_map(|mount| group_under(mount, &groups)) {
            let mount_point = root.join(mount_point.trim_start_matches('/'));
            folders.extend(group.ancestors().map(|ancestor| mount_point.join(ancestor)));
        }
        Cgroups(folders)
    }

    /// In cores.
    pub fn cpu_quota(&self) -> Option<f64> {
        self.0.iter().filter_map(|folder| cpu_quota(folder)).min_by(f64::total_cmp)
    }

    pub fn memory_limits(&self) -> impl Iterator<Item = MemoryLimit> {
        self.0.iter().flat_map(|folder| MEMORY_FILES.iter().filter_map(|files| memory_limit(folder, files)))
    }
}

/// For a line of `mountinfo` that mounts a hierarchy: its mount point, and our group's path below that.
fn group_under<'a>(mount: &'a str, groups: &'a str) -> Option<(&'a str, &'a Path)> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let (mut place, mut filesystem) = (place.split(' '), filesystem.split(' '));
    let (mounted_group, mount_point) = (place.nth(3)?, place.next()?);
    let (kind, options) = (filesystem.next()?, filesystem.nth(1)?);
    let is_mounted_here = |controllers: &str| match kind {
        "cgroup2" => controllers.is_empty(),
        "cgroup" => controllers.split(',').all(|controller| options.split(',').any(|option| option == controller)),
        _ => false,
    };
    let mut groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, group) = groups.find(|(controllers, _)| is_mounted_here(controllers))?;
    Some((mount_point, Path::new(group).strip_prefix(mounted_group).unwrap_or(Path::new(""))))
}

/// `None` also for `max` and `-1`, which mean no limit.
fn number(path: PathBuf) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn cpu_quota(folder: &Path) -> Option<f64> {
    let (quota, period) = match fs::read_to_string(folder.join("cpu.max")) {
        Ok(line) => {
            let (quota, period) = line.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        Err(_) => (number(folder.join("cpu.cfs_quota_us"))?, number(folder.join("cpu.cfs_period_us"))?),
    };
    Some(quota as f64 / period as f64)
}

fn memory_limit(folder: &Path, files: &MemoryFiles) -> Option<MemoryLimit> {
    let total = number(folder.join(files.limit))?;
    let stat = fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
    let lines = stat.lines().filter_map(|line| line.split_once(' '));
    let reclaimable = lines.filter(|(name, _)| files.reclaimable.contains(name));
    let reclaimable: u64 = reclaimable.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
    let used = number(folder.join(files.usage)).unwrap_or(0).saturating_sub(reclaimable);
    Some(MemoryLimit { id: inode(folder), total, free: total.saturating_sub(used) })
}

/// A group's path is `/` in every container, but its inode is its own.
#[cfg(unix)]
fn inode(folder: &Path) -> u64 {
    fs::metadata(folder).map_or(0, |metadata| std::os::unix::fs::MetadataExt::ino(&metadata))
}

#[cfg(not(unix))]
fn inode(_: &Path) -> u64 {
    0
}
