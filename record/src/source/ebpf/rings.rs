//! Reads the programs' events from each CPU's rings.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::Ordering;

use offtrace_format::{Cpu, Nanos, Pid, Ring, Sender, Signal, State, Text, Tid, Waker};

use super::command_lines::CommandLineRing;
use super::layout::{CpuState, Event, NoteSlot, Shared, flag, kind, operand};
use super::memory::MappedArray;
use super::notes;
use super::rarities::RarityRing;
use super::settings::interval_ns;
use super::sockets::DescriptionRing;
use crate::base::host::clock;
use crate::base::raw::{
    Body, Departure, FileId, GlobalTid, Hold, InnerTid, Operand, Owner, Predecessor, RawWaker,
    ShortComm, SiteKey, Stamp,
};
use crate::source::collector::Collector;

/// What `sched_switch` reports for a preemption.
const RAW_PREEMPTED: u32 = 0x100;

#[derive(Clone, Copy)]
struct Progress {
    ring: Ring,
    /// The ring is known to be whole up to here.
    whole_until: Nanos,
    /// How many dropped events have been reported.
    dropped: u32,
}

/// The rings that all CPUs share, for larger and rarer records.
pub struct RecordRings {
    pub descriptions: DescriptionRing,
    pub command_lines: CommandLineRing,
    pub rarities: RarityRing,
}

pub struct EventRings {
    shared: MappedArray<Shared>,
    cpus: MappedArray<CpuState>,
    slots: MappedArray<UnsafeCell<Event>>,
    notes: MappedArray<NoteSlot>,
    records: RecordRings,
    /// Of each CPU's events, and of its notes.
    progress: Vec<[Progress; 2]>,
}

impl EventRings {
    pub(super) fn new(
        shared: MappedArray<Shared>,
        cpus: MappedArray<CpuState>,
        slots: MappedArray<UnsafeCell<Event>>,
        notes: MappedArray<NoteSlot>,
        records: RecordRings,
    ) -> Self {
        let start = |ring| Progress { ring, whole_until: clock::now(), dropped: 0 };
        let progress = vec![[Ring::Timeline, Ring::Sockets].map(start); cpus.len()];
        Self { shared, cpus, slots, notes, records, progress }
    }

    /// Above this many switches a second on one CPU, its mixed sites are sampled.
    pub fn set_busy_rate(&self, per_second: u32) {
        self.shared[0].switch_interval_ns.store(interval_ns(per_second), Ordering::Relaxed);
    }

    /// Returns how many events were switch-outs, and whether a ring was more than an eighth full.
    pub fn drain(&mut self, collector: &mut Collector) -> (u32, bool) {
        let (mut switches, mut is_filling) = (0, false);
        let rings = self.slots.chunks(self.slots.len() / self.cpus.len());
        let rings = rings.zip(self.notes.chunks(self.notes.len() / self.cpus.len()));
        for (cpu, ((state, (events, notes)), [of_events, of_notes])) in
            (0..).map(Cpu).zip(self.cpus.iter().zip(rings).zip(&mut self.progress))
        {
            let (head, tail) =
                (state.head.load(Ordering::Acquire), state.tail.load(Ordering::Relaxed));
            switches += of_events.read_events(events, tail..head, cpu, collector);
            state.tail.store(head, Ordering::Release);
            of_events.note_drops(cpu, state.dropped.load(Ordering::Acquire), collector);

            let note_tail = state.note_tail.load(Ordering::Relaxed);
            let note_head = of_notes.read_notes(notes, note_tail, cpu, collector);
            let dropped = state.notes_dropped.load(Ordering::Acquire);
            state.note_tail.store(note_head, Ordering::Release);
            of_notes.note_drops(cpu, dropped, collector);
            is_filling |= (head - tail).max(note_head - note_tail) > events.len() as u64 / 8;
        }
        self.records.descriptions.drain(collector);
        self.records.command_lines.drain(collector);
        self.records.rarities.drain(collector);
        (switches, is_filling)
    }
}

impl Progress {
    /// Returns how many were switch-outs.
    fn read_events(
        &mut self,
        ring: &[UnsafeCell<Event>],
        positions: Range<u64>,
        cpu: Cpu,
        collector: &mut Collector,
    ) -> u32 {
        let (mut switches, mut without_room) = (0, 0);
        for position in positions {
            // SAFETY: the programs write no slot between the tail and the head.
            let event = unsafe { &*ring[position as usize & (ring.len() - 1)].get() };
            switches += u32::from(event.flags & flag::LEAVES != 0);
            if without_room > 0 || !collector.has_room() {
                decode(event, cpu, |_, _| without_room += 1);
                continue;
            }
            self.note_drops(cpu, event.dropped, collector);
            self.whole_until = self.whole_until.max(Nanos(event.time));
            decode(event, cpu, |stamp, body| collector.push(stamp, body));
        }
        self.lose(cpu, without_room, collector);
        switches
    }

    /// Returns the position after the last one.
    fn read_notes(
        &mut self,
        ring: &[NoteSlot],
        mut position: u64,
        cpu: Cpu,
        collector: &mut Collector,
    ) -> u64 {
        let mut without_room = 0;
        while let Some((stamp, body)) = notes::read(ring, position, cpu) {
            position += 1;
            if collector.has_room() {
                self.whole_until = stamp.time;
                collector.push(stamp, body);
            } else {
                without_room += 1;
            }
        }
        self.lose(cpu, without_room, collector);
        position
    }

    /// `total` is the CPU's count of what this ring has dropped.
    #[inline]
    fn note_drops(&mut self, cpu: Cpu, total: u32, collector: &mut Collector) {
        let count = total.wrapping_sub(self.dropped);
        if count.cast_signed() > 0 {
            self.dropped = total;
            self.lose(cpu, count.into(), collector);
        }
    }

    fn lose(&mut self, cpu: Cpu, count: u64, collector: &mut Collector) {
        if count > 0 {
            let since = std::mem::replace(&mut self.whole_until, clock::now());
            collector.lose(cpu, self.ring, since..self.whole_until, count);
        }
    }
}

#[inline(always)]
fn decode(event: &Event, cpu: Cpu, mut push: impl FnMut(Stamp, Body)) {
    let stamp = Stamp { time: Nanos(event.time), cpu, pid: Pid(event.pid), tid: Tid(event.tid) };
    let other = Stamp { pid: Pid(event.other_pid), tid: Tid(event.other_tid), ..stamp };
    let has = |flag| event.flags & flag != 0;
    match event.kind {
        kind::SWITCH => {
            if has(flag::LEAVES) {
                let (preempted, departure) = (has(flag::PREEMPTED), Some(departure(event)));
                push(stamp, Body::SwitchOut { preempted, departure });
                if event.operand == operand::POLL {
                    push(stamp, Body::Ready(event.detail[1]));
                }
            }
            if has(flag::ENTERS) {
                let is_known = !has(flag::LEAVES) && event.site != 0;
                let (since, name) = (Nanos(event.site), Some(other_name(event)));
                push(
                    other,
                    Body::SwitchIn(is_known.then_some(Predecessor { tid: stamp.tid, since, name })),
                );
            }
        }
        kind::WAKEUP => {
            let waker = match event.other_tid {
                _ if has(flag::TIMEOUT) => Waker::Timer,
                _ if has(flag::HARD_INTERRUPT) => Waker::HardInterrupt,
                _ if has(flag::SOFT_INTERRUPT) => Waker::SoftInterrupt,
                0 => Waker::Invisible,
                tid => Waker::Thread(Tid(tid)),
            };
            let (wakee, waker) = (GlobalTid(event.tid), RawWaker::Known(waker));
            push(other, Body::Waking { wakee, waker, name: Some(other_name(event)), stack: None });
            if event.site != 0 {
                push(stamp, Body::Ready(event.site));
            }
        }
        kind::THROTTLED => {
            let [cgroup_id, quota] = event.detail;
            let (since, period) = (Nanos(event.site), Nanos(event.file_tag.into()));
            let body = Body::Throttled(Hold { cgroup_id, since, quota: Nanos(quota), period });
            push(Stamp { cpu: Cpu(event.other_tid), ..stamp }, body);
        }
        kind::MIGRATION => push(Stamp { cpu: Cpu(event.other_tid), ..stamp }, Body::Migrated),
        kind::CGROUP => {
            push(stamp, Body::InCgroup { cgroup_id: event.detail[0], is_own: event.state == 0 })
        }
        kind::SIGNAL | kind::KERNEL_SIGNAL => push(stamp, signal(event)),
        _ => push(stamp, Body::Member),
    }
}

#[cold]
fn signal(event: &Event) -> Body {
    let sender = match event.kind {
        kind::KERNEL_SIGNAL => Sender::Kernel,
        _ => Sender::Process {
            pid: Pid(event.other_pid),
            comm: Text::new(other_name(event).as_bytes()),
            // Its name is yet to be read.
            parent: (event.site != 0).then(|| (Pid(event.site as u32), Text::default())),
        },
    };
    Body::Signal(Signal { number: event.state as u8, sender }.into())
}

fn other_name(event: &Event) -> ShortComm {
    let [low, high] = event.detail.map(u128::from);
    ShortComm((high << 64 | low).to_le_bytes())
}

#[inline(always)]
fn departure(event: &Event) -> Departure {
    let [argument, inode] = event.detail;
    let descriptor = |file| Operand::Descriptor(argument as u32, file);
    let (state, raw_state) = state(event.state);
    Departure {
        site: SiteKey::new(event.site),
        operand: match event.operand {
            _ if event.flags & flag::PREEMPTED != 0 => Operand::Preemptor(other_name(event)),
            operand::FUTEX => Operand::Futex(argument, owner(event)),
            operand::EPOLL => descriptor(FileId::Epoll),
            operand::PIPE => descriptor(FileId::Pipe(inode)),
            operand::SOCKET => descriptor(FileId::Socket(inode)),
            operand::FILE => descriptor(FileId::Other { inode, tag: event.file_tag }),
            _ => Operand::None,
        },
        are_callers_checked: event.flags & flag::CALLERS_CHECKED != 0,
        state,
        raw_state,
        priority: event.priority.into(),
        prev: GlobalTid(event.tid),
        next: GlobalTid(event.other_tid),
    }
}

fn owner(event: &Event) -> Option<Owner> {
    match event.detail[1] as u32 {
        0 => None,
        id if event.flags & flag::INNER_OWNER != 0 => Some(Owner::Inner(InnerTid(id))),
        id => Some(Owner::Known(Tid(id))),
    }
}

/// The letter for a task's state bits, and the number that `sched_switch` would report.
fn state(bits: u16) -> (State, u32) {
    const IDLE: u16 = 0x402;
    const FROZEN_OR_RT_LOCKED: u16 = 0x9000;
    const REPORTED: u16 = 0x7f;
    let index = match bits {
        0 => return (State::RUNNABLE, RAW_PREEMPTED),
        _ if bits & IDLE == IDLE => 7,
        _ if bits & FROZEN_OR_RT_LOCKED != 0 => 1,
        _ if bits & REPORTED == 0 => return (State::UNKNOWN, bits.into()),
        _ => (bits & REPORTED).ilog2(),
    };
    (State(b"SDTtXZPI"[index as usize]), 1 << index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn states_have_the_letters_of_ps() {
        // Freezable, killable, idle, stopped and frozen.
        let letters = [0, 0x2001, 0x102, 0x402, 0x104, 0x8000].map(|bits| state(bits).0.0);
        assert_eq!(&letters, b"RSDITD");
    }

    #[test]
    fn a_switch_yields_only_the_sides_that_are_targets() {
        let sides = |flags| {
            let mut sides = Vec::new();
            let event = Event { tid: 1, other_tid: 2, flags, ..Event::default() };
            decode(&event, Cpu(0), |stamp, body| {
                sides.push((stamp.tid.0, matches!(body, Body::SwitchIn(_))));
            });
            sides
        };
        assert_eq!(sides(flag::LEAVES | flag::ENTERS), [(1, false), (2, true)]);
        assert_eq!(sides(flag::ENTERS | flag::PREEMPTED), [(2, true)]);
    }
}
