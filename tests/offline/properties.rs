//! The time model, held against a simulated scheduler. A failure names its seed.

use offtrace_analyze::{Format, Moment, Query, ThreadSummary, View, Weight};
use offtrace_format::{EventKind, Exec, Loss, Nanos, Probe, Ring, State, Tid};
use offtrace_tests::synthetic::{
    Doing, Simulation, Spell, event, sample, simulate, simulate_with, to_segments, to_trace,
};
use offtrace_tests::{Folded, Lab, sum};

use crate::readers::{json, text};

fn query(lab: &Lab, run: &Simulation) -> Query {
    lab.write("simulated.trace", to_trace(&run.events, run.end));
    Query::new(lab.path("simulated.trace"))
}

fn named<'a>(threads: &'a [ThreadSummary], name: &str) -> &'a ThreadSummary {
    threads.iter().find(|thread| thread.comm.to_utf8() == name).unwrap()
}

fn parts(thread: &ThreadSummary) -> [u64; 4] {
    [thread.on_cpu, thread.blocked, thread.runnable, thread.unknown].map(|time| time.0)
}

/// Every view must account for the time that `threads` does.
fn assert_views_agree(query: &Query, seed: u64) {
    let (threads, _) = query.threads().unwrap();
    for thread in &threads {
        assert_eq!(parts(thread).iter().sum::<u64>(), thread.observed.0, "seed {seed}: {thread:?}");
        assert_eq!(thread.waited, thread.blocked + thread.runnable, "seed {seed}: {thread:?}");
    }
    let total = |time: fn(&ThreadSummary) -> Nanos| threads.iter().map(time).sum::<Nanos>().0;
    let json = |view| json(query, view);

    let top = json(View::Top {
        by: Default::default(),
        weight: Weight::Wall,
        limit: usize::MAX,
        format: Format::Json,
    });
    assert_eq!(sum(&top, "total_ns"), total(|of| of.observed), "seed {seed}");
    assert_eq!(sum(&top, "blocked_ns"), total(|of| of.blocked), "seed {seed}");
    assert_eq!(
        sum(&json(View::Histogram(Format::Json)), "wait_ns"),
        total(|of| of.waited),
        "seed {seed}"
    );
    assert_eq!(
        sum(&json(View::Longest { limit: usize::MAX, format: Format::Json }), "duration_ns"),
        total(|of| of.waited),
        "seed {seed}"
    );

    let why = json(View::Why(Format::Json));
    let roots = why["tree"].as_array().unwrap().iter().filter(|row| row["depth"] == 0);
    assert_eq!(sum(&roots.cloned().collect(), "time_ns"), total(|of| of.waited), "seed {seed}");

    let folded = Folded::parse(&text(query, View::folded(Weight::OffCpu, false)));
    let rounding = 1000 * top.as_array().unwrap().len() as u64;
    assert!(folded.total().abs_diff(total(|of| of.waited + of.unknown)) <= rounding, "seed {seed}");
}

#[test]
fn whole_events_give_the_simulated_times_exactly() {
    let lab = Lab::default();
    for seed in 0..50 {
        let run = simulate(&mut fastrand::Rng::with_seed(seed), 600);
        let query = query(&lab, &run);
        let (threads, outcome) = query.threads().unwrap();
        assert!(outcome.is_whole, "seed {seed}");
        assert_eq!(threads.len(), run.threads.len(), "seed {seed}");
        for simulated in &run.threads {
            let [on_cpu, blocked, runnable] = simulated.truth(Nanos::ZERO, Nanos::MAX);
            let thread = named(&threads, &simulated.name);
            assert_eq!(
                (thread.tid, parts(thread)),
                (simulated.tid, [on_cpu, blocked, runnable, 0]),
                "seed {seed}"
            );
        }
        assert_views_agree(&query, seed);
    }
}

#[test]
fn two_windows_add_up_to_the_whole() {
    let lab = Lab::default();
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let run = simulate(&mut random, 600);
        let whole = query(&lab, &run);
        let border = Some(Nanos(random.u64(100_000_000..300_000_000)));
        let (mut early, mut late) = (whole.clone(), whole.clone());
        (early.filter.until, late.filter.from) =
            (border.map(Moment::SinceStart), border.map(Moment::SinceStart));
        let [whole_parts, early_parts, late_parts] = [&whole, &early, &late].map(|query| {
            let (threads, _) = query.threads().unwrap();
            [0, 1, 2, 3].map(|part| threads.iter().map(|thread| parts(thread)[part]).sum::<u64>())
        });
        assert_eq!(
            [0, 1, 2, 3].map(|part| early_parts[part] + late_parts[part]),
            whole_parts,
            "seed {seed}"
        );
        assert_views_agree(&late, seed);
    }
}

#[test]
fn the_sum_holds_with_reordered_duplicated_missing_and_stray_events() {
    let lab = Lab::default();
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut run = simulate(&mut random, 400);
        for _ in 0..random.usize(1..60) {
            let at = random.usize(..run.events.len() - 8);
            let (time, tid) = (run.events[at].time, random.u32(10..16));
            let since = time - Nanos(random.u64(..1_000_000));
            let stray = match random.u8(..7) {
                0 => {
                    run.events.remove(at);
                    continue;
                }
                1 | 2 => {
                    let other = at + random.usize(..8);
                    run.events[at].time = std::mem::replace(&mut run.events[other].time, time);
                    run.events.swap(at, other);
                    continue;
                }
                3 => {
                    run.events.insert(at, run.events[at].clone());
                    continue;
                }
                4 => EventKind::Loss(Loss {
                    ring: Ring::Timeline,
                    until: time + Nanos(random.u64(..9_000_000)),
                    count: 1,
                }),
                5 => EventKind::Probe(
                    Probe { since, sample: sample(State(*random.choice(b"RS").unwrap()), 0, 1) }
                        .into(),
                ),
                _ => EventKind::Exec(
                    Exec { former_tid: Tid(random.u32(10..16)), comm: "new".into() }.into(),
                ),
            };
            run.events.insert(at, event(time, tid, stray));
        }
        assert_views_agree(&query(&lab, &run), seed);
    }
}

#[test]
fn a_loss_makes_just_the_time_up_to_each_threads_next_switch_unknown() {
    let lab = Lab::default();
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut run = simulate(&mut random, 600);
        let (since, until) = run.lose(random.usize(100..400), 100);
        lab.write("lossy.trace", to_segments(&run.events, run.end, random.usize(20..700)));
        let (threads, outcome) = Query::new(lab.path("lossy.trace")).threads().unwrap();
        assert!(!outcome.is_whole, "seed {seed}");
        for simulated in &run.threads {
            let spells = &simulated.spells;
            let is_switch =
                |pair: &&[Spell]| pair.iter().any(|spell| spell.doing == Doing::Running);
            let mut switches = spells.windows(2).filter(is_switch).map(|pair| pair[1].start);
            let known_from = match spells[0].start {
                forked if forked >= until => forked,
                _ => switches.find(|&time| time >= until).unwrap_or(Nanos::MAX),
            };
            let [before, lost, after] =
                [(Nanos::ZERO, since), (since, known_from), (known_from, Nanos::MAX)]
                    .map(|(from, until)| simulated.truth(from, until));
            let [on_cpu, blocked, runnable] = [0, 1, 2].map(|part| before[part] + after[part]);
            let expected = [on_cpu, blocked, runnable, lost.iter().sum()];
            assert_eq!(
                parts(named(&threads, &simulated.name)),
                expected,
                "seed {seed}: {}",
                simulated.name
            );
        }
    }
}

#[test]
fn segments_change_nothing() {
    let waker = regex::Regex::new(r",(thread-\d+'*|\[unknown thread\]),(\d+),,").unwrap();
    let lab = Lab::default();
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut run = simulate_with(&mut random, 500, true);
        run.lose(random.usize(100..400), random.usize(1..40));
        let mut whole = query(&lab, &run);
        let from = random.u64(..300_000_000);
        whole.filter.from = (seed % 2 == 1).then_some(Moment::SinceStart(Nanos(from)));
        whole.filter.until = (seed % 4 > 1)
            .then(|| Moment::SinceStart(Nanos(from + random.u64(20_000_000..200_000_000))));
        let mut parted = whole.clone();
        parted.inputs = Query::new(lab.path("parted.trace")).inputs;
        lab.write("parted.trace", to_segments(&run.events, run.end, random.usize(3..90)));
        for view in [
            View::Longest { limit: usize::MAX, format: Format::Csv },
            View::Threads(Format::Csv),
            View::folded(Weight::Wall, true),
        ] {
            let (found, expected) = (text(&parted, view.clone()), text(&whole, view));
            assert_eq!(found.lines().count(), expected.lines().count(), "seed {seed}");
            assert!(expected.lines().count() > 1, "seed {seed}");
            for (found, expected) in found.lines().zip(expected.lines()) {
                // A waker that ended before the window's first segment is not known in it.
                let is_forgotten = found.contains(",0,") && found.contains("[unknown thread]");
                let plain =
                    |line| if is_forgotten { waker.replace(line, ",$2,") } else { line.into() };
                assert_eq!(plain(found), plain(expected), "seed {seed}");
            }
        }
    }
}
