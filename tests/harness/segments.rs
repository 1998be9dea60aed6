//! Writes events as a trace of several segments, as `docs/format.md` says that a recorder does.

use std::collections::BTreeMap;
use std::io::Write;

use offtrace_format::*;

pub struct SegmentWriter<W, D> {
    writer: Writer<W>,
    header: Header,
    /// Defines the same stacks in each segment.
    define: D,
    threads: BTreeMap<Tid, Present>,
    lost_until: Nanos,
}

impl<W: Write, D: Fn(&mut Writer<W>)> SegmentWriter<W, D> {
    pub fn new(sink: W, header: Header, define: D) -> Self {
        let mut writer = Writer::new(sink, &header).unwrap();
        define(&mut writer);
        Self { writer, header, define, threads: BTreeMap::new(), lost_until: Nanos::ZERO }
    }

    /// A loss must be written for both CPUs.
    pub fn event(&mut self, event: &Event) {
        self.writer.event(event).unwrap();
        let is_lost = event.time < self.lost_until;
        let unless_lost = |last| if is_lost { LastSeen::Lost } else { last };
        match (&event.kind, self.threads.get_mut(&event.tid)) {
            (EventKind::SwitchIn, Some(thread)) => {
                (thread.last, thread.wakeup) = (LastSeen::SwitchIn(event.cpu), None);
            }
            (EventKind::SwitchOut(out), Some(thread)) => {
                thread.last = unless_lost(LastSeen::SwitchOut(event.time, *out));
            }
            (EventKind::Wakeup(wakeup), Some(thread))
                if matches!(thread.last, LastSeen::SwitchOut(..)) =>
            {
                thread.wakeup.get_or_insert((event.time, *wakeup));
            }
            (EventKind::Comm(comm), Some(thread)) => thread.comm = comm.clone(),
            (EventKind::Fork(fork), _) => {
                let present = Present {
                    pid: fork.pid,
                    parent: Some(fork.parent_pid),
                    first_seen: event.time,
                    comm: fork.comm.clone(),
                    last: unless_lost(LastSeen::Forked),
                    wakeup: None,
                    probe: None,
                };
                self.threads.insert(event.tid, present);
            }
            (EventKind::Present(present), _) => {
                drop(self.threads.insert(event.tid, (**present).clone()))
            }
            (EventKind::Exit, _) => drop(self.threads.remove(&event.tid)),
            (EventKind::Loss(loss), _) => {
                self.lost_until = self.lost_until.max(loss.until);
                self.threads
                    .values_mut()
                    .for_each(|of| (of.last, of.wakeup) = (LastSeen::Lost, None));
            }
            _ => {}
        }
    }

    /// Ends the segment, and opens the next with a chunk that restates every thread.
    pub fn cut(&mut self, now: Nanos) {
        self.writer.flush(now).unwrap();
        self.header.start_unix += now - self.header.start;
        (self.header.segment, self.header.start) = (self.header.segment + 1, now);
        self.writer.open_segment(&self.header).unwrap();
        (self.define)(&mut self.writer);
        let restated =
            self.threads.iter().map(|(tid, of)| (tid.0, EventKind::Present(of.clone().into())));
        let loss = EventKind::Loss(Loss { ring: Ring::Timeline, until: self.lost_until, count: 0 });
        let losses =
            [0, 1].map(|cpu| (cpu, loss.clone())).into_iter().filter(|_| self.lost_until > now);
        for (tid, kind) in restated.chain(losses) {
            self.writer
                .event(&Event { time: now, cpu: Cpu(tid % 2), tid: Tid(tid), kind })
                .unwrap();
        }
        self.writer.flush(now).unwrap();
    }

    pub fn flush(&mut self) {
        self.writer.flush(Nanos::ZERO).unwrap();
    }

    pub fn close(&mut self, end: Nanos) -> &mut W {
        self.writer.close(end).unwrap();
        self.writer.sink()
    }
}
