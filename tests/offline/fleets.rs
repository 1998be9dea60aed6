//! A folder of dumps becomes tables that hold each wait once, and that DuckDB reads.

mod repeated;

use offtrace_format::{Header, Nanos, index};
use offtrace_tests::synthetic::{header, to_recording};
use offtrace_tests::{Lab, manual, number, row, sum, wire};
use serde_json::Value;

use crate::spans::server;

const EXPORT: &str = "export dumps --to parquet -o tables/";

fn sql(lab: &Lab, query: &str) -> Value {
    lab.write("query.sql", query);
    serde_json::from_str(&lab.shell("duckdb -json <query.sql").ok().stdout).unwrap()
}

/// Some segments of a trace, closed as a flight recorder closes them. `last` may lie past the end.
fn dump(whole: &[u8], first: usize, last: usize) -> Vec<u8> {
    const END: u16 = 0x8007;
    let segments = index(std::io::Cursor::new(whole)).unwrap();
    let end = segments.get(last).map_or(whole.len(), |segment| segment.bytes.end as usize);
    let mut chunks = wire::split(&whole[segments[first].bytes.start as usize..end]);
    if end < whole.len() {
        chunks.last_mut().unwrap().add_record(END, b"");
    }
    wire::join(&chunks)
}

fn files(lab: &Lab) -> String {
    lab.shell("find tables -name '*.parquet' -printf '%p %i %T@\\n' | sort").ok().stdout
}

#[test]
#[cfg(target_os = "linux")]
fn overlapping_dumps_add_only_what_is_new_and_a_bad_one_is_skipped() {
    let lab = Lab::default();
    if !lab.has("duckdb") {
        return;
    }
    let server = server(1000);
    let own = Header { start_unix: Nanos(1_798_175_350_000_000_000), ..header("web/1 é") };
    let whole = to_recording(own, &server.events, server.end, 997);
    lab.write("whole.trace", &whole);
    lab.shell("mkdir -p dumps/web dumps/shop").ok();
    lab.take_fixture("shop.trace", "dumps/shop/1.trace");
    lab.write("dumps/web/2.trace", dump(&whole, 2, 5));
    lab.write("dumps/web/bad.trace", "not a trace");
    assert_eq!(
        lab.analyze(EXPORT).ok().says("bad.trace").stdout,
        "2 traces added, 0 there already, 1 skipped\n"
    );
    let before = files(&lab);
    assert_eq!(
        lab.analyze(&format!("{EXPORT} --strict")).exits(3).stdout,
        "0 traces added, 2 there already, 1 skipped\n"
    );
    assert_eq!(files(&lab), before);

    lab.write("dumps/web/1.trace", dump(&whole, 0, 3));
    lab.write("dumps/web/3.trace", dump(&whole, 4, 99));
    assert_eq!(lab.analyze(EXPORT).ok().stdout, "2 traces added, 2 there already, 1 skipped\n");

    let table = |name: &str, columns: &str| {
        sql(
            &lab,
            &format!("SELECT host, {columns} FROM 'tables/{name}/*/*/*.parquet' GROUP BY ALL"),
        )
    };
    let waits = table("waits", "date, sum(duration_ns)::BIGINT AS ns");
    for (host, trace) in [("web/1 é", "whole.trace"), ("example", "dumps/shop/1.trace")] {
        let total = sum(&lab.json(&format!("threads {trace}")), "off_cpu_ns");
        assert_eq!(
            (number(row(&waits, "host", host), "ns"), &row(&waits, "host", host)["date"]),
            (total, &"2026-12-25".into())
        );
    }
    let spans = table("spans", "name, count(*) AS n, count(DISTINCT start_unix_ns) AS apart");
    assert_eq!(
        [&row(&spans, "name", "worker")["n"], &row(&spans, "name", "worker")["apart"]],
        [1000; 2]
    );
    let findings = sql(
        &lab,
        "FROM 'tables/findings/*/*/*.parquet' WHERE host = 'example' ORDER BY cost_ns DESC",
    );
    let own = &lab.json("summary dumps/shop/1.trace")["findings"][0];
    assert_eq!(
        (&findings[0]["text"], &findings[0]["cause_stack"]),
        (&own["text"], &own["cause"]["stack"])
    );

    let answers =
        Vec::from_iter(manual::blocks("docs/fleets.md", "Queries", "sql").iter().map(|it| {
            let views = &manual::blocks("docs/fleets.md", "DuckDB", "sql")[0];
            sql(&lab, &format!("{views}{it}"))
        }));
    let [locks, spans, findings] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(
        (&locks[0]["comm"], &row(spans, "name", "worker")["host"], &findings[0]["cause_comm"]),
        (&"clerk".into(), &"web/1 é".into(), &"auditor".into())
    );
    lab.analyze(&format!("{EXPORT} --from 1s")).refuses(2, "whole traces");
}
