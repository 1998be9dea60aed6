//! What to try, for the findings whose detectors leave that to their kind.

use crate::compute::causes::chain::Root;
use crate::compute::common::analysis::Analysis;
use crate::compute::findings::finding::{Detail, Finding, Kind};
use crate::ingest::slice::Actor;
use crate::stacks::classify::reasons::ReasonIx;

const QUOTA: &str = "raise the CPU limit (cpu.max, or resources.limits.cpu in Kubernetes), or run fewer threads under it";
const CPUS: &str = "give it more CPUs or a higher cpu.weight, or move or renice the process that was using the CPU";
const OWN_CPUS: &str = "give it more CPUs, run fewer of its threads at a time, or lower the priority of those that can wait";

pub fn of(analysis: &Analysis, finding: &Finding) -> &'static str {
    let reason = finding.place.map(|link| analysis.reason(link.kind));
    let cause = finding.cause().map(|cause| &cause.chain);
    let is_behind_another = cause.is_some_and(|chain| chain.next.is_some());
    let process = |thread| analysis.catalog.threads[thread].process;
    match (finding.kind, &finding.detail, cause.map(|chain| &chain.root)) {
        (Kind::Throttled, ..) | (_, _, Some(Root::Throttled(..))) => QUOTA,
        (_, _, Some(&Root::Runnable(link, Some(Actor::Thread(rival)))))
            if process(link.thread) == process(rival) =>
        {
            OWN_CPUS
        }
        (Kind::CpuContention, ..) | (_, _, Some(Root::Runnable(..))) => CPUS,
        _ if reason == Some(ReasonIx::STOPPED) => {
            "continue it with kill -CONT or thaw its cgroup, and find out what stops it"
        }
        (_, Detail::Busy, _) => {
            "split the long handler up or move it to a worker, or run more processes; `analyze top --weight on-cpu` names it"
        }
        (_, Detail::Saturated(_), _) => {
            "add workers to that pool, or shorten the call in which they block"
        }
        (Kind::PoolExhausted, ..) => {
            "enlarge the pool, or shorten the call during which its entries are held"
        }
        (Kind::EventLoop, ..) => "make that call asynchronous, or move it to a worker thread",
        (Kind::Gil, ..) => {
            "move the computation to another process, or into native code that releases the GIL"
        }
        (Kind::Gc, ..) => {
            "allocate less, enlarge the heap (-Xmx, GOGC), or choose a collector with short pauses"
        }
        (Kind::Lock, _, Some(Root::Blocked(..))) if is_behind_another => {
            "release the lock before the call in which its holder blocks"
        }
        (Kind::Lock, ..) => "do less while holding the lock, or split it into several",
        (Kind::Disk, ..) => {
            "batch or drop these synchronous reads and writes, or move the file to a faster device"
        }
        (Kind::Memory, ..) => {
            "give it more memory (memory.max), or read the mapped file ahead of its use"
        }
        (Kind::Hang, ..) => {
            "put a timeout on that call, and find the code that should have ended the wait"
        }
        (_, _, Some(Root::Running(..))) => {
            "shorten that computation; `analyze top --weight on-cpu` names its functions"
        }
        (_, _, Some(Root::Blocked(..))) if is_behind_another => {
            "shorten that wait, or do not wait for the thread that makes it"
        }
        (_, _, Some(Root::Blocked(..))) => {
            "shorten that call or put a timeout on it; record its other end too, to see what that does"
        }
        _ => "record as root with -a, so that the thread which ends this wait is in the trace",
    }
}
