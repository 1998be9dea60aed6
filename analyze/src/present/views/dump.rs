//! `dump`: the events as they are, before any timeline is built.

use std::fmt::Write as _;
use std::io::{self, Write};

use offtrace_format::{
    Event, EventKind, LastSeen, Nanos, Object, Origin, Pid, Ring, Sample, StackId, Waker, printable,
};

use crate::compute::events::{Entry, EventContext};
use crate::present::phrases::joined;
use crate::source::file::Damage;

pub fn write(entry: Entry, out: &mut dyn Write) -> io::Result<()> {
    match entry {
        Entry::Segment(header) => writeln!(
            out,
            "# segment {} of recording {} on {}; seconds, CPU, pid/tid, event",
            header.segment, header.recording, header.host
        ),
        Entry::Event(Event { time, cpu, tid, kind }, pid, context) => {
            let (dump, pid) = (Dump(context), pid.as_ref().map_or("-".into(), Pid::to_string));
            writeln!(
                out,
                "{} {cpu} {pid}/{tid} {}",
                dump.seconds(*time),
                printable(&dump.describe(kind))
            )
        }
        Entry::Anomaly(anomaly) => writeln!(out, "# anomaly {}: {}", anomaly.name, anomaly.count),
        Entry::Damage(Damage { offset, skipped_bytes, fault, .. }) => {
            writeln!(out, "# {skipped_bytes} bytes skipped at {offset}: {fault}")
        }
        Entry::End => writeln!(out, "# end"),
    }
}

struct Dump<'a>(EventContext<'a>);

impl Dump<'_> {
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
                    Waker::Timer => "timer".into(),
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
            EventKind::Holder(of) => {
                format!("holder {}={}", if of.is_process { "pid" } else { "tid" }, of.tid)
            }
            EventKind::LockName(of) => {
                format!("lock-name futex={:#x} symbol={:?}+{}", of.address, of.symbol, of.offset)
            }
            EventKind::Socket(of) => {
                let peer = of.peer.as_ref().map(|(pid, comm)| format!(" peer={pid} comm={comm:?}"));
                format!(
                    "socket inode={} protocol={:?} local={:?} remote={:?} server={}{}",
                    of.inode,
                    of.protocol,
                    of.local,
                    of.remote,
                    of.is_server,
                    peer.unwrap_or_default()
                )
            }
            EventKind::Ready(inode) => format!("ready inode={inode}"),
            EventKind::Throttled(of) => format!(
                "throttled since={} cgroup={:?} quota={} period={}",
                self.seconds(of.since),
                of.cgroup,
                of.quota,
                of.period
            ),
            EventKind::Rival(of) => {
                format!("rival since={} tid={}", self.seconds(of.since), of.tid)
            }
            EventKind::Mark(mark) => {
                format!("mark span={} {}", mark.span, if mark.is_end { "end" } else { "start" })
            }
            EventKind::MarksLost(of) => {
                format!("marks-lost until={} count={}", self.seconds(of.until), of.count)
            }
            EventKind::Trigger(of) => {
                format!("trigger {}={} since={}", of.kind.name(), of.limit, self.seconds(of.since))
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
        let origin = match sample.origin {
            Origin::SITE => " not-sampled",
            Origin::COMPLETED => " completed",
            Origin::NATIVE_ONLY => " native-only",
            _ => "",
        };
        text + origin + &self.stack(sample.stack, false)
    }

    fn stack(&self, id: Option<StackId>, is_running: bool) -> String {
        let stack = id.and_then(|id| self.0.stack_ids.get(id.0 as usize));
        let labels = stack.map(|&stack| self.0.stacks.labels(stack, is_running));
        labels.map(|labels| format!(" stack={}", joined(&labels, ";"))).unwrap_or_default()
    }

    fn seconds(&self, time: Nanos) -> String {
        let Nanos(offset) = time - self.0.origin;
        format!("{}.{:09}", offset / 1_000_000_000, offset % 1_000_000_000)
    }
}
