//! Runs the pipeline on the live sources until the recording ends.

use std::convert::Infallible;

use offtrace_format::Nanos;

use super::drain::Drain;
use super::feed::Feed;
use super::joiner::Joiner;
use super::launch::Launched;
use super::pipeline::{Pipeline, Stages};
use crate::base::anomaly::AnomalyKind;
use crate::base::host::cgroup::Cgroup;
use crate::base::host::{clock, cpus, memory};
use crate::inspect::{Request, RequestSender};
use crate::sink::{Dump, Occasion};
use crate::source::Tracer;
use crate::{ByteSize, Control, Error, Notice, Options, Output, Target, Totals};

const CHECK_INTERVAL: Nanos = Nanos::from_millis(250);
/// A burst of stack copies leaves holes in the heap.
const TRIM_INTERVAL: Nanos = Nanos::from_millis(1000);
/// The longest that the start waits for the stacks of threads that sleep already.
const MAX_PRELUDE: Nanos = Nanos::from_millis(20_000);
/// A cgroup that is gone for longer is not being restarted.
const RESTART_TIME: Nanos = Nanos::from_millis(10_000);

pub struct Follower<'a> {
    pub options: &'a Options,
    pub control: &'a Control,
    /// It is dropped before the events that it reads.
    pub _drain: Drain,
    pub tracer: Tracer,
    pub requests: RequestSender,
    pub feed: Feed,
    pub cgroup: Option<Cgroup>,
}

impl Follower<'_> {
    /// Returns once every thread that existed already has been read from `/proc`.
    pub fn warm_up(&mut self, stages: &mut Stages) {
        let deadline = clock::now() + MAX_PRELUDE;
        self.pass_requests_on(&mut stages.joiner);
        while self.requests.awaits_answers() && !self.feed.is_over && clock::now() < deadline {
            self.feed.take_round(&mut stages.joiner);
            let Ok(()) = self.feed.release(|raw| {
                stages.process(raw);
                Ok::<_, Infallible>(())
            });
            self.pass_requests_on(&mut stages.joiner);
        }
    }

    fn pass_requests_on(&mut self, joiner: &mut Joiner) {
        let mut for_scheduler = Vec::new();
        for request in joiner.take_requests() {
            match request {
                Request::Site(request) => self.tracer.steer(&request),
                request => for_scheduler.push(request),
            }
        }
        self.requests.send(for_scheduler);
    }

    /// Ends the recording if threads could run unseen, on a CPU that cannot be given its events.
    fn restore_cpus(&mut self, joiner: &mut Joiner) {
        for cpu in std::mem::take(&mut self.feed.new_cpus) {
            match self.tracer.restore(cpu) {
                Ok(marks) => joiner.marks.extend(marks),
                Err(_) if !cpus::online().is_ok_and(|online| online.contains(&cpu)) => {
                    self.tracer.give_up(cpu)
                }
                Err(_) => {
                    self.control.notify(vec![Notice::CpuAdded(cpu)]);
                    self.tracer.window.close_at(clock::now());
                }
            }
        }
    }

    pub fn run(
        mut self,
        mut pipeline: Pipeline,
        command: Option<&Launched>,
    ) -> Result<Totals, Error> {
        let (mut next_check, mut cgroup_seen_at) = (Nanos::ZERO, pipeline.start);
        let (mut dump_at, mut next_trim) = (None, pipeline.start + TRIM_INTERVAL);
        loop {
            self.feed.take_round(pipeline.joiner());
            self.restore_cpus(pipeline.joiner());
            self.feed.release(|raw| pipeline.process(raw))?;
            let horizon = self.feed.horizon;
            if self.feed.is_over {
                break;
            } else if horizon < pipeline.start {
                continue;
            }
            pipeline.advance_to(horizon, clock::unix_time_at)?;
            self.pass_requests_on(pipeline.joiner());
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
            self.tracer.follow_successor();
            if horizon >= next_check {
                next_check = horizon + CHECK_INTERVAL;
                self.check_cgroup(horizon, &mut cgroup_seen_at);
                let skipped = self.tracer.take_skipped_socket_calls();
                pipeline.joiner().output.anomalies.add(AnomalyKind::SkippedSocketCall, skipped);
            }
            if horizon >= next_trim {
                next_trim = horizon + TRIM_INTERVAL;
                memory::return_freed();
            }
            let ends_with_targets =
                matches!(self.options.target, Target::Processes(_) | Target::Threads(_));
            if pipeline.is_full() || ends_with_targets && !pipeline.joiner().has_live_targets() {
                self.tracer.window.close_at(clock::now());
            }
        }
        if pipeline.is_full() {
            self.control.notify(vec![Notice::SizeReached]);
        }
        if let Some((pid, status)) = command.and_then(|of| Some((of.pid(), of.exit_status()?))) {
            pipeline.note_exit_status(pid, status, self.feed.horizon)?;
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
        if let Some(stall) = pipeline.take_skipped_stall() {
            self.control.notify(vec![Notice::StallInCooldown(stall)]);
        }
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

    /// Ends the recording if its cgroup is gone for good.
    fn check_cgroup(&self, now: Nanos, cgroup_seen_at: &mut Nanos) {
        let is_long_run = self.options.rotate.or(self.options.flight_recorder).is_some();
        if is_long_run || !self.cgroup.as_ref().is_some_and(Cgroup::is_removed) {
            *cgroup_seen_at = now;
        }
        if now > *cgroup_seen_at + RESTART_TIME {
            self.control.notify(vec![Notice::CgroupRemoved]);
            self.tracer.window.close_at(clock::now());
        }
    }
}
