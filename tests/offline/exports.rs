//! Each export is read back by the program that it is for.

use offtrace_tests::{Lab, number, rows, sum};
use serde_json::Value;

use crate::readers::{read_perfetto_cpus, read_perfview};

fn lab(fixture: &str) -> Lab {
    let lab = Lab::default();
    lab.take_fixture(fixture, "offcpu.trace");
    lab
}

#[test]
fn go_tool_pprof_agrees_on_totals_labels_and_build_ids() {
    let lab = lab("shop.trace");
    if !lab.has("go") {
        return;
    }
    lab.analyze("export --to pprof -o shop.pb.gz").ok();
    let pprof = |options: &str| lab.run(&format!("go tool pprof {options} shop.pb.gz")).ok().stdout;
    let threads = lab.json("threads");
    assert!(
        pprof("-top -unit ns").contains(&format!("of {}ns total", sum(&threads, "off_cpu_ns")))
    );
    assert!(
        pprof("-top -sample_index waits").contains(&format!("of {} total", sum(&threads, "waits")))
    );

    let locked =
        sum(&lab.json("top --comm clerk --reason lock --state S --focus book_sale"), "total_ns");
    let selected = pprof("-top -unit ns -tagfocus reason=lock -tagignore state=R -focus book_sale");
    assert!(selected.contains(&format!("accounting for {locked}ns")), "{selected}");
    assert!(pprof("-tags").contains("auditor"));
    let raw = pprof("-raw");
    let info = lab.json("info");
    let modules = info["modules"].as_array().unwrap().iter();
    let modules = Vec::from_iter(modules.filter(|of| of["share"].as_f64() > Some(0.5)));
    assert!(!modules.is_empty());
    for module in modules {
        assert!(raw.contains(&format!(
            "{} {}",
            module["path"].as_str().unwrap(),
            module["build_id"].as_str().unwrap()
        )));
    }
}

#[test]
fn duckdb_reads_one_row_for_each_wait() {
    let lab = lab("shop.trace");
    if !lab.has("duckdb") {
        return;
    }
    // More than one row group, and a pipe as the input.
    offtrace_tests::generate::generate(
        &lab.path("large"),
        300_000,
        offtrace_tests::generate::Detail::Full,
    );
    lab.shell("cat offcpu.trace large | analyze export - --to parquet -o waits.parquet").ok();
    let query = |sql: &str| -> Value {
        serde_json::from_str(&lab.run(&format!("duckdb -json -c '{sql}'")).ok().stdout).unwrap()
    };
    let found = query(
        "SELECT host, pid, tid, comm, count(*) waits, sum(duration_ns)::BIGINT off_cpu_ns FROM \"waits.parquet\" GROUP BY ALL",
    );
    let threads = lab.json("threads offcpu.trace large");
    assert_eq!(found.as_array().unwrap().len(), threads.as_array().unwrap().len());
    assert!(sum(&found, "waits") > 0);
    for thread in found.as_array().unwrap() {
        let same = rows(&threads, "tid", thread["tid"].clone())
            .into_iter()
            .find(|of| of["host"] == thread["host"])
            .unwrap();
        assert!(
            thread.as_object().unwrap().iter().all(|(key, value)| same[key] == *value),
            "{thread} {same}"
        );
    }

    let found =
        &query("FROM \"waits.parquet\" WHERE reason = $$lock$$ ORDER BY duration_ns DESC LIMIT 1")
            [0];
    let wait = &lab.json("longest --focus pthread_mutex_lock")[0];
    for key in ["start_ns", "duration_ns", "state", "waker", "waker_tid", "object"] {
        assert_eq!(found[key], wait[key], "{key}");
    }
    assert!(found["stack"].as_str().unwrap().starts_with("clerk;book_sale;pthread_mutex_lock;"));
}

#[test]
fn perfettos_own_parser_finds_states_stacks_and_arrows() {
    let lab = lab("shop.trace");
    if !lab.has("perfetto") {
        return;
    }
    lab.take("offline/read_perfetto.py");
    lab.analyze("export --to perfetto -o shop.pftrace").ok();
    let found: Value =
        serde_json::from_str(&lab.run("python3.12 read_perfetto.py shop.pftrace").ok().stdout)
            .unwrap();
    let threads = lab.json("threads");
    assert!(sum(&threads, "waits") > 0);
    for thread in threads.as_array().unwrap() {
        let track = &found["threads"][thread["tid"].to_string()];
        assert_eq!((&track["name"], &track["Running"]), (&thread["comm"], &thread["on_cpu_ns"]));
        assert_eq!(number(track, "total"), number(thread, "observed_ns"));
    }
    let wakers = lab.json("top --by waker -n 0");
    let by_threads: u64 = ["clerk", "auditor"]
        .iter()
        .flat_map(|name| rows(&wakers, "waker", *name))
        .map(|of| number(of, "count"))
        .sum();
    assert!(number(&found, "arrows") >= by_threads && by_threads > 50, "{found}");
    assert!(found["stacks"].to_string().contains(r"clerk\nbook_sale\npthread_mutex_lock"));
}

/// On CPU 0, thread 10 loses 30 ms to a program that was not recorded, and then sleeps for 50 ms,
/// in which thread 12 runs for 20 ms.
#[test]
fn perfetto_shows_a_cpu_as_idle_only_where_the_trace_knows_that() {
    use offtrace_format::{EventKind, Header, Nanos, Rival, SwitchOut, Tid, Waker};
    use offtrace_tests::MS;
    use offtrace_tests::synthetic::{START, event, fork, header, sleep, to_recording};

    let (lab, at) = (Lab::default(), |millis| START + Nanos(millis * MS));
    let preempted = SwitchOut { preempted: true, sample: None, site: None };
    let mut events = vec![
        fork(START, 10, "server"),
        event(START, 10, EventKind::SwitchIn),
        event(at(10), 10, EventKind::SwitchOut(preempted)),
        event(at(40), 10, EventKind::Rival(Rival { since: at(10), tid: Tid(77) }.into())),
        event(at(40), 10, EventKind::SwitchIn),
        fork(at(60), 12, "kthreadd"),
        event(at(60), 12, EventKind::SwitchIn),
        event(at(80), 12, EventKind::Exit),
    ];
    sleep(&mut events, (10, 1), (at(50), at(100), Nanos::ZERO), Waker::Timer);
    events.sort_by_key(|event| event.time);
    let turns = |target: &str, options: &str| {
        let header = Header { options: vec![("target".into(), target.into())], ..header("host") };
        lab.write("offcpu.trace", to_recording(header, &events, at(110), usize::MAX));
        lab.analyze(&format!("export {options} --to perfetto -o out.pftrace")).ok();
        let turns = read_perfetto_cpus(&lab.read("out.pftrace")).remove(&0).unwrap();
        let name = |tid, comm| if tid == 77 { "rival".into() } else { comm };
        let turn = |(time, tid, comm)| format!("{} {}", time / MS, name(tid, comm));
        Vec::from_iter(turns.into_iter().map(turn)).join(", ")
    };
    let expected = |gap: &str, other: &str| {
        format!(
            "0 server, 10 rival, 40 server, 50 {gap}, 60 {other}, 80 {gap}, 100 server, 110 {gap}"
        )
    };
    assert_eq!(turns("pid 10", ""), expected("[idle or not recorded]", "kthreadd"));
    assert_eq!(turns("all processes", ""), expected("swapper", "kthreadd"));
    assert_eq!(turns("all processes", "-t 10"), expected("swapper", "[another thread]"));
}

#[test]
fn perfview_gets_a_file_for_each_name_and_kind() {
    let lab = lab("running.trace");
    lab.take_fixture("family.trace", "family.trace");
    let listed = lab.analyze("export offcpu.trace family.trace --to perfview -o out").ok().stdout;
    let names = ["family.CSwitch", "static.CSwitch", "worker.CSwitch", "worker.CPU"];
    assert_eq!(listed, names.map(|name| format!("out/t.{name}.PerfView.xml\n")).concat());
    for (kind, key, frame) in [
        ("CSwitch", "off_cpu_ns", "kernel!do_nanosleep"),
        ("CPU", "on_cpu_ns", "worker!heavy_work"),
    ] {
        let times = read_perfview(
            &String::from_utf8(lab.read(&format!("out/t.worker.{kind}.PerfView.xml"))).unwrap(),
        );
        assert_eq!(
            (times.values().sum::<f64>() * 1e6).round() as u64,
            sum(&lab.json("threads"), key)
        );
        assert!(times.keys().flatten().any(|name| name == frame));
    }
}

#[test]
fn perfview_file_names_are_safe_and_distinct() {
    use offtrace_tests::synthetic::{START, fork, to_trace};
    let lab = Lab::default();
    let names = ["../up", "a/b", "a:b", "A_B", "", "<&>\n"];
    let events: Vec<_> = (10..).zip(names).map(|(tid, name)| fork(START, tid, name)).collect();
    lab.write("offcpu.trace", to_trace(&events, START + offtrace_format::Nanos(250)));
    lab.analyze("export --to perfview -o out").ok();
    let mut files = Vec::new();
    for file in std::fs::read_dir(lab.path("out")).unwrap().map(Result::unwrap) {
        assert_eq!(
            read_perfview(&std::fs::read_to_string(file.path()).unwrap()).values().sum::<f64>(),
            0.00025
        );
        files.push(file.file_name().into_string().unwrap().replace(".CSwitch.PerfView.xml", ""));
    }
    files.sort();
    assert_eq!(files, ["t.A_B", "t.Unknown.14", "t.____", "t.___up", "t.a_b~2", "t.a_b~3"]);
}
