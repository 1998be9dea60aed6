//! The exports that are for a viewer, read back by that viewer.

use offtrace_tests::{Lab, browser_lab, number, row, rows, sum};
use serde_json::{Value, json};

const STATES: &str = "SELECT json_group_array(json_object('tid', tid, 'state', state, 'ns', ns)) AS json FROM (
    SELECT tid, state, sum(iif(dur < 0, trace_end() - ts, dur)) AS ns FROM thread_state JOIN thread USING (utid) GROUP BY 1, 2)";
const ON_CPUS: &str = "SELECT json_quote(sum(dur)) AS json FROM sched JOIN thread USING (utid)
    WHERE tid IN (TIDS) AND dur > 0";
const PROBLEMS: &str =
    "SELECT json_group_array(name) AS json FROM stats WHERE value > 0 AND severity != 'info'";
const WAKERS: &str = "INCLUDE PERFETTO MODULE sched.thread_executing_span;
    SELECT json_group_array(json_object('tid', tid, 'count', count)) AS json FROM (
    SELECT tid, count(*) AS count FROM _wakeup_graph woken JOIN thread_state waker ON waker.id = woken.waker_id
    JOIN thread ON thread.utid = waker.utid GROUP BY tid)";

fn ask_perfetto(lab: &Lab, options: &str, threads: &Value) -> [Value; 4] {
    let tids = Vec::from_iter(threads.as_array().unwrap().iter().map(|it| it["tid"].to_string()));
    let on_cpus = ON_CPUS.replace("TIDS", &tids.join(","));
    lab.analyze(&format!("export {options} --to perfetto -o export.pftrace")).ok();
    lab.write("queries.json", json!([STATES, on_cpus, PROBLEMS, WAKERS]).to_string());
    let seen = lab.browse("viewers.js perfetto export.pftrace queries.json");
    [0, 1, 2, 3].map(|at| seen["answers"][at].clone())
}

#[test]
fn perfettos_trace_processor_finds_the_same_states_and_wakers() {
    let lab = browser_lab!("perfetto's viewer");
    // A command, threads that sleep from before the start, and a window of processes on one CPU.
    // The server shares its CPUs with clients that were not recorded.
    for (fixture, options) in [
        ("shop.trace", ""),
        ("hang.trace", ""),
        ("rivals.trace", "--from 0.05 --until 0.2"),
        ("server-postgres.trace", ""),
    ] {
        lab.take_fixture(fixture, "offcpu.trace");
        let threads = lab.json(&format!("threads {options}"));
        assert_ne!(threads, json!([]));
        let [states, on_cpus, problems, wakers] = ask_perfetto(&lab, options, &threads);
        assert_eq!(problems, json!([]), "{fixture}");
        assert_eq!(on_cpus.as_u64().unwrap_or(0), sum(&threads, "on_cpu_ns"), "{fixture}");
        for thread in threads.as_array().unwrap() {
            let time = |names: &[&str]| {
                let own = rows(&states, "tid", thread["tid"].clone()).into_iter();
                own.filter(|it| names.iter().any(|name| it["state"] == *name))
                    .map(|it| number(it, "ns"))
                    .sum::<u64>()
            };
            let found = [&["Running"][..], &["S", "D"], &["R", "R+"]].map(time);
            assert_eq!(
                found,
                ["on_cpu_ns", "blocked_ns", "runnable_ns"].map(|key| number(thread, key)),
                "{fixture}: {thread}"
            );
        }
        if fixture == "shop.trace" {
            let ours = lab.json("top --by waker");
            let auditor = row(&ours, "waker", "auditor");
            assert_eq!(row(&wakers, "tid", auditor["tid"].clone())["count"], auditor["count"]);
        }
    }
}

#[test]
fn speedscope_shows_each_functions_time() {
    let lab = browser_lab!("speedscope");
    lab.take_fixture("shop.trace", "offcpu.trace");
    lab.analyze("export --to speedscope -o shop.json").ok();
    let (seen, functions) =
        (lab.browse("viewers.js speedscope shop.json"), lab.json("top --by function -n 0"));
    for (name, unit, nanos) in
        [("book_sale", "s", 1e9), ("call_the_bank", "ms", 1e6), ("[run queue]", "ms", 1e6)]
    {
        let shown = seen["rows"].as_array().unwrap().iter().find(|row| row[2] == name).expect(name);
        let time = number(row(&functions, "function", name), "total_ns") as f64 / nanos;
        assert!(shown[0].as_str().unwrap().starts_with(&format!("{time:.2}{unit} ")), "{shown}");
    }
}

#[test]
fn the_firefox_profiler_finds_each_functions_time() {
    let lab = Lab::default();
    if !lab.has("profiler-cli") {
        return;
    }
    lab.take_fixture("shop.trace", "offcpu.trace");
    lab.analyze("export --to firefox -o shop.json").ok();
    let script = "export PROFILER_CLI_SESSION_DIR=$PWD/sessions; PATH=$PATH:$NODE_PATH/.bin
        trap 'profiler-cli stop --all >&2' EXIT
        profiler-cli load shop.json >&2; profiler-cli thread select t-1 >&2; profiler-cli thread functions --json";
    let seen: Value = serde_json::from_str(&lab.shell(script).ok().stdout).unwrap();
    assert_eq!(
        (&seen["friendlyThreadName"], &seen["weightType"]),
        (&"clerk".into(), &"tracing-ms".into())
    );
    let functions = lab.json("top -t 18 --by function -n 0");
    assert_ne!(functions, json!([]));
    for function in functions.as_array().unwrap() {
        let millis =
            row(&seen["functions"], "name", function["function"].clone())["totalSamples"].as_f64();
        assert_eq!(
            (millis.unwrap() * 1e6).round() as u64,
            number(function, "total_ns"),
            "{function}"
        );
    }
}
