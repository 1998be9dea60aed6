//! The options that decide which rows a dump gives, as they are typed.

use crate::query::options::{Frames, Query};
use crate::query::pattern::Pattern;

/// Two queries that have the same text give the same rows.
pub fn of(Query { filter, stacks, .. }: &Query) -> String {
    let text = |pattern: &Option<Pattern>| pattern.as_ref().map(|it| it.text().to_owned());
    let rules = stacks.reason_rules.iter().map(|it| format!("{}={}", it.reason, it.pattern.text()));
    let values = [
        ("-p", list(&filter.pids)),
        ("-t", list(&filter.tids)),
        ("--comm", text(&filter.comm)),
        ("--cmdline", text(&filter.cmdline)),
        ("--cgroup", filter.cgroup.clone()),
        ("--pod", filter.pod.clone()),
        ("--recording", filter.recording.clone()),
        ("--state", list(&filter.states)),
        ("--reason", list(&filter.reasons)),
        ("--min", filter.min.map(|time| format!("{}ns", time.0))),
        ("--max", filter.max.map(|time| format!("{}ns", time.0))),
        ("--focus", text(&filter.focus)),
        ("--ignore", text(&filter.ignore)),
    ];
    let values = values.into_iter().chain(rules.map(|rule| ("--reason-rule", Some(rule))));
    let flags = [
        ("--hide-idle", filter.hide_idle),
        ("-U", stacks.frames == Frames::User),
        ("-K", stacks.frames == Frames::Kernel),
        ("--no-trim", stacks.no_trim),
        ("--lines", stacks.lines),
        ("--offsets", stacks.offsets),
        ("--no-estimate", stacks.no_estimate),
    ];
    let flags = flags.into_iter().filter(|&(_, is_set)| is_set).map(|(flag, _)| flag.to_owned());
    let values = values.filter_map(|(option, value)| Some(format!("{option} {}", value?)));
    let options = Vec::from_iter(values.chain(flags));
    if options.is_empty() { "no filters".into() } else { options.join(" ") }
}

fn list(items: &[impl ToString]) -> Option<String> {
    let mut items = Vec::from_iter(items.iter().map(ToString::to_string));
    items.sort();
    (!items.is_empty()).then(|| items.join(","))
}
