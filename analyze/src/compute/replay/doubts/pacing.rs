//! Finds the waits that may end at a fixed time, so that shorter work only makes them longer.
//!
//! A sleep for the rest of a period, a loop that runs until a deadline and a wait for the next
//! message from outside all look much like waits of a fixed length.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::base::ids::{Position, SignatureIx, ThreadIx};
use crate::compute::replay::doubt::Doubt;
use crate::compute::replay::script::{Ending, Pause, Script, Scripts};
use crate::compute::replay::timers::spread;
use crate::stacks::classify::roles::Role;

const MILLISECOND: f64 = 1e6;
const MIN_CYCLES: usize = 3;
const MAX_CYCLES: usize = 300;
/// A timer is late by its slack, and by the time that an interrupt takes.
const MIN_LATENESS_NS: f64 = 15_000.0;
const MAX_LATENESS_NS: f64 = 300_000.0;
/// Work that varies by less says nothing about the sleep after it.
const MIN_VARIATION_NS: f64 = 10_000.0;
/// The same where the sleep may be computed in whole milliseconds.
const MIN_COARSE_VARIATION_NS: f64 = 1_500_000.0;
/// In standard deviations of a fair coin.
const MIN_SIGNIFICANCE: f64 = 3.0;
/// Besides the divisors and multiples of a second: 60 and 30 frames a second, and other round ones.
const OTHER_PERIODS_MS: [u64; 7] = [15, 16, 17, 30, 33, 60, 300];
const MAX_ANY_LENGTH_MS: u64 = 20;
const MIN_ITERATIONS_TO_DEADLINE: usize = 12;

/// From the end of one wait to the wake-up of the next in the same place, in nanoseconds.
struct Cycle {
    work: f64,
    wait: f64,
    /// Another thread ended a wait in the work, so the loop follows that thread.
    is_driven: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    FixedLength,
    FixedEnd,
    Unknown,
}

pub fn mark(scripts: &mut Scripts) {
    for thread in (0..scripts.threads.len()).map(ThreadIx::new) {
        let mut script = std::mem::take(&mut scripts.threads[thread]);
        // What lies between spans is on the clock already, and what lies in one is its work.
        if !script.has_spans {
            mark_waits(scripts, &mut script.pauses);
            mark_deadline(scripts, &mut script);
        }
        if script.pauses.iter().any(|pause| pause.may_be_on_the_clock) {
            scripts.doubts.insert(Doubt::Pacing);
        }
        scripts.threads[thread] = script;
    }
}

fn mark_waits(scripts: &Scripts, pauses: &mut [Pause]) {
    let place = |pause: &Pause| {
        let is_timer = match pause.ending {
            Ending::Timeout => true,
            Ending::Outside if scripts.role(pause) == Some(Role::Message) => false,
            _ => return None,
        };
        let signature = scripts.signature(pause)?;
        (!pause.is_shortened[0] && !pause.is_on_the_clock).then_some((signature, is_timer))
    };
    let mut places = FxHashMap::<_, (Vec<Cycle>, Pause, bool)>::default();
    let mut last_driven = Nanos::ZERO;
    for pause in pauses.iter() {
        if matches!(pause.ending, Ending::Thread(_)) {
            last_driven = pause.end;
        }
        let Some(place) = place(pause) else { continue };
        let (cycles, last, are_round) = places.entry(place).or_insert((Vec::new(), *pause, true));
        let wait = pause.blocked().0 as f64;
        if last.start < pause.start && cycles.len() < MAX_CYCLES {
            let work = (pause.start - last.end).0 as f64;
            cycles.push(Cycle { work, wait, is_driven: last_driven > last.end });
        }
        (*last, *are_round) = (*pause, *are_round && is_chosen(wait));
    }
    let verdict = |(place, (cycles, _, are_round)): ((_, bool), (Vec<Cycle>, _, bool))| {
        let verdict = match place {
            (_, false) => compensation(&cycles, MIN_VARIATION_NS),
            _ if cycles.len() >= MIN_CYCLES => judge_loop(&cycles),
            // A length that is not round was computed, perhaps from a deadline.
            _ if are_round => Verdict::FixedLength,
            _ => Verdict::Unknown,
        };
        (place, verdict)
    };
    let verdicts = FxHashMap::from_iter(places.into_iter().map(verdict));
    for pause in pauses {
        match place(pause).map(|place| verdicts[&place]) {
            Some(Verdict::FixedEnd) => pause.is_on_the_clock = true,
            Some(Verdict::Unknown) => pause.may_be_on_the_clock = true,
            Some(Verdict::FixedLength) | None => {}
        }
    }
}

/// Whether a timer of this length was probably set to whole milliseconds.
fn is_round(length: f64) -> bool {
    // The timeouts of `poll` and its kin have a slack of a thousandth.
    let lateness = (length - MIN_LATENESS_NS).rem_euclid(MILLISECOND);
    length >= MILLISECOND && lateness <= MAX_LATENESS_NS + length / 1000.0
}

/// Whether a person would write this length. Of computed ones, a third look like whole milliseconds.
fn is_chosen(length: f64) -> bool {
    let millis = (length / MILLISECOND) as u64;
    let is_simple = |millis: u64| millis <= MAX_ANY_LENGTH_MS || millis.is_multiple_of(5);
    // The slack of a long timeout can be whole milliseconds too.
    is_round(length) && (millis - millis / 1000..=millis).any(is_simple)
}

fn judge_loop(cycles: &[Cycle]) -> Verdict {
    let (wait, _) = spread(cycles.iter().map(|cycle| cycle.wait));
    let (period, jitter) = spread(cycles.iter().map(|cycle| cycle.work + cycle.wait));
    let is_steady = jitter <= period / 10.0;
    let is_driven = cycles.iter().filter(|cycle| cycle.is_driven).count() * 2 > cycles.len();
    let seen = compensation(cycles, MIN_VARIATION_NS);
    if seen == Verdict::FixedEnd && is_steady && !is_driven {
        return seen;
    } else if !is_steady {
        return Verdict::FixedLength;
    } else if !is_round(wait) {
        return if seen == Verdict::FixedLength { seen } else { Verdict::Unknown };
    }
    // A program that counts in milliseconds sleeps for a round time, also for the rest of a period.
    let is_usual = |millis: u64| {
        millis >= 4 && (1000u64.is_multiple_of(millis) || millis.is_multiple_of(500))
            || OTHER_PERIODS_MS.contains(&millis)
    };
    let millis = (period / MILLISECOND) as u64;
    let has_usual_period = is_usual(millis) || millis > 10 && is_usual(millis - 1);
    // After a fixed sleep, the lateness of the work adds to that of the timer.
    let is_late_only_once = is_round(period) && period % MILLISECOND < wait % MILLISECOND;
    let may_be_paced = !is_driven && (has_usual_period || is_late_only_once);
    match compensation(cycles, MIN_COARSE_VARIATION_NS) {
        Verdict::FixedLength => Verdict::FixedLength,
        _ if may_be_paced || seen == Verdict::FixedEnd => Verdict::Unknown,
        _ => Verdict::FixedLength,
    }
}

/// Whether the wait got shorter in the cycles whose work took longer, and the other way round.
fn compensation(cycles: &[Cycle], min_variation: f64) -> Verdict {
    if cycles.len() < MIN_CYCLES {
        return Verdict::Unknown;
    }
    let (work, _) = spread(cycles.iter().map(|cycle| cycle.work));
    let (wait, _) = spread(cycles.iter().map(|cycle| cycle.wait));
    let (mut votes, mut lead) = (0.0, 0.0);
    for cycle in cycles.iter().filter(|cycle| (cycle.work - work).abs() >= min_variation) {
        let made_up = (wait - cycle.wait) / (cycle.work - work);
        votes += 1.0;
        lead += if made_up > 0.5 { 1.0 } else { -1.0 };
    }
    match lead / f64::sqrt(f64::max(votes, 1.0)) {
        MIN_SIGNIFICANCE.. => Verdict::FixedEnd,
        score if score <= -MIN_SIGNIFICANCE => Verdict::FixedLength,
        _ => Verdict::Unknown,
    }
}

/// A loop that passed a round time in its last iteration may have run until that time.
fn mark_deadline(scripts: &Scripts, script: &mut Script) {
    let mut loops = FxHashMap::<SignatureIx, Vec<usize>>::default();
    for (position, pause) in script.pauses.iter().enumerate() {
        if let Some(signature) = scripts.signature(pause) {
            loops.entry(signature).or_default().push(position);
        }
    }
    for positions in loops.into_values().filter(|it| it.len() >= MIN_ITERATIONS_TO_DEADLINE) {
        let (count, last) = (positions.len(), positions[positions.len() - 1]);
        let (first, last_pause) = (script.pauses[positions[0]], script.pauses[last]);
        let iteration = Nanos((last_pause.start - first.start).0 / (count as u64 - 1));
        // Where in its iteration the wait lies is not known, so the loop's length is estimated.
        let length = last_pause.start - first.start + iteration;
        // A round number of iterations explains a round time as well, and more simply.
        let is_round_count = count.is_multiple_of(5) || count.is_multiple_of(4);
        let unit = Nanos::from_millis(if is_round_count { 1000 } else { 100 });
        let has_passed = (length.0 + iteration.0 / 10) % unit.0 <= iteration.0 + iteration.0 / 5;
        if length + iteration >= unit && iteration.0 * 3 <= unit.0 && has_passed {
            let is_own = |it: &&mut Pause| !matches!(it.ending, Ending::Thread(_));
            if let Some(pause) = script.pauses[..=last].iter_mut().rev().find(is_own) {
                pause.may_be_on_the_clock = true;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `asked` gives the length of a sleep from that of the work before it. All are in microseconds.
    fn verdict(work: std::ops::Range<u64>, asked: fn(u64) -> u64) -> Verdict {
        let mut random = fastrand::Rng::with_seed(1);
        let cycle = |_| {
            let work = random.u64(work.clone());
            let wait = asked(work) + random.u64(50..70);
            Cycle { work: work as f64 * 1e3, wait: wait as f64 * 1e3, is_driven: false }
        };
        judge_loop(&Vec::from_iter((0..40).map(cycle)))
    }

    #[test]
    fn a_sleep_that_makes_up_for_the_work_has_a_fixed_end() {
        assert_eq!(verdict(12_050..12_200, |work| 20_000 - work), Verdict::FixedEnd);
        assert_eq!(verdict(3_000..15_000, |work| 20_000 - work / 1000 * 1000), Verdict::FixedEnd);
    }

    #[test]
    fn a_sleep_that_ignores_the_work_has_a_fixed_length() {
        assert_eq!(verdict(12_050..12_200, |_| 7_500), Verdict::FixedLength);
        assert_eq!(verdict(12_050..12_200, |_| 25_000), Verdict::FixedLength);
        assert_eq!(verdict(3_000..21_000, |_| 8_000), Verdict::FixedLength);
    }

    #[test]
    fn a_lone_sleep_has_a_fixed_length_only_if_a_person_would_write_it() {
        let lengths_us = [7_060, 25_080, 140_060, 2_002_050, 139_150, 139_880, 37_060];
        let chosen = lengths_us.map(|micros| is_chosen(f64::from(micros) * 1e3));
        assert_eq!(chosen, [true, true, true, true, false, false, false]);
    }

    #[test]
    fn work_that_never_varies_enough_leaves_it_open() {
        assert_eq!(verdict(12_080..12_081, |work| 23_000 - work), Verdict::Unknown);
        assert_eq!(verdict(12_050..12_200, |work| 20_000 - work / 1000 * 1000), Verdict::Unknown);
    }
}
