//! Puts the stall that fired a trigger first among the findings.

use offtrace_format::TriggerKind;

use super::explain::{explanations, place};
use super::finding::{Detail, Finding, Kind, Stall};
use super::scan::Scanner;
use super::stall_totals::StallTotals;
use super::trigger::Fired;
use crate::base::error::Error;
use crate::compute::causes::segment_causes::SegmentCauses;
use crate::compute::common::analysis::Analysis;
use crate::compute::path::subject::Subject;
use crate::stacks::classify::reasons::ReasonIx;

const SAMPLES: usize = 64;

/// A finding that has the stall's thread and its cause stands for it. Otherwise it gets its own.
pub fn lead_with(
    analysis: &Analysis,
    scanner: &Scanner,
    fired: Fired,
    findings: &mut Vec<Finding>,
) -> Result<(), Error> {
    let own = finding(analysis, scanner, fired)?;
    let origin = |finding: &Finding| finding.cause().map(|cause| cause.origin.clone());
    let stall = own.longest;
    let is_same = |other: &Finding| {
        let is_then = !other.longest.time.within(stall.time).is_empty();
        other.victims.contains(&stall.thread)
            && match other.kind {
                Kind::Deadlock | Kind::Hang => is_then,
                Kind::Throttled => fired.trigger.kind == TriggerKind::CPU,
                _ if other.requests.is_some() && fired.trigger.kind == TriggerKind::SPAN => is_then,
                _ => is_then && origin(other) == origin(&own),
            }
    };
    let first = findings.iter().position(is_same).map_or(own.clone(), |at| findings.remove(at));
    findings.insert(0, first);
    Ok(())
}

fn finding(analysis: &Analysis, scanner: &Scanner, fired: Fired) -> Result<Finding, Error> {
    let Subject { thread, time, .. } = fired.subject;
    let (stall, mut all) = (Stall { thread, time }, StallTotals::default());
    let recording = analysis.catalog.process_of(thread).recording;
    analysis.model.walk_backward((recording, time), |segment| {
        let mut totals = StallTotals::default();
        totals.add(stall, time.within(segment.time), SAMPLES);
        totals.follow(&SegmentCauses::new(scanner.context, segment), true);
        all.merge(totals);
    })?;
    let place = place(&all);
    let kind = match place.map(|link| analysis.reason(link.kind)) {
        _ if fired.trigger.kind == TriggerKind::CPU => Kind::CpuContention,
        _ if fired.trigger.kind == TriggerKind::SPAN => Kind::Stall,
        Some(ReasonIx::LOCK) => Kind::Lock,
        Some(ReasonIx::GIL) => Kind::Gil,
        Some(ReasonIx::GC) => Kind::Gc,
        Some(ReasonIx::DISK) => Kind::Disk,
        Some(ReasonIx::MEMORY | ReasonIx::PAGE_FAULT) => Kind::Memory,
        _ => Kind::Stall,
    };
    Ok(Finding {
        explanations: explanations(analysis, scanner, &all),
        place,
        detail: if fired.trigger.kind == TriggerKind::SPAN { Detail::Span } else { Detail::None },
        ..Finding::of_stall(kind, stall, time.length())
    })
}
