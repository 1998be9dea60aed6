//! Unpacks columns into events.

use super::Failure;
use crate::wire::limits::MAX_CHUNK_EVENTS;
use crate::wire::references::Defined;
use crate::wire::tags::{Column, kind, object, waker};
use crate::wire::{payload, tagged, varint};
use crate::{
    Cpu, CpuSample, Event, EventKind, Fault, Nanos, Object, Origin, Sample, StackId, State,
    SwitchOut, Tid, Waker, Wakeup,
};

const MALFORMED: Fault = Fault::Malformed("a column");

/// Unpacks the payload of an `EVENTS` record, whose events lie between `start` and `end`.
pub fn unpack(
    mut record: &[u8],
    (start, end): (Nanos, Nanos),
    defined: &Defined,
) -> Result<Vec<Event>, Failure> {
    let mut columns = Columns([&[]; Column::COUNT]);
    while !record.is_empty() {
        let (tag, bytes) = tagged::take(&mut record).ok_or(MALFORMED)?;
        match Column::index_of(tag) {
            Some(index) => columns.0[index] = bytes,
            None => super::skip_unknown("column", tag)?,
        }
    }
    let kinds = std::mem::take(&mut columns.0[Column::Kind as usize]);
    if kinds.len() > MAX_CHUNK_EVENTS {
        return Err(Fault::TooLarge("the number of events in a chunk").into());
    }

    let mut events = Vec::with_capacity(kinds.len());
    let mut time = start;
    for &kind in kinds {
        let low = columns.byte(Column::TimeLow)?;
        time +=
            Nanos(columns.number::<u64>(Column::TimeHigh)?.saturating_mul(256) | u64::from(low));
        let cpu = Cpu(columns.number(Column::Cpu)?);
        let tid = Tid(columns.number(Column::Tid)?);
        if let Some(kind) = columns.kind(kind)? {
            defined.check_event(&kind)?;
            events.push(Event { time, cpu, tid, kind });
        }
    }
    if time > end || columns.0.iter().any(|rest| !rest.is_empty()) {
        return Err(MALFORMED.into());
    }
    Ok(events)
}

/// The unread rest of each column.
struct Columns<'a>([&'a [u8]; Column::COUNT]);

impl Columns<'_> {
    /// `None` is a kind from a later release.
    #[inline]
    fn kind(&mut self, code: u8) -> Result<Option<EventKind>, Fault> {
        let out = |preempted, sample| EventKind::SwitchOut(SwitchOut { preempted, sample });
        Ok(Some(match code {
            kind::SWITCH_IN => EventKind::SwitchIn,
            kind::SLEPT => out(false, None),
            kind::PREEMPTED => out(true, None),
            kind::SLEPT_SAMPLED => out(false, Some(self.sample()?)),
            kind::PREEMPTED_SAMPLED => out(true, Some(self.sample()?)),
            kind::WAKEUP => EventKind::Wakeup(self.wakeup()?),
            kind::CPU_SAMPLE => EventKind::CpuSample(CpuSample {
                period: Nanos(self.number(Column::CpuSample)?),
                stack: self.optional(Column::CpuSample)?.map(StackId),
            }),
            kind::EXIT => EventKind::Exit,
            kind::FIRST_WITH_DETAILS.. => return self.details(code),
            _ => return Ok(None),
        }))
    }

    #[cold]
    fn details(&mut self, code: u8) -> Result<Option<EventKind>, Fault> {
        let length: usize = self.number(Column::Details)?;
        let bytes = self.0[Column::Details as usize].split_off(..length).ok_or(MALFORMED)?;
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
            _ => return Ok(None),
        }))
    }

    #[inline]
    fn sample(&mut self) -> Result<Sample, Fault> {
        Ok(Sample {
            origin: Origin(self.byte(Column::Origin)?),
            period: self.number(Column::Period)?,
            state: State(self.byte(Column::State)?),
            raw_state: self.number(Column::RawState)?,
            priority: varint::unzigzag(self.number(Column::Priority)?),
            next: self.optional(Column::Next)?.map(Tid),
            stack: self.optional(Column::Stack)?.map(StackId),
            object: match (self.number(Column::Object)?, self.number(Column::Object)?) {
                (object::FUTEX, address) => Some(Object::Futex(address)),
                (object::DESCRIPTOR, number) => Some(Object::Descriptor(narrow(number)?)),
                _ => None,
            },
        })
    }

    #[inline]
    fn wakeup(&mut self) -> Result<Wakeup, Fault> {
        let waker = match (self.number(Column::Waker)?, self.number(Column::Waker)?) {
            (waker::THREAD, tid) => Waker::Thread(Tid(tid)),
            (waker::INVISIBLE, _) => Waker::Invisible,
            (waker::HARD_INTERRUPT, _) => Waker::HardInterrupt,
            (waker::SOFT_INTERRUPT, _) => Waker::SoftInterrupt,
            _ => return Err(MALFORMED),
        };
        Ok(Wakeup { waker, stack: self.optional(Column::WakerStack)?.map(StackId) })
    }

    #[inline]
    fn byte(&mut self, column: Column) -> Result<u8, Fault> {
        self.0[column as usize].split_off_first().copied().ok_or(MALFORMED)
    }

    #[inline]
    fn number<T: TryFrom<u64>>(&mut self, column: Column) -> Result<T, Fault> {
        narrow(varint::take(&mut self.0[column as usize]).ok_or(MALFORMED)?)
    }

    #[inline]
    fn optional(&mut self, column: Column) -> Result<Option<u32>, Fault> {
        self.number::<u64>(column)?.checked_sub(1).map(narrow).transpose()
    }
}

#[inline]
fn narrow<T: TryFrom<u64>>(value: u64) -> Result<T, Fault> {
    T::try_from(value).map_err(|_| MALFORMED)
}
