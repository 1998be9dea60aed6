//! Names the kernel's lock that threads wait for. The chain has told of its holder.

use offtrace_format::KernelLock;
use offtrace_reasons::Patterns;

use super::Facts;
use crate::base::words::share;
use crate::compute::causes::chain::Link;
use crate::compute::findings::finding::{Finding, Kind, LastStep};

static SLEEPING_LOCKS: Patterns =
    Patterns::new(&[r"_*mutex_lock\w*|rwsem_down_\w+|_*down_(read|write)\w*"]);

pub fn explain(facts: &Facts, finding: &Finding) -> Option<LastStep> {
    let (analysis, catalog) = (facts.analysis, facts.analysis.catalog);
    let is_for_one =
        |link: &Link| analysis.classifier.is_in_kernel(link.kind.stack, &SLEEPING_LOCKS);
    let link = finding.place.filter(is_for_one)?;
    let Some(locks) =
        facts.evidence.kernel_locks.get(&(catalog.threads[link.thread].process, link.kind.stack))
    else {
        let cause =
            "The lock is one of the kernel's. Its name needs --capture ebpf, and Linux 5.19".into();
        return (!catalog.recording_of(link.thread).has_hook("contention_begin"))
            .then(|| LastStep { cause, ..LastStep::default() });
    };
    let (lock, &time) = locks.iter().max_by_key(|&(lock, time)| (time, format!("{lock:?}")))?;
    let is_the_only = share(time, locks.values().copied().sum()) >= 0.5;
    let (name, advice) = match lock {
        KernelLock::AddressSpace => (
            "mmap_lock, which guards the whole address space of the process".to_owned(),
            "have the holder map, populate and unmap in small pieces, and have the others reuse their memory instead of mapping it anew",
        ),
        KernelLock::Inode(name) => (
            match name.to_utf8() {
                name if is_the_only && !name.is_empty() => {
                    format!("i_rwsem of the inode of {name}")
                }
                _ => "i_rwsem of the inodes of the files or folders that they use".into(),
            },
            "spread the work over several files or folders, or have the holder write in smaller pieces",
        ),
        KernelLock::Other(symbol) if is_the_only && !symbol.as_bytes().is_empty() => (
            symbol.to_utf8(),
            "have the holder make that system call less often, or not beside this work",
        ),
        KernelLock::Other(_) => (
            "own, and has no symbol; `analyze top -K` shows the function that takes it".into(),
            "have the holder make that system call less often, or not beside this work",
        ),
    };
    Some(LastStep {
        kind: Some(Kind::Lock),
        cause: format!("The lock is the kernel's {name}"),
        advice: Some(advice.into()),
        ..LastStep::default()
    })
}
