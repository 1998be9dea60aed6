//! Unpacks columns into events.

use super::{Chunk, Failure};
use crate::wire::limits::MAX_CHUNK_EVENTS;
use crate::wire::recent::History;
use crate::wire::references::Defined;
use crate::wire::tags::{Column, SITE_COLUMN, kind, object, waker};
use crate::wire::{payload, tagged, varint};
use crate::{
    Cpu, CpuSample, Event, EventKind, Fault, Nanos, Object, Origin, Sample, SiteId, SocketAction,
    SocketCall, StackId, State, SwitchOut, Tid, Waker, Wakeup,
};

const MALFORMED: Fault = Fault::Malformed("a column");

/// So few that they stay in the processor's nearest cache.
const BATCH_EVENTS: usize = 256;

/// Takes a chunk that holds only the next few of its events.
pub type TakeBatch<'a> = Option<&'a mut dyn FnMut(&Chunk)>;

/// Unpacks the payload of an `EVENTS` record into `chunk`, or through it. Returns whether there
/// were any events.
pub fn unpack(
    mut record: &[u8],
    chunk: &mut Chunk,
    defined: &Defined,
    take: &mut TakeBatch,
) -> Result<bool, Failure> {
    let (rest, stacks) = ([&[][..]; Column::COUNT], defined.stacks());
    let history = (chunk.format_version > 1).then(Box::default);
    let mut columns =
        Columns { rest, sites: None, stacks, history, time: chunk.start, is_malformed: false };
    while !record.is_empty() {
        let (tag, bytes) = tagged::take(&mut record).ok_or(MALFORMED)?;
        match Column::index_of(tag) {
            Some(index) => columns.rest[index] = bytes,
            None if tag == SITE_COLUMN => columns.sites = Some(bytes),
            None => super::skip_unknown("column", tag)?,
        }
    }
    let kinds = std::mem::take(&mut columns.rest[Column::Kind as usize]);
    if kinds.len() > MAX_CHUNK_EVENTS {
        return Err(Fault::TooLarge("the number of events in a chunk").into());
    }

    match take {
        None => columns.events(kinds, chunk, defined)?,
        Some(take) => {
            for batch in kinds.chunks(BATCH_EVENTS) {
                columns.events(batch, chunk, defined)?;
                take(chunk);
                if batch.iter().all(|&code| code < kind::FIRST_WITH_DETAILS) {
                    // They own nothing, and dropping would still call a function for each.
                    chunk.events.drain(..).for_each(std::mem::forget);
                }
                chunk.events.clear();
            }
        }
    }
    let is_used_up = columns.rest.iter().chain(&columns.sites).all(|rest| rest.is_empty());
    if columns.time > chunk.end || columns.is_malformed || !is_used_up {
        return Err(MALFORMED.into());
    }
    Ok(!kinds.is_empty())
}

/// A value that is missing or out of range reads as 0, and condemns the whole chunk at the end.
struct Columns<'a> {
    rest: [&'a [u8]; Column::COUNT],
    sites: Option<&'a [u8]>,
    /// How many are defined.
    stacks: u32,
    /// Version 1 has none: it spells every value out.
    history: Option<Box<History>>,
    /// That of the last event.
    time: Nanos,
    is_malformed: bool,
}

impl Columns<'_> {
    fn events(&mut self, kinds: &[u8], chunk: &mut Chunk, defined: &Defined) -> Result<(), Fault> {
        let (events, mut time) = (&mut chunk.events, self.time);
        events.reserve(kinds.len());
        for &code in kinds {
            if let (kind::READY_SOCKET, Some(history)) = (code, &self.history) {
                let (cpu, tid) = (history.last_cpu, history.last_tid);
                events.push(Event { time, cpu, tid, kind: EventKind::Ready(self.socket(tid)) });
                continue;
            }
            let [low, high] = Column::for_time(code, chunk.format_version);
            time += Nanos(u64::from(self.byte(low)) | self.number(high).saturating_mul(256));
            let cpu = Cpu(self.small(Column::Cpu));
            let tid = self.tid(cpu);
            let event = |kind| Event { time, cpu, tid, kind };
            // Each arm builds its event where it goes. Copying a large enum would take most of the time.
            match code {
                kind::SWITCH_IN => {
                    if let Some(history) = &mut self.history {
                        *history.running(cpu) = tid;
                    }
                    events.push(event(EventKind::SwitchIn));
                }
                kind::SLEPT | kind::PREEMPTED => {
                    let out =
                        SwitchOut { preempted: code == kind::PREEMPTED, sample: None, site: None };
                    events.push(event(EventKind::SwitchOut(out)));
                }
                kind::SLEPT_SAMPLED | kind::PREEMPTED_SAMPLED => {
                    let preempted = code == kind::PREEMPTED_SAMPLED;
                    let (sample, site) = (self.sample(), self.site());
                    if let Some(history) = &mut self.history {
                        history.thread(tid).wait = Some((sample, site));
                    }
                    let sample = Some(Sample { next: self.next(tid), ..sample });
                    events.push(event(EventKind::SwitchOut(SwitchOut { preempted, sample, site })));
                }
                kind::SLEPT_AGAIN | kind::PREEMPTED_AGAIN if self.history.is_some() => {
                    let last = self.history.as_mut().and_then(|history| history.thread(tid).wait);
                    let ((sample, site), preempted) =
                        (last.ok_or(MALFORMED)?, code == kind::PREEMPTED_AGAIN);
                    let sample = Some(Sample { next: self.next(tid), ..sample });
                    events.push(event(EventKind::SwitchOut(SwitchOut { preempted, sample, site })));
                }
                kind::SENT..=kind::OTHER_END if self.history.is_some() => {
                    let call =
                        SocketCall { inode: self.socket(tid), action: self.socket_action(code) };
                    events.push(event(EventKind::SocketCall(call)));
                }
                kind::WAKEUP => events.push(event(EventKind::Wakeup(self.wakeup(cpu, tid)))),
                kind::CPU_SAMPLE => events.push(event(EventKind::CpuSample(self.cpu_sample()))),
                kind::EXIT => events.push(event(EventKind::Exit)),
                kind::FIRST_WITH_DETAILS.. => {
                    if let Some(kind) = self.details(code)? {
                        defined.check_event(&kind)?;
                        events.push(event(kind));
                    }
                }
                // A kind from a later release.
                _ => {}
            }
        }
        self.time = time;
        Ok(())
    }

    #[inline(always)]
    fn tid(&mut self, cpu: Cpu) -> Tid {
        let code = self.number(Column::Tid);
        let Some(history) = &mut self.history else { return Tid(self.narrow(code)) };
        let guesses = history.tid_guesses(cpu);
        let tid = history.tids.decode(code, guesses).and_then(|tid| tid.try_into().ok()).map(Tid);
        (history.last_cpu, history.last_tid) = (cpu, tid.unwrap_or_default());
        self.or_zero(tid)
    }

    #[inline(always)]
    fn next(&mut self, tid: Tid) -> Option<Tid> {
        let mut next = self.number(Column::Next);
        if let Some(history) = &mut self.history {
            let guesses = history.next_guesses(tid);
            next = history.next_threads.decode(next, guesses).unwrap_or(u64::MAX);
            if next != 0 {
                history.thread(tid).next = next;
            }
        }
        next.checked_sub(1).map(|next| Tid(self.narrow(next)))
    }

    #[inline(always)]
    fn waker(&mut self, code: u64, cpu: Cpu, wakee: Tid) -> Tid {
        let Some(history) = &mut self.history else { return Tid(self.narrow(code)) };
        let guesses = history.waker_guesses(cpu, wakee);
        let tid = history.wakers.decode(code, guesses).and_then(|tid| tid.try_into().ok()).map(Tid);
        history.thread(wakee).waker = tid.unwrap_or_default();
        self.or_zero(tid)
    }

    #[inline(always)]
    fn socket(&mut self, tid: Tid) -> u64 {
        let code = self.number(Column::Socket);
        let inode = self.history.as_mut().and_then(|history| {
            let guesses = history.inode_guesses(tid);
            let inode = history.inodes.decode(code, guesses)?;
            (history.thread(tid).socket, history.last_inode) = (inode, inode);
            Some(inode)
        });
        self.or_zero(inode)
    }

    #[inline(always)]
    fn socket_action(&mut self, code: u8) -> SocketAction {
        let with_value: fn(u32) -> SocketAction = match code {
            kind::ACCEPTED => return SocketAction::Accepted,
            kind::LISTENS => return SocketAction::Listens,
            kind::CLOSED => return SocketAction::Closed,
            kind::ARRIVED => return SocketAction::Arrived(Nanos(self.number(Column::SocketValue))),
            kind::SENT => SocketAction::Sent,
            kind::RECEIVED => SocketAction::Received,
            kind::CONNECTED => SocketAction::Connected,
            kind::FAILED => SocketAction::Failed,
            kind::UNSEEN_SENT => SocketAction::UnseenSent,
            kind::UNSEEN_RECEIVED => SocketAction::UnseenReceived,
            kind::SENDS_FROM => SocketAction::SendsFrom,
            kind::RECEIVES_FROM => SocketAction::ReceivesFrom,
            _ => return SocketAction::OtherEnd(self.number(Column::SocketValue)),
        };
        with_value(self.small(Column::SocketValue))
    }

    #[inline(always)]
    fn site(&mut self) -> Option<SiteId> {
        let number = varint::take(self.sites.as_mut()?);
        self.or_zero(number).checked_sub(1).map(|site| SiteId(self.narrow(site)))
    }

    /// `None` is a kind from a later release.
    #[cold]
    fn details(&mut self, code: u8) -> Result<Option<EventKind>, Fault> {
        let length = self.small(Column::Details) as usize;
        let bytes = self.rest[Column::Details as usize].split_off(..length).ok_or(MALFORMED)?;
        Ok(Some(match code {
            kind::PRESENT => EventKind::Present(payload::decode(bytes)?),
            kind::FORK => EventKind::Fork(payload::decode(bytes)?),
            kind::EXEC => EventKind::Exec(payload::decode(bytes)?),
            kind::COMM => EventKind::Comm(payload::decode(bytes)?),
            kind::TITLE => EventKind::Title(payload::decode(bytes)?),
            kind::CGROUP => EventKind::Cgroup(payload::decode(bytes)?),
            kind::LOSS => EventKind::Loss(payload::decode(bytes)?),
            kind::PROBE => EventKind::Probe(payload::decode(bytes)?),
            kind::DESCRIPTOR => EventKind::Descriptor(payload::decode(bytes)?),
            kind::OUTSIDER => EventKind::Outsider(payload::decode(bytes)?),
            kind::COUNTER => EventKind::Counter(payload::decode(bytes)?),
            kind::HOLDER => EventKind::Holder(payload::decode(bytes)?),
            kind::LOCK_NAME => EventKind::LockName(payload::decode(bytes)?),
            kind::SOCKET => EventKind::Socket(payload::decode(bytes)?),
            kind::READY => EventKind::Ready(payload::decode(bytes)?),
            kind::THROTTLED => EventKind::Throttled(payload::decode(bytes)?),
            kind::RIVAL => EventKind::Rival(payload::decode(bytes)?),
            kind::MARK => EventKind::Mark(payload::decode(bytes)?),
            kind::MARKS_LOST => EventKind::MarksLost(payload::decode(bytes)?),
            kind::TRIGGER => EventKind::Trigger(payload::decode(bytes)?),
            kind::EXIT_STATUS => EventKind::ExitStatus(payload::decode(bytes)?),
            kind::BLOCKERS => EventKind::Blockers(payload::decode(bytes)?),
            kind::SIGNAL => EventKind::Signal(payload::decode(bytes)?),
            kind::ENDING => EventKind::Ending(payload::decode(bytes)?),
            kind::TCP_DELAY => EventKind::TcpDelay(payload::decode(bytes)?),
            kind::LISTEN_OVERFLOW => EventKind::ListenOverflow(payload::decode(bytes)?),
            kind::KERNEL_LOCK => EventKind::KernelLock(payload::decode(bytes)?),
            kind::FILE_DEVICE => EventKind::FileDevice(payload::decode(bytes)?),
            kind::DISK_LOAD => EventKind::DiskLoad(payload::decode(bytes)?),
            kind::IO_LIMIT => EventKind::IoLimit(payload::decode(bytes)?),
            kind::MEMORY_LIMIT => EventKind::MemoryLimit(payload::decode(bytes)?),
            kind::HOST_LOAD => EventKind::HostLoad(payload::decode(bytes)?),
            kind::TASKS => EventKind::Tasks(payload::decode(bytes)?),
            kind::INNER_PID => EventKind::InnerPid(payload::decode(bytes)?),
            kind::CONTAINER => EventKind::Container(payload::decode(bytes)?),
            _ => return Ok(None),
        }))
    }

    #[inline(always)]
    fn sample(&mut self) -> Sample {
        Sample {
            origin: Origin(self.byte(Column::Origin)),
            period: self.small(Column::Period),
            state: State(self.byte(Column::State)),
            raw_state: self.small(Column::RawState),
            priority: varint::unzigzag(self.small(Column::Priority)),
            next: None,
            stack: self.stack(Column::Stack),
            object: match (self.number(Column::Object), self.number(Column::Object)) {
                (object::FUTEX, address) => Some(Object::Futex(address)),
                (object::DESCRIPTOR, number) => Some(Object::Descriptor(self.narrow(number))),
                _ => None,
            },
        }
    }

    #[inline(always)]
    fn wakeup(&mut self, cpu: Cpu, wakee: Tid) -> Wakeup {
        let waker = match (self.number(Column::Waker), self.number(Column::Waker)) {
            (waker::THREAD, code) => Waker::Thread(self.waker(code, cpu, wakee)),
            (waker::HARD_INTERRUPT, waker::TIMER) => Waker::Timer,
            (waker::HARD_INTERRUPT, _) => Waker::HardInterrupt,
            (waker::SOFT_INTERRUPT, _) => Waker::SoftInterrupt,
            (other, _) => {
                self.is_malformed |= other != waker::INVISIBLE;
                Waker::Invisible
            }
        };
        Wakeup { waker, stack: self.stack(Column::WakerStack) }
    }

    fn cpu_sample(&mut self) -> CpuSample {
        CpuSample {
            period: Nanos(self.number(Column::CpuSample)),
            stack: self.stack(Column::CpuSample),
        }
    }

    #[inline(always)]
    fn stack(&mut self, column: Column) -> Option<StackId> {
        let id = self.optional(column)?;
        self.is_malformed |= id >= self.stacks;
        Some(StackId(id))
    }

    #[inline(always)]
    fn optional(&mut self, column: Column) -> Option<u32> {
        self.number(column).checked_sub(1).map(|value| self.narrow(value))
    }

    #[inline(always)]
    fn small(&mut self, column: Column) -> u32 {
        let value = self.number(column);
        self.narrow(value)
    }

    #[inline(always)]
    fn narrow(&mut self, value: u64) -> u32 {
        self.or_zero(value.try_into().ok())
    }

    #[inline(always)]
    fn number(&mut self, column: Column) -> u64 {
        let value = varint::take(&mut self.rest[column as usize]);
        self.or_zero(value)
    }

    #[inline(always)]
    fn byte(&mut self, column: Column) -> u8 {
        let value = self.rest[column as usize].split_off_first().copied();
        self.or_zero(value)
    }

    #[inline(always)]
    fn or_zero<T: Default>(&mut self, value: Option<T>) -> T {
        value.unwrap_or_else(|| {
            self.is_malformed = true;
            T::default()
        })
    }
}
