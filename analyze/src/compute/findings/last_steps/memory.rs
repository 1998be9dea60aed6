//! Reading pages again, reclaiming and swapping are a lack of memory, and no fault of the disk or the code.
//! It is a cgroup's limit, or the host's own lack, or memory that is too fragmented.

use std::collections::BTreeMap;

use offtrace_format::Nanos;
use offtrace_reasons::Patterns;

use super::evidence::Evidence;
use super::{Facts, MAIN_SHARE};
use crate::base::error::Error;
use crate::base::ids::{ProcessIx, StackIx, ThreadIx};
use crate::base::words::{counted, per_second, percent, share, size};
use crate::compute::common::activity::Activity;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::{names, pods};
use crate::compute::findings::finding::{Finding, Kind, LastStep, Stall, Words};
use crate::compute::profiles::profile::{Grouping, profile};
use crate::stacks::classify::reasons::ReasonIx;

static CGROUP_RECLAIM: Patterns = Patterns::new(&[
    r"try_to_free_mem_cgroup_pages|_*mem_cgroup_handle_over_high|mem_cgroup_oom\w*|reclaim_high",
]);
static COMPACTION: Patterns =
    Patterns::new(&["try_to_compact_pages|compact_zone|__alloc_pages_direct_compact"]);
static HOST_RECLAIM: Patterns =
    Patterns::new(&["try_to_free_pages|__alloc_pages_direct_reclaim|throttle_direct_reclaim"]);
static SWAP_IN: Patterns = Patterns::new(&[r"do_swap_page|swapin_readahead|swap_read\w+"]);
/// A page that is not cached.
static PAGE_IN: Patterns = Patterns::new(&[
    r"filemap_(get_pages|fault|read_folio|update_page) > (\w*folio_\w+|io_schedule\w*|filemap_(read_folio|update_page))|page_cache_(sync_ra|async_ra|ra_\w+|sync_readahead)|read_pages",
    r"filemap_(get_pages|fault|read)( > .*)* > io_schedule|wait_on_page_bit\w*|__lock_page_killable",
]);

/// Less is what any cache misses.
const MIN_REFAULTED_PER_SECOND: u64 = 256 << 10;
const MIN_TIME: Nanos = Nanos::from_millis(100);
/// Of the time in which the process ran or waited for pages.
const MIN_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Paging {
    CgroupReclaim,
    Compaction,
    HostReclaim,
    SwapIn,
    PageIn,
}

fn paging(analysis: &Analysis, stack: Option<StackIx>) -> Option<Paging> {
    let all = [
        (&SWAP_IN, Paging::SwapIn),
        (&CGROUP_RECLAIM, Paging::CgroupReclaim),
        (&COMPACTION, Paging::Compaction),
        (&HOST_RECLAIM, Paging::HostReclaim),
        (&PAGE_IN, Paging::PageIn),
    ];
    all.into_iter()
        .find(|(functions, _)| analysis.classifier.is_in_kernel(stack, functions))
        .map(|(_, paging)| paging)
}

#[derive(Default)]
struct ProcessTime {
    paging: BTreeMap<Paging, Nanos>,
    /// Running, or waiting for a disk or for memory.
    active: Nanos,
}

struct Shortage {
    time: Nanos,
    share: f64,
    step: LastStep,
}

/// The processes that lose time to a lack of memory.
pub struct Shortages(BTreeMap<ProcessIx, Shortage>);

impl Shortages {
    pub fn of(analysis: &Analysis, evidence: &Evidence) -> Result<Self, Error> {
        let (storage, mut all) = (&evidence.storage, BTreeMap::<ProcessIx, ProcessTime>::new());
        if storage.memory_limits.is_empty() && storage.hosts.is_empty() {
            return Ok(Self(BTreeMap::new()));
        }
        let mut known = BTreeMap::new();
        let mut add = |process, stack, time| {
            let own = all.entry(process).or_default();
            own.active += time;
            if let Some(paging) = *known.entry(stack).or_insert_with(|| paging(analysis, stack)) {
                *own.paging.entry(paging).or_default() += time;
            }
        };
        for (&process, waits) in &storage.processes {
            waits.by_kind.iter().for_each(|(kind, &time)| add(process, kind.stack, time));
        }
        // Reclaim mostly runs on the CPU.
        for (key, sums) in profile(analysis, Grouping::Process, None)?
            .rows()
            .filter(|(key, _)| key.activity == Activity::Running)
        {
            add(analysis.catalog.threads[key.thread].process, key.stack, sums.whole.time);
        }
        Ok(Self(
            all.iter()
                .filter_map(|(&process, time)| {
                    Some((process, shortage(analysis, evidence, process, time)?))
                })
                .collect(),
        ))
    }
}

fn shortage(
    analysis: &Analysis,
    evidence: &Evidence,
    at: ProcessIx,
    times: &ProcessTime,
) -> Option<Shortage> {
    let (catalog, process) = (analysis.catalog, &analysis.catalog.processes[at]);
    let time_of = |kinds: &[Paging]| {
        kinds.iter().filter_map(|kind| times.paging.get(kind)).copied().sum::<Nanos>()
    };
    // A page that is read for the first time is the disk's affair.
    let read_again = |bytes, time| {
        if per_second(bytes, time) >= MIN_REFAULTED_PER_SECOND {
            time_of(&[Paging::PageIn])
        } else {
            Nanos::ZERO
        }
    };
    let found = |time, kind, cause, advice: &str, cgroup| Shortage {
        time,
        share: share(time, times.active),
        step: LastStep {
            kind: Some(kind),
            cause,
            advice: Some(advice.into()),
            cgroup,
            ..LastStep::default()
        },
    };
    let limits =
        evidence.storage.memory_limits.iter().filter(|((recording, pid, _), _)| {
            (*recording, *pid) == (process.recording, process.pid)
        });
    let of_limit = limits.max_by_key(|(_, sums)| sums.hits).map(|((.., cgroup), sums)| {
        let (again, swapped) = (read_again(sums.refaulted_bytes, sums.time), time_of(&[Paging::SwapIn]));
        let effect = match () {
            _ if swapped > again => format!("swaps: {} came back in", size(sums.refaulted_bytes)),
            _ if again > Nanos::ZERO => format!("thrashes: it read {} again that it had just dropped", size(sums.refaulted_bytes)),
            _ => "its threads had to reclaim pages themselves".into(),
        };
        let cause = format!("The memory limit of {}, {}, is too low: it was hit {}, and {effect}", pods::cgroup_name(catalog, cgroup), size(sums.limit_bytes), counted(sums.hits, "time"));
        let advice = "raise that limit, in memory.max or memory.high, or shrink the working set; a faster disk would only hide it";
        found(again + swapped + time_of(&[Paging::CgroupReclaim]), Kind::MemoryLimit, cause, advice, Some(cgroup.clone()))
    });
    let host = evidence.storage.hosts.get(&process.recording);
    let of_host = host.filter(|load| load.scanned_bytes > 0 || of_limit.is_none() && load.swapped_in_bytes > 0).map(|load| {
        let (again, swapped) = (if load.scanned_bytes > 0 { read_again(load.refaulted_bytes, load.since) } else { Nanos::ZERO }, time_of(&[Paging::SwapIn]));
        let cause = match swapped > again {
            true => format!("Its pages were swapped out: the host read {} back from swap", size(load.swapped_in_bytes)),
            false => format!("The host lacks memory: it scanned {} for pages to reclaim, and read {} again that it had just dropped", size(load.scanned_bytes), size(load.refaulted_bytes)),
        };
        found(again + swapped + time_of(&[Paging::HostReclaim]), Kind::Memory, cause, "free memory on the host or add some; `ps aux --sort -rss` shows who has it", None)
    });
    let of_compaction = host.filter(|load| load.compactions > 0).map(|load| {
        let cause = format!("Memory is fragmented: threads had to compact it {} to get large pages", counted(load.compactions, "time"));
        found(time_of(&[Paging::Compaction]), Kind::Memory, cause, "write `defer` to /sys/kernel/mm/transparent_hugepage/defrag, or turn huge pages off for it", None)
    });
    // The last of equals wins, and a limit is the most specific.
    [of_compaction, of_host, of_limit]
        .into_iter()
        .flatten()
        .max_by_key(|shortage| shortage.time)
        .filter(|of| of.time >= MIN_TIME)
}

pub fn explain(facts: &Facts, finding: &Finding) -> Option<LastStep> {
    let (analysis, wait) = (facts.analysis, finding.last_wait());
    let is_paging = wait.is_some_and(|link| {
        matches!(
            analysis.reason(link.kind),
            ReasonIx::DISK | ReasonIx::PAGE_FAULT | ReasonIx::MEMORY
        ) && paging(analysis, link.kind.stack).is_some()
    });
    let thread = wait.map_or(finding.longest.thread, |link| link.thread);
    let shortage = facts.shortages.0.get(&analysis.catalog.threads[thread].process)?;
    (is_paging || finding.kind == Kind::CpuBound && shortage.share >= MAIN_SHARE)
        .then(|| shortage.step.clone())
}

/// The time can be spread over running and several kinds of waits, none of which makes a finding.
pub fn findings(facts: &Facts) -> Vec<Finding> {
    let (analysis, catalog) = (facts.analysis, facts.analysis.catalog);
    let busiest = |process| -> Option<ThreadIx> {
        let own = analysis.threads().filter(|(_, thread)| thread.process == process);
        own.max_by_key(|(_, thread)| thread.parts.on_cpu).map(|(at, _)| at)
    };
    let finding = |(&process, shortage): (&ProcessIx, &Shortage)| {
        let thread = (shortage.share >= MIN_SHARE).then(|| busiest(process))??;
        let stall = Stall { thread, time: catalog.threads[thread].observed };
        let fact = format!(
            "{} lost {} to paging, {} of the time in which it had work",
            names::process(catalog, process),
            shortage.time,
            percent(shortage.share)
        );
        let finding =
            Finding::of_stall(shortage.step.kind?, stall, shortage.time.min(stall.time.length()));
        Some(
            Finding { last_step: Some(shortage.step.clone().into()), ..finding }
                .saying(Words { fact: Some(fact), ..Words::default() }),
        )
    };
    facts.shortages.0.iter().filter_map(finding).collect()
}
