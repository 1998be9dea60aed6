//! Finds work that may hold a lock, or one of a few slots, for which nobody had to wait.
//!
//! A free lock leaves no trace. All that is known is that its holders never overlapped, so under
//! this doubt, work that never overlapped keeps its turns, and none gets more parallel than it was.

use offtrace_format::Nanos;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::ids::{SignatureIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::replay::doubt::Doubt;
use crate::compute::replay::script::{Ending, Need, Script, Scripts, Stop};
use crate::stacks::classify::roles::Role;

/// Shorter runs are how any thread gets from one wait to the next.
const MIN_RUN: Nanos = Nanos(300_000);
/// Those with the most time. A set of them is a `u64`.
const MAX_PLACES: usize = 64;
/// Two places that changed turns less often may just belong to different phases.
const MIN_TURNS: u32 = 4;
/// Threads that wait for others for this share of their time are kept apart by that.
const MAX_COUPLING: f64 = 0.02;

/// Where in the code a section is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum SectionSite {
    Wait(SignatureIx),
    /// A run has no stack of its own, so the wait that follows it stands in.
    RunBefore(Option<SignatureIx>),
}

/// A wait or a run that may have been under a lock.
#[derive(Clone, Copy)]
struct Section {
    thread: ThreadIx,
    time: Interval,
}

struct Sections {
    /// In the order of their starts.
    all: Vec<Section>,
    /// None of their threads waits much for another.
    are_independent: bool,
}

pub fn mark(scripts: &mut Scripts, remainder: f64) {
    let mut places = FxHashMap::<SectionSite, Sections>::default();
    for (thread, script) in scripts.threads.iter() {
        let is_independent = is_independent(scripts, script);
        each_section(scripts, script, remainder, |place, time| {
            let empty = Sections { all: Vec::new(), are_independent: true };
            let sections = places.entry(place).or_insert(empty);
            sections.all.push(Section { thread, time });
            sections.are_independent &= is_independent;
        });
    }
    let mut places = Vec::from_iter(places);
    places.sort_by_cached_key(|(place, sections)| {
        let time: Nanos = sections.all.iter().map(|section| section.time.length()).sum();
        (std::cmp::Reverse(time), *place)
    });
    let mut places = Vec::from_iter(places.into_iter().take(MAX_PLACES).map(|(_, it)| it));
    let mut hold = |section: Section, before: Section| {
        if section.thread != before.thread {
            let need = Need::If(Doubt::UnseenLock);
            let hold = Stop::Hold { thread: before.thread, until: before.time.end, need };
            scripts.threads[section.thread].stops.push((section.time.start, hold));
            scripts.doubts.insert(Doubt::UnseenLock);
        }
    };
    for sections in &mut places {
        sections.all.sort_unstable_by_key(|section| (section.time.start, section.thread));
        keep_slots(sections, &mut hold);
    }
    places.retain(|sections| sections.are_independent);
    keep_turns(&places, &mut hold);
}

fn is_independent(scripts: &Scripts, script: &Script) -> bool {
    let coupled = script.pauses.iter().filter(|pause| match pause.ending {
        Ending::Thread(waker) => !scripts.threads[waker].is_parting(pause.ready),
        _ => false,
    });
    let coupled: Nanos = coupled.map(|pause| pause.blocked()).sum();
    coupled.0 as f64 <= script.life.length().0 as f64 * MAX_COUPLING
}

fn each_section(
    scripts: &Scripts,
    script: &Script,
    remainder: f64,
    mut take: impl FnMut(SectionSite, Interval),
) {
    let mut since = script.pauses.first().filter(|it| it.start == script.life.start);
    let mut since = since.take().map_or(script.life.start, |first| first.end);
    // A thread that is preempted keeps its locks, so only a blocked wait ends a run.
    for pause in script.pauses.iter().filter(|pause| pause.start < pause.ready) {
        let signature = scripts.signature(pause);
        if pause.start - since >= MIN_RUN {
            take(SectionSite::RunBefore(signature), Interval { start: since, end: pause.start });
        }
        let is_work = matches!(pause.ending, Ending::Timeout | Ending::Outside)
            && !matches!(scripts.role(pause), Some(Role::Idle | Role::Exclusion))
            && !pause.is_on_the_clock
            && (remainder > 0.0 || !pause.is_shortened[0]);
        if let Some(signature) = signature.filter(|_| is_work) {
            take(SectionSite::Wait(signature), Interval { start: pause.start, end: pause.ready });
        }
        since = pause.end;
    }
    if script.life.end - since >= MIN_RUN {
        take(SectionSite::RunBefore(None), Interval { start: since, end: script.life.end });
    }
}

/// No more threads are in one place at a time than the recording shows there.
fn keep_slots(sections: &Sections, hold: &mut impl FnMut(Section, Section)) {
    let mut by_end = sections.all.clone();
    by_end.sort_by_key(|section| section.time.end);
    let inside = |(position, section): (usize, &Section)| {
        position + 1 - by_end.partition_point(|other| other.time.end < section.time.start)
    };
    let slots = sections.all.iter().enumerate().map(inside).max().unwrap_or(1);
    let threads = FxHashSet::from_iter(sections.all.iter().map(|section| section.thread));
    if slots < threads.len() && (slots == 1 || sections.are_independent) {
        for (&section, &freed) in sections.all[slots..].iter().zip(&by_end) {
            hold(section, freed);
        }
    }
}

/// Two places that took turns, and never overlapped, may be under one lock.
fn keep_turns(places: &[Sections], hold: &mut impl FnMut(Section, Section)) {
    let mut all = Vec::new();
    for (place, sections) in places.iter().enumerate() {
        all.extend(sections.all.iter().map(|&section| (place, section)));
    }
    all.sort_by_key(|(_, section)| section.time.start);
    let mut overlaps = vec![0u64; places.len()];
    let mut turns = vec![vec![0u32; places.len()]; places.len()];
    sweep(&all, places.len(), |(place, section), other, before| {
        if before.thread == section.thread {
        } else if before.time.end >= section.time.start {
            overlaps[place] |= 1 << other;
            overlaps[other] |= 1 << place;
        } else {
            turns[place.min(other)][place.max(other)] += 1;
        }
    });
    sweep(&all, places.len(), |(place, section), other, before| {
        if overlaps[place] & 1 << other == 0
            && turns[place.min(other)][place.max(other)] >= MIN_TURNS
        {
            hold(section, before);
        }
    });
}

/// Pairs each section with the one that ends last in each other place, if that ended after the
/// last section in its own place began.
fn sweep(
    all: &[(usize, Section)],
    place_count: usize,
    mut take: impl FnMut((usize, Section), usize, Section),
) {
    let mut latest = vec![None::<Section>; place_count];
    for &(place, section) in all {
        let since = latest[place].map_or(Nanos::ZERO, |own| own.time.start);
        for (other, before) in latest.iter().enumerate().filter(|&(other, _)| other != place) {
            if let Some(before) = before.filter(|before| before.time.end >= since) {
                take((place, section), other, before);
            }
        }
        if latest[place].is_none_or(|own| own.time.end < section.time.end) {
            latest[place] = Some(section);
        }
    }
}
