//! Feeds the pipeline from the live sources until the recording ends.

use std::sync::mpsc::Receiver;

use offtrace_format::{Cpu, Nanos};

use super::pipeline::Pipeline;
use super::{Control, Notice, Totals};
use crate::capture::{Backlog, Window};
use crate::host::cgroup::Cgroup;
use crate::host::{clock, cpus};
use crate::order::{Input, Sorter};
use crate::raw::Batch;
use crate::{Error, Options, Target};

const SIGHT_CHECK_INTERVAL: Nanos = Nanos::from_millis(250);

pub struct Follower<'a> {
    pub options: &'a Options,
    pub control: &'a Control,
    pub window: &'a Window,
    pub backlog: Backlog,
    /// Those that have rings.
    pub cpus: Vec<Cpu>,
    pub cgroup: Option<Cgroup>,
}

impl Follower<'_> {
    pub fn run(&self, mut pipeline: Pipeline, batches: &Receiver<Batch>) -> Result<Totals, Error> {
        let mut sorter = Sorter::default();
        let (mut horizon, mut next_sight_check) = (Nanos::ZERO, Nanos::ZERO);
        let mut dump_at = None;
        let mut is_last = false;
        while !is_last && let Ok(first) = batches.recv() {
            // Everything that waits is taken in first, so that new files are opened without delay.
            for mut batch in [first].into_iter().chain(batches.try_iter()) {
                if let Some(until) = batch.complete_until {
                    self.backlog.remove(Batch::OWN_WEIGHT_BYTES);
                    is_last = batch.is_last;
                    horizon = if is_last { until } else { Sorter::horizon(until) };
                }
                pipeline.oddities.absorb(&mut batch.oddities);
                sorter.extend(batch.records.into_iter().map(Input::Record));
                sorter.extend(batch.mappings.iter().map(|(stamp, file)| {
                    self.backlog.remove(file.weight_bytes());
                    Input::Mapping(*stamp, pipeline.joiner.catalog.resolve(file, stamp).into())
                }));
            }
            for input in sorter.release(horizon) {
                if let Input::Record(raw) = &input {
                    self.backlog.remove(raw.weight_bytes());
                }
                pipeline.process(input)?;
            }
            if is_last || horizon < pipeline.start {
                continue;
            }
            pipeline.joiner.foresee_switch_ins(sorter.held_switch_ins());
            pipeline.advance_to(horizon, clock::unix_time_at)?;
            self.control.publish(pipeline.totals);

            if self.control.take_dump_request() && self.options.flight_recorder.is_some() {
                dump_at = Some(clock::now());
            }
            if dump_at.take_if(|due| *due <= horizon).is_some() {
                let result = pipeline.dump(clock::unix_time_at)?;
                self.control.notify(vec![
                    result
                        .map_or_else(|error| Notice::DumpFailed(error.to_string()), Notice::Dumped),
                ]);
            }
            if horizon >= next_sight_check {
                next_sight_check = horizon + SIGHT_CHECK_INTERVAL;
                self.check_sight();
            }
            let ends_with_targets =
                matches!(self.options.target, Target::Processes(_) | Target::Threads(_));
            if pipeline.is_full() || ends_with_targets && !pipeline.joiner.has_live_targets() {
                self.window.close_at(clock::now());
            }
        }
        if pipeline.is_full() {
            self.control.notify(vec![Notice::SizeReached]);
        }
        pipeline.finish(horizon)
    }

    /// Threads would run unseen on a CPU without rings, or in a new cgroup of the old name.
    fn check_sight(&self) {
        let mut online = cpus::online().unwrap_or_default().into_iter();
        let new_cpu = online.find(|cpu| !self.cpus.contains(cpu)).map(Notice::CpuAdded);
        let is_removed = self.cgroup.as_ref().is_some_and(Cgroup::is_removed);
        if let Some(notice) = new_cpu.or(is_removed.then_some(Notice::CgroupRemoved)) {
            self.control.notify(vec![notice]);
            self.window.close_at(clock::now());
        }
    }
}
