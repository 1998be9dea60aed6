//! A profile for the Firefox Profiler: on each thread, a sample for each part of each wait.

use std::io::Write;
use std::time::Duration;

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile,
    ReferenceTimestamp, SamplingInterval, StackHandle, ThreadHandle, Timestamp, WeightType,
};
use offtrace_format::{Nanos, printable};
use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::base::error::Error;
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::base::words::frame;
use crate::compute::common::analysis::Analysis;
use crate::compute::path::step::Part;
use crate::ingest::slice::Slice;
use crate::present::naming;
use crate::present::phrases::subject;

struct Samples<'a> {
    analysis: &'a Analysis<'a>,
    profile: Profile,
    /// The wall clock at time 0.
    origin: Nanos,
    threads: FxHashMap<ThreadIx, ThreadHandle>,
    stacks: FxHashMap<(ThreadIx, Part), Option<StackHandle>>,
    categories: FxHashMap<&'a str, CategoryHandle>,
    /// The crate's weights are whole milliseconds, so each is a place in this list.
    weights: Vec<Nanos>,
}

pub fn write(analysis: &Analysis, out: &mut dyn Write) -> Result<(), Error> {
    let recordings = analysis.catalog.recordings.values();
    let origin = recordings.map(|of| of.header.start_unix).min().unwrap_or_default();
    let mut profile = Profile::new(
        &printable(&subject(analysis.catalog)),
        ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(origin.0)),
        SamplingInterval::from_millis(1),
    );
    profile.set_symbolicated(true);
    let (threads, stacks, categories, weights) = Default::default();
    let mut samples = Samples { analysis, profile, origin, threads, stacks, categories, weights };
    samples.declare_threads();
    analysis.each_slice(|slice| {
        match slice {
            Slice::Wait(wait) => {
                samples.add(wait.thread, wait.blocked(), Part::Blocked(wait.kind(), None));
                samples.add(wait.thread, wait.runnable(), Part::Runnable(wait.kind(), None));
            }
            Slice::Run(run) => samples.add(run.thread, run.time, Part::OnCpu),
            Slice::Unknown(lost, _) => samples.add(lost.thread, lost.time, Part::Unknown),
        }
        Ok(())
    })?;
    Ok(writeln!(out, "{}", samples.finish().map_err(std::io::Error::from)?)?)
}

fn colour(reason: &str) -> CategoryColor {
    match reason {
        "running" => CategoryColor::Green,
        "cpu" | "throttled" => CategoryColor::Yellow,
        "lock" | "gil" | "gc" => CategoryColor::Red,
        "disk" | "memory" | "page-fault" => CategoryColor::Orange,
        "network" | "pipe" | "poll" => CategoryColor::Blue,
        "idle" => CategoryColor::Transparent,
        "lost" => CategoryColor::Magenta,
        _ => CategoryColor::LightBlue,
    }
}

impl Samples<'_> {
    fn timestamp(&self, thread: ThreadIx, time: Nanos) -> Timestamp {
        let unix = self.analysis.catalog.recording_of(thread).unix_time(time);
        Timestamp::from_nanos_since_reference((unix - self.origin).0)
    }

    fn declare_threads(&mut self) {
        let (catalog, mut processes) = (self.analysis.catalog, FxHashMap::default());
        for (at, thread) in self.analysis.threads() {
            let [start, end] =
                [thread.observed.start, thread.observed.end].map(|it| self.timestamp(at, it));
            let process = catalog.process_of(at);
            let owner = *processes.entry(thread.process).or_insert_with(|| {
                self.profile.add_process(
                    &catalog.process_name(process).to_string(),
                    process.pid.0,
                    start,
                )
            });
            let handle = self.profile.add_thread(owner, thread.tid.0, start, at == process.leader);
            self.profile.set_thread_name(handle, &thread.comm.to_string());
            self.profile.set_thread_end_time(handle, end);
            self.profile.set_thread_samples_weight_type(handle, WeightType::TracingMs);
            self.threads.insert(at, handle);
        }
    }

    /// A run has a sample too, so that the wait before it ends in the thread's graph.
    fn add(&mut self, thread: ThreadIx, time: Interval, part: Part) {
        let Some(&handle) = self.threads.get(&thread).filter(|_| !time.is_empty()) else { return };
        let stack = match self.stacks.get(&(thread, part)) {
            Some(&known) => known,
            None => self.stack(handle, part),
        };
        self.stacks.insert((thread, part), stack);
        let (start, place) = (self.timestamp(thread, time.start), self.weights.len() as i32);
        self.profile.add_sample(handle, start, stack, CpuDelta::ZERO, place);
        self.weights.push(if part == Part::OnCpu { Nanos::ZERO } else { time.length() });
    }

    fn stack(&mut self, thread: ThreadHandle, part: Part) -> Option<StackHandle> {
        let name = naming::reason_of_part(self.analysis, part);
        let name = name.unwrap_or(if part == Part::OnCpu { "running" } else { "lost" });
        let add = || self.profile.add_category(name, colour(name));
        let category_pair = (*self.categories.entry(name).or_insert_with(add)).into();
        let frames = Vec::from_iter(naming::labels(self.analysis, part).iter().map(|label| {
            let frame = Frame::Label(self.profile.intern_string(&frame(&label.text)));
            FrameInfo { frame, category_pair, flags: FrameFlags::empty() }
        }));
        self.profile.intern_stack_frames(thread, frames.into_iter())
    }

    fn finish(self) -> serde_json::Result<Value> {
        let mut file = serde_json::to_value(self.profile)?;
        for thread in file["threads"].as_array_mut().into_iter().flatten() {
            // With these, the profiler would draw a thread as tall as it is busy, and hide the waits.
            thread["samples"].as_object_mut().map(|columns| columns.remove("threadCPUDelta"));
            for weight in thread["samples"]["weight"].as_array_mut().into_iter().flatten() {
                let time = weight.as_u64().and_then(|place| self.weights.get(place as usize));
                *weight = (time.map_or(0, |time| time.0) as f64 / 1e6).into();
            }
        }
        Ok(file)
    }
}
