//! The command that shows the evidence for a finding.

use offtrace_format::Nanos;

use crate::compute::common::analysis::Analysis;
use crate::compute::findings::finding::{Detail, Finding, Kind, Stall};
use crate::ingest::slice::Cause;
use crate::present::views::commands::Commands;
use crate::stacks::classify::reasons::ReasonIx;

pub fn command(analysis: &Analysis, finding: &Finding, commands: Commands) -> String {
    let Stall { thread, time } = finding.longest;
    let (own, window, scope) = (&commands.thread(thread), &commands.window(), &commands.scope());
    let moment = |option: &str, time| format!("{option} {}", commands.moment(thread, time));
    let stall = &format!("{} {}", moment("--from", time.start), moment("--until", time.end));
    // No single stall stands for a trouble that is made of many small ones.
    let is_diffuse = time.length().0 < finding.cost.0 / 20;
    let is_preempted = finding.place.is_some_and(|link| link.kind.cause == Cause::Preempted);
    let line = |view, options: &[&str]| commands.line(view, options);
    let is_of_requests = finding.requests.is_some() && analysis.has_wakeups();
    match (finding.kind, &finding.detail) {
        (_, Detail::Worded(words)) if words.is_of_tasks => line(
            "tasks",
            &[
                &format!("--pid {}", analysis.catalog.process_of(thread).pid),
                &commands.recording(thread),
                window,
            ],
        ),
        (_, Detail::Worded(_)) if is_of_requests => commands.path_of_span(thread, time),
        (Kind::SerialStep, _) => line("path", &[scope]),
        (Kind::ManySteps, _) => line("top", &["--by program", scope]),
        (Kind::Killed, _) => line("processes", &[scope]),
        (Kind::Deadlock, _)
            if finding.place.is_some_and(|link| analysis.reason(link.kind) == ReasonIx::LOCK) =>
        {
            line("top", &["--by holder", scope])
        }
        (_, Detail::Quota(_)) => line("top", &["--by thread --reason throttled", scope]),
        (_, Detail::Periodic(_)) => line("longest", &[own, "--reason cpu", window]),
        (Kind::Network, _) if finding.place.is_none() => line("spans", &[scope]),
        (Kind::MemoryLimit | Kind::Memory, _) if finding.place.is_none() => {
            line("top", &["--weight wall -K", own, window])
        }
        (Kind::Disk | Kind::IoThrottled, _) if is_diffuse => line("top", &["--reason disk", scope]),
        (Kind::Memory, _) if is_diffuse => line("top", &["--reason memory,page-fault", scope]),
        // `path` and `why` follow wake-ups, and refuse a trace without them.
        _ if !analysis.has_wakeups() => match finding.detail {
            Detail::Busy => line("threads", &[own, stall]),
            _ => line("longest", &[own, if is_diffuse { window } else { stall }]),
        },
        (_, Detail::Span) => commands.path_of_span(thread, time),
        (_, Detail::Busy) => line("path", &[own, stall]),
        (Kind::Lock | Kind::Gil | Kind::Gc, _) if is_diffuse => {
            line("why", &["--reason", finding.kind.name(), scope])
        }
        (Kind::CpuContention, _) if is_diffuse && is_preempted => {
            line("top", &["--by preemptor", own, window])
        }
        (kind, _) if is_diffuse && kind != Kind::CpuContention => line("path", &[own, window]),
        _ => line("path", &[own, &moment("--at", Nanos(time.start.0.midpoint(time.end.0)))]),
    }
}
