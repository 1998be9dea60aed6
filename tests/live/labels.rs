//! Labels, cgroups, holders and peers reach the tables, as DuckDB reads them.

use offtrace_tests::shared_lab;
use serde_json::{Value, json};

#[test]
fn the_tables_say_which_service_waited_for_whom() {
    let lab = shared_lab!("duckdb", "/usr/bin/python3");
    lab.take("workloads/services.py");
    lab.compile("shop");
    let labels = r#"--label service=cart --label 'version=1.4 "rc"'"#;
    lab.shell(&format!("record {labels} -- unshare --pid --fork sh -c './shop; /usr/bin/python3 services.py threads slow-peer 1 3'")).ok();
    lab.analyze("export --to parquet -o tables/").ok();
    let column = |query: &str| {
        lab.write("query.sql", query);
        let rows: Value =
            serde_json::from_str(&lab.shell("duckdb -json <query.sql").ok().stdout).unwrap();
        Value::from_iter(rows.as_array().unwrap().iter().map(|row| row["a"].clone()))
    };
    let waits = "FROM 'tables/waits/*/*/*.parquet'";
    for table in ["waits", "spans", "findings"] {
        let labels =
            column(&format!("SELECT DISTINCT labels a FROM 'tables/{table}/*/*/*.parquet'"));
        assert_eq!(labels, json!([r#"{"service":"cart","version":"1.4 \"rc\""}"#]), "{table}");
    }
    let most = "GROUP BY a ORDER BY sum(duration_ns) DESC LIMIT 1";
    assert_eq!(
        column(&format!("SELECT holder a {waits} WHERE comm = 'clerk' AND reason = 'lock' {most}")),
        json!(["auditor"])
    );
    let peer = column(&format!(
        "SELECT peer a {waits} WHERE comm = 'front' AND stack LIKE '%;call;%' {most}"
    ));
    assert!(peer[0].as_str().unwrap().ends_with("(billing)"), "{peer}");
    assert_eq!(
        column(&format!("SELECT DISTINCT container_pid a {waits} WHERE comm = 'shop'")),
        json!([2])
    );
    let cgroup = &lab.json("processes --comm shop")[0]["cgroup"];
    assert_eq!(
        column(&format!("SELECT DISTINCT cgroup a {waits} WHERE comm = 'shop'")),
        json!([cgroup])
    );
    lab.run("record --label a=1 --label a=2 -- true").exits(125).says("two labels have one key");
    lab.run("record --metrics services.py -- true").exits(125).says("holds something else");
}
