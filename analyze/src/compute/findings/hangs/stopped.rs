//! A process was stopped. That is one finding, however many threads it has, and names who sent the signal.

use offtrace_format::{Nanos, Sender};

use crate::base::words::counted;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::names;
use crate::compute::findings::finding::{Detail, Finding, Words};
use crate::ingest::slice::Actor;
use crate::stacks::classify::reasons::ReasonIx;

pub fn is_stopped(analysis: &Analysis, finding: &Finding) -> bool {
    finding.place.is_some_and(|link| analysis.reason(link.kind) == ReasonIx::STOPPED)
}

/// One for which the trace has no signal is left as it is.
pub fn explain(analysis: &Analysis, mut finding: Finding) -> Finding {
    if let Detail::Worded(words) = &mut finding.detail {
        words.in_callee = words.in_callee.take().map(|callee| explain(analysis, callee));
    }
    let (catalog, Some(link)) =
        (analysis.catalog, finding.place.filter(|_| is_stopped(analysis, &finding)))
    else {
        return finding;
    };
    let (at, time) = (catalog.threads[link.thread].process, finding.longest.time);
    let sent = catalog
        .signals
        .get(&at)
        .and_then(|signals| signals.stop_at(Nanos(time.start.0.midpoint(time.end.0))));
    let Some(sent) = sent else { return finding };
    let (process, recording) = (names::process(catalog, at), catalog.recording_of(link.thread));
    let goes_on = if time.end >= recording.analyzed().end { "at least " } else { "" };
    let times = if finding.count > finding.victims.len() as u64 { " in all" } else { "" };
    let is_by_terminal = sent.signal.sender == Sender::Kernel;
    let sender = match &sent.signal.sender {
        Sender::Process { pid, .. } => {
            let recorded = catalog.find_process(catalog.processes[at].recording, *pid);
            let outsider = || {
                catalog
                    .find_outsider(catalog.processes[at].recording, pid.leader())
                    .map(Actor::Outsider)
            };
            recorded.map(|sender| Actor::Thread(sender.leader)).or_else(outsider)
        }
        _ => None,
    };
    let words = Words {
        fact: Some(format!("{process} was stopped for {goes_on}{}{times}, with {}", finding.cost, counted(finding.victims.len(), "thread"))),
        cause: format!("{} was stopped at {} by {}", catalog.process_name(&catalog.processes[at]).to_utf8(), recording.since_start(sent.time), names::signal(&sent.signal)),
        advice: match is_by_terminal {
            true => "bring it to the foreground with `fg`, or start it with its input and output away from the terminal",
            false => "keep that program from stopping it; `kill -CONT` lets it go on",
        }
        .into(),
        culprit: sender,
        ..Words::default()
    };
    Finding { explanations: Vec::new(), ..finding }.saying(words)
}

#[cfg(test)]
mod tests {
    use crate::drawing::slow_findings;

    #[test]
    fn a_stopped_process_is_one_finding_that_names_the_sender() {
        slow_findings(
            "redis         ##TTTT##ss  signal 19 2 backup
             redis/io      ssTTTTssss
             redis/expire  ##TTTT##ss",
        )
        .first_is("stall", "by SIGSTOP from backup (pid 99)")
        .are_only(1);
    }
}
