//! `spans` says what the slow requests do, and agrees with the clocks of those who time them.

use offtrace_tests::{Lab, MS, assert_near, live_lab, number, repository, row};
use serde_json::Value;

fn group(lab: &Lab, name: &str) -> Value {
    row(&lab.json("spans")["groups"], "name", name).clone()
}

fn is_flush(row: &Value) -> bool {
    row["stack"].as_str().unwrap().contains("flush_cache")
}

for_each_capture!(a_rare_wait_ranks_above_the_larger_usual_ones);
fn a_rare_wait_ranks_above_the_larger_usual_ones(capture: &str) {
    let lab = live_lab!();
    lab.compile("requests");
    for (trouble, culprit) in [(1, "worker-*"), (2, "janitor")] {
        let run = lab.record(&format!("{capture} -- ./requests {trouble}"));
        let folded = lab.folded("");
        assert!(folded.time("query_backend") > 5 * folded.time("flush_cache"));
        let group = group(&lab, "worker-*");
        assert_near(number(&group, "count"), run.truth("requests"), 2.0);
        assert!(number(&group, "total_ns") > run.truth("busy") * 97 / 100, "{group:#}");
        let first = &group["excess"][0];
        assert!(
            is_flush(first) && first["comm"] == culprit && first["reason"] == "sleep",
            "{group:#}"
        );
        // Three of the slowest six meet it.
        assert_near(number(first, "excess_ns"), 10 * MS, 30.0);
        assert_eq!(
            first["behind"].as_str().is_some_and(|it| it.contains("ask_janitor")),
            trouble == 2
        );

        let paths = group["slowest"]
            .as_array()
            .unwrap()
            .iter()
            .map(|id| lab.json(&format!("path --span {id}")));
        let flushes = |path: &Value| path["steps"].as_array().unwrap().iter().any(is_flush);
        assert_eq!(paths.filter(flushes).count(), 3);
    }
    lab.record(&format!("{capture} -- ./requests 0"));
    assert!(!group(&lab, "worker-*")["excess"].as_array().unwrap().iter().any(is_flush));
}

#[test]
fn marked_queries_agree_with_the_log_of_pgbench() {
    let lab = live_lab!("postgres");
    lab.write("query.sql", "SELECT pg_sleep(0.002 + 0.01 * (random() < 0.05)::int);");
    let script = "record -p $POSTMASTER --span query=usdt:postgresql:query__start,usdt:postgresql:query__done \
        -- pgbench --no-vacuum --client 2 --transactions 400 --file query.sql --log --log-prefix latencies";
    lab.run(&format!(
        "{} --with bash -c '{script}'",
        repository().join("tests/postgres").display()
    ))
    .ok();
    let log = lab.shell("cut -d' ' -f3 latencies.* | sort -n").ok().stdout;
    let latencies = Vec::from_iter(log.lines().map(|micros| micros.parse::<u64>().unwrap() * 1000));
    let group = group(&lab, "query");
    // It asks a few things of its own before it begins.
    assert!((800..=804).contains(&number(&group, "count")) && latencies.len() == 800, "{group:#}");
    for (key, rank) in [("p50_ns", 400), ("p99_ns", 792)] {
        let (found, with_client) = (number(&group, key), latencies[rank]);
        println!("{key}: {found} against {with_client}");
        assert!(
            found <= with_client && found >= with_client * 3 / 4,
            "{key}: {found} against {with_client}"
        );
    }
    assert!(group["excess"][0]["stack"].as_str().unwrap().contains("pg_sleep"), "{group:#}");
    assert_eq!(["nested", "unfinished", "lost"].map(|key| &group[key]), [0; 3]);
}
