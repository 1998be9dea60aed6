//! Threads that could run wait on the run queue: behind a rival, or behind a quota of which the trace has no record.

use offtrace_format::Nanos;

use super::classes::{Classes, MACHINE};
use crate::base::ids::ThreadIx;
use crate::base::words::share;
use crate::compute::causes::chain::Root;
use crate::compute::findings::class::{Class, ClassKey, StallKind};
use crate::compute::findings::finding::{Detail, Finding, Kind, Origin};
use crate::compute::findings::throttling::USUAL_PERIOD;
use crate::ingest::slice::Actor;

/// Of the time in which they could run.
const MIN_STARVED_SHARE: f64 = 0.25;

pub fn detect(classes: &Classes, (pool, sort): ClassKey, class: &Class) -> Option<Finding> {
    let (catalog, all) =
        (classes.analysis.catalog, (sort == StallKind::Delayed).then(|| class.all())?);
    let on_cpu =
        all.victims.keys().map(|thread: &ThreadIx| catalog.threads[*thread].parts.on_cpu).sum();
    let is_starved = share(all.time, all.time + on_cpu) >= MIN_STARVED_SHARE;
    let totals = classes.above(&MACHINE, class, if is_starved { all.time } else { Nanos::ZERO })?;
    let finding = classes.finding(Kind::CpuContention, totals)?;
    // A trace that records quotas has been asked already, unless the rival makes no sense.
    let has_rival = finding.cause().is_some_and(|cause| match cause.chain.root {
        Root::Runnable(_, Some(Actor::Thread(rival))) => !catalog.threads[rival].is_niced,
        _ => matches!(cause.origin, Origin::OutsideRival(_)),
    });
    let may_lack_quotas = classes.analysis.model.counts.may_lack_quotas();
    let can_tell = catalog.recording_of(finding.longest.thread).has_quotas() && !may_lack_quotas;
    let is_periodic =
        classes.seen.rhythms.get(&pool).is_some_and(|rhythm| rhythm.is_of_a_quota(all.time));
    if is_periodic && !(can_tell && has_rival) {
        let detail = Detail::Periodic(USUAL_PERIOD);
        return Some(Finding {
            detail,
            explanations: Vec::new(),
            ..classes.finding(Kind::Throttled, all)?
        });
    }
    // Whoever ran while a quota held the victim back took nothing from it.
    Some(if may_lack_quotas { Finding { explanations: Vec::new(), ..finding } } else { finding })
}

#[cfg(test)]
mod tests {
    use crate::drawing::findings;

    #[test]
    fn a_long_wait_for_a_cpu_counts_and_a_short_one_among_much_running_does_not() {
        findings("web  ##ssrrrrrrrrrrrr##ssssssssssss").first_is("cpu-contention", "120ms");
        findings("web  ##ssrrr##############ssssssssss").are_none();
    }

    #[test]
    fn delays_that_end_every_100_ms_are_a_quotas() {
        findings("web  ###rrrrrrr###rrrrrrr###rrrrrrr###rrrrrrr###rrrrrrr###rrrrrrr#")
            .first_is("throttled", "every 100ms");
    }
}
