//! Critical paths lead to what set the time, in real programs.

use std::collections::BTreeMap;

use offtrace_tests::{Lab, MS, assert_near, live_lab, number, sum, wait_until};
use serde_json::Value;

use crate::findings::findings;

/// It fails unless the steps tile the path.
#[track_caller]
fn steps(lab: &Lab, arguments: &str) -> Vec<Value> {
    let path = lab.json(&format!("path {arguments}"));
    let steps = path["steps"].as_array().unwrap().clone();
    let end = steps.iter().fold(number(&path, "from_ns"), |now, step| {
        assert_eq!(number(step, "start_ns"), now, "{step}");
        now + number(step, "duration_ns")
    });
    assert_eq!(end, number(&path, "until_ns"));
    steps
}

fn time_by(steps: &[Value], key: impl Fn(&Value) -> String) -> BTreeMap<String, u64> {
    let mut times = BTreeMap::new();
    for step in steps {
        *times.entry(key(step)).or_default() += number(step, "duration_ns");
    }
    times
}

fn comm(step: &Value) -> String {
    step["comm"].as_str().unwrap().to_owned()
}

for_each_capture!(a_build_is_as_slow_as_its_longest_chain_and_not_its_longest_job);
fn a_build_is_as_slow_as_its_longest_chain_and_not_its_longest_job(capture: &str) {
    let lab = live_lab!("make");
    lab.shell("for job in schema stubs link manual; do cp $(type -P sleep) $job; done").ok();
    let rules = [
        ".PHONY: all a b c d",
        "all: d c",
        "a: ; ./schema 0.2",
        "b: a ; ./stubs 0.3",
        "c: b ; ./link 0.25",
        "d: ; ./manual 0.5\n",
    ];
    lab.write("Makefile", rules.join("\n"));
    lab.run("make -s a").ok();
    lab.record(&format!("{capture} -- env -u MAKEFLAGS make -sj4"));

    let all = steps(&lab, "");
    let times = time_by(&all, comm);
    let asleep =
        time_by(&Vec::from_iter(all.into_iter().filter(|it| it["reason"] == "sleep")), comm);
    let folded = lab.folded("--critical-path");
    for (job, millis) in [("schema", 200), ("stubs", 300), ("link", 250)] {
        assert_near(asleep[job], millis * MS, 20.0);
        assert!(folded.time(job) >= millis * MS * 99 / 100, "{folded:?}");
    }
    assert!(times.get("manual").is_none_or(|&time| time < 50 * MS), "{times:?}");
    assert_eq!(findings(&lab), [] as [Value; 0]);
    let summary = lab.json("summary");
    let jobs = Vec::from_iter(summary["critical_path"].as_array().unwrap().iter().map(comm));
    assert!(jobs.ends_with(&["schema", "stubs", "link"].map(String::from)), "{jobs:?}");
    let graph = lab.analyze("flamegraph --critical-path").ok().stdout;
    assert!(graph.contains("The critical path of the command") && graph.contains("stubs"));
}

#[test]
fn the_path_of_a_cargo_build_agrees_with_its_timings() {
    let lab = live_lab!();
    // The build script of `wide` is the longest unit, and those of the chain are longer together.
    let crates = [("first", "", 600), ("second", "first", 700), ("wide", "", 1000)];
    for (name, needs, millis) in crates {
        std::fs::create_dir_all(lab.path(&format!("{name}/src"))).unwrap();
        let mut manifest = format!("package = {{ name = '{name}', edition = '2021' }}\n");
        manifest.extend(
            (!needs.is_empty()).then(|| format!("build-dependencies.{needs}.path = '../{needs}'")),
        );
        let script = format!(
            "fn main() {{
                std::fs::write(\"/proc/self/comm\", \"{name}\").unwrap();
                std::thread::sleep(std::time::Duration::from_millis({millis}));
            }}"
        );
        lab.write(&format!("{name}/Cargo.toml"), manifest);
        lab.write(&format!("{name}/build.rs"), script);
        lab.write(&format!("{name}/src/lib.rs"), "");
    }
    lab.write("Cargo.toml", "workspace = { members = ['second', 'wide'], resolver = '2' }");
    lab.record(&format!("-- {} build --offline -j4 --timings --target-dir out", env!("CARGO")));

    let page = String::from_utf8(lab.read("out/cargo-timings/cargo-timing.html")).unwrap();
    let units = page.split_once("const UNIT_DATA = ").unwrap().1;
    let units: Value =
        serde_json::Deserializer::from_str(units).into_iter().next().unwrap().unwrap();
    let script_time = |name: &str| {
        let is_run = |it: &&Value| it["name"] == name && it["mode"] == "run-custom-build";
        let unit = units.as_array().unwrap().iter().find(is_run).unwrap();
        (unit["duration"].as_f64().unwrap() * 1e9) as u64
    };
    let times = time_by(&steps(&lab, ""), comm);
    for name in ["first", "second"] {
        assert_near(times[name], script_time(name), 15.0);
    }
    assert!(script_time("wide") > script_time("second"));
    assert!(times.get("wide").is_none_or(|&time| time < 100 * MS), "{times:?}");
    assert!(times["rustc"] > 0, "{times:?}");
}

#[test]
fn nginx_leads_to_its_slow_upstream() {
    let lab = live_lab!("nginx");
    lab.compile("upstream");
    let mut upstream = lab.start("./upstream");
    let (upstream_pid, port) = (upstream.pid(), upstream.ready());
    let folder = lab.path("").display().to_string();
    let configuration = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; server {{
            listen unix:{folder}front.sock;
            location / {{ proxy_pass http://127.0.0.1:{port}; }}
        }} }}"
    );
    lab.write("nginx.conf", configuration);
    let nginx = lab.start(&format!("nginx -p {folder} -c nginx.conf -e stderr"));
    wait_until("nginx listens", || lab.path("front.sock").exists());

    // With the upstream recorded, the chain goes on into it.
    let run = lab.record(&format!("-p {},{upstream_pid} -- ./upstream front.sock", nginx.pid()));
    let times =
        time_by(&steps(&lab, &format!("-t {}", nginx.pid())), |step| step["stack"].to_string());
    let in_query = times.iter().filter(|(stack, _)| stack.contains("run_query"));
    assert_near(in_query.map(|(_, time)| time).sum(), run.truth("waited"), 25.0);
    let found = &findings(&lab)[0];
    assert_eq!(found["cause"]["tid"], upstream_pid, "{found:#}");
    assert!(found["text"].as_str().unwrap().contains("run_query"), "{found:#}");

    // Without it, the socket names it.
    let run = lab.record(&format!("-p {} -- ./upstream front.sock", nginx.pid()));
    let peers = lab.json("top --by peer");
    let name = format!("127.0.0.1:{port} (upstream)");
    let to_upstream =
        Value::from_iter(offtrace_tests::rows(&peers, "peer", &*name).into_iter().cloned());
    assert_near(sum(&to_upstream, "total_ns"), run.truth("waited"), 25.0);
    let found = &findings(&lab)[0];
    assert!(found["text"].as_str().unwrap().contains(&name), "{found:#}");
}

#[test]
fn a_step_that_a_parallel_build_waits_for_is_a_finding_unless_it_is_short() {
    let lab = live_lab!("make", "/usr/bin/python3");
    lab.write(
        "spin.py",
        "import sys, time\nwhile time.process_time() < float(sys.argv[1]): pass\n",
    );
    lab.shell("ln -s /usr/bin/python3 generate && ln -s /usr/bin/python3 compile").ok();
    lab.write("Makefile", "all: a b c d\na b c d: header\n\t./compile spin.py 0.1\nheader:\n\t./generate spin.py $(STEP)\n");
    for (seconds, is_found) in [("1.2", true), ("0.05", false)] {
        lab.record(&format!("-- make -j2 STEP={seconds}"));
        let summary = lab.json("summary");
        let found = offtrace_tests::rows(&summary["findings"], "kind", "serial-step");
        assert_eq!(found.len(), usize::from(is_found), "{summary}");
        assert!(found.iter().all(|finding| finding["cause"]["comm"] == "generate"), "{summary}");
    }
}
