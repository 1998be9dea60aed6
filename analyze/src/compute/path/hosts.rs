//! Continues paths into other recordings: a wait for a call's answer gives way to the path of the
//! request that the other host has served.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::step::{Part, Step};
use super::subject::{Scope, Subject};
use super::walk::{Path, each_path};
use crate::base::error::Error;
use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::causes::context::Context;
use crate::compute::common::analysis::Analysis;
use crate::compute::requests::joins::{JoinedCall, TurnEnd};
use crate::compute::requests::sequences::TurnId;
use crate::compute::requests::tracker::each_request;
use crate::compute::requests::turns::Side;
use crate::model::totals::Sum;
use crate::stacks::classify::reasons::ReasonIx;

/// Each costs three readings of the traces.
const MAX_HOSTS_IN_A_ROW: usize = 16;

/// A step that waits for the network, by its path and its position there.
#[derive(Clone, Copy)]
struct Awaiting {
    path: usize,
    step: usize,
    time: Interval,
}

/// Like [`each_path`]. The times of all steps are on the clock of their path's subject.
pub fn each_path_across_hosts<Tag: Copy>(
    analysis: &Analysis,
    context: &Context,
    subjects: Vec<(Subject, Tag)>,
    mut take: impl FnMut(Path, Tag),
) -> Result<(), Error> {
    if analysis.catalog.recordings.len() == 1 {
        return each_path(analysis, context, subjects, take);
    }
    let paths = followed(
        analysis,
        context,
        subjects.iter().map(|&(subject, _)| subject),
        MAX_HOSTS_IN_A_ROW,
    )?;
    paths.into_iter().zip(subjects).for_each(|(path, (_, tag))| take(path, tag));
    Ok(())
}

/// In the order of the subjects.
fn followed(
    analysis: &Analysis,
    context: &Context,
    subjects: impl Iterator<Item = Subject>,
    hops: usize,
) -> Result<Vec<Path>, Error> {
    let mut numbered = Vec::new();
    each_path(analysis, context, subjects.zip(0_usize..).collect(), |path, position| {
        numbered.push((position, path))
    })?;
    numbered.sort_unstable_by_key(|&(position, _)| position);
    let mut paths = Vec::from_iter(numbered.into_iter().map(|(_, path)| path));
    let joined = if hops > 0 { joined_calls(analysis, context, &paths)? } else { Vec::new() };
    if !joined.is_empty() {
        let subjects = Vec::from_iter(joined.iter().map(|(_, it)| Subject {
            scope: Scope::Span,
            thread: it.served.thread,
            time: it.served.time,
        }));
        let served = followed(analysis, context, subjects.into_iter(), hops - 1)?;
        // From the back, so that the positions of the others hold.
        for ((awaiting, call), served) in joined.iter().zip(served).rev() {
            splice(&mut paths[awaiting.path], awaiting.step, call, &served);
        }
    }
    Ok(paths)
}

/// In the order of the paths and their steps.
fn joined_calls(
    analysis: &Analysis,
    context: &Context,
    paths: &[Path],
) -> Result<Vec<(Awaiting, JoinedCall)>, Error> {
    let mut waits = FxHashMap::<ThreadIx, Vec<Awaiting>>::default();
    for (path, steps) in paths.iter().map(|path| &path.steps).enumerate() {
        for (step, Step { time, thread, part, count, .. }) in steps.iter().enumerate() {
            if matches!(part, Part::Blocked(kind, _) if *count == 1 && matches!(analysis.reason(*kind), ReasonIx::NETWORK | ReasonIx::POLL | ReasonIx::IDLE))
            {
                waits.entry(*thread).or_default().push(Awaiting { path, step, time: *time });
            }
        }
    }
    if waits.is_empty() {
        return Ok(Vec::new());
    }
    waits.values_mut().for_each(|own| own.sort_unstable_by_key(|wait| wait.time.end));
    // Of the calls that are under way when a wait ends, it was for the one that ends next.
    let mut calls =
        std::collections::BTreeMap::<(usize, usize), (Awaiting, TurnId, TurnEnd)>::new();
    each_request(analysis.model, context, |request| {
        let (Some(id), Side::Called, Some(own)) =
            (request.turn_id, request.side, waits.get(&request.thread))
        else {
            return;
        };
        let later = &own[own.partition_point(|wait| wait.time.end <= request.time.start)..];
        for &wait in later.iter().take_while(|wait| wait.time.end <= request.time.end) {
            let known =
                calls.entry((wait.path, wait.step)).or_insert((wait, id, TurnEnd::of(request)));
            if request.time.end < known.2.time.end {
                *known = (wait, id, TurnEnd::of(request));
            }
        }
    })?;
    let mut served = FxHashMap::from_iter(calls.values().map(|&(_, id, _)| (id, None)));
    if !served.is_empty() {
        each_request(analysis.model, context, |request| {
            if let Some(slot) = request
                .turn_id
                .filter(|_| request.side == Side::Served)
                .and_then(|id| served.get_mut(&id))
            {
                slot.get_or_insert(TurnEnd::of(request));
            }
        })?;
    }
    let recording = |end: TurnEnd| analysis.catalog.process_of(end.thread).recording;
    let joined = calls
        .into_values()
        .filter_map(|(wait, id, call)| Some((wait, JoinedCall { call, served: served[&id]? })));
    Ok(joined
        .filter(|(_, it)| recording(it.call) != recording(it.served) && !it.served.time.is_empty())
        .collect())
}

/// The way there is taken to be as long as the way back. Both stay the caller's wait.
fn splice(path: &mut Path, position: usize, call: &JoinedCall, served: &Path) {
    let (wait, offset) = (path.steps[position], call.offsets_ns().iter().sum::<i128>() / 2);
    let moved = |time: Nanos| Nanos((i128::from(time.0) + offset).try_into().unwrap_or(0));
    let clipped = |step: &Step| {
        let time =
            Interval { start: moved(step.time.start), end: moved(step.time.end) }.within(wait.time);
        (!time.is_empty()).then(|| Step { time, own: step.own.min(time.length()), ..*step })
    };
    let inner = Vec::from_iter(served.steps.iter().filter_map(clipped));
    let (Some(first), Some(last)) = (inner.first(), inner.last()) else { return };
    let ways = [
        Interval { end: first.time.start, ..wait.time },
        Interval { start: last.time.end, ..wait.time },
    ];
    let [there, back] =
        ways.map(|time| (!time.is_empty()).then(|| Step::new(time, wait.thread, wait.part)));
    if let Some(sum) = path.sums.get_mut(&(wait.thread, wait.part)) {
        let time = sum.time - (last.time.end - first.time.start);
        *sum = Sum { time, max: sum.max.min(time), ..*sum };
    }
    for step in &inner {
        path.sums.entry((step.thread, step.part)).or_default().add(step.time.length());
        path.own_waits.extend(
            wait.part
                .kind()
                .filter(|_| wait.thread == path.subject.thread)
                .map(|kind| ((step.thread, step.part), kind)),
        );
    }
    path.steps.splice(position..=position, there.into_iter().chain(inner).chain(back));
}

/// The same for one subject.
pub fn path_across_hosts(
    analysis: &Analysis,
    context: &Context,
    subject: Subject,
) -> Result<Path, Error> {
    let hops = if analysis.catalog.recordings.len() > 1 { MAX_HOSTS_IN_A_ROW } else { 0 };
    Ok(followed(analysis, context, std::iter::once(subject), hops)?.remove(0))
}
