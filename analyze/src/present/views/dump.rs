//! `dump`: the events as they are, before any timeline is built.

use std::fmt::Write as _;
use std::io::{self, Write};

use offtrace_format::{
    Blockers, Event, EventKind, ExitStatus, KernelLock, LastSeen, Nanos, Object, Origin, Pid, Ring,
    Sample, Sender, SocketAction, SocketCall, StackId, State, Waker, printable,
};

use crate::compute::tables::events::{Entry, EventContext};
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

fn socket_call(&SocketCall { inode, action }: &SocketCall) -> String {
    let (name, value) = match action {
        SocketAction::Sent(bytes) => ("send", format!(" bytes={bytes}")),
        SocketAction::Received(bytes) => ("receive", format!(" bytes={bytes}")),
        SocketAction::Arrived(Nanos::ZERO) => ("arrival", String::new()),
        SocketAction::Arrived(ago) => ("arrival", format!(" ago={ago}")),
        SocketAction::Accepted => ("accept", String::new()),
        SocketAction::Connected(errno) => ("connect", format!(" errno={errno}")),
        SocketAction::Closed => ("close", String::new()),
        SocketAction::Failed(errno) => ("socket-error", format!(" errno={errno}")),
        SocketAction::UnseenSent(bytes) => ("unseen-send", format!(" bytes={bytes}")),
        SocketAction::UnseenReceived(bytes) => ("unseen-receive", format!(" bytes={bytes}")),
        SocketAction::SendsFrom(sequence) => ("sends-from", format!(" sequence={sequence}")),
        SocketAction::ReceivesFrom(sequence) => ("receives-from", format!(" sequence={sequence}")),
        SocketAction::Listens => ("listens", String::new()),
        SocketAction::OtherEnd(other) => ("other-end", format!(" other={other}")),
    };
    format!("{name} inode={inode}{value}")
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
                let ring = match loss.ring {
                    Ring::Timeline => "timeline",
                    Ring::Stacks => "stacks",
                    Ring::Sockets => "sockets",
                };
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
            EventKind::SocketCall(call) => socket_call(call),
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
            &EventKind::ExitStatus(status) => format!("exit-status {}", exit_status(status)),
            &EventKind::Ending(status) => format!("ending {}", exit_status(status)),
            EventKind::Signal(signal) => match &signal.sender {
                Sender::Kernel => format!("signal number={} from=kernel", signal.number),
                Sender::OomKiller => format!("signal number={} from=oom-killer", signal.number),
                Sender::Process { pid, comm, .. } => {
                    format!("signal number={} from={pid} comm={comm:?}", signal.number)
                }
            },
            EventKind::Blockers(found) => self.blockers(found),
            EventKind::TcpDelay(of) => format!(
                "tcp-delay inode={} since={} held_until={} sent={} retransmits={} out_of_order={} window_limited={} min_rtt={} connecting={} nagle={}",
                of.inode,
                self.seconds(of.since),
                self.seconds(of.held_until),
                of.sent_bytes,
                of.retransmits,
                of.out_of_order,
                of.window_limited,
                of.min_rtt,
                of.is_connecting,
                of.has_nagle
            ),
            EventKind::ListenOverflow(of) => format!(
                "listen-overflow address={:?} backlog={} drops={}",
                of.address, of.backlog, of.drops
            ),
            EventKind::KernelLock(lock) => match &**lock {
                KernelLock::AddressSpace => "kernel-lock mmap_lock".into(),
                KernelLock::Inode(name) => format!("kernel-lock inode={name:?}"),
                KernelLock::Other(symbol) => format!("kernel-lock symbol={symbol:?}"),
            },
            EventKind::FileDevice(of) => {
                format!("file-device path={:?} device={:?}", of.path, of.device)
            }
            EventKind::DiskLoad(of) => format!(
                "disk-load since={} device={:?} requests={} bytes={} request_time={} busy={}{}",
                self.seconds(of.since),
                of.device,
                of.requests,
                of.bytes,
                of.request_time,
                of.busy,
                of.top_user
                    .as_ref()
                    .map(|user| format!(
                        " user={} comm={:?} child={:?} user_bytes={}",
                        user.pid,
                        user.comm,
                        user.child.clone().unwrap_or_default(),
                        user.bytes
                    ))
                    .unwrap_or_default()
            ),
            EventKind::IoLimit(of) => format!(
                "io-limit since={} cgroup={:?} device={:?} writes={} bytes={} per_second={} used={}",
                self.seconds(of.since),
                of.cgroup,
                of.device,
                of.is_for_writes,
                of.is_in_bytes,
                of.per_second,
                of.used
            ),
            EventKind::MemoryLimit(of) => format!(
                "memory-limit since={} cgroup={:?} limit={} hits={} refaulted={}",
                self.seconds(of.since),
                of.cgroup,
                of.limit_bytes,
                of.hits,
                of.refaulted_bytes
            ),
            EventKind::HostLoad(of) => format!(
                "host-load since={} cpu_time={} stolen={} scanned={} refaulted={} swapped_in={} compactions={}",
                self.seconds(of.since),
                of.cpu_time,
                of.stolen,
                of.scanned_bytes,
                of.refaulted_bytes,
                of.swapped_in_bytes,
                of.compactions
            ),
            EventKind::Tasks(of) => {
                let count: u64 = of.groups.iter().map(|group| u64::from(group.count)).sum();
                format!(
                    "tasks since={} runtime={:?} groups={} tasks={count}",
                    self.seconds(of.since),
                    of.runtime,
                    of.groups.len()
                )
            }
            EventKind::InnerPid(pid) => format!("inner_pid {pid}"),
            EventKind::Container(of) => {
                format!("container name={:?} pod={:?} id={:?}", of.name, of.pod, of.id)
            }
        }
    }

    fn blockers(&self, found: &Blockers) -> String {
        let (since, relation) = (self.seconds(found.since), found.relation.name());
        let mut text =
            format!("blockers since={since} relation={relation} object={:?}", found.object);
        let flag = |is_set, name| if is_set { name } else { "" };
        for party in &found.parties {
            let _ = write!(text, " {}={}", if party.is_process { "pid" } else { "tid" }, party.tid);
            text.extend([flag(party.is_heir, ",heir"), flag(party.is_gone, ",gone")]);
        }
        text.extend([
            flag(found.is_exclusive, " exclusive"),
            flag(!found.is_complete, " incomplete"),
        ]);
        let _ = found
            .sighting
            .as_ref()
            .map(|of| write!(text, " state={} function={:?}", State(of.state), of.function));
        text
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
            Origin::UNCHECKED => " not-sampled unchecked",
            Origin::RESUMED => " resumed",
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

fn exit_status(status: ExitStatus) -> String {
    match status {
        ExitStatus::Code(code) => format!("code={code}"),
        ExitStatus::Signal(signal) => format!("signal={signal}"),
    }
}
