//! Requests in servers of every shape, held to the clients' own count and clock.

use offtrace_tests::{Lab, MS, Run, live_lab, number, rows, sum};
use serde_json::Value;

const PYTHON: &str = "/usr/bin/python3";

fn record(lab: &Lab, arguments: &str) -> Run {
    lab.take("workloads/services.py");
    lab.record(&format!("-- {PYTHON} services.py {arguments}"))
}

/// The group of front's requests: `served` by it, or `called` by its clients.
fn group(lab: &Lab, kind: &str) -> Value {
    let spans = lab.json("spans");
    let groups = spans["groups"].as_array().unwrap();
    for group in groups {
        assert_eq!(sum(&group["parts"], "ns"), number(group, "total_ns"), "{group}");
    }
    let is_wanted = |group: &&Value| {
        group["kind"] == kind && group["name"].as_str().unwrap().contains("(front)")
    };
    groups.iter().find(is_wanted).unwrap_or_else(|| panic!("{spans}")).clone()
}

/// The time of the parts whose names begin and end like this.
fn part(group: &Value, start: &str, end: &str) -> u64 {
    let is_wanted = |part: &&Value| {
        part["name"].as_str().is_some_and(|name| name.starts_with(start) && name.ends_with(end))
    };
    group["parts"].as_array().unwrap().iter().filter(is_wanted).map(|part| number(part, "ns")).sum()
}

/// Other work on the machine can keep any program from its CPU, and that finding is then true.
fn findings(lab: &Lab) -> Vec<Value> {
    let all = lab.json("summary")["findings"].as_array().unwrap().clone();
    let lacks_a_cpu = |finding: &Value| {
        finding["kind"] == "cpu-contention"
            || finding["kind"] == "stall"
                && finding["text"].as_str().unwrap().contains("was waiting for a CPU")
    };
    all.into_iter().filter(|finding| !lacks_a_cpu(finding)).collect()
}

#[test]
fn counts_and_times_are_the_clients_own_in_every_kind_of_server() {
    let lab = live_lab!("/usr/bin/python3", "openssl");
    lab.shell("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=front -keyout key.pem -out certificate.pem && cat key.pem >>certificate.pem").ok();
    for model in ["threads", "processes", "worker", "pool", "loop", "tls", "tls-without-tickets"] {
        let truth = record(&lab, &format!("{model} steady 4 12"));
        let [served, called] = ["served", "called"].map(|kind| group(&lab, kind));
        for group in [&served, &called] {
            assert_eq!(number(group, "count"), truth.truth("requests"), "{model}: {group}");
        }
        lab.assert_time(number(&called, "total_ns"), truth.truth("total_ns"), 5.0);
        // An answer that waits for its client to run is no longer the server's.
        let unread = part(&called, "queued", "");
        lab.assert_time(number(&served, "total_ns") + unread, truth.truth("total_ns"), 5.0);
        // Four clients share one worker or two, and each request is worked on for 20 ms.
        if matches!(model, "worker" | "pool") {
            assert!(part(&served, "queued", "") > 48 * 15 * MS, "{model}: {served}");
        }
        let worked = if model == "loop" {
            part(&served, "call", "(billing)")
        } else {
            part(&served, "blocked: sleep", "")
        };
        assert!((48 * 19 * MS..48 * 30 * MS).contains(&worked), "{model}: {served}");
    }
}

#[test]
fn each_cause_is_named_and_its_healthy_twin_has_no_finding() {
    let lab = live_lab!("/usr/bin/python3");
    for (sick, twin, kinds, phrases) in [
        (
            "threads slow-peer 2 5",
            "threads fast-peers 2 20",
            &["slow-call"][..],
            &["10 calls to", "(billing)", "handle → call"][..],
        ),
        ("loop slow-peer 6 5", "loop fast-peers 6 20", &["slow-call"], &["(billing) took 15"]),
        (
            "threads many-calls 1 20",
            "threads few-calls 1 50",
            &["many-calls"],
            &["400 calls", "(stock)", "load_item"],
        ),
        ("processes compute 1 10", "processes steady 1 20", &["cpu-bound"], &["rank_items"]),
        (
            "threads small-pool 10 8",
            "threads large-pool 10 8",
            &["queueing", "pool-exhausted"],
            &["borrow_connection → Queue.get"],
        ),
        (
            "loop small-pool 10 8",
            "loop large-pool 10 8",
            &["queueing"],
            &["asyncio semaphore", "converse"],
        ),
        (
            "worker steady 6 8",
            "worker steady 1 20",
            &["queueing"],
            &["queued for a worker", "asleep in", "handle"],
        ),
        ("threads lock 6 8", "threads lock 1 20", &["lock"], &["book_order", "holder", "asleep"]),
    ] {
        record(&lab, sick);
        let found = findings(&lab);
        let first = found.first().unwrap_or_else(|| panic!("{sick}: {}", lab.analyze("").stdout));
        let text = first["text"].as_str().unwrap();
        assert!(kinds.iter().any(|kind| first["kind"] == *kind), "{sick}: {first}");
        assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{sick}: {text}");
        assert!(!text.contains("(stock)") || sick.contains("many-calls"), "{sick}: {text}");
        lab.run(first["next"].as_str().unwrap()).ok();

        record(&lab, twin);
        // The clients do nothing but wait for answers, and the summary may say so.
        let threads = lab.json("threads --comm front");
        let about_servers =
            |finding: &Value| !rows(&threads, "tid", finding["victims"][0].clone()).is_empty();
        assert_eq!(
            Vec::from_iter(findings(&lab).into_iter().filter(about_servers)),
            [] as [Value; 0],
            "{twin}"
        );
        assert!(!lab.json("summary")["requests"].as_array().unwrap().is_empty());
    }
}

#[test]
fn a_path_follows_a_request_into_the_server_that_it_calls_and_not_into_its_siblings() {
    let lab = live_lab!("/usr/bin/python3");
    for model in ["threads", "loop"] {
        record(&lab, &format!("{model} slow-peer 6 4"));
        let served = group(&lab, "served");
        let follows = |id: &&Value| {
            let path = lab.json(&format!("path --span {}", id.as_str().unwrap()));
            let steps = path["steps"].as_array().unwrap();
            assert_eq!(steps.last().unwrap()["comm"], "front");
            assert_eq!(sum(&path["parts"], "ns"), sum(&path["steps"], "duration_ns"));
            let asleep =
                steps.iter().filter(|step| step["comm"] == "billing" && step["reason"] == "sleep");
            // Its sleep of 150 ms is one step: that of another request's thread would be cut short.
            let longest = asleep.map(|step| number(step, "duration_ns")).max();
            assert!(longest.is_none_or(|longest| longest >= 149 * MS), "{model}: {path}");
            longest.is_some()
        };
        let followed = served["slowest"].as_array().unwrap()[..6].iter().filter(follows).count();
        // An answer that finds the loop awake wakes nobody, so nothing leads to its server.
        assert!(followed >= if model == "loop" { 1 } else { 6 }, "{model}: {followed}");
    }
}

#[test]
fn streams_pipelines_and_long_polls_are_no_slow_requests() {
    let lab = live_lab!("/usr/bin/python3");
    for arguments in [
        "threads stream 2 1",
        "threads pipeline 1 40",
        "threads long-poll 2 3",
        "loop long-poll 2 3",
    ] {
        record(&lab, arguments);
        let served = group(&lab, "served");
        let expected = if arguments.contains("long-poll") { 6 } else { 0 };
        assert_eq!(number(&served, "count"), expected, "{arguments}: {served}");
        let about_requests =
            |finding: &&Value| finding["text"].as_str().unwrap().contains("requests to");
        assert_eq!(findings(&lab).iter().find(about_requests), None, "{arguments}");
    }
}

#[test]
fn a_limit_on_calls_shows_from_the_sockets_alone() {
    let lab = live_lab!("/usr/bin/python3");
    lab.take("workloads/services.py");
    lab.record(&format!("--unwind none -- {PYTHON} services.py loop small-pool 10 8"));
    let text = findings(&lab)[0]["text"].to_string();
    assert!(text.contains("at most 2 calls") && text.contains("(billing)"), "{text}");
}

#[test]
fn a_request_without_an_answer_is_the_slowest() {
    let lab = live_lab!("/usr/bin/python3");
    record(&lab, "threads hang 1 10");
    let served = group(&lab, "served");
    assert_eq!((number(&served, "count"), number(&served, "unanswered")), (10, 1));
    assert!(number(&served, "max_ns") >= 1500 * MS, "{served}");
}

#[test]
fn a_trigger_and_a_gate_go_by_requests() {
    let lab = live_lab!("/usr/bin/python3");
    lab.take("workloads/services.py");
    // The worker is busy for most of a second, but only with eight clients does a request take long.
    for (clients, fires) in [(2, false), (8, true)] {
        let trigger = "--flight-recorder 10s --trigger span=130ms --keep 3";
        let run = lab.run(&format!("record -o {clients}.trace {trigger} -- {PYTHON} services.py worker steady {clients} {}", 40 / clients)).ok();
        assert_eq!(run.stderr.contains("(a request)"), fires, "{}", run.stderr);
    }
    for (name, work) in [("before", "fast-peers"), ("after", "slow-peer")] {
        lab.record(&format!("-o {name}.trace -- {PYTHON} services.py loop {work} 1 12"));
    }
    let gate =
        |order| lab.analyze(&format!("diff {order} --comm front --metric span --fail-above 100%"));
    gate("before.trace after.trace").exits(4).says("127.0.0.1:* (front)");
    gate("after.trace before.trace").exits(0);
}
