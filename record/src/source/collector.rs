//! Gathers what the rings yield into a batch, within the bounds on memory.

use std::ops::Range;
use std::sync::Arc;

use offtrace_format::{Cpu, Loss, MarksLost, Nanos, Ring};

use super::window::Window;
use crate::base::raw::{Batch, Body, MappedFile, Raw, Stamp};
use crate::source::backlog::{Backlog, Level};

pub struct Collector {
    pub batch: Batch,
    window: Arc<Window>,
    backlog: Backlog,
    /// The backlog as the round found it, with the batch's weight.
    level: Level,
    weight_bytes: usize,
}

impl Collector {
    pub fn new(window: Arc<Window>, backlog: Backlog) -> Self {
        let level = backlog.level();
        Self { batch: Batch::default(), window, backlog, level, weight_bytes: 0 }
    }

    pub fn begin_round(&mut self) {
        self.level = Level(self.backlog.level().0 + self.weight_bytes);
    }

    pub fn has_room(&self) -> bool {
        self.level.has_room()
    }

    pub fn has_room_for_stack_copies(&self) -> bool {
        self.level.has_room_for_stack_copies()
    }

    #[inline(always)]
    pub fn push(&mut self, stamp: Stamp, body: Body) {
        let raw = Raw { stamp, body };
        self.weigh(raw.weight_bytes());
        self.batch.records.push(raw);
    }

    pub fn push_mapping(&mut self, stamp: Stamp, file: MappedFile) {
        self.weigh(file.weight_bytes());
        self.batch.mappings.push((stamp, file));
    }

    /// `count` records of one of `cpu`'s rings are missing from this stretch.
    pub fn lose(&mut self, cpu: Cpu, ring: Ring, stretch: Range<Nanos>, count: u64) {
        // A count that arrives after the end still belongs to the recording.
        let time = if count > 0 { stretch.start.min(self.window.end()) } else { stretch.start };
        // A batch that is held back would otherwise gain a loss in every round.
        let records = self.batch.records.iter_mut().rev();
        let last_losses = records.take_while(|raw| raw.is_loss());
        let own =
            last_losses.filter(|raw| raw.stamp.cpu == cpu).find_map(|raw| match &mut raw.body {
                Body::Loss(loss) if loss.ring == ring && loss.until >= time => Some(loss),
                _ => None,
            });
        match own {
            Some(loss) => {
                (loss.until, loss.count) = (loss.until.max(stretch.end), loss.count + count)
            }
            None => {
                let body = Body::Loss(Loss { ring, until: stretch.end, count });
                self.push(Stamp { time, cpu, ..Stamp::default() }, body);
            }
        }
    }

    /// Forks, execs or mappings may be missing from this stretch.
    pub fn lose_tasks(&mut self, cpu: Cpu, stretch: Range<Nanos>) {
        let records = self.batch.records.iter_mut().rev();
        match records.take_while(|raw| raw.is_loss()).find_map(|raw| match &mut raw.body {
            Body::TasksLost { until } if *until >= stretch.start => Some(until),
            _ => None,
        }) {
            Some(until) => *until = stretch.end.max(*until),
            None => {
                let stamp = Stamp { time: stretch.start, cpu, ..Stamp::default() };
                self.push(stamp, Body::TasksLost { until: stretch.end });
            }
        }
    }

    /// `count` marks, of any threads, are missing from this stretch.
    pub fn lose_marks(&mut self, stretch: Range<Nanos>, count: u64) {
        let time = stretch.start.min(self.window.end());
        let records = self.batch.records.iter_mut().rev();
        for raw in records.take_while(|raw| raw.is_loss()) {
            if let Body::MarksLost(lost) = &mut raw.body {
                raw.stamp.time = raw.stamp.time.min(time);
                (lost.until, lost.count) = (lost.until.max(stretch.end), lost.count + count);
                return;
            }
        }
        let lost = MarksLost { until: stretch.end, count };
        self.push(Stamp { time, ..Stamp::default() }, Body::MarksLost(lost));
    }

    /// While the output is stalled, the batch stays here and only its losses grow.
    pub fn is_held_back(&self) -> bool {
        !self.has_room() && !self.batch.has_more_than_losses()
    }

    pub fn take_batch(&mut self) -> Batch {
        self.backlog.add(std::mem::take(&mut self.weight_bytes) + Batch::OWN_WEIGHT_BYTES);
        let new_list = || Vec::with_capacity(self.batch.records.len());
        let records = self.backlog.spare_list().unwrap_or_else(new_list);
        std::mem::replace(&mut self.batch, Batch { records, ..Batch::default() })
    }

    fn weigh(&mut self, bytes: usize) {
        self.weight_bytes += bytes;
        self.level.0 += bytes;
    }
}
