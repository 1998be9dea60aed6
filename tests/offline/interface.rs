//! What scripts were written against keeps working: flags, keys, columns and exit statuses.
//!
//! `fixtures/released/v1/interface.json` lists what that release had. It is never regenerated.

use offtrace_tests::{Lab, repository};
use serde_json::Value;

use crate::readers::read_parquet;

/// A lab with the released traces, and each command line of one part with what it gave.
fn released(part: &str) -> (Lab, serde_json::Map<String, Value>) {
    let lab = Lab::default();
    for name in ["shop", "loss", "running"] {
        lab.take_fixture(&format!("released/v1/{name}.trace"), name);
    }
    let mut damaged = lab.read("shop").repeat(2);
    damaged[60] ^= 1;
    lab.write("damaged", damaged);
    let pinned = std::fs::read(repository().join("fixtures/released/v1/interface.json")).unwrap();
    let mut cases =
        serde_json::from_slice::<Value>(&pinned).unwrap()[part].as_object().unwrap().clone();
    cases.retain(|line, _| cfg!(target_os = "linux") || !line.starts_with("record"));
    assert!(!cases.is_empty());
    (lab, cases)
}

fn words(pinned: &Value) -> Vec<&str> {
    pinned.as_str().unwrap().split(' ').collect()
}

/// The path to each key, as in `heads.share`.
fn keys(value: &Value) -> Vec<String> {
    match value {
        Value::Array(rows) => rows.iter().flat_map(keys).collect(),
        Value::Object(fields) => Vec::from_iter(fields.iter().flat_map(|(key, value)| {
            keys(value).into_iter().map(move |inner| format!("{key}.{inner}")).chain([key.clone()])
        })),
        _ => Vec::new(),
    }
}

#[test]
fn flags_and_their_values_are_still_offered() {
    let (lab, cases) = released("flags");
    for (command, flags) in &cases {
        let help = lab.run(&format!("{command} --help")).ok().stdout;
        let offered = Vec::from_iter(help.split(|c: char| !c.is_alphanumeric() && c != '-'));
        for flag in words(flags) {
            assert!(offered.contains(&flag), "{command} has lost {flag}");
        }
    }
}

#[test]
fn json_has_its_keys() {
    let (lab, cases) = released("json");
    for (view, pinned) in &cases {
        let found = keys(&lab.json(view));
        for key in words(pinned) {
            assert!(found.iter().any(|own| own == key), "{view} has lost {key}");
        }
    }
}

#[test]
fn csv_and_parquet_begin_with_their_columns_in_order() {
    let (lab, cases) = released("csv");
    for (view, pinned) in &cases {
        let table = lab.analyze(&format!("{view} --format csv")).ok().stdout;
        let found = Vec::from_iter(table.lines().next().unwrap().split(','));
        assert!(found.starts_with(&words(pinned)), "{view}: {found:?}");
    }
    for (view, pinned) in &released("parquet").1 {
        lab.analyze(&format!("{view} -o waits.parquet")).ok();
        let found = keys(&read_parquet(&lab.path("waits.parquet"))[0]);
        assert!(
            Vec::from_iter(found.iter().map(String::as_str)).starts_with(&words(pinned)),
            "{found:?}"
        );
    }
}

#[test]
fn exit_statuses_keep_their_meanings() {
    let (lab, cases) = released("statuses");
    for (line, status) in &cases {
        lab.run(line).exits(status.as_i64().unwrap() as i32);
    }
}
