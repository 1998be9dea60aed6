//! Packs events into columns, which compress far better than rows.

use bincode::Encode;

use crate::wire::tags::{Column, SITE_COLUMN, kind, object, record, waker};
use crate::wire::{payload, tagged, varint};
use crate::{Event, EventKind, Fault, Nanos, Object, Sample, SiteId, Waker, Wakeup};

#[derive(Default)]
pub struct Columns {
    columns: [Vec<u8>; Column::COUNT],
    sites: Vec<u8>,
    has_sites: bool,
}

impl Columns {
    pub fn event_count(&self) -> usize {
        self.columns[Column::Kind as usize].len()
    }

    pub fn bytes(&self) -> usize {
        self.columns.iter().map(Vec::len).sum::<usize>() + self.sites.len()
    }

    pub fn detail_bytes(&self) -> usize {
        self.columns[Column::Details as usize].len()
    }

    pub fn push(
        &mut self,
        event: &Event,
        since_previous: Nanos,
        site: Option<SiteId>,
    ) -> Result<(), Fault> {
        let kind = self.kind(&event.kind)?;
        if matches!(kind, kind::SLEPT_SAMPLED | kind::PREEMPTED_SAMPLED) {
            varint::put(&mut self.sites, site.map_or(0, |site| u64::from(site.0) + 1));
            self.has_sites |= site.is_some();
        }
        self.byte(Column::Kind, kind);
        let [low, high] = Column::for_time(kind);
        self.byte(low, since_previous.0 as u8);
        self.number(high, since_previous.0 >> 8);
        self.number(Column::Cpu, event.cpu.0);
        self.number(Column::Tid, event.tid.0);
        Ok(())
    }

    /// Appends an `EVENTS` record and starts afresh. Returns where each column ends in `records`.
    pub fn move_into(&mut self, records: &mut Vec<u8>) -> Vec<usize> {
        let (mut payload, mut ends) = (Vec::new(), Vec::new());
        if !std::mem::take(&mut self.has_sites) {
            self.sites.clear();
        }
        let required = Column::tags().zip(&mut self.columns);
        for (tag, column) in required.chain([(SITE_COLUMN, &mut self.sites)]) {
            if !column.is_empty() {
                tagged::put(&mut payload, tag, column);
                ends.push(payload.len());
                column.clear();
            }
        }
        tagged::put(records, record::EVENTS, &payload);
        ends.iter().map(|end| records.len() - payload.len() + end).collect()
    }

    fn kind(&mut self, event: &EventKind) -> Result<u8, Fault> {
        Ok(match event {
            EventKind::SwitchIn => kind::SWITCH_IN,
            EventKind::SwitchOut(out) => match (&out.sample, out.preempted) {
                (None, false) => kind::SLEPT,
                (None, true) => kind::PREEMPTED,
                (Some(sample), preempted) => {
                    self.sample(sample);
                    if preempted { kind::PREEMPTED_SAMPLED } else { kind::SLEPT_SAMPLED }
                }
            },
            EventKind::Wakeup(wakeup) => {
                self.wakeup(wakeup);
                kind::WAKEUP
            }
            EventKind::CpuSample(sample) => {
                self.number(Column::CpuSample, sample.period.0);
                self.optional(Column::CpuSample, sample.stack.map(|id| id.0));
                kind::CPU_SAMPLE
            }
            EventKind::Exit => kind::EXIT,
            EventKind::Present(details) => self.details(kind::PRESENT, details)?,
            EventKind::Fork(details) => self.details(kind::FORK, details)?,
            EventKind::Exec(details) => self.details(kind::EXEC, details)?,
            EventKind::Comm(details) => self.details(kind::COMM, details)?,
            EventKind::Title(details) => self.details(kind::TITLE, details)?,
            EventKind::Cgroup(details) => self.details(kind::CGROUP, details)?,
            EventKind::Loss(details) => self.details(kind::LOSS, details)?,
            EventKind::Probe(details) => self.details(kind::PROBE, details)?,
            EventKind::Descriptor(details) => self.details(kind::DESCRIPTOR, details)?,
            EventKind::Outsider(details) => self.details(kind::OUTSIDER, details)?,
            EventKind::Counter(details) => self.details(kind::COUNTER, details)?,
            EventKind::Holder(details) => self.details(kind::HOLDER, details)?,
            EventKind::LockName(details) => self.details(kind::LOCK_NAME, details)?,
            EventKind::Socket(details) => self.details(kind::SOCKET, details)?,
            EventKind::Ready(details) => self.details(kind::READY, details)?,
            EventKind::Throttled(details) => self.details(kind::THROTTLED, details)?,
            EventKind::Rival(details) => self.details(kind::RIVAL, details)?,
            EventKind::Mark(details) => self.details(kind::MARK, details)?,
            EventKind::MarksLost(details) => self.details(kind::MARKS_LOST, details)?,
            EventKind::Trigger(details) => self.details(kind::TRIGGER, details)?,
        })
    }

    fn sample(&mut self, sample: &Sample) {
        self.byte(Column::Origin, sample.origin.0);
        self.number(Column::Period, sample.period);
        self.byte(Column::State, sample.state.0);
        self.number(Column::RawState, sample.raw_state);
        self.number(Column::Priority, varint::zigzag(sample.priority));
        self.optional(Column::Next, sample.next.map(|tid| tid.0));
        self.optional(Column::Stack, sample.stack.map(|id| id.0));
        let (kind, value) = match sample.object {
            None => (object::NONE, 0),
            Some(Object::Futex(address)) => (object::FUTEX, address),
            Some(Object::Descriptor(number)) => (object::DESCRIPTOR, number.into()),
        };
        self.number(Column::Object, kind);
        self.number(Column::Object, value);
    }

    fn wakeup(&mut self, wakeup: &Wakeup) {
        let (kind, tid) = match wakeup.waker {
            Waker::Thread(tid) => (waker::THREAD, tid.0),
            Waker::Invisible => (waker::INVISIBLE, 0),
            Waker::HardInterrupt => (waker::HARD_INTERRUPT, 0),
            Waker::SoftInterrupt => (waker::SOFT_INTERRUPT, 0),
            Waker::Timer => (waker::HARD_INTERRUPT, waker::TIMER),
        };
        self.number(Column::Waker, kind);
        self.number(Column::Waker, tid);
        self.optional(Column::WakerStack, wakeup.stack.map(|id| id.0));
    }

    fn details(&mut self, kind: u8, details: &impl Encode) -> Result<u8, Fault> {
        let bytes = payload::encode(details)?;
        self.number(Column::Details, bytes.len() as u64);
        self.columns[Column::Details as usize].extend_from_slice(&bytes);
        Ok(kind)
    }

    fn byte(&mut self, column: Column, value: u8) {
        self.columns[column as usize].push(value);
    }

    fn number(&mut self, column: Column, value: impl Into<u64>) {
        varint::put(&mut self.columns[column as usize], value.into());
    }

    fn optional(&mut self, column: Column, value: Option<u32>) {
        self.number(column, value.map_or(0, |value| u64::from(value) + 1));
    }
}
