//! The time model, held against a simulated scheduler. A failure names its seed.

use offtrace_analyze::{Format, Query, ThreadSummary, View, Weight};
use offtrace_format::{EventKind, Exec, Loss, Nanos, Probe, Ring, State, Tid};
use offtrace_tests::synthetic::{Simulation, event, sample, simulate, to_trace};
use offtrace_tests::{Folded, Lab, sum};

fn query(lab: &Lab, run: &Simulation) -> Query {
    lab.write("simulated.trace", to_trace(&run.events, run.end));
    Query::new(lab.path("simulated.trace"))
}

fn text(query: &Query, view: View) -> String {
    let mut out = Vec::new();
    query.write(&view, &mut out).unwrap();
    String::from_utf8(out).unwrap()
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
    let json = |view| serde_json::from_str::<serde_json::Value>(&text(query, view)).unwrap();

    let top = json(View::top(Default::default(), Weight::Wall, usize::MAX, Format::Json));
    assert_eq!(sum(&top, "total_ns"), total(|of| of.observed), "seed {seed}");
    assert_eq!(sum(&top, "blocked_ns"), total(|of| of.blocked), "seed {seed}");
    assert_eq!(
        sum(&json(View::histogram(Format::Json)), "wait_ns"),
        total(|of| of.waited),
        "seed {seed}"
    );
    assert_eq!(
        sum(&json(View::longest(usize::MAX, Format::Json)), "duration_ns"),
        total(|of| of.waited),
        "seed {seed}"
    );

    let why = json(View::why(Format::Json));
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
        for (position, &(tid, [on_cpu, blocked, runnable])) in run.threads.iter().enumerate() {
            let thread = threads
                .iter()
                .find(|of| of.comm.to_utf8() == format!("thread-{position}"))
                .unwrap();
            assert_eq!(
                (thread.tid, parts(thread)),
                (tid, [on_cpu, blocked, runnable, 0]),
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
        (early.filter.until, late.filter.from) = (border, border);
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
fn a_loss_never_invents_time() {
    let lab = Lab::default();
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut run = simulate(&mut random, 600);
        let first = random.usize(100..400);
        let (since, until) = (run.events[first - 1].time, run.events[first + 100].time);
        let is_lifecycle = |kind: &EventKind| matches!(kind, EventKind::Fork(_) | EventKind::Exit);
        run.events.retain(|of| of.time <= since || of.time >= until || is_lifecycle(&of.kind));
        let loss = EventKind::Loss(Loss { ring: Ring::Timeline, until, count: 50 });
        run.events.splice(first..first, [0, 1].map(|cpu| event(since, cpu, loss.clone())));

        let (threads, outcome) = query(&lab, &run).threads().unwrap();
        assert!(!outcome.is_whole, "seed {seed}");
        for (position, (_, truth)) in run.threads.iter().enumerate() {
            let thread = threads
                .iter()
                .find(|of| of.comm.to_utf8() == format!("thread-{position}"))
                .unwrap();
            assert!(
                parts(thread).iter().zip(truth).all(|(found, truth)| found <= truth),
                "seed {seed}: {thread:?}"
            );
        }
    }
}
