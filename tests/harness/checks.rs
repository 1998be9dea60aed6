//! Reads results, and compares them with the truth.

use serde_json::Value;

pub const MS: u64 = 1_000_000;

/// Each line's frames, and its weight.
#[derive(Debug)]
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let line = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').unwrap();
            (stack.split(';').map(str::to_owned).collect(), weight.parse().unwrap())
        };
        Self(text.lines().map(line).collect())
    }

    /// The lines that have these frames, in this order.
    pub fn through<'a>(&'a self, wanted: &'a str) -> impl Iterator<Item = &'a (Vec<String>, u64)> {
        self.0.iter().filter(move |(frames, _)| {
            let mut frames = frames.iter();
            wanted.split(';').all(|name| frames.any(|frame| frame == name))
        })
    }

    /// Their time, in nanoseconds.
    pub fn time(&self, wanted: &str) -> u64 {
        self.through(wanted).map(|(_, micros)| micros * 1000).sum()
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, micros)| micros * 1000).sum()
    }

    /// The frames of the heaviest of them.
    #[track_caller]
    pub fn heaviest(&self, wanted: &str) -> Vec<String> {
        let line = self.through(wanted).max_by_key(|(_, weight)| *weight);
        line.unwrap_or_else(|| panic!("no stack through {wanted} in {self:#?}")).0.clone()
    }
}

/// The rows of a table whose `key` is `value`.
pub fn rows<'a>(table: &'a Value, key: &str, value: impl Into<Value>) -> Vec<&'a Value> {
    let value = value.into();
    table.as_array().unwrap().iter().filter(|row| row[key] == value).collect()
}

#[track_caller]
pub fn row<'a>(table: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    match rows(table, key, value.clone())[..] {
        [only] => only,
        _ => panic!("not exactly one row with {key} = {value} in {table:#}"),
    }
}

#[track_caller]
pub fn number(row: &Value, key: &str) -> u64 {
    row[key].as_u64().unwrap_or_else(|| panic!("no number {key} in {row}"))
}

pub fn sum(table: &Value, key: &str) -> u64 {
    table.as_array().unwrap().iter().map(|row| number(row, key)).sum()
}

#[track_caller]
pub fn assert_near(found: u64, truth: u64, percent: f64) {
    let error = 100.0 * (found as f64 - truth as f64) / truth as f64;
    assert!(
        error.abs() <= percent,
        "found {found} where {truth} is true: {error:+.2}%, and {percent}% is allowed"
    );
}

/// The time model's sum, for the rows of `threads`.
#[track_caller]
pub fn assert_parts_add_up(threads: &Value) {
    assert!(!threads.as_array().unwrap().is_empty());
    for thread in threads.as_array().unwrap() {
        let parts =
            ["on_cpu_ns", "blocked_ns", "runnable_ns", "unknown_ns"].map(|key| number(thread, key));
        assert_eq!(parts.iter().sum::<u64>(), number(thread, "observed_ns"), "{thread}");
        assert_eq!(parts[1] + parts[2], number(thread, "off_cpu_ns"), "{thread}");
    }
}
