//! Hands each event of a segment to the thread that it concerns.

use offtrace_format::{
    self as format, Chunk, Cpu, Event, EventKind, LastSeen, Loss, Nanos, Origin, Pid, Present,
    Ring, Sample, SocketAction, SocketCall, StackId, State, Throttled, Tid, Waker, Wakeup,
};

use super::clues::{BlockerClue, Clue, Owner, Quota, RivalRun, SocketEvent, TaskSample, Throttle};
use super::machine::{Detail, OpenWait, Phase, Step, Wake};
use super::output::{Arrival, Change, CpuSample, Ingested, Introduction};
use super::slice::{Actor, Address, Cause, Evidence, Object, Site};
use super::threads::{ThreadTracker, add_outsider};
use crate::base::error::Error;
use crate::base::ids::{Position, StackIx};
use crate::base::interval::Interval;
use crate::base::limits;
use crate::source::plan::is_blocked_since;

const NORMAL_PRIORITY: i32 = 120;

pub struct Dispatcher {
    out: Ingested,
    threads: ThreadTracker,
    window: Interval,
    /// Until then, some CPU's records are missing.
    lost_until: Nanos,
    is_opening: bool,
    /// Only names are wanted.
    skips_switches: bool,
    /// The prologues whose restated waits may name a thread that the opening has yet to list.
    unresolved: Vec<(usize, Present)>,
}

impl Dispatcher {
    /// `out` is empty, but for the segment's start.
    pub fn new(out: Ingested, window: Interval, skips_switches: bool) -> Self {
        let threads = ThreadTracker::default();
        Self {
            out,
            threads,
            window,
            lost_until: Nanos::ZERO,
            is_opening: true,
            skips_switches,
            unresolved: Vec::new(),
        }
    }

    /// Takes a chunk's events, or the next few of them.
    pub fn feed_events(&mut self, Chunk { events, .. }: &Chunk) {
        let start = self.out.time.start;
        let (opening, rest) = events.split_at(events.partition_point(|event| event.time <= start));
        self.handle_all(opening);
        if !rest.is_empty() {
            self.end_opening();
        }
        self.handle_all(rest);
    }

    /// Takes the rest of a chunk whose events have been fed.
    pub fn feed_chunk(&mut self, mut chunk: Chunk) -> Result<(), Error> {
        if chunk.end > self.out.time.start {
            self.end_opening();
        }
        let out = &mut self.out;
        out.counts.format_version = out.counts.format_version.max(chunk.format_version);
        out.counts.segments += u64::from(chunk.header.is_some());
        chunk.anomalies.into_iter().for_each(|of| out.counts.add_anomaly(of.name, of.count));
        out.dictionary.append(&mut chunk.definitions);
        (out.time.end, out.closes_trace) = (chunk.end, chunk.closes_trace);
        limits::check_threads(out.thread_count)?;
        limits::check_names(out.text_bytes)
    }

    fn end_opening(&mut self) {
        if std::mem::take(&mut self.is_opening) {
            self.resolve_opening();
            self.out.add_change(Change::Opened);
        }
    }

    pub fn finish(mut self) -> Ingested {
        self.resolve_opening();
        self.threads.finish(&mut self.out);
        self.out
    }

    fn resolve_opening(&mut self) {
        for (prologue, present) in std::mem::take(&mut self.unresolved) {
            self.out.seams.prologues[prologue].phase = self.phase(&present);
        }
    }

    #[inline(never)]
    fn handle_all(&mut self, events: &[Event]) {
        if self.skips_switches {
            return events
                .iter()
                .filter(|event| !is_scheduling(&event.kind))
                .for_each(|event| self.handle_rare(event));
        }
        for event in events {
            let Event { time, cpu, tid, .. } = *event;
            match &event.kind {
                EventKind::SwitchIn => {
                    self.threads.step(tid, time, Step::SwitchIn(cpu), &mut self.out)
                }
                EventKind::SwitchOut(switch) => {
                    let counts = &mut self.out.counts;
                    counts.switches += 1;
                    counts.sampled_switches +=
                        u64::from(switch.sample.is_some_and(|of| !is_site_only(&of)));
                    counts.native_only_switches +=
                        u64::from(switch.sample.is_some_and(|of| of.origin == Origin::NATIVE_ONLY));
                    counts.rate_limited_samples +=
                        u64::from(switch.sample.is_some_and(|sample| sample.period > 1));
                    let site = switch.site.map(Site::new);
                    let detail = switch.sample.map(|of| Detail { site, ..self.detail(&of) });
                    if switch.preempted
                        && switch.sample.is_some_and(|of| of.priority > NORMAL_PRIORITY)
                    {
                        self.out.niced.extend(self.threads.thread(tid));
                    }
                    let step = Step::SwitchOut { cpu, preempted: switch.preempted, detail };
                    self.threads.step(tid, time, step, &mut self.out);
                    if time < self.lost_until {
                        // Its next switch-in may be among the lost records.
                        self.threads.step(tid, time, Step::Edge, &mut self.out);
                    }
                }
                EventKind::Wakeup(wakeup) => {
                    self.out.counts.wakeups += 1;
                    let wake = self.wake(time, wakeup);
                    self.threads.step(tid, time, Step::Woken(wake), &mut self.out);
                }
                EventKind::SocketCall(call) => self.add_socket_call(time, tid, call),
                _ => self.handle_rare(event),
            }
        }
    }

    #[inline]
    fn add_socket_call(
        &mut self,
        time: Nanos,
        tid: Tid,
        &SocketCall { inode, action }: &SocketCall,
    ) {
        use SocketAction as A;
        let counts = &mut self.out.counts;
        match action {
            A::Sent(_)
            | A::Received(_)
            | A::Accepted
            | A::Connected(_)
            | A::Closed
            | A::Failed(_) => counts.socket_calls += 1,
            A::UnseenSent(bytes) | A::UnseenReceived(bytes) => {
                counts.note("unseen_socket_bytes", bytes.into())
            }
            A::Arrived(_) | A::SendsFrom(_) | A::ReceivesFrom(_) | A::Listens | A::OtherEnd(_) => {}
        }
        if self.out.keeps_socket_events {
            let event = |thread| SocketEvent { time, thread, inode, action };
            self.out.clues.socket_events.extend(self.threads.thread(tid).map(event));
        }
    }

    #[inline(never)]
    fn handle_rare(&mut self, event: &Event) {
        let Event { time, cpu, tid, .. } = *event;
        let (is_lost, leader) = (time < self.lost_until, Pid(tid.0));
        match &event.kind {
            EventKind::Present(present)
                if self.threads.first_seen(tid) != Some(present.first_seen) =>
            {
                let phase = if is_lost { Phase::Unknown } else { self.phase(present) };
                let Present { pid, parent, first_seen, .. } = **present;
                let how =
                    if self.is_opening { Introduction::Restated } else { Introduction::Found };
                let arrival = Arrival {
                    time,
                    pid,
                    tid,
                    parent,
                    creator: None,
                    first_seen,
                    comm: present.comm.clone(),
                    how,
                };
                if self.is_opening && matches!(phase, Phase::Waiting(_) | Phase::Unseen { .. }) {
                    self.unresolved.push((self.out.seams.prologues.len(), (**present).clone()));
                }
                let is_waiting = is_blocked_since(present, self.window.end);
                self.threads.add(arrival, phase, is_waiting, &mut self.out);
            }
            EventKind::Fork(fork) => {
                let queued = Phase::Waiting(OpenWait::new(Some(time), Cause::Queued, None));
                let parent = (fork.parent_pid.0 != 0).then_some(fork.parent_pid);
                let (pid, comm, how) = (fork.pid, fork.comm.clone(), Introduction::Forked);
                let creator = self.threads.thread(fork.parent_tid);
                let arrival =
                    Arrival { time, pid, tid, parent, creator, first_seen: time, comm, how };
                let phase = if is_lost { Phase::Unknown } else { queued };
                self.threads.add(arrival, phase, false, &mut self.out);
            }
            EventKind::Exec(exec) => self.threads.exec(tid, exec, time, cpu, &mut self.out),
            EventKind::Exit => self.threads.exit(tid, time, &mut self.out),
            EventKind::Comm(comm) => self.threads.rename(tid, comm, &mut self.out),
            EventKind::Title(title) => self.out.add_change(Change::Title(leader, title.clone())),
            EventKind::Cgroup(cgroup) => {
                self.out.add_change(Change::Cgroup(leader, cgroup.clone()))
            }
            EventKind::Descriptor(reading) => {
                self.out.add_change(Change::Descriptor(leader, time, (**reading).clone()));
            }
            EventKind::Outsider(comm) => drop(add_outsider(tid, Some(comm.clone()), &mut self.out)),
            EventKind::Loss(loss) => self.lose(time, cpu, loss),
            EventKind::Probe(probe) if probe.sample.origin == Origin::RESUMED => {
                self.threads.step(
                    tid,
                    time,
                    Step::Resumed(position(probe.sample.stack)),
                    &mut self.out,
                );
            }
            EventKind::Probe(probe)
                if (probe.sample.origin, probe.sample.state)
                    == (Origin::COMPLETED, State::RUNNABLE) =>
            {
                let seen = self.threads.thread(tid).zip(position(probe.sample.stack));
                self.out.clues.running.extend(seen.map(|(thread, fact)| Clue {
                    thread,
                    time,
                    fact,
                }));
            }
            EventKind::Probe(probe) if probe.since >= self.lost_until => {
                let step = Step::Probed { since: probe.since, detail: self.detail(&probe.sample) };
                self.threads.step(tid, time, step, &mut self.out);
            }
            EventKind::CpuSample(sample) => {
                self.out.counts.cpu_samples += 1;
                if !is_lost {
                    self.threads.step(tid, time, Step::SeenRunning(cpu), &mut self.out);
                }
                let (period, stack) = (sample.period, position(sample.stack));
                let sample = |thread| CpuSample { thread, time, period, stack };
                let thread = self.threads.thread(tid);
                self.out.cpu_samples.extend(thread.map(sample));
                self.out.clues.running.extend(thread.zip(stack).map(|(thread, fact)| Clue {
                    thread,
                    time,
                    fact,
                }));
            }
            // A reading tells the growth up to its time, so the window's end is the closed one.
            EventKind::Counter(counter) if time > self.window.start && time <= self.window.end => {
                let actor = self.threads.actor(tid, &mut self.out);
                self.out.text_bytes += counter.name.as_bytes().len();
                self.out.counters.push((actor, (**counter).clone()));
            }
            EventKind::LockName(name) => {
                self.out.add_change(Change::LockName(leader, (**name).clone()));
            }
            EventKind::Socket(socket) => self.out.add_change(Change::Socket(time, socket.clone())),
            EventKind::MarksLost(loss) => {
                self.out.counts.note("lost_marks", loss.count.max(1));
                self.out.clues.lost_marks.push(Interval { start: time, end: loss.until });
            }
            EventKind::Trigger(trigger) => {
                self.out.trigger = Some((self.threads.actor(tid, &mut self.out), **trigger));
            }
            &EventKind::ExitStatus(status) => self.out.exit_status = Some(status),
            EventKind::Signal(signal) => {
                self.out.add_change(Change::Signal(leader, time, signal.clone()))
            }
            &EventKind::Ending(status) => self.out.add_change(Change::Ending(leader, status)),
            EventKind::Blockers(reading) => {
                let mut actor = |tid| self.threads.actor(tid, &mut self.out);
                let (waiter, actors) =
                    (actor(tid), reading.parties.iter().map(|party| actor(party.tid)).collect());
                self.out.clues.blockers.push(BlockerClue {
                    waiter,
                    time,
                    reading: reading.clone(),
                    actors,
                });
            }
            EventKind::Container(found) => {
                self.out.add_change(Change::Container(leader, found.clone()))
            }
            &EventKind::InnerPid(inner) => {
                self.out.add_change(Change::InnerPid { pid: leader, inner })
            }
            EventKind::FileDevice(found) => self.out.add_change(Change::FileDevice(found.clone())),
            EventKind::DiskLoad(load) => self.out.clues.loads.disks.push((time, (**load).clone())),
            EventKind::HostLoad(load) => self.out.clues.loads.host.push((time, (**load).clone())),
            EventKind::IoLimit(limit) => {
                self.out.clues.loads.io_limits.push((time, (leader, (**limit).clone())))
            }
            EventKind::MemoryLimit(limit) => {
                self.out.clues.loads.memory_limits.push((time, (leader, (**limit).clone())))
            }
            EventKind::ListenOverflow(seen) => {
                self.out.clues.loads.listen_overflows.push((time, (**seen).clone()))
            }
            _ => self.handle_clue(event),
        }
    }

    fn handle_clue(&mut self, event: &Event) {
        let Event { time, cpu, tid, .. } = *event;
        let Some(thread) = self.threads.thread(tid) else { return };
        match &event.kind {
            EventKind::Holder(holder) => {
                let actor = self.threads.actor(holder.tid, &mut self.out);
                let fact = Owner { actor, is_process: holder.is_process };
                self.out.clues.owners.push(Clue { thread, time, fact });
            }
            &EventKind::Ready(fact) => self.out.clues.ready.push(Clue { thread, time, fact }),
            EventKind::KernelLock(lock) => {
                self.out.clues.kernel_locks.push(Clue { thread, time, fact: (**lock).clone() })
            }
            EventKind::TcpDelay(delay) => {
                self.out.clues.tcp_delays.push(Clue { thread, time, fact: (**delay).clone() })
            }
            EventKind::Tasks(tasks) => {
                let stacks = tasks
                    .groups
                    .iter()
                    .map(|group| [Some(group.stack), group.holder].map(position))
                    .collect();
                self.out.counts.task_samples += 1;
                self.out.clues.tasks.push(Clue {
                    thread,
                    time,
                    fact: TaskSample { tasks: tasks.clone(), stacks },
                });
            }
            &EventKind::Mark(fact) => self.out.clues.marks.push(Clue { thread, time, fact }),
            EventKind::Throttled(throttled) => {
                let Throttled { since, cgroup, quota, period } = (**throttled).clone();
                self.threads.step(tid, time, Step::Throttled(since), &mut self.out);
                self.out.text_bytes += cgroup.as_bytes().len();
                let fact =
                    Throttle { since, cpu, quota: Quota { cgroup, allowance: quota, period } };
                self.out.clues.throttles.push(Clue { thread, time, fact });
            }
            EventKind::Rival(rival) => {
                let actor = self.threads.actor(rival.tid, &mut self.out);
                let time = Interval { start: rival.since, end: time };
                self.out.clues.rivals.push(RivalRun { actor, time, cpu });
            }
            _ => {}
        }
    }

    fn lose(&mut self, time: Nanos, cpu: Cpu, loss: &Loss) {
        let counts = &mut self.out.counts;
        let count = match loss.ring {
            Ring::Timeline => &mut counts.lost_timeline_events,
            Ring::Stacks => &mut counts.lost_samples,
            Ring::Sockets => &mut counts.lost_socket_events,
        };
        *count = count.saturating_add(loss.count);
        if loss.ring != Ring::Stacks {
            self.out.clues.lost_socket_events.push(Interval { start: time, end: loss.until });
        }
        if loss.ring == Ring::Timeline && loss.until > time {
            counts.has_loss_in_window |= time < self.window.end && loss.until > self.window.start;
            self.lost_until = self.lost_until.max(loss.until);
            self.out.clues.lost_marks.push(Interval { start: time, end: loss.until });
            self.threads.lose(cpu, time, &mut self.out);
        }
    }

    fn phase(&mut self, present: &Present) -> Phase {
        let probe = present.probe.map(|sample| self.detail(&sample));
        let wake = present.wakeup.map(|(time, wakeup)| match wakeup.waker {
            // The waker has ended, and its tid has passed on.
            Waker::Thread(tid) if self.threads.first_seen(tid).is_some_and(|seen| seen > time) => {
                Wake { by: add_outsider(tid, None, &mut self.out), ..self.wake(time, &wakeup) }
            }
            _ => self.wake(time, &wakeup),
        });
        match present.last {
            LastSeen::Nothing => Phase::Unseen { probe, wake },
            LastSeen::Lost if probe.is_some() => Phase::Unseen { probe, wake },
            LastSeen::Forked => Phase::Waiting(OpenWait::new(None, Cause::Queued, None)),
            LastSeen::SwitchIn(cpu) => Phase::Running { cpu, wake: None },
            LastSeen::SwitchOut(time, switch) => {
                let sampled = switch.sample.map(|sample| self.detail(&sample));
                let asleep = probe.filter(|probe| probe.state != State::RUNNABLE);
                let both = sampled.zip(asleep).map(|(sampled, probe)| sampled.or_probed(probe));
                let detail = both.or(sampled).or(asleep);
                let mut wait = OpenWait::after_switch(time, switch.preempted, detail);
                if let Some(probe) = asleep {
                    wait.freeze.observe(self.out.time.start, sampled, probe.state);
                }
                Phase::Waiting(OpenWait { wake, ..wait })
            }
            _ => Phase::Unknown,
        }
    }

    #[inline(always)]
    fn detail(&mut self, sample: &Sample) -> Detail {
        let needs_donor = is_site_only(sample) || sample.origin == Origin::NATIVE_ONLY;
        let preemptor = sample.next.filter(|_| sample.state == State::RUNNABLE);
        Detail {
            state: sample.state,
            stack: position(sample.stack),
            period: sample.period.try_into().unwrap_or(u8::MAX),
            site: needs_donor.then_some(Site::UNKNOWN),
            is_completed: sample.origin == Origin::COMPLETED,
            is_unchecked: sample.origin == Origin::UNCHECKED,
            evidence: if matches!(sample.origin, Origin::PROC | Origin::COMPLETED) {
                Evidence::Probed
            } else if needs_donor {
                Evidence::None
            } else {
                Evidence::Sampled
            },
            object: match sample.object {
                Some(format::Object::Futex(address)) => Some(Object::Futex(Address::new(address))),
                Some(format::Object::Descriptor(number)) => Some(Object::Descriptor(number)),
                _ => None,
            },
            preemptor: preemptor.map(|tid| self.threads.actor(tid, &mut self.out)),
        }
    }

    #[inline(always)]
    fn wake(&mut self, time: Nanos, wakeup: &Wakeup) -> Wake {
        let by = match wakeup.waker {
            Waker::Thread(tid) => self.threads.actor(tid, &mut self.out),
            Waker::HardInterrupt => Actor::HardInterrupt,
            Waker::Timer => Actor::Timer,
            Waker::SoftInterrupt => Actor::SoftInterrupt,
            _ => Actor::Invisible,
        };
        Wake { time, by, stack: position(wakeup.stack) }
    }
}

/// The switch was not sampled, and its site has shown several stacks or none yet.
#[inline]
fn is_site_only(sample: &Sample) -> bool {
    sample.origin == Origin::SITE && sample.stack.is_none()
}

#[inline]
fn is_scheduling(kind: &EventKind) -> bool {
    use EventKind as K;
    matches!(
        kind,
        K::SwitchIn | K::SwitchOut(_) | K::Wakeup(_) | K::Ready(_) | K::SocketCall(_) | K::Mark(_)
    )
}

#[inline]
fn position(id: Option<StackId>) -> Option<StackIx> {
    id.map(|id| StackIx::new(id.0 as usize))
}
