//! For any trace and any filters, all views and exports give each thread the same time and name.

use std::collections::BTreeMap;

use fastrand::Rng;
use offtrace_analyze::{By, Diff, Error, Export, Format, Moment, Query, Stacks, View, Weight};
use offtrace_format::{Nanos, State, Tid};
use offtrace_tests::synthetic::{simulate, to_segments};
use offtrace_tests::{Folded, Lab, number, rows, sum};
use serde_json::Value;

use crate::readers::{
    bytes, json, read_parquet, read_perfetto, read_perfview, read_pprof, read_report, report_total,
    text,
};

type ByName = BTreeMap<String, u64>;

fn random_query(lab: &Lab, random: &mut Rng) -> (Query, Vec<String>) {
    let mut run = simulate(random, 900);
    for _ in 0..random.u8(..3) {
        run.lose(random.usize(1..700), random.usize(1..40));
    }
    lab.write("offcpu.trace", to_segments(&run.events, run.end, random.usize(40..1000)));
    let mut query = Query::new(lab.path("offcpu.trace"));
    let rules = ["idle=wait_0", "lock=wait_1", "pipe=wait_2"];
    query.stacks.reason_rules = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    query.stacks.no_estimate = random.u8(..4) == 0;
    let filter = &mut query.filter;
    for _ in 0..random.u8(..4) {
        let frame = random
            .choice(["wait_1", "caller_[02]", "[no stack]", "[run queue]", "[estimated]"])
            .unwrap();
        match random.u8(..11) {
            0 => filter.from = Some(Moment::SinceStart(Nanos(random.u64(..400_000_000)))),
            1 | 2 => {
                filter.until = Some(Moment::SinceStart(Nanos(random.u64(400_000_001..900_000_000))))
            }
            3 => filter.min = Some(Nanos(random.u64(..5_000_000))),
            4 => filter.max = Some(Nanos(random.u64(5_000_000..20_000_000))),
            5 => filter.tids = vec![Tid(random.u32(10..13)), Tid(random.u32(13..16))],
            6 => filter.comm = Some(random.choice(["'$", "[0-4]$"]).unwrap().parse().unwrap()),
            7 => filter.states = vec![State(*random.choice(b"SR?").unwrap())],
            8 => {
                filter.reasons =
                    vec![random.choice(["lock", "cpu", "idle", "other"]).unwrap().parse().unwrap()]
            }
            9 if random.bool() => filter.focus = Some(frame.parse().unwrap()),
            9 => filter.ignore = Some(frame.parse().unwrap()),
            _ => filter.hide_idle = true,
        }
    }
    (query, run.threads.into_iter().map(|thread| thread.name).collect())
}

fn by_name<'a>(rows: impl IntoIterator<Item = &'a Value>, name: &str, time: &str) -> ByName {
    let mut times = ByName::new();
    for row in rows.into_iter().filter(|row| number(row, time) > 0) {
        *times.entry(row[name].as_str().unwrap().to_owned()).or_default() += number(row, time);
    }
    times
}

fn all(table: &Value) -> impl Iterator<Item = &Value> {
    table.as_array().unwrap().iter()
}

/// Returns the time that has estimated stacks.
fn assert_agreement(lab: &Lab, query: &Query, last_names: &[String]) -> u64 {
    let top =
        |by, weight| json(query, View::Top { by, weight, limit: usize::MAX, format: Format::Json });
    let threads = json(query, View::Threads(Format::Json));
    let truth = by_name(all(&threads), "comm", "total_wait_ns");
    let (total, count) = (sum(&threads, "total_wait_ns"), sum(&threads, "waits"));
    assert!(truth.keys().all(|name| last_names.contains(name)), "{truth:?}");

    // Some outputs show lost time beside the waits, if no filter asks for what only waits have.
    let stacks = top(By::Stack, Weight::OffCpu);
    let waits = || all(&stacks).filter(|row| !row["reason"].is_null());
    let (lost, estimated) = (sum(&stacks, "total_ns") - total, sum(&stacks, "estimated_ns"));
    assert!(lost == 0 || lost == sum(&threads, "unknown_ns"));
    assert_eq!(by_name(waits(), "comm", "total_ns"), truth);
    for by in [By::Thread, By::Process, By::Reason, By::Host] {
        assert_eq!(sum(&top(by, Weight::OffCpu), "total_ns"), total + lost, "{by:?}");
    }
    for by in [By::Waker, By::Object] {
        assert_eq!(sum(&top(by, Weight::Count), "total_ns"), sum(&stacks, "blocked_ns"), "{by:?}");
    }
    assert_eq!(sum(&top(By::Thread, Weight::Count), "count"), count);
    assert_eq!(sum(&json(query, View::Processes(Format::Json)), "waits"), count);
    let histogram = json(query, View::Histogram(Format::Json));
    assert_eq!((sum(&histogram, "wait_ns"), sum(&histogram, "waits")), (total, count));
    let info = json(query, View::Info(Format::Json));
    assert_eq!(
        (number(&info, "estimated_ns"), number(&info, "blocked_ns")),
        (estimated, sum(&threads, "blocked_ns"))
    );

    let longest = json(query, View::Longest { limit: usize::MAX, format: Format::Json });
    lab.write("waits.parquet", bytes(query, View::Export(Export::Parquet)));
    let reasons = by_name(all(&top(By::Reason, Weight::Count)), "reason", "blocked_ns");
    let wakers = by_name(
        all(&top(By::Waker, Weight::Count)).filter(|of| !of["tid"].is_null()),
        "waker",
        "total_ns",
    );
    for mut table in [longest, read_parquet(&lab.path("waits.parquet"))] {
        for wait in table.as_array_mut().unwrap() {
            wait["blocked_ns"] = (number(wait, "duration_ns") - number(wait, "runnable_ns")).into();
        }
        assert_eq!(by_name(all(&table), "comm", "duration_ns"), truth);
        assert_eq!(by_name(all(&table), "reason", "blocked_ns"), reasons);
        assert_eq!(
            by_name(all(&table).filter(|of| !of["waker_tid"].is_null()), "waker", "blocked_ns"),
            wakers
        );
        assert_eq!(
            rows(&table, "estimated", true).iter().map(|of| number(of, "duration_ns")).sum::<u64>(),
            estimated
        );
    }
    assert!(wakers.keys().all(|name| last_names.contains(name)), "{wakers:?}");

    let slices = read_perfetto(&bytes(query, View::Export(Export::Perfetto)));
    let is_wait = |slice: &&Value| slice["name"] != "Running" && slice["name"] != "[lost]";
    assert_eq!(by_name(all(&slices).filter(is_wait), "track", "time_ns"), truth);
    for (name, key) in [("Running", "on_cpu_ns"), ("[lost]", "unknown_ns")] {
        assert_eq!(
            by_name(rows(&slices, "name", name), "track", "time_ns"),
            by_name(all(&threads), "comm", key)
        );
    }
    let samples = read_pprof(&bytes(query, View::Export(Export::Pprof(Weight::OffCpu))));
    assert_eq!(
        by_name(all(&samples).filter(|of| !of["reason"].is_null()), "thread", "time_ns"),
        truth
    );
    assert_eq!(sum(&samples, "count"), count);
    assert_eq!(
        by_name(rows(&samples, "estimated", "yes"), "thread", "time_ns").values().sum::<u64>(),
        estimated
    );
    let files = text(query, View::Export(Export::Perfview(lab.path("perfview"))));
    let millis = files
        .lines()
        .flat_map(|path| read_perfview(&std::fs::read_to_string(path).unwrap()).into_values());
    assert_eq!((millis.sum::<f64>() * 1e6).round() as u64, total + lost);

    let folded = Folded::parse(&text(query, View::folded(Weight::OffCpu, false)));
    let rounding = 2000 * all(&stacks).count() as u64;
    assert!(
        folded.total().abs_diff(total + lost) <= rounding
            && folded.time("[estimated]").abs_diff(estimated) <= rounding
    );
    let svg = text(query, View::Flamegraph(Stacks::All, Weight::OffCpu));
    assert!(svg.contains(&format!("total_samples=\"{}\"", total + lost)));
    assert_eq!(svg.contains("[estimated]"), estimated > 0);
    let report = read_report(&text(query, View::Report(Weight::OffCpu)));
    assert_eq!(report_total(&report), total + lost);
    let profile = &json(query, View::Export(Export::Speedscope(Weight::OffCpu)))["profiles"][0];
    assert_eq!(all(&profile["weights"]).filter_map(Value::as_u64).sum::<u64>(), total + lost);
    let profile = json(query, View::Export(Export::Firefox));
    let millis = all(&profile["threads"]).flat_map(|thread| all(&thread["samples"]["weight"]));
    let nanos = (millis.filter_map(Value::as_f64).sum::<f64>() * 1e6).round() as u64;
    assert_eq!(nanos, total + sum(&threads, "unknown_ns"));
    let mut diff = Diff::new(query.inputs.clone());
    (diff.limit, diff.format) = (usize::MAX, Some(Format::Json));
    assert_eq!(sum(&json(query, View::Diff(diff)), "after_ns"), total + lost);

    // `why` leaves idle waits aside unless they are asked for.
    let followed = total
        - if query.filter.reasons.is_empty() {
            reasons.get("idle").copied().unwrap_or(0)
        } else {
            0
        };
    if followed > 0 {
        let why = json(query, View::Why(Format::Json));
        assert_eq!(sum(&why["heads"], "time_ns"), followed);
        assert_eq!(
            rows(&why["tree"], "depth", 0).iter().map(|of| number(of, "time_ns")).sum::<u64>(),
            followed
        );
        assert!(
            by_name(all(&why["heads"]), "comm", "time_ns")
                .keys()
                .all(|name| last_names.contains(name))
        );
    }
    estimated
}

#[test]
fn every_view_and_export_has_the_same_totals_and_names() {
    let (lab, mut checked, mut with_estimates) = (Lab::default(), 0, 0);
    for seed in 0..120 {
        let (query, last_names) = random_query(&lab, &mut Rng::with_seed(seed));
        // Some filters together leave nothing.
        if let Err(Error::NoMatch(_)) = query.write(&View::Histogram(Format::Json), &mut Vec::new())
        {
            continue;
        }
        println!("seed {seed}: {:?}", query.filter);
        with_estimates += u32::from(assert_agreement(&lab, &query, &last_names) > 0);
        checked += 1;
    }
    assert!(checked > 100 && with_estimates > 50, "{checked}, {with_estimates}");
}
