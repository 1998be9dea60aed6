//! Runs the pipeline on the live sources until the recording ends.

use std::convert::Infallible;

use offtrace_format::Nanos;

use super::feed::Feed;
use crate::capture::Tracer;
use crate::host::cgroup::Cgroup;
use crate::host::{clock, cpus};
use crate::output::{Dump, Occasion};
use crate::pipeline::{Pipeline, Prelude};
use crate::{ByteSize, Control, Error, Notice, Options, Output, Target, Totals};

const SIGHT_CHECK_INTERVAL: Nanos = Nanos::from_millis(250);
/// The longest that the start waits for the stacks of threads that sleep already.
const MAX_PRELUDE: Nanos = Nanos::from_millis(20_000);
/// A cgroup that is gone for longer is not being restarted.
const RESTART_TIME: Nanos = Nanos::from_millis(10_000);

pub struct Follower<'a> {
    pub options: &'a Options,
    pub control: &'a Control,
    pub tracer: Tracer,
    pub feed: Feed,
    pub cgroup: Option<Cgroup>,
}

impl Follower<'_> {
    /// Returns once every thread that existed already has been read from `/proc`.
    pub fn warm_up(&mut self, prelude: &mut Prelude) {
        let deadline = clock::now() + MAX_PRELUDE;
        while prelude.joiner.awaits_answers() && !self.feed.is_over && clock::now() < deadline {
            self.feed.take_round(&mut prelude.joiner);
            let Ok(()) = self.feed.release(|input| {
                prelude.process(input);
                Ok::<_, Infallible>(())
            });
            self.tracer.steer(prelude.joiner.output.site_requests.drain(..));
        }
    }

    pub fn run(mut self, mut pipeline: Pipeline) -> Result<Totals, Error> {
        let (mut next_sight_check, mut cgroup_seen_at) = (Nanos::ZERO, pipeline.start);
        let mut dump_at = None;
        loop {
            self.feed.take_round(pipeline.joiner());
            self.feed.release(|input| pipeline.process(input))?;
            let horizon = self.feed.horizon;
            if self.feed.is_over {
                break;
            } else if horizon < pipeline.start {
                continue;
            }
            let site_requests = &mut pipeline.joiner().output.site_requests;
            self.tracer.steer(site_requests.drain(..));
            pipeline.joiner().foresee_switch_ins(self.feed.sorter.held_switch_ins());
            pipeline.advance_to(horizon, clock::unix_time_at)?;
            self.control.publish(pipeline.totals);

            // A request that comes while another waits is served by a dump of its own, later.
            if dump_at.is_none()
                && self.options.flight_recorder.is_some()
                && self.control.take_dump_request()
            {
                dump_at = Some(clock::now());
            }
            if dump_at.take_if(|due| *due <= horizon).is_some() {
                let result = pipeline.dump(Occasion::Request, clock::unix_time_at)?;
                let failed = |error: Error| Notice::DumpFailed(error.to_string());
                let written = |dump: Dump| Notice::Dumped(ByteSize(dump.size_bytes));
                self.control.notify(vec![result.map_or_else(failed, written)]);
            }
            self.dump_for_trigger(&mut pipeline, None)?;
            self.cgroup.iter().for_each(|cgroup| self.tracer.follow_successor(cgroup));
            if horizon >= next_sight_check {
                next_sight_check = horizon + SIGHT_CHECK_INTERVAL;
                self.check_sight(horizon, &mut cgroup_seen_at);
            }
            let ends_with_targets =
                matches!(self.options.target, Target::Processes(_) | Target::Threads(_));
            if pipeline.is_full() || ends_with_targets && !pipeline.joiner().has_live_targets() {
                self.tracer.window().close_at(clock::now());
            }
        }
        if pipeline.is_full() {
            self.control.notify(vec![Notice::SizeReached]);
        }
        self.dump_for_trigger(&mut pipeline, Some(self.feed.horizon))?;
        let totals = pipeline.totals;
        match pipeline.finish(self.feed.horizon) {
            // The dumps that matter are those of the triggers.
            Err(error) if !self.options.triggers.is_empty() => {
                self.control.notify(vec![Notice::LastDumpFailed(error.to_string())]);
                Ok(Totals { size: ByteSize(0), ..totals })
            }
            result => result,
        }
    }

    /// With `end`, the recording ends there, and a dump cannot wait.
    fn dump_for_trigger(&self, pipeline: &mut Pipeline, end: Option<Nanos>) -> Result<(), Error> {
        let Some(firing) = pipeline.take_firing(end)? else { return Ok(()) };
        let notice = match pipeline.dump(Occasion::Trigger(firing.time), clock::unix_time_at)? {
            Ok(Dump { output: Output::File(path), size_bytes }) => {
                Notice::Triggered { cause: firing.to_string(), path, size: ByteSize(size_bytes) }
            }
            Ok(dump) => Notice::Dumped(ByteSize(dump.size_bytes)),
            Err(error) => Notice::DumpFailed(format!("{firing}, and has no dump: {error}")),
        };
        self.control.notify(vec![notice]);
        Ok(())
    }

    /// Ends the recording if threads could run unseen, on a CPU without rings, or if its cgroup is
    /// gone for good.
    fn check_sight(&self, now: Nanos, cgroup_seen_at: &mut Nanos) {
        let mut online = cpus::online().unwrap_or_default().into_iter();
        let new_cpu = online.find(|cpu| !self.tracer.coverage.cpus.contains(cpu));
        let is_long_run = self.options.rotate.or(self.options.flight_recorder).is_some();
        if is_long_run || !self.cgroup.as_ref().is_some_and(Cgroup::is_removed) {
            *cgroup_seen_at = now;
        }
        let removal = (now > *cgroup_seen_at + RESTART_TIME).then_some(Notice::CgroupRemoved);
        if let Some(notice) = new_cpu.map(Notice::CpuAdded).or(removal) {
            self.control.notify(vec![notice]);
            self.tracer.window().close_at(clock::now());
        }
    }
}
