//! Every view, format and export, over traces of real servers under load.

use offtrace_analyze::{
    By, CriticalPath, Diff, Error, Export, Format, Input, Query, Stacks, View, Weight, WhatIf,
};
use offtrace_tests::{Folded, Lab, assert_parts_add_up, number, repository, sum};
use serde_json::Value;

use crate::commands::assert_commands_show_their_stalls;
use crate::readers::{
    bytes, json, read_parquet, read_perfetto, read_perfetto_cpus, read_perfview, read_pprof,
    read_report, report_total, text,
};

const SERVERS: [&str; 5] = ["postgres", "nginx", "redis", "python", "jvm"];

/// It sees none of this machine's debug files.
fn query(lab: &Lab, server: &str) -> Query {
    let mut query = Query::new(repository().join(format!("fixtures/server-{server}.trace")));
    (query.symbols.sysroot, query.symbols.no_debuginfod) = (Some(lab.path("")), true);
    query
}

fn top(by: By, format: Format) -> View {
    View::Top { by, weight: Weight::OffCpu, limit: usize::MAX, format }
}

fn count(table: &Value) -> usize {
    table.as_array().unwrap().len()
}

#[track_caller]
fn assert_is_flame_graph(svg: &str) {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(svg, options).unwrap();
    let frames = document.descendants().filter(|node| node.has_tag_name("title")).count();
    assert!(frames > 3, "{frames} frames");
}

fn every_table_is_written_in_every_format(query: &Query) {
    let tables: [fn(Format) -> View; 10] = [
        View::Summary,
        |format| View::Path(CriticalPath::Auto, format),
        |format| View::Spans(None, format),
        |format| top(By::Function, format),
        |format| View::Longest { limit: 50, format },
        View::Threads,
        View::Processes,
        View::Histogram,
        View::Why,
        View::Info,
    ];
    for view in tables {
        let found = json(query, view(Format::Json));
        assert!(text(query, view(Format::Table)).lines().count() > 1, "{found}");
        let csv = bytes(query, view(Format::Csv));
        // The reader fails on a row with another number of fields than the header.
        let rows = csv::Reader::from_reader(&csv[..]).into_records().map(Result::unwrap).count();
        assert!(found.as_array().is_none_or(|table| table.len() == rows && rows > 0), "{found}");
    }
    assert!(text(query, View::Dump).lines().count() > 100);
}

fn every_view_has_the_same_total(query: &Query, threads: &Value) {
    let total = sum(threads, "off_cpu_ns");
    for by in [By::Stack, By::Thread, By::Process, By::Reason, By::Host] {
        assert_eq!(sum(&json(query, top(by, Format::Json)), "total_ns"), total, "{by:?}");
    }
    for by in [By::Object, By::Waker, By::Preemptor, By::Holder, By::Peer] {
        let mut out = Vec::new();
        match query.write(&top(by, Format::Json), &mut out) {
            Ok(_) => assert!(sum(&serde_json::from_slice(&out).unwrap(), "total_ns") <= total),
            Err(error) => assert!(matches!(error, Error::NotRecorded(_)), "{by:?}: {error}"),
        }
    }
    let waits = json(query, View::Longest { limit: usize::MAX, format: Format::Json });
    assert_eq!((sum(&waits, "duration_ns"), count(&waits) as u64), (total, sum(threads, "waits")));
    for (stacks, weight, key) in [
        (Stacks::All, Weight::OffCpu, "off_cpu_ns"),
        (Stacks::WithWakers, Weight::OffCpu, "off_cpu_ns"),
        (Stacks::All, Weight::Wall, "observed_ns"),
    ] {
        let folded = Folded::parse(&text(query, View::Folded(stacks.clone(), weight)));
        // Each line is rounded to microseconds.
        assert!(folded.total().abs_diff(sum(threads, key)) <= 1000 * (folded.0.len() as u64 + 50));
        assert_is_flame_graph(&text(query, View::Flamegraph(stacks, weight)));
    }
    let of_path = View::Flamegraph(Stacks::OfPath(CriticalPath::Auto), Weight::Wall);
    assert_is_flame_graph(&text(query, of_path));
    assert_eq!(report_total(&read_report(&text(query, View::Report(Weight::OffCpu)))), total);
}

fn every_export_has_the_same_total(lab: &Lab, query: &Query, threads: &Value) {
    let (total, export) = (sum(threads, "off_cpu_ns"), |to| bytes(query, View::Export(to)));
    assert_eq!(sum(&read_pprof(&export(Export::Pprof(Weight::OffCpu))), "time_ns"), total);

    lab.write("waits.parquet", export(Export::Parquet));
    assert_eq!(sum(&read_parquet(&lab.path("waits.parquet")), "duration_ns"), total);
    export(Export::ParquetTables(lab.path("tables")));
    let files = lab.shell("find tables/waits -name '*.parquet'").ok().stdout;
    let of_file = |file| sum(&read_parquet(&lab.path(file)), "duration_ns");
    assert_eq!(files.lines().map(of_file).sum::<u64>(), total);

    let perfetto = export(Export::Perfetto);
    assert_eq!(sum(&read_perfetto(&perfetto), "time_ns"), sum(threads, "observed_ns"));
    let is_recorded = |tid| threads.as_array().unwrap().iter().any(|it| it["tid"] == tid);
    let mut on_cpus = 0;
    for turns in read_perfetto_cpus(&perfetto).values() {
        assert!(turns.iter().all(|&(_, tid, _)| tid != 0), "the trace cannot know of an idle CPU");
        let own = turns.windows(2).filter(|pair| is_recorded(pair[0].1));
        on_cpus += own.map(|pair| pair[1].0 - pair[0].0).sum::<u64>();
    }
    assert_eq!(on_cpus, sum(threads, "on_cpu_ns"));

    let numbers = |list: &Value| -> f64 {
        list.as_array().unwrap().iter().map(|it| it.as_f64().unwrap()).sum()
    };
    let speedscope = json(query, View::Export(Export::Speedscope(Weight::OffCpu)));
    let profiles = speedscope["profiles"].as_array().unwrap().iter();
    assert_eq!(profiles.map(|it| numbers(&it["weights"])).sum::<f64>() as u64, total);
    let firefox = json(query, View::Export(Export::Firefox));
    let tracks = firefox["threads"].as_array().unwrap().iter();
    let millis: f64 = tracks.map(|it| numbers(&it["samples"]["weight"])).sum();
    assert!((millis * 1e6 - total as f64).abs() < 1e3, "{millis} ms of {total} ns");

    let files = text(query, View::Export(Export::Perfview(lab.path("perfview"))));
    let files = files.lines().filter(|file| file.contains(".CSwitch."));
    let of_file = |file| read_perfview(&std::fs::read_to_string(file).unwrap()).into_values();
    let millis: f64 = files.flat_map(of_file).sum();
    assert!((millis * 1e6 - total as f64).abs() < 1e3, "{millis} ms of {total} ns");
}

fn a_prediction_lies_in_its_range(query: &Query) {
    let predict = |by_percent| {
        let asked =
            WhatIf { by_percent, ..WhatIf::new(Some("sync|sleep|park|poll".parse().unwrap())) };
        let found = json(query, View::WhatIf(asked, Format::Json));
        ["at_best_ns", "predicted_ns", "at_worst_ns", "observed_ns"].map(|key| number(&found, key))
    };
    let [_, unchanged, _, observed] = predict(0.0);
    assert!(unchanged.abs_diff(observed) <= observed / 1000, "{unchanged} for {observed}");
    let [at_best, predicted, at_worst, _] = predict(100.0);
    assert!(0 < at_best && at_best <= predicted && predicted <= at_worst);
}

fn it_can_be_compared_with_every_server(lab: &Lab, after: &Query, threads: &Value) {
    for server in SERVERS {
        let before = query(lab, server);
        let diff = |by, format| {
            View::Diff(Diff { by, format, limit: usize::MAX, ..Diff::new(before.inputs.clone()) })
        };
        let totals = [&json(&before, View::Threads(Format::Json)), threads];
        let found = json(after, diff(By::Stack, Some(Format::Json)));
        let sums = ["before_ns", "after_ns"].map(|key| sum(&found, key));
        assert_eq!(sums, totals.map(|it| sum(it, "off_cpu_ns")), "{server}");
        assert!(text(after, diff(By::Function, Some(Format::Table))).lines().count() > 3);
        assert_is_flame_graph(&text(after, diff(By::Stack, None)));
    }
}

fn check(server: &str) {
    let lab = Lab::default();
    let query = &query(&lab, server);
    let threads = &json(query, View::Threads(Format::Json));
    assert_parts_add_up(threads);
    assert!(sum(threads, "waits") > 100, "the server was idle");
    every_table_is_written_in_every_format(query);
    every_view_has_the_same_total(query, threads);
    every_export_has_the_same_total(&lab, query, threads);
    a_prediction_lies_in_its_range(query);
    it_can_be_compared_with_every_server(&lab, query, threads);
    let [Input::Path(trace)] = &query.inputs[..] else { unreachable!() };
    std::fs::copy(trace, lab.path("offcpu.trace")).unwrap();
    assert!(assert_commands_show_their_stalls(&lab, "") > 0);
}

#[test]
fn postgres_under_pgbench() {
    check("postgres");
}

#[test]
fn nginx_with_a_slow_upstream() {
    check("nginx");
}

#[test]
fn redis_with_an_append_only_file() {
    check("redis");
}

#[test]
fn a_python_server_with_a_lock() {
    check("python");
}

#[test]
fn a_jvm_server_with_a_monitor() {
    check("jvm");
}

#[test]
fn all_in_one_folder() {
    let lab = Lab::default();
    std::fs::create_dir(lab.path("fleet")).unwrap();
    for server in SERVERS {
        lab.take_fixture(&format!("server-{server}.trace"), &format!("fleet/{server}"));
    }
    assert!(assert_commands_show_their_stalls(&lab, "fleet") >= 3);
}
