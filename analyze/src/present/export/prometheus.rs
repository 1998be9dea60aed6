//! The findings of a folder's dumps, in Prometheus' text format.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde_json::Value;

/// Every such file begins so.
pub const OPENING: &str = "# HELP offtrace_watch_";
/// Each dump makes time series of its own.
const MAX_DUMPS: usize = 100;

/// `summaries` are those that `watch` writes.
pub fn text(summaries: &[&Value]) -> String {
    let written = |summary: &Value| summary["dump"]["modified_unix_s"].as_u64().unwrap_or(0);
    let mut newest = summaries.to_vec();
    newest.sort_by_key(|summary| std::cmp::Reverse(written(summary)));
    newest.truncate(MAX_DUMPS);

    let (mut times, mut counts, mut costs) = (Vec::new(), Vec::new(), Vec::new());
    for summary in newest {
        let dump = label("dump", &summary["dump"]["name"]);
        times.push((dump.clone(), written(summary) as f64));
        let mut kinds = BTreeMap::<String, (f64, f64)>::new();
        for finding in summary["findings"].as_array().into_iter().flatten() {
            let (kind, pod) =
                (label("kind", &finding["kind"]), label("cause_pod", &finding["cause"]["pod"]));
            let (count, seconds) = kinds.entry(format!("{dump},{kind},{pod}")).or_default();
            *count += 1.0;
            *seconds += finding["cost_ns"].as_f64().unwrap_or(0.0) / 1e9;
        }
        for (labels, (count, seconds)) in kinds {
            counts.push((labels.clone(), count));
            costs.push((labels, seconds));
        }
    }
    let only = |value: usize| vec![(String::new(), value as f64)];
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let failed = summaries.iter().filter(|summary| summary.get("error").is_some()).count();
    let gauges = [
        ("watch_updated_timestamp_seconds", "When this file was written.", only(now as usize)),
        ("watch_dumps", "Dumps in the folder.", only(summaries.len())),
        ("watch_failed_dumps", "Dumps that could not be summarized.", only(failed)),
        ("dump_timestamp_seconds", "When the dump was written.", times),
        ("dump_findings", "The dump's findings.", counts),
        ("dump_delay_seconds", "The wall-clock time that these findings cost.", costs),
    ];
    gauges.into_iter().map(|(name, help, samples)| gauge(name, help, &samples)).collect()
}

fn gauge(name: &str, help: &str, samples: &[(String, f64)]) -> String {
    let line = |(labels, value): &(String, f64)| match labels.is_empty() {
        true => format!("offtrace_{name} {value}\n"),
        false => format!("offtrace_{name}{{{labels}}} {value}\n"),
    };
    let lines = String::from_iter(samples.iter().map(line));
    format!("# HELP offtrace_{name} {help}\n# TYPE offtrace_{name} gauge\n{lines}")
}

fn label(name: &str, value: &Value) -> String {
    let value = value.as_str().unwrap_or_default();
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}
