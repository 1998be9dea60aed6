//! The model, and how its segments are loaded again.

use std::ops::{Range, RangeInclusive};
use std::sync::{Mutex, PoisonError};

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use super::descriptors::{Descriptors, Reading};
use super::dictionary::Dictionary;
use super::estimate::{estimate, withhold_estimates};
use super::retries::Retries;
use super::segment::{self, Segment};
use super::totals::{Totals, WaitTotal};
use super::workers::Workers;
use crate::base::error::Error;
use crate::base::ids::{RecordingIx, ThreadIx};
use crate::base::interval::Interval;
use crate::base::parallel;
use crate::base::progress::Progress;
use crate::base::spool::Spool;
use crate::ingest::clues::Clues;
use crate::ingest::counts::EventCounts;
use crate::ingest::read::{self, ingest};
use crate::ingest::slice::{Cause, IdMap, Slices, Wait, Waker};
use crate::source::file::FileFlaws;
use crate::source::index::SegmentEntry;
use crate::source::plan::Purpose;
use crate::source::window::Window;

/// What a model is built for. Beyond this it does not depend on the filters.
#[derive(Clone, Debug)]
pub struct Scope {
    pub window: Window,
    /// The lengths of the waits that the totals hold.
    pub lengths: RangeInclusive<Nanos>,
    pub estimates: bool,
    /// Read past the window's end, to learn who woke the waits that cross it.
    pub wants_late_wakers: bool,
    /// The segments hold their socket events.
    pub wants_requests: bool,
    /// Shorter runs are not kept.
    pub min_run: Nanos,
}

pub struct Model {
    pub scope: Scope,
    pub catalog: Catalog,
    pub dictionary: Dictionary,
    pub totals: Totals,
    pub counts: EventCounts,
    pub flaws: FileFlaws,
    pub(super) segments: SegmentStore,
}

#[derive(Default)]
pub(super) struct SegmentStore {
    /// In the order of their recordings, and of time.
    pub stored: Vec<StoredSegment>,
    /// What the first reading learned about each, which grows with the trace's length.
    pub spool: Spool,
    pub late_wakers: FxHashMap<ThreadIx, Waker>,
    /// Only for a view that asks who woke whom.
    pub crossing_retries: FxHashMap<RecordingIx, Vec<Retries>>,
    pub workers: Workers,
    pub progress: Progress,
}

pub(super) struct StoredSegment {
    pub entry: SegmentEntry,
    pub recording: RecordingIx,
    pub purpose: Purpose,
    pub time: Interval,
    /// To tell whether a second reading finds the same.
    pub own_wait_count: usize,
    /// If the input is small or one segment, it is decoded once. Each scan borrows it from here.
    pub kept: Mutex<Option<Kept>>,
    pub is_kept: bool,
    pub wait_totals: Range<u64>,
    pub ids: Range<u64>,
    pub stitched: Range<u64>,
    pub readings: Range<u64>,
}

pub(super) enum Kept {
    /// Its own slices from the first reading.
    Ingested(Slices, Clues),
    Loaded(Segment),
}

impl Model {
    /// No time was lost, and no file is cut or damaged.
    pub fn is_whole(&self) -> bool {
        let flaws = ["misplaced_segments", "untraceable_execs"];
        self.catalog.threads.values().all(|thread| thread.parts.unknown == Nanos::ZERO)
            && !self.counts.has_loss_in_window
            && self.counts.gap == Nanos::ZERO
            && flaws.iter().all(|flaw| self.counts.count_of(flaw) == 0)
            && self.flaws.are_complete()
    }

    /// Hands out the sums of each segment, without reading any again.
    pub fn each_total(&self, mut take: impl FnMut(WaitTotal)) -> Result<(), Error> {
        for stored in &self.segments.stored {
            let totals: Vec<WaitTotal> = self.segments.spool.load(&stored.wait_totals)?;
            totals.into_iter().for_each(&mut take);
        }
        Ok(())
    }

    /// Hands out the segments in time order, while the next ones are being loaded.
    pub fn scan_forward(
        &self,
        mut take: impl FnMut(&Segment) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let store = &self.segments;
        let jobs = (0..store.stored.len()).map(|position| Ok((position, self.stitched(position)?)));
        let load = |(position, stitched)| {
            Ok((position, self.load(position, stitched, Slices::default())?))
        };
        self.expect_scan();
        parallel::in_order(
            jobs,
            || store.workers.count() - 1,
            load,
            |(position, segment)| take(&segment).map(|()| self.unload(position, segment)),
        )
    }

    /// Runs `work` on the segments in parallel, and takes its results from the last to the first.
    pub fn scan_backward<Part: Send>(
        &self,
        work: impl Fn(&Segment) -> Part + Sync,
        mut take: impl FnMut(Part),
    ) -> Result<(), Error> {
        let store = &self.segments;
        let work = |(position, stitched, unfinished)| {
            let segment = self.load(position, stitched, unfinished)?;
            let part = work(&segment);
            self.unload(position, segment);
            Ok(part)
        };
        self.expect_scan();
        parallel::in_order(
            self.backward(),
            || store.workers.count(),
            work,
            |part| {
                take(part);
                Ok(())
            },
        )
    }

    /// Hands out the segments that overlap a time, the last first, while the next is being loaded.
    pub fn walk_backward(
        &self,
        (recording, time): (RecordingIx, Interval),
        mut take: impl FnMut(&Segment),
    ) -> Result<(), Error> {
        let store = &self.segments;
        let is_needed = |stored: &StoredSegment| {
            stored.recording == recording && !stored.time.within(time).is_empty()
        };
        let needed = store.stored.iter().filter(|stored| is_needed(stored));
        store.progress.expect(needed.map(|stored| size_bytes(&stored.entry)).sum());
        parallel::in_order(
            self.backward()
                .filter(|job| job.as_ref().map_or(true, |job| is_needed(&store.stored[job.0]))),
            || store.workers.count() - 1,
            |(position, stitched, unfinished)| {
                Ok((position, self.load(position, stitched, unfinished)?))
            },
            |(position, segment)| {
                take(&segment);
                self.unload(position, segment);
                Ok(())
            },
        )
    }

    /// Each segment's position, its stitched slices, and those that are under way at its end.
    fn backward(&self) -> impl Iterator<Item = Result<(usize, Slices, Slices), Error>> {
        let (mut later, mut recording) = (Slices::default(), None);
        self.segments.stored.iter().enumerate().rev().map(move |(position, stored)| {
            if recording.replace(stored.recording) != Some(stored.recording) {
                later = Slices::default();
            }
            let (stitched, unfinished) = (self.stitched(position)?, later.clone());
            later.waits.splice(..0, stitched.waits.iter().copied());
            later.waits.retain(|wait| wait.start < stored.time.start);
            later.unknown.extend(&stitched.unknown);
            later.unknown.retain(|unknown| unknown.time.start < stored.time.start);
            later.runs.extend(&stitched.runs);
            later.runs.retain(|run| run.time.start < stored.time.start);
            Ok((position, stitched, unfinished))
        })
    }

    fn expect_scan(&self) {
        let bytes = self.segments.stored.iter().map(|stored| size_bytes(&stored.entry));
        self.segments.progress.expect(bytes.sum());
    }

    fn stitched(&self, position: usize) -> Result<Slices, Error> {
        let (store, stored) = (&self.segments, &self.segments.stored[position]);
        let mut slices: Slices = store.spool.load(&stored.stitched)?;
        let until = self.catalog.recordings[stored.recording].window.end;
        let is_unwoken = |wait: &&mut Wait| {
            let is_cut_here =
                wait.is_cut_at_end && wait.end == stored.time.end && wait.end >= until;
            is_cut_here && wait.cause == Cause::Slept && wait.actor.is_none()
        };
        for wait in slices.waits.iter_mut().filter(is_unwoken) {
            if let Some(waker) = store.late_wakers.get(&wait.thread) {
                (wait.actor, wait.waker_stack) = (Some(waker.actor), waker.stack);
            }
        }
        slices.runs.retain(|run| run.time.length() >= self.scope.min_run);
        Ok(slices)
    }

    fn load(
        &self,
        position: usize,
        stitched: Slices,
        unfinished: Slices,
    ) -> Result<Segment, Error> {
        let (store, stored) = (&self.segments, &self.segments.stored[position]);
        let StoredSegment { recording, time, .. } = *stored;
        let (ids, window) =
            (store.spool.load(&stored.ids)?, self.catalog.recordings[recording].window);
        let kept = stored.kept.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (own, mut clues) = match kept {
            Some(Kept::Loaded(segment)) => {
                store.progress.advance(size_bytes(&stored.entry));
                return Ok(Segment { unfinished, ..segment });
            }
            Some(Kept::Ingested(slices, clues)) => (slices, clues),
            None if stored.purpose == Purpose::Window => self.read_again(stored, &ids)?,
            None => Default::default(),
        };
        store.progress.advance(size_bytes(&stored.entry));

        // The readings around a wait can lie in the segments on both sides.
        let mut descriptors = Descriptors::default();
        for near in store.stored.iter().take(position + 2).skip(position.saturating_sub(1)) {
            let readings: Vec<Reading> = store.spool.load(&near.readings)?;
            readings.into_iter().for_each(|reading| descriptors.add(reading));
        }
        let slices = segment::merge(own, &ids, stitched);
        clues.translate(&ids);
        let crossing = store.crossing_retries.get(&recording).into_iter().flatten().copied();
        let crossing = crossing.take_while(|retries| retries.first.start < time.end);
        let crossing_retries = crossing.filter(|retries| retries.last.end > time.start).collect();
        Ok(Segment {
            recording,
            time,
            window,
            slices,
            unfinished,
            clues,
            crossing_retries,
            descriptors,
        })
    }

    fn unload(&self, position: usize, segment: Segment) {
        let stored = &self.segments.stored[position];
        match stored.is_kept {
            true => {
                *stored.kept.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some(Kept::Loaded(segment))
            }
            false => self.segments.workers.recycle(segment.slices.waits),
        }
    }

    fn read_again(&self, stored: &StoredSegment, ids: &IdMap) -> Result<(Slices, Clues), Error> {
        let workers = &self.segments.workers;
        let options = read::Options {
            window: self.catalog.recordings[stored.recording].window,
            purpose: Purpose::Window,
            min_run: self.scope.min_run,
            keeps_socket_events: self.scope.wants_requests,
            decodes_apart: workers.has_spare_cores(),
        };
        let mut own = ingest(&stored.entry, options, workers.table())?;
        let found = (own.time, own.slices.waits.len(), own.thread_count, own.outsiders.len());
        if found != (stored.time, stored.own_wait_count, ids.threads.len(), ids.outsiders.len()) {
            return Err(Error::Changed(stored.entry.file.name.clone()));
        }
        if !self.scope.estimates {
            withhold_estimates(&mut own.slices.waits);
        } else if own.may_have_unsampled_waits() {
            estimate(&mut own.slices.waits, std::iter::empty());
        }
        Ok((own.slices, own.clues))
    }
}

pub(super) fn size_bytes(entry: &SegmentEntry) -> u64 {
    entry.extent.bytes.end - entry.extent.bytes.start
}
