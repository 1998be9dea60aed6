//! Tells apart the timeouts that take their time, those that keep a schedule, and those that only
//! pass the time until a thread is told something.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::script::{Ending, Pause, Script, Scripts, Stop};
use crate::base::ids::{PoolIx, Position, SignatureIx, ThreadIx};
use crate::compute::common::pools::Pools;
use crate::stacks::classify::roles::Role;

const MIN_TICKS: usize = 5;
const MIN_DEADLINES: usize = 12;
const MAX_EXAMINED: usize = 300;
/// Each relative sleep is late by the timer's slack of 50 µs, and a schedule is not.
const MAX_DRIFT_NS: f64 = 100_000.0;
const MAX_JITTER_NS: f64 = 500_000.0;

/// A thread that only ticks, and ends within a tick of being joined, ticks until it is told to
/// stop. So its last tick waits for its joiner. Returns those threads.
pub fn stop_tickers(scripts: &mut Scripts, pools: &Pools) -> Vec<ThreadIx> {
    let mut sizes = FxHashMap::<PoolIx, u32>::default();
    scripts.threads.iter().for_each(|(thread, _)| *sizes.entry(pools.of(thread)).or_default() += 1);
    let mut found = Vec::new();
    for (joiner, script) in scripts.threads.iter() {
        for join in &script.pauses {
            if let Ending::Thread(ticker) = join.ending
                && scripts.threads[ticker].is_parting(join.ready)
                && sizes[&pools.of(ticker)] == 1
                && let Some(last) = last_tick(scripts, &scripts.threads[ticker], join.start)
            {
                found.push((ticker, last, joiner, join.start));
            }
        }
    }
    found.sort_unstable();
    found.dedup_by_key(|of| of.0);
    for &(ticker, last, joiner, told) in &found {
        let pauses = &mut scripts.threads[ticker].pauses;
        let before =
            Pause { ready: told, end: told, ending: Ending::Thread(joiner), ..pauses[last] };
        pauses[last].start = told;
        pauses.insert(last, before);
    }
    found.into_iter().map(|(ticker, ..)| ticker).collect()
}

fn last_tick(scripts: &Scripts, script: &Script, told: Nanos) -> Option<usize> {
    let is_tick = |pause: &Pause| {
        pause.start < pause.ready
            && scripts.kind(pause).traits.is_none_or(|it| it.role != Role::Exclusion)
    };
    let last = script.pauses.iter().rposition(|it| it.ending == Ending::Timeout)?;
    let model = Some(&script.pauses[last]).filter(|it| it.start < told && told < it.ready)?;
    let is_alike = |pause: &&Pause| {
        pause.ending == Ending::Timeout
            && scripts.signature(pause) == scripts.signature(model)
            && pause.blocked().0.abs_diff(model.blocked().0) <= model.blocked().0 / 4
    };
    let ticks = || script.pauses[..last].iter().filter(|it| is_tick(it));
    let alike = ticks().filter(is_alike).count();
    (alike >= MIN_TICKS && alike * 10 >= ticks().count() * 9 && !model.is_shortened[0])
        .then_some(last)
}

/// Timeouts before a wake-up in the same place are retries, and those that keep a schedule are on
/// the clock.
pub fn classify_timeouts(scripts: &mut Scripts) {
    for thread in (0..scripts.threads.len()).map(ThreadIx::new) {
        let mut pauses = std::mem::take(&mut scripts.threads[thread].pauses);
        if pauses.iter().any(|pause| pause.ending == Ending::Timeout) {
            mark_schedules(scripts, &mut pauses);
            mark_retries(scripts, &mut pauses);
        }
        scripts.threads[thread].pauses = pauses;
    }
}

fn mark_retries(scripts: &Scripts, pauses: &mut [Pause]) {
    let mut next_wakes = FxHashMap::<SignatureIx, u32>::default();
    for (position, pause) in pauses.iter_mut().enumerate().rev() {
        let Some(signature) = scripts.signature(pause) else { continue };
        match (pause.ending, pause.is_shortened[0]) {
            (Ending::Thread(_), false) => drop(next_wakes.insert(signature, position as u32)),
            (Ending::Timeout, false) => {
                pause.ending =
                    next_wakes.get(&signature).map_or(pause.ending, |&it| Ending::Retry(it));
            }
            _ => drop(next_wakes.remove(&signature)),
        }
    }
}

fn mark_schedules(scripts: &Scripts, pauses: &mut [Pause]) {
    let place = |pause: &Pause| {
        scripts
            .signature(pause)
            .filter(|_| pause.ending == Ending::Timeout && !pause.is_shortened[0])
    };
    let mut places = FxHashMap::<SignatureIx, Vec<Pause>>::default();
    for (signature, pause) in pauses.iter().filter_map(|pause| Some((place(pause)?, pause))) {
        let examined = places.entry(signature).or_default();
        examined.extend((examined.len() < MAX_EXAMINED).then_some(pause));
    }
    places.retain(|_, examined| keeps_a_schedule(examined));
    for pause in pauses.iter_mut().filter(|_| !places.is_empty()) {
        pause.is_on_the_clock = place(pause).is_some_and(|it| places.contains_key(&it));
    }
}

/// The ends are far more regular than the lengths, or keep to a round period without drifting.
fn keeps_a_schedule(pauses: &[Pause]) -> bool {
    if pauses.len() < MIN_DEADLINES {
        return false;
    }
    let ends = Vec::from_iter(pauses.iter().map(|it| (it.ready - pauses[0].ready).0 as f64));
    let (period, period_spread) = spread(ends.windows(2).map(|pair| pair[1] - pair[0]));
    let (_, length_spread) = spread(pauses.iter().map(|it| it.blocked().0 as f64));
    let keeps_to = |period: f64| {
        let origin = ends[ends.len() / 2];
        let phase = |end: &f64| end - origin - ((end - origin) / period).round() * period;
        let third = ends.len() / 3;
        let [early, late] =
            [&ends[..third], &ends[2 * third..]].map(|it| spread(it.iter().map(phase)));
        (early.0 - late.0).abs() < MAX_DRIFT_NS.min(period / 20.0)
            && early.1.max(late.1) < MAX_JITTER_NS.min(period / 20.0)
    };
    let (millis, hertz) = ((period / 1e6).round(), (1e9 / period / 10.0).round() * 10.0);
    length_spread > 4.0 * period_spread + MAX_DRIFT_NS
        || millis >= 1.0 && keeps_to(millis * 1e6)
        || hertz >= 10.0 && (1e9 / hertz - period).abs() < MAX_DRIFT_NS && keeps_to(1e9 / hertz)
}

/// The median, and the median distance from it.
pub fn spread(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let mut values = Vec::from_iter(values);
    let middle = values.len() / 2;
    let median = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
    values.iter_mut().for_each(|value| *value = (*value - median).abs());
    (median, *values.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// For a prediction of spans: work arrives from outside at its recorded times. That is what ends
/// the pauses between spans, and in other threads the first one after they have served another.
pub fn keep_arrivals(scripts: &mut Scripts) {
    for thread in (0..scripts.threads.len()).map(ThreadIx::new) {
        let mut script = std::mem::take(&mut scripts.threads[thread]);
        let (mut stops, mut open_spans, mut has_served) = (&script.stops[..], 0, false);
        for pause in script.pauses.iter_mut().filter(|it| it.start < it.ready) {
            while let Some((_, stop)) = stops.first().filter(|(at, _)| *at <= pause.start) {
                match stop {
                    Stop::Stopwatch(number) => open_spans += if number % 2 == 0 { 1 } else { -1 },
                    Stop::Hold { .. } => has_served = true,
                }
                stops = &stops[1..];
            }
            let is_idle = scripts.kind(pause).traits.is_some_and(|it| it.role == Role::Idle);
            let is_between = if script.has_spans { open_spans == 0 } else { is_idle || has_served };
            pause.is_on_the_clock |=
                is_between && !matches!(pause.ending, Ending::Thread(_)) && !pause.is_shortened[0];
            has_served = false;
        }
        scripts.threads[thread] = script;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `sleep` gives the end of a sleep from its number and its start.
    fn is_scheduled(work: impl Fn(&mut fastrand::Rng) -> u64, sleep: fn(u64, u64) -> u64) -> bool {
        let (mut random, mut now) = (fastrand::Rng::with_seed(1), 0);
        let pause = |number| {
            let start = now + work(&mut random);
            now = sleep(number, start) + random.u64(50_000..110_000);
            Pause::timeout(Nanos(start), Nanos(now))
        };
        keeps_a_schedule(&Vec::from_iter((1..40).map(pause)))
    }

    #[test]
    fn a_sleep_until_a_deadline_is_told_from_one_for_a_length() {
        let works: [fn(&mut fastrand::Rng) -> u64; 2] =
            [|_| 5_000_000, |random| random.u64(1_000_000..9_000_000)];
        for work in works {
            assert!(is_scheduled(work, |number, _| number * 20_000_000));
            assert!(is_scheduled(work, |number, _| number * 1_000_000_000 / 60));
            assert!(!is_scheduled(work, |_, start| start + 15_000_000));
        }
    }
}
