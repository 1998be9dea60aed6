//! `dump`: the events as they are, before any timeline is built.

use std::fmt::Write as _;
use std::io::Write;

use offtrace_format::{
    Chunk, Event, EventKind, LastSeen, Nanos, Object, Pid, RecordingId, Ring, Sample, StackId, Tid,
    Waker, printable,
};
use rustc_hash::FxHashMap;

use super::Outcome;
use crate::analysis::check_dictionary;
use crate::input::{Files, Piece, Pieces, Window};
use crate::symbolize::Stacks;
use crate::{Error, Filter, Query};

struct Dump<'a> {
    filter: &'a Filter,
    stacks: Stacks,
    /// The recording under way, and its start.
    origin: Option<(RecordingId, Nanos)>,
    pids: FxHashMap<Tid, Pid>,
    any_shown: bool,
    any_lost: bool,
}

pub fn write(query: &Query, out: &mut dyn Write) -> Result<Outcome, Error> {
    let stacks = Stacks::new(&query.stacks, &query.symbols, &query.progress)?;
    let (origin, pids, any_shown, any_lost) = Default::default();
    let mut dump = Dump { filter: &query.filter, stacks, origin, pids, any_shown, any_lost };
    let mut files = Files::default();
    for piece in Pieces::read(&query.inputs, Window::default(), &query.progress)? {
        let piece = piece?;
        if let Piece::Damage { damage, .. } = &piece {
            writeln!(
                out,
                "# {} bytes skipped at {}: {}",
                damage.skipped_bytes, damage.offset, damage.fault
            )?;
        }
        if let Some(chunk) = files.take_note(piece) {
            dump.chunk(*chunk, out)?;
        }
    }
    let Filter { pids, tids, from, until, .. } = &query.filter;
    let is_filtered = !pids.is_empty() || !tids.is_empty() || from.or(*until).is_some();
    if is_filtered && !dump.any_shown {
        return Err(Error::NoMatch(
            "no event matches the filters; `analyze threads` lists the ids".into(),
        ));
    }
    let mut warnings = files.warnings();
    warnings.extend(
        dump.any_lost.then(|| "events were lost; record with a larger --buffer-size".into()),
    );
    Ok(Outcome { warnings, is_whole: files.are_complete() && !dump.any_lost, ..Outcome::default() })
}

impl Dump<'_> {
    fn chunk(&mut self, chunk: Chunk, out: &mut dyn Write) -> Result<(), Error> {
        if let Some(header) = &chunk.header {
            self.origin = self
                .origin
                .filter(|&(id, _)| id == header.recording)
                .or(Some((header.recording, header.start)));
            self.pids.clear();
            let host = &header.host;
            writeln!(
                out,
                "# segment {} of recording {} on {host}; seconds, CPU, pid/tid, event",
                header.segment, header.recording
            )?;
        }
        self.stacks.absorb(chunk.definitions, chunk.header.is_some());
        check_dictionary(&self.stacks)?;
        for event in &chunk.events {
            self.event(event, out)?;
        }
        for anomaly in &chunk.anomalies {
            writeln!(out, "# anomaly {}: {}", anomaly.name, anomaly.count)?;
        }
        Ok(if chunk.closes_trace { writeln!(out, "# end") } else { Ok(()) }?)
    }

    fn event(&mut self, event: &Event, out: &mut dyn Write) -> std::io::Result<()> {
        let Event { time, cpu, tid, .. } = *event;
        match &event.kind {
            EventKind::Present(present) => drop(self.pids.insert(tid, present.pid)),
            EventKind::Fork(fork) => drop(self.pids.insert(tid, fork.pid)),
            EventKind::Loss(loss) => self.any_lost |= loss.ring == Ring::Timeline,
            _ => {}
        }
        let (pid, offset) = (self.pids.get(&tid), self.offset(time));
        let Filter { pids, tids, from, until, .. } = self.filter;
        let is_selected = (tids.is_empty() || tids.contains(&tid))
            && (pids.is_empty() || pid.is_some_and(|pid| pids.contains(pid)));
        if !is_selected || Some(offset) < *from || until.is_some_and(|until| offset >= until) {
            return Ok(());
        }
        self.any_shown = true;
        let pid = pid.map_or("-".into(), Pid::to_string);
        writeln!(
            out,
            "{} {cpu} {pid}/{tid} {}",
            self.seconds(time),
            printable(&self.describe(&event.kind))
        )
    }

    fn describe(&self, kind: &EventKind) -> String {
        match kind {
            EventKind::SwitchIn => "switch-in".into(),
            EventKind::SwitchOut(out) => {
                format!(
                    "switch-out{}{}",
                    if out.preempted { " preempted" } else { "" },
                    self.sample(out.sample)
                )
            }
            EventKind::Wakeup(wakeup) => {
                let by = match wakeup.waker {
                    Waker::Thread(tid) => tid.to_string(),
                    Waker::HardInterrupt => "interrupt".into(),
                    Waker::SoftInterrupt => "soft-interrupt".into(),
                    _ => "invisible".into(),
                };
                format!("wake-up by={by}{}", self.stack(wakeup.stack, false))
            }
            EventKind::CpuSample(sample) => {
                format!("cpu-sample period={}{}", sample.period, self.stack(sample.stack, true))
            }
            EventKind::Present(present) => {
                let last = match present.last {
                    LastSeen::SwitchIn(cpu) => format!("switch-in cpu={cpu}"),
                    LastSeen::SwitchOut(_, out) => self.describe(&EventKind::SwitchOut(out)),
                    LastSeen::Forked => "fork".into(),
                    LastSeen::Lost => "lost".into(),
                    _ => "nothing".into(),
                };
                format!("present comm={:?} last={last}{}", present.comm, self.sample(present.probe))
            }
            EventKind::Fork(fork) => {
                format!("fork parent={}/{} comm={:?}", fork.parent_pid, fork.parent_tid, fork.comm)
            }
            EventKind::Exit => "exit".into(),
            EventKind::Exec(exec) => format!("exec by={} comm={:?}", exec.former_tid, exec.comm),
            EventKind::Comm(comm) => format!("comm {comm:?}"),
            EventKind::Title(title) => format!("title {title:?}"),
            EventKind::Cgroup(cgroup) => format!("cgroup {cgroup:?}"),
            EventKind::Outsider(comm) => format!("outsider comm={comm:?}"),
            EventKind::Loss(loss) => {
                let ring = if loss.ring == Ring::Timeline { "timeline" } else { "stacks" };
                format!("loss ring={ring} count={} until={}", loss.count, self.seconds(loss.until))
            }
            EventKind::Probe(probe) => format!(
                "probe since={}{}",
                self.seconds(probe.since),
                self.sample(Some(probe.sample))
            ),
            EventKind::Descriptor(of) => {
                format!("descriptor fd={} target={:?}", of.number, of.target)
            }
            EventKind::Counter(of) => {
                format!(
                    "counter name={:?} value={} enabled={} running={}",
                    of.name, of.value, of.enabled, of.running
                )
            }
            _ => "unknown".into(),
        }
    }

    fn sample(&self, sample: Option<Sample>) -> String {
        let Some(sample) = sample else { return String::new() };
        let mut text = format!(
            " state={} period={} priority={}",
            sample.state, sample.period, sample.priority
        );
        let _ = sample.next.map(|next| write!(text, " next={next}"));
        let _ = match sample.object {
            Some(Object::Futex(address)) => write!(text, " futex={address:#x}"),
            Some(Object::Descriptor(number)) => write!(text, " fd={number}"),
            _ => Ok(()),
        };
        text + &self.stack(sample.stack, false)
    }

    fn stack(&self, id: Option<StackId>, is_running: bool) -> String {
        let Some(&stack) = id.and_then(|id| self.stacks.of_segment().get(id.0 as usize)) else {
            return String::new();
        };
        let labels = self.stacks.labels(stack, is_running);
        let frames: Vec<_> =
            labels.iter().map(|label| crate::render::folded::frame(&label.text)).collect();
        format!(" stack={}", frames.join(";"))
    }

    fn offset(&self, time: Nanos) -> Nanos {
        time - self.origin.map_or(Nanos::ZERO, |(_, start)| start)
    }

    fn seconds(&self, time: Nanos) -> String {
        let Nanos(offset) = self.offset(time);
        format!("{}.{:09}", offset / 1_000_000_000, offset % 1_000_000_000)
    }
}
