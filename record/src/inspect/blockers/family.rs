//! Who is whose child, and whether a process was left behind by the one that started it.

use offtrace_format::{Nanos, Pid};
use rustc_hash::FxHashMap;

use crate::base::host::clock;
use crate::base::host::proc::{self, Status};

const MAX_GENERATIONS: usize = 64;

/// Few kernels list a process's children, so every process is asked for its parent.
#[derive(Default)]
pub struct Children {
    by_parent: FxHashMap<Pid, Vec<Pid>>,
    pub read_at: Nanos,
}

impl Children {
    pub fn search() -> Self {
        let mut found = Self { read_at: clock::now(), ..Self::default() };
        for pid in proc::processes() {
            if let Some(parent) = proc::status(pid.leader()).and_then(|status| status.parent) {
                found.by_parent.entry(parent).or_default().push(pid);
            }
        }
        found
    }

    /// Those that still live.
    pub fn of(&self, parent: Pid) -> impl Iterator<Item = Status> {
        let listed = self.by_parent.get(&parent).into_iter().flatten();
        let statuses = listed.filter_map(|pid| proc::status(pid.leader()));
        statuses.filter(move |status| status.parent == Some(parent) && !status.has_exited())
    }
}

/// The process itself, its parent, and so on.
pub fn lineage(pid: Pid) -> Vec<Status> {
    let first = proc::status(pid.leader());
    std::iter::successors(first, |child| proc::status(child.parent?.leader()))
        .take(MAX_GENERATIONS)
        .collect()
}

/// Whether a pipe's writer got it from a process that has ended. Both descend from the process that
/// made the pipe, which is in the reader's session. An orphan is adopted by one further up.
pub fn is_orphan(writer: &[Status], reader: &[Status], reads_standard_input: bool) -> bool {
    let common = writer.iter().enumerate().find_map(|(writer_depth, ancestor)| {
        Some((writer_depth, reader.iter().position(|of| of.pid == ancestor.pid)?, ancestor))
    });
    match common {
        // Either was started from outside the recorder's PID namespace, so nothing tells.
        None | Some((0, ..) | (_, 0, _)) => false,
        // A pipeline in the background, or a service and its logger.
        Some((1, 1, _)) if reads_standard_input => false,
        Some((.., ancestor)) => ancestor.own_pid == Pid(1) || ancestor.session != reader[0].session,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The process with the id 1 is `init`, and those from 10 on are in one session.
    fn lineage_of(pids: &[u32]) -> Vec<Status> {
        let template = proc::status(proc::own_tid()).unwrap();
        let session = |pid: u32| Some(Pid(pid.min(10)));
        pids.iter()
            .map(|&pid| Status {
                pid: Pid(pid),
                own_pid: Pid(pid),
                session: session(pid),
                ..template
            })
            .collect()
    }

    #[test]
    fn only_a_writer_that_has_left_the_readers_family_is_an_orphan() {
        let is_orphan = |writer, reader, is_input| {
            is_orphan(&lineage_of(writer), &lineage_of(reader), is_input)
        };
        assert!(is_orphan(&[30, 1], &[20, 10, 1], false));
        assert!(is_orphan(&[30, 2, 1], &[20, 10, 2, 1], true));
        assert!(is_orphan(&[30, 1], &[20, 1], false));
        assert!(!is_orphan(&[30, 20, 10, 1], &[20, 10, 1], false));
        assert!(!is_orphan(&[30, 10, 1], &[20, 10, 1], false));
        assert!(!is_orphan(&[10, 1], &[20, 10, 1], true));
        assert!(!is_orphan(&[30, 1], &[20, 1], true));
    }
}
