//! Suits the programs to this kernel, and to what is to be recorded.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use super::btf::KernelTypes;
use super::error::LoadError;
use super::layout::{MAX_CALLS, MAX_CGROUP_NAME, Settings, operand, scope};
use crate::base::host::cgroup::Cgroup;
use crate::base::host::{clock, proc};
use crate::base::system_calls::DESCRIPTOR_CALLS;
use crate::source::targets::Selection;
use crate::{CommandLines, Options};

/// Linux 5.18 added the state that the thread leaves in.
const SWITCH_ARGUMENTS: usize = 4;
/// In Linux 6.2 to 6.14 the count is in `pcpu_hot`, behind the current task.
const COUNT_IN_PCPU_HOT: u32 = 8;

pub fn interval_ns(per_second: u32) -> u32 {
    (1_000_000_000 / per_second.max(1)).max(1)
}

pub fn choose(
    types: &KernelTypes,
    options: &Options,
    selection: Option<&Selection>,
    ring_slots: u32,
    cpu_count: u32,
) -> Result<Settings, LoadError> {
    if types.argument_count("sched_switch") < Some(SWITCH_ARGUMENTS) {
        return Err(LoadError::OldKernel);
    }
    let is_arm64 = cfg!(target_arch = "aarch64");
    let offset = if is_arm64 { Some(0) } else { preempt_count_offset(types) };
    let mut settings = Settings {
        preempt_count_offset: offset.ok_or(LoadError::UnknownInterrupts)?,
        cgroup_parent_id: 0,
        stack_interval_ns: options.max_stack_rate.map_or(0, interval_ns),
        ring_slots,
        // A note is half as large as an event, and socket calls are about as frequent as switches.
        note_ring_bits: ring_slots.ilog2(),
        own_pid: proc::own_pid().0,
        pid_namespace: proc::pid_namespace().unwrap_or(0),
        scope: match selection {
            None | Some(Selection::Processes { .. }) => scope::PROCESSES,
            Some(Selection::Threads(_)) => scope::THREADS,
            Some(Selection::Cgroup(_)) => scope::CGROUP,
            Some(Selection::All) => scope::ALL,
        },
        cgroup_controller: -1,
        is_arm64: is_arm64.into(),
        follows_children: options.children.into(),
        has_waker_stacks: options.waker_stacks.into(),
        has_resume_hook: types.has("btf_trace_sched_exit_tp").into(),
        has_command_lines: (options.command_lines != CommandLines::Omitted).into(),
        tick_ns: clock::tick().0 as u32,
        padding: 0,
        cpu_count,
        operands: operands(),
        cgroup_name: [0; MAX_CGROUP_NAME],
    };
    if let Some(Selection::Cgroup(cgroup)) = selection {
        describe_cgroup(cgroup, types, &mut settings)?;
    }
    Ok(settings)
}

/// A program can reach its CPU's run queue, and every CPU's variables are laid out alike.
fn preempt_count_offset(types: &KernelTypes) -> Option<i64> {
    let count = types.per_cpu_offset("__preempt_count");
    let count = count.or_else(|| Some(types.per_cpu_offset("pcpu_hot")? + COUNT_IN_PCPU_HOT))?;
    Some(i64::from(count) - i64::from(types.per_cpu_offset("runqueues")?))
}

fn operands() -> [u8; MAX_CALLS] {
    let mut operands = [0; MAX_CALLS];
    operands[libc::SYS_futex as usize] = operand::FUTEX;
    operands[libc::SYS_ppoll as usize] = operand::POLL;
    #[cfg(target_arch = "x86_64")]
    (operands[libc::SYS_poll as usize] = operand::POLL);
    for &(name, number) in DESCRIPTOR_CALLS {
        operands[number as usize] =
            if name.starts_with("epoll_") { operand::EPOLL } else { operand::FILE };
    }
    operands
}

fn describe_cgroup(
    cgroup: &Cgroup,
    types: &KernelTypes,
    settings: &mut Settings,
) -> Result<(), LoadError> {
    if let Some(options) = cgroup.version_1_options() {
        let controller = options.split(',').find_map(|name| {
            let name = if name == "blkio" { "io" } else { name };
            types.enumerator("cgroup_subsys_id", &format!("{name}_cgrp_id"))
        });
        settings.cgroup_controller = controller.ok_or(LoadError::NoController)?;
    }
    // A cgroup's id is the inode number of its folder.
    let parent = cgroup.folder.parent().and_then(|parent| parent.metadata().ok());
    let parent = parent.filter(|parent| parent.dev() == cgroup.device);
    settings.cgroup_parent_id = parent.map_or(0, |parent| parent.ino());
    let name = cgroup.folder.file_name().unwrap_or_default().as_bytes();
    settings.cgroup_name.iter_mut().zip(name).for_each(|(slot, &byte)| *slot = byte);
    Ok(())
}
