//! Finds the cgroups that have a limit of one controller, for each process.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use offtrace_format::{Nanos, Pid, Text};
use rustc_hash::FxHashMap;

use crate::base::host::{clock, path_text, proc};
use crate::inspect::cgroup_mount::CgroupMount;

/// A process's cgroup, and a cgroup's limits, are trusted this long.
const LIFE: Nanos = Nanos::from_millis(2000);

pub struct Limited<L> {
    pub folder: PathBuf,
    pub name: Text,
    pub limit: L,
}

pub struct LimitedCgroups<L> {
    controller: &'static str,
    read_limit: fn(&Path) -> Option<L>,
    mounts: Option<Vec<CgroupMount>>,
    cgroups: FxHashMap<Pid, Option<Text>>,
    limits: FxHashMap<Text, Arc<[Limited<L>]>>,
    known_until: Nanos,
}

impl<L> LimitedCgroups<L> {
    /// `controller` has its name of version 1.
    pub fn new(controller: &'static str, read_limit: fn(&Path) -> Option<L>) -> Self {
        let (mounts, cgroups, limits, known_until) = Default::default();
        Self { controller, read_limit, mounts, cgroups, limits, known_until }
    }

    /// Its own and its ancestors.
    pub fn of(&mut self, pid: Pid) -> Option<Arc<[Limited<L>]>> {
        let Self { controller, read_limit, mounts, cgroups, limits, known_until } = self;
        let now = clock::now();
        if now >= *known_until {
            (*cgroups, *limits, *known_until) =
                (FxHashMap::default(), FxHashMap::default(), now + LIFE);
        }
        let cgroup = cgroups
            .entry(pid)
            .or_insert_with(|| proc::cgroup_for(pid.leader(), controller.as_bytes()))
            .clone()?;
        let mut find = |cgroup: &Text| {
            let path = Path::new(OsStr::from_bytes(cgroup.as_bytes()));
            let mut mounts =
                mounts.get_or_insert_with(|| CgroupMount::reachable(controller)).iter();
            let (mount, own) =
                mounts.find_map(|mount| Some((mount, mount.folder_of(path, pid.leader())?)))?;
            let limited = |folder: &Path| {
                Some(Limited {
                    limit: read_limit(folder)?,
                    folder: folder.into(),
                    name: path_text(&mount.name_of(folder)),
                })
            };
            Some(
                own.ancestors()
                    .take_while(|folder| folder.starts_with(&mount.folder))
                    .filter_map(limited)
                    .collect(),
            )
        };
        Some(
            limits
                .entry(cgroup)
                .or_insert_with_key(|cgroup| find(cgroup).unwrap_or_default())
                .clone(),
        )
    }
}
