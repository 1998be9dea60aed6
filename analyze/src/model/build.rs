//! The first reading: ingests the segments in parallel, and stitches them in order.

use std::mem::take;

use offtrace_format::Nanos;
use rustc_hash::FxHashSet;

use super::catalog::{Catalog, Recording};
use super::dictionary::SegmentIds;
use super::estimate::{EarlyDonors, estimate, withhold_estimates};
use super::retries::{RetryJoiner, SegmentEdges};
use super::stitch::{Stitched, Stitcher};
use super::store::{Kept, Model, Scope, SegmentStore, StoredSegment, size_bytes};
use super::totals::WaitSums;
use super::workers::Workers;
use crate::base::error::Error;
use crate::base::ids::{RecordingIx, ThreadIx};
use crate::base::interval::Interval;
use crate::base::progress::Progress;
use crate::base::{limits, parallel};
use crate::ingest::output::Ingested;
use crate::ingest::read::{self, ingest};
use crate::ingest::slice::{Actor, Slices};
use crate::source::index::{SegmentEntry, Source, follows};
use crate::source::plan::{self, Purpose};

/// An input up to this size, or of one segment, is not read twice.
const MAX_KEPT_PLAIN_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy)]
struct Job<'a> {
    entry: &'a SegmentEntry,
    recording: RecordingIx,
    window: Interval,
    purpose: Purpose,
    /// The next job is the segment that follows this one, and both lie in the window.
    is_continued: bool,
    is_last: bool,
}

/// What a worker makes of a job.
struct Summed<'a> {
    job: Job<'a>,
    segment: Ingested,
    own_wait_count: usize,
    /// Its slices are still there.
    is_kept: bool,
    sums: WaitSums,
    donors: EarlyDonors,
    retry_edges: Option<SegmentEdges>,
}

pub fn build(source: &Source, scope: Scope, progress: &Progress) -> Result<Model, Error> {
    let jobs = plan_jobs(source, &scope)?;
    progress.expect(jobs.iter().map(|job| size_bytes(job.entry)).sum());
    let in_window = jobs.iter().filter(|job| job.purpose == Purpose::Window);
    let sizes: Vec<u64> = in_window.map(|job| job.entry.extent.plain_bytes).collect();
    let keeps_slices = sizes.len() == 1 || sizes.iter().sum::<u64>() <= MAX_KEPT_PLAIN_BYTES;
    let workers = Workers::new(jobs.len(), &sizes);

    let mut model = empty_model(source, scope.clone(), progress);
    let (mut stitcher, mut retries) = (None::<Stitcher>, RetryJoiner::default());
    let joins_retries = scope.wants_late_wakers && sizes.len() > 1;
    let work = |job| {
        let mut summed = sum_segment(job, &scope, &workers, keeps_slices)?;
        let waits = &mut summed.segment.slices.waits;
        summed.retry_edges =
            (joins_retries && job.purpose == Purpose::Window).then(|| SegmentEdges::of(waits));
        if !summed.is_kept {
            workers.recycle(take(waits));
        }
        Ok(summed)
    };
    parallel::in_order(
        jobs.into_iter().map(Ok),
        || workers.count(),
        work,
        |summed| {
            let Job { recording, is_last, entry, .. } = summed.job;
            let mut own = stitcher.take().unwrap_or_else(|| Stitcher::new(recording));
            add_segment(&mut model, &mut own, &mut retries, summed)?;
            if is_last {
                own.finish(&mut model.catalog);
                model.segments.crossing_retries.insert(recording, take(&mut retries).finish());
            } else {
                stitcher = Some(own);
            }
            progress.advance(size_bytes(entry));
            limits::check_threads(model.catalog.threads.len())?;
            limits::check_names(model.catalog.text_bytes)
        },
    )?;

    // The slices of a thread tile its observed time, so runs need not be summed.
    for thread in model.catalog.threads.values_mut() {
        thread.parts.on_cpu = thread.observed.length() - thread.parts.total();
    }
    model.catalog.note_kills();
    model.segments.workers = workers;
    Ok(model)
}

fn plan_jobs<'a>(source: &'a Source, scope: &Scope) -> Result<Vec<Job<'a>>, Error> {
    let mut jobs = Vec::new();
    for (recording, index) in source.recordings.iter() {
        let window = scope.window.of(&index.header);
        let mut plan =
            plan::segments_for(index, window, scope.wants_late_wakers)?.into_iter().peekable();
        while let Some((entry, purpose)) = plan.next() {
            let is_continued = plan.peek().is_some_and(|&(next, purpose)| {
                purpose == Purpose::Window && follows(&entry.extent, &next.extent)
            });
            let is_last = plan.peek().is_none();
            jobs.push(Job { entry, recording, window, purpose, is_continued, is_last });
        }
    }
    Ok(jobs)
}

fn empty_model(source: &Source, scope: Scope, progress: &Progress) -> Model {
    let mut catalog = Catalog::default();
    catalog.text_bytes = source.text_bytes;
    for index in source.recordings.values() {
        let (header, window) = (index.header.clone(), scope.window.of(&index.header));
        catalog.recordings.push(Recording {
            header,
            end: index.interval().end,
            window,
            trigger: None,
            exit_status: None,
        });
    }
    let (dictionary, totals, counts) = Default::default();
    let segments = SegmentStore { progress: progress.clone(), ..SegmentStore::default() };
    let flaws = source.flaws.clone();
    let mut model = Model { scope, catalog, dictionary, totals, counts, flaws, segments };
    model.counts.note("repeated_segments", source.repeated_segments);
    model.counts.note("misplaced_segments", source.misplaced_segments);
    model
}

fn sum_segment<'a>(
    job: Job<'a>,
    scope: &Scope,
    workers: &Workers,
    keeps_slices: bool,
) -> Result<Summed<'a>, Error> {
    let Job { entry, window, purpose, .. } = job;
    let is_in_window = purpose == Purpose::Window;
    let is_kept = keeps_slices && is_in_window;
    let min_run = if is_kept { scope.min_run } else { Nanos::MAX };
    let decodes_apart = workers.has_spare_cores() && is_in_window;
    let keeps_socket_events = is_kept && scope.wants_requests;
    let options = read::Options { window, purpose, min_run, keeps_socket_events, decodes_apart };
    let mut segment = ingest(entry, options, workers.table())?;
    let own_wait_count = segment.slices.waits.len();

    let (mut sums, mut donors) = Default::default();
    if is_in_window {
        workers.learn(own_wait_count, entry.extent.plain_bytes);
        if !scope.estimates {
            withhold_estimates(&mut segment.slices.waits);
        } else if segment.may_have_unsampled_waits() {
            let prologues =
                segment.seams.prologues.iter().filter(|prologue| prologue.lacks_a_sample());
            donors = estimate(&mut segment.slices.waits, prologues.map(|prologue| prologue.thread));
        }
        sums = WaitSums::of(&segment.slices.waits, window, &scope.lengths);
    }
    Ok(Summed { job, segment, own_wait_count, is_kept, sums, donors, retry_edges: None })
}

fn add_segment(
    model: &mut Model,
    stitcher: &mut Stitcher,
    retries: &mut RetryJoiner,
    summed: Summed,
) -> Result<(), Error> {
    let Summed { job, mut segment, own_wait_count, is_kept, sums, donors, retry_edges } = summed;
    let Job { entry, recording, window, purpose, .. } = job;
    let mut definitions = SegmentIds::default();
    if purpose != Purpose::LastNames {
        model.dictionary.absorb(take(&mut segment.dictionary), &mut definitions)?;
    }
    let awaiting = segment.seams.prologues.iter().filter(|prologue| prologue.awaits_late_waker);
    let awaiting: Vec<ThreadIx> = awaiting.map(|prologue| prologue.thread).collect();
    let is_continued = job.is_continued && segment.time.end == entry.extent.end;
    let Stitched { ids, mut slices, readings, counts } =
        stitcher.stitch(&mut segment, definitions.stacks, is_continued, &mut model.catalog);

    if !model.scope.estimates {
        withhold_estimates(&mut slices.waits);
    }
    if purpose == Purpose::Window || job.is_last {
        note_flaws(model, &job, &mut segment);
    }
    let mut wait_totals = Vec::new();
    if purpose == Purpose::Window {
        donors.lend(&ids, &mut slices.waits);
        retry_edges.into_iter().for_each(|edges| retries.add_segment(edges, &ids, &slices.waits));
        let Model { totals, catalog, scope, .. } = model;
        wait_totals = totals.add_waits(sums, Some(&ids), catalog);
        let stitched = WaitSums::of(&slices.waits, window, &scope.lengths);
        wait_totals.extend(totals.add_waits(stitched, None, catalog));
        let samples = segment.cpu_samples.iter().filter(|sample| window.contains(sample.time));
        samples.for_each(|sample| totals.add_cpu_sample(sample, &ids));
        model.counts.add(take(&mut segment.counts));
        model.counts.add(counts);
    } else {
        let awaiting = awaiting.into_iter().map(|thread| ids.thread(thread)).collect();
        note_late_wakers(model, &slices, &awaiting, segment.time.start);
        // Only a gap before it can reach into the window.
        slices = Slices { unknown: slices.unknown, ..Slices::default() };
        model.counts.gap += counts.gap;
    }
    for (actor, reading) in take(&mut segment.counters) {
        if let Actor::Thread(thread) = ids.actor(actor) {
            model.totals.add_counter(thread, reading);
        }
    }
    if let Some((actor, trigger)) = segment.trigger
        && let Actor::Thread(thread) = ids.actor(actor)
    {
        model.catalog.recordings[recording].trigger = Some((thread, trigger));
    }
    if segment.exit_status.is_some() {
        model.catalog.recordings[recording].exit_status = segment.exit_status;
    }
    let own =
        segment.slices.unknown.iter().map(|unknown| (ids.thread(unknown.thread), unknown.time));
    for (thread, time) in own.chain(slices.unknown.iter().map(|of| (of.thread, of.time))) {
        model.catalog.threads[thread].parts.unknown += time.within(window).length();
    }

    let spool = &model.segments.spool;
    let stored = StoredSegment {
        entry: entry.clone(),
        recording,
        purpose,
        time: segment.time,
        own_wait_count,
        kept: is_kept.then_some(Kept::Ingested(segment.slices, segment.clues)).into(),
        is_kept,
        wait_totals: spool.store(&wait_totals)?,
        ids: spool.store(&ids)?,
        stitched: spool.store(&slices)?,
        readings: spool.store(&readings)?,
    };
    model.segments.stored.push(stored);
    Ok(())
}

fn note_flaws(model: &mut Model, job: &Job, segment: &mut Ingested) {
    let SegmentEntry { file, extent } = job.entry;
    segment.damage.take().into_iter().for_each(|damage| model.flaws.add_damage(damage));
    if extent.bytes.end == file.size_bytes() && !segment.closes_trace {
        model.flaws.unclosed.push(file.name.clone());
    }
    if job.is_last {
        model.catalog.recordings[job.recording].end = segment.time.end;
    }
}

fn note_late_wakers(
    model: &mut Model,
    slices: &Slices,
    awaiting: &FxHashSet<ThreadIx>,
    start: Nanos,
) {
    for wait in
        slices.waits.iter().filter(|wait| wait.start == start && awaiting.contains(&wait.thread))
    {
        model.segments.late_wakers.extend(wait.waker().map(|waker| (wait.thread, waker)));
    }
}
