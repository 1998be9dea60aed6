//! The requests of real servers that have a fault, and of their healthy twins.

use offtrace_tests::generate::{Traffic, generate_requests};
use offtrace_tests::{Lab, number, sum};
use serde_json::{Value, json};

fn lab(fixture: &str) -> Lab {
    let lab = Lab::default();
    lab.take_fixture(&format!("requests-{fixture}.trace"), "offcpu.trace");
    lab
}

fn served(lab: &Lab, name: &str) -> Value {
    let groups = lab.json(&format!("spans --name '{name}'"))["groups"].clone();
    groups.as_array().unwrap().iter().find(|group| group["kind"] == "served").unwrap().clone()
}

#[test]
fn the_first_finding_names_the_cause_and_the_twin_has_none() {
    for (server, kind, phrases) in [
        (
            "nginx",
            "slow-call",
            &["127.0.0.1:8091 (python3)", "In that service, they wait", "save_page"][..],
        ),
        ("redis", "event-loop", &["keysCommand"]),
        ("postgres", "cpu-bound", &["ExecScan"]),
    ] {
        let sick = lab(server);
        let first = &sick.json("summary")["findings"][0];
        let text = first["text"].as_str().unwrap();
        assert_eq!(first["kind"], kind, "{text}");
        assert!(
            phrases.iter().all(|phrase| text.contains(phrase)) && !text.contains("8092"),
            "{text}"
        );
        sick.run(first["next"].as_str().unwrap()).ok();
        let page = sick.analyze("").ok().stdout;
        assert!(
            ["Cause:", "Try:", "Evidence: analyze path"].iter().all(|label| page.contains(label)),
            "{page}"
        );

        let well = lab(&format!("{server}-well"));
        assert_eq!(well.json("summary")["findings"], json!([]), "{server}");
        let page = well.analyze("").ok().stdout;
        assert!(page.contains("Nothing stands out") && page.contains("Their time:"), "{page}");
    }
}

#[test]
fn the_counts_are_those_that_the_loads_were_told_to_send() {
    // `redis-cli` sends nothing of its own without a terminal, and `pgbench` connects twice. Each
    // time it asks for TLS, and then logs in.
    assert_eq!(number(&served(&lab("redis"), ":6380"), "count"), 150 + 3);
    assert_eq!(number(&served(&lab("postgres"), "postgres"), "count"), 15 + 2 * 2);
}

#[test]
fn the_parts_add_up_under_any_filter_and_the_summary_agrees_with_spans() {
    for server in ["nginx", "redis", "postgres", "nginx-well"] {
        let lab = lab(server);
        for filter in ["", "--from 0.2s --until 0.45s", "--min 1ms"] {
            for group in lab.json(&format!("spans {filter}"))["groups"].as_array().unwrap() {
                assert_eq!(sum(&group["parts"], "ns"), number(group, "total_ns"), "{group}");
            }
        }
        let (summary, spans) = (lab.json("summary"), lab.json("spans"));
        let first = &summary["requests"][0];
        for key in ["name", "count", "p50_ns", "total_ns", "parts"] {
            assert_eq!(first[key], spans["groups"][0][key], "{server}");
        }
    }
}

#[test]
fn every_server_of_a_long_chain_has_all_requests_and_the_last_is_the_cause() {
    let lab = Lab::default();
    let traffic = Traffic { requests: 200, connections: 7, servers: 40 };
    generate_requests(&lab.path("offcpu.trace"), traffic);
    for tid in [100, 120, 139] {
        assert_eq!(served(&lab, &format!("server-{tid}"))["count"], 200);
    }
    let first = &lab.json("summary")["findings"][0];
    assert_eq!(first["cause"]["tid"], 139, "{first}");
}

#[test]
fn a_proxy_makes_one_call_for_each_request_and_its_upstreams_serve_them() {
    let lab = lab("nginx");
    let count = |port| number(&served(&lab, port), "count");
    assert_eq!(count(":8090"), count(":8091") + count(":8092"));
    let front = served(&lab, ":8090");
    assert_eq!(front["parts"][0]["name"], "call: 127.0.0.1:8091 (python3)");
    let (waited, upstream) =
        (number(&front["parts"][0], "ns"), number(&served(&lab, ":8091"), "total_ns"));
    offtrace_tests::assert_near(waited, upstream, 5.0);
}
