//! Packs events into columns, which compress far better than rows.

use bincode::Encode;

use crate::wire::recent::{History, MAX_VALUE};
use crate::wire::tags::{Column, SITE_COLUMN, kind, object, record, waker};
use crate::wire::{payload, tagged, varint};
use crate::{
    Cpu, Event, EventKind, FORMAT_VERSION, Fault, Nanos, Object, Sample, SiteId, SocketAction, Tid,
    Waker, Wakeup,
};

#[derive(Default)]
pub struct Columns {
    columns: [Vec<u8>; Column::COUNT],
    sites: Vec<u8>,
    has_sites: bool,
    history: Box<History>,
    /// Reused, so that a payload costs no allocation.
    payload: Vec<u8>,
}

/// How a wait compares with the thread's last one.
enum Wait {
    New,
    Repeated,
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

    #[inline]
    pub fn push(&mut self, event: &Event, since_previous: Nanos) -> Result<(), Fault> {
        if let EventKind::Ready(inode) = event.kind
            && (since_previous, event.cpu, event.tid)
                == (Nanos::ZERO, self.history.last_cpu, self.history.last_tid)
        {
            self.socket(event.tid, inode)?;
            self.byte(Column::Kind, kind::READY_SOCKET);
            return Ok(());
        }
        let kind = self.kind(event)?;
        self.byte(Column::Kind, kind);
        let [low, high] = Column::for_time(kind, FORMAT_VERSION);
        self.byte(low, since_previous.0 as u8);
        self.number(high, since_previous.0 >> 8);
        self.number(Column::Cpu, event.cpu.0);
        let guesses = self.history.tid_guesses(event.cpu);
        let code = self.history.tids.encode(event.tid.0.into(), guesses);
        self.number(Column::Tid, code);
        (self.history.last_cpu, self.history.last_tid) = (event.cpu, event.tid);
        if kind == kind::SWITCH_IN {
            *self.history.running(event.cpu) = event.tid;
        }
        Ok(())
    }

    /// Appends an `EVENTS` record and starts afresh. Returns where each column ends in `records`.
    pub fn move_into(&mut self, records: &mut Vec<u8>) -> Vec<usize> {
        let (mut payload, mut ends) = (Vec::with_capacity(self.bytes() + 256), Vec::new());
        *self.history = History::default();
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

    #[inline]
    fn kind(&mut self, event: &Event) -> Result<u8, Fault> {
        let Event { cpu, tid, .. } = *event;
        Ok(match &event.kind {
            EventKind::SwitchIn => kind::SWITCH_IN,
            EventKind::SwitchOut(out) => match (&out.sample, out.preempted) {
                (None, false) => kind::SLEPT,
                (None, true) => kind::PREEMPTED,
                (Some(sample), preempted) => match (self.wait(tid, sample, out.site), preempted) {
                    (Wait::New, false) => kind::SLEPT_SAMPLED,
                    (Wait::New, true) => kind::PREEMPTED_SAMPLED,
                    (Wait::Repeated, false) => kind::SLEPT_AGAIN,
                    (Wait::Repeated, true) => kind::PREEMPTED_AGAIN,
                },
            },
            EventKind::Wakeup(wakeup) => {
                self.wakeup(cpu, tid, wakeup);
                kind::WAKEUP
            }
            EventKind::CpuSample(sample) => {
                self.number(Column::CpuSample, sample.period.0);
                self.optional(Column::CpuSample, sample.stack.map(|id| id.0));
                kind::CPU_SAMPLE
            }
            EventKind::SocketCall(call) => {
                self.socket(tid, call.inode)?;
                self.socket_action(call.action)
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
            EventKind::ExitStatus(details) => self.details(kind::EXIT_STATUS, details)?,
            EventKind::Blockers(details) => self.details(kind::BLOCKERS, details)?,
            EventKind::Signal(details) => self.details(kind::SIGNAL, details)?,
            EventKind::Ending(details) => self.details(kind::ENDING, details)?,
            EventKind::TcpDelay(details) => self.details(kind::TCP_DELAY, details)?,
            EventKind::ListenOverflow(details) => self.details(kind::LISTEN_OVERFLOW, details)?,
            EventKind::KernelLock(details) => self.details(kind::KERNEL_LOCK, details)?,
            EventKind::FileDevice(details) => self.details(kind::FILE_DEVICE, details)?,
            EventKind::DiskLoad(details) => self.details(kind::DISK_LOAD, details)?,
            EventKind::IoLimit(details) => self.details(kind::IO_LIMIT, details)?,
            EventKind::MemoryLimit(details) => self.details(kind::MEMORY_LIMIT, details)?,
            EventKind::HostLoad(details) => self.details(kind::HOST_LOAD, details)?,
            EventKind::Tasks(details) => self.details(kind::TASKS, details)?,
            EventKind::InnerPid(details) => self.details(kind::INNER_PID, details)?,
            EventKind::Container(details) => self.details(kind::CONTAINER, details)?,
        })
    }

    #[inline]
    fn wait(&mut self, tid: Tid, sample: &Sample, site: Option<SiteId>) -> Wait {
        let (next, guesses) =
            (sample.next.map_or(0, |tid| u64::from(tid.0) + 1), self.history.next_guesses(tid));
        let code = self.history.next_threads.encode(next, guesses);
        self.number(Column::Next, code);
        let (last, wait) =
            (self.history.thread(tid), Some((Sample { next: None, ..*sample }, site)));
        if next != 0 {
            last.next = next;
        }
        if last.wait == wait {
            return Wait::Repeated;
        }
        last.wait = wait;
        self.sample(sample);
        varint::put(&mut self.sites, site.map_or(0, |site| u64::from(site.0) + 1));
        self.has_sites |= site.is_some();
        Wait::New
    }

    #[inline]
    fn socket(&mut self, tid: Tid, inode: u64) -> Result<(), Fault> {
        if inode > MAX_VALUE {
            return Err(Fault::TooLarge("an inode number"));
        }
        let guesses = self.history.inode_guesses(tid);
        let code = self.history.inodes.encode(inode, guesses);
        self.number(Column::Socket, code);
        (self.history.thread(tid).socket, self.history.last_inode) = (inode, inode);
        Ok(())
    }

    #[inline]
    fn socket_action(&mut self, action: SocketAction) -> u8 {
        let (kind, value) = match action {
            SocketAction::Accepted => return kind::ACCEPTED,
            SocketAction::Listens => return kind::LISTENS,
            SocketAction::Closed => return kind::CLOSED,
            SocketAction::Sent(bytes) => (kind::SENT, bytes.into()),
            SocketAction::Received(bytes) => (kind::RECEIVED, bytes.into()),
            SocketAction::Arrived(ago) => (kind::ARRIVED, ago.0),
            SocketAction::Connected(error) => (kind::CONNECTED, error.into()),
            SocketAction::Failed(error) => (kind::FAILED, error.into()),
            SocketAction::UnseenSent(bytes) => (kind::UNSEEN_SENT, bytes.into()),
            SocketAction::UnseenReceived(bytes) => (kind::UNSEEN_RECEIVED, bytes.into()),
            SocketAction::SendsFrom(sequence) => (kind::SENDS_FROM, sequence.into()),
            SocketAction::ReceivesFrom(sequence) => (kind::RECEIVES_FROM, sequence.into()),
            SocketAction::OtherEnd(inode) => (kind::OTHER_END, inode),
        };
        self.number(Column::SocketValue, value);
        kind
    }

    fn sample(&mut self, sample: &Sample) {
        self.byte(Column::Origin, sample.origin.0);
        self.number(Column::Period, sample.period);
        self.byte(Column::State, sample.state.0);
        self.number(Column::RawState, sample.raw_state);
        self.number(Column::Priority, varint::zigzag(sample.priority));
        self.optional(Column::Stack, sample.stack.map(|id| id.0));
        let (kind, value) = match sample.object {
            None => (object::NONE, 0),
            Some(Object::Futex(address)) => (object::FUTEX, address),
            Some(Object::Descriptor(number)) => (object::DESCRIPTOR, number.into()),
        };
        self.number(Column::Object, kind);
        self.number(Column::Object, value);
    }

    #[inline]
    fn wakeup(&mut self, cpu: Cpu, wakee: Tid, wakeup: &Wakeup) {
        let (kind, tid) = match wakeup.waker {
            Waker::Thread(tid) => {
                let guesses = self.history.waker_guesses(cpu, wakee);
                self.history.thread(wakee).waker = tid;
                (waker::THREAD, self.history.wakers.encode(tid.0.into(), guesses))
            }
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
        payload::encode_into(details, &mut self.payload)?;
        self.number(Column::Details, self.payload.len() as u64);
        self.columns[Column::Details as usize].extend_from_slice(&self.payload);
        Ok(kind)
    }

    #[inline(always)]
    fn byte(&mut self, column: Column, value: u8) {
        self.columns[column as usize].push(value);
    }

    #[inline(always)]
    fn number(&mut self, column: Column, value: impl Into<u64>) {
        varint::put(&mut self.columns[column as usize], value.into());
    }

    fn optional(&mut self, column: Column, value: Option<u32>) {
        self.number(column, value.map_or(0, |value| u64::from(value) + 1));
    }
}
