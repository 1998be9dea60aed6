//! Why the disk? A frozen file system, too many dirty pages, a cgroup's limit, a neighbour that fills the
//! queue, the journal, or the device itself.

use offtrace_format::{Nanos, Text};
use offtrace_reasons::Patterns;

use super::storage::{DiskCause, DiskSums};
use super::{Facts, MAIN_SHARE};
use crate::base::words::{grouped, per_second, share, size};
use crate::compute::causes::chain::Link;
use crate::compute::common::pods;
use crate::compute::findings::finding::{Finding, Kind, LastStep};
use crate::ingest::slice::Object;
use crate::stacks::classify::reasons::ReasonIx;

/// A write waits for the freeze's own semaphore.
static FROZEN: Patterns = Patterns::new(&[
    r"(_*sb_start_\w+|mnt_want_write\w*|vfs_(write\w*|fallocate|iter_write|truncate)|do_iter_write|ksys_write|io_write|\w+_page_mkwrite|do_f?truncate)( > __percpu_down_read)? > percpu_rwsem_wait",
]);
static DIRTY_PAGES: Patterns = Patterns::new(&[r"balance_dirty_pages\w*"]);
static JOURNAL: Patterns = Patterns::new(&[
    r"jbd2_log_wait_\w+|wait_transaction_\w+|__jbd2_log_wait_for_space|add_transaction_credits",
    r"xlog_(wait\w*|cil_force\w*|grant_head_wait)|_*xfs_log_force\w*|btrfs_(commit_transaction|sync_log)|wait_current_trans",
]);
/// Of one request, queue and all.
const SLOW_REQUEST: Nanos = Nanos::from_millis(5);
/// With so many requests under way on average, their time says little about the device.
const DEEP_QUEUE: f64 = 8.0;

pub fn explain(facts: &Facts, finding: &Finding) -> Option<LastStep> {
    let (analysis, catalog, link) = (facts.analysis, facts.analysis.catalog, finding.last_wait()?);
    let is_in = |functions| analysis.classifier.is_in_kernel(link.kind.stack, functions);
    let device = catalog.device(catalog.process_of(link.thread).recording, link.object);
    let said = |cause: String, advice: &str| LastStep {
        kind: Some(Kind::Disk),
        cause: format!("{}{cause}", file(facts, link, device)),
        advice: Some(advice.into()),
        device: device.cloned(),
        ..LastStep::default()
    };
    if is_in(&FROZEN) {
        return Some(said(
            "The file system is frozen, as for a snapshot".into(),
            "thaw it with `fsfreeze --unfreeze`, and have whatever froze it finish sooner",
        ));
    } else if !matches!(analysis.reason(link.kind), ReasonIx::DISK | ReasonIx::PAGE_FAULT) {
        return None;
    }
    let waits = facts.evidence.storage.processes.get(&catalog.threads[link.thread].process);
    let main = waits.and_then(|waits| {
        // A disk's user is not caught in every reading.
        let weight = |cause: &DiskCause| if matches!(cause, DiskCause::Device(_)) { 1 } else { 2 };
        let (cause, sums) =
            waits.by_cause.iter().max_by_key(|(cause, sums)| sums.waited.0 * weight(cause))?;
        let is_of_file = match cause {
            DiskCause::Limit { device: own, .. }
            | DiskCause::User { device: own, .. }
            | DiskCause::Device(own) => device.is_none_or(|it| it == own),
        };
        let share = share(sums.waited, waits.by_kind.values().copied().sum());
        (is_of_file && share * weight(cause) as f64 >= MAIN_SHARE).then_some((cause, sums))
    });
    let journal = if is_in(&JOURNAL) {
        "The wait is for a commit of the file system's journal. "
    } else {
        ""
    };
    Some(match main {
        Some((
            DiskCause::Limit { cgroup, device, is_for_writes, is_in_bytes, per_second: limit },
            sums,
        )) => {
            let amount = |count| if *is_in_bytes { size(count) } else { grouped(count) };
            let verb = if *is_for_writes { "write" } else { "read" };
            let allowed = if *is_in_bytes {
                format!("{verb} {}", size(*limit))
            } else {
                format!("make {} {verb}s", grouped(*limit))
            };
            let cause = format!(
                "Its I/O is throttled: {} may {allowed} a second on {}, and used {}",
                pods::cgroup_name(catalog, cgroup),
                device.to_utf8(),
                amount(per_second(sums.used, sums.time))
            );
            let step =
                said(cause, "raise that limit, in io.max or blkio.throttle.*, or do less I/O");
            LastStep {
                kind: Some(Kind::IoThrottled),
                device: Some(device.clone()),
                cgroup: Some(cgroup.clone()),
                ..step
            }
        }
        Some((DiskCause::User { device, pid, comm, child }, sums))
            if *pid != catalog.process_of(link.thread).pid =>
        {
            let is_recorded =
                catalog.find_process(catalog.process_of(link.thread).recording, *pid).is_some();
            let cause = format!(
                "{journal}{}{} (pid {pid}{}){} fills the queue of that disk with {} a second: {}",
                child
                    .as_ref()
                    .map(|child| format!("{}, run by ", child.to_utf8()))
                    .unwrap_or_default(),
                comm.to_utf8(),
                if is_recorded { "" } else { ", not recorded" },
                if child.is_some() { "," } else { "" },
                size(per_second(sums.used, sums.time)),
                figures(device, sums)
            );
            let step = said(
                cause,
                "slow that program down, with `ionice` or io.max, or move it to another disk or time",
            );
            LastStep { device: Some(device.clone()), culprit: Some((*pid, comm.clone())), ..step }
        }
        _ if is_in(&DIRTY_PAGES) => said(
            "The kernel throttles its writes, because more pages are dirty than the disk can take"
                .into(),
            "write less or more evenly, or use a faster disk; vm.dirty_bytes and a cgroup's memory limit set how much may be dirty",
        ),
        Some((DiskCause::User { device, .. } | DiskCause::Device(device), sums))
            if sums.requests > 0 =>
        {
            let (verdict, advice) = match main {
                Some((DiskCause::User { .. }, _)) => (
                    "The process fills the disk's queue itself",
                    "have it do less I/O at once, or use a faster disk",
                ),
                _ if share(sums.request_time, sums.time) >= DEEP_QUEUE => (
                    "The disk's queue is full, and no one process that the recorder can see fills it",
                    "find its users with `pidstat -d 1` on the host, and see whether it is writing back dirty pages",
                ),
                _ if Nanos(sums.request_time.0 / sums.requests) >= SLOW_REQUEST => (
                    "The device is slow",
                    "use a faster device, or look at its health and at its provider's limits",
                ),
                _ if !journal.is_empty() => (
                    "The device itself is quick",
                    "sync less often, and keep other writers off that file system",
                ),
                _ => (
                    "The device is quick, and the waits are many",
                    "read, write or sync less often, in larger pieces",
                ),
            };
            LastStep {
                device: Some(device.clone()),
                ..said(format!("{journal}{verdict}: {}", figures(device, sums)), advice)
            }
        }
        _ if !journal.is_empty() => said(
            journal.trim_end_matches(". ").into(),
            "sync less often, and keep other writers off that file system",
        ),
        _ => return None,
    })
}

fn figures(device: &Text, sums: &DiskSums) -> String {
    format!(
        "{} did {} requests a second, and each took {}",
        device.to_utf8(),
        grouped(per_second(sums.requests, sums.time)),
        Nanos(sums.request_time.0 / sums.requests.max(1))
    )
}

/// A sentence, or nothing.
fn file(facts: &Facts, link: Link, device: Option<&Text>) -> String {
    let Some((Object::Target(target), device)) = link.object.zip(device) else {
        return String::new();
    };
    format!(
        "The file is {}, on {}. ",
        facts.analysis.catalog.target(target).to_utf8(),
        device.to_utf8()
    )
}
