//! The command that shows the evidence for a finding.

use offtrace_format::Nanos;

use crate::compute::findings::finding::{Detail, Finding, Kind, Stall};
use crate::compute::spans::span::span_id;
use crate::ingest::slice::Cause;
use crate::model::catalog::Catalog;
use crate::present::phrases::offset_text;
use crate::query::options::Input;

pub fn command(catalog: &Catalog, finding: &Finding, inputs: &str) -> String {
    let Stall { thread, time } = finding.longest;
    let origin = catalog.recordings.values().next().map_or(Nanos::ZERO, |it| it.header.start_unix);
    let offset = |time| offset_text(catalog.recording_of(thread).unix_time(time) - origin);
    let tid = catalog.threads[thread].tid;
    // No single stall stands for a trouble that is made of many small ones.
    let is_diffuse = time.length().0 < finding.cost.0 / 20;
    let is_preempted = finding.place.is_some_and(|link| link.kind.cause == Cause::Preempted);
    let (view, options) = match (finding.kind, &finding.detail) {
        (Kind::Deadlock, _) => ("top", "--by holder".into()),
        (_, Detail::Quota(_)) => ("top", "--by thread --reason throttled".into()),
        (_, Detail::Periodic(_)) => ("longest", format!("-t {tid} --reason cpu")),
        (_, Detail::Span) => ("path", format!("--span {}", span_id(catalog, thread, time))),
        (_, Detail::Busy) => {
            ("path", format!("-t {tid} --from {} --until {}", offset(time.start), offset(time.end)))
        }
        (Kind::Lock | Kind::Gil | Kind::Gc, _) if is_diffuse => {
            ("why", format!("--reason {}", finding.kind.name()))
        }
        (Kind::Disk, _) if is_diffuse => ("top", "--reason disk".into()),
        (Kind::Memory, _) if is_diffuse => ("top", "--reason memory,page-fault".into()),
        (Kind::CpuContention, _) if is_diffuse && is_preempted => {
            ("top", format!("--by preemptor -t {tid}"))
        }
        (kind, _) if is_diffuse && kind != Kind::CpuContention => ("path", format!("-t {tid}")),
        _ => {
            ("path", format!("-t {tid} --at {}", offset(Nanos(time.start.0.midpoint(time.end.0)))))
        }
    };
    format!("analyze {view} {inputs} {options}")
}

/// As they are typed in a shell.
pub fn inputs_text(inputs: &[Input]) -> String {
    let word = |input: &Input| match input {
        Input::Stdin => "-".into(),
        Input::Path(path) => {
            let path = path.to_string_lossy();
            let path = if path.starts_with('-') { format!("./{path}") } else { path.into_owned() };
            shlex::try_quote(&path).map_or(path.clone(), Into::into)
        }
    };
    inputs.iter().map(word).collect::<Vec<_>>().join(" ")
}
