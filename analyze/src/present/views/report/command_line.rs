//! A query's options, as they are typed in a shell.

use offtrace_format::printable;

use crate::query::options::{Frames, Query};
use crate::query::pattern::Pattern;

/// All that change a total or a stack, except `-t`, the window and `--hide-idle`. The page adds those.
pub fn options(Query { filter, stacks, .. }: &Query) -> String {
    fn list(items: &[impl ToString]) -> Option<String> {
        (!items.is_empty()).then(|| Vec::from_iter(items.iter().map(ToString::to_string)).join(","))
    }
    let pattern = |pattern: &Option<Pattern>| pattern.as_ref().map(|it| it.text().to_owned());
    let exact = |time: offtrace_format::Nanos| match time.to_string() {
        short if short.parse().ok() == Some(time) => short,
        _ => format!("{}ns", time.0),
    };
    let rules = stacks.reason_rules.iter().map(|it| format!("{}={}", it.reason, it.pattern.text()));
    let valued = [
        ("--pid", list(&filter.pids)),
        ("--comm", pattern(&filter.comm)),
        ("--cmdline", pattern(&filter.cmdline)),
        ("--cgroup", filter.cgroup.clone()),
        ("--state", list(&filter.states)),
        ("--reason", list(&filter.reasons)),
        ("--min", filter.min.map(exact)),
        ("--max", filter.max.map(exact)),
        ("--focus", pattern(&filter.focus)),
        ("--ignore", pattern(&filter.ignore)),
    ];
    let valued = valued.into_iter().chain(rules.map(|rule| ("--reason-rule", Some(rule))));
    let valued = valued.filter_map(|(name, value)| {
        let value = printable(&value?).into_owned();
        let joint = if value.starts_with('-') { '=' } else { ' ' };
        Some(format!("{name}{joint}{}", shlex::try_quote(&value).ok()?))
    });
    let flags = [
        ("-U", stacks.frames == Frames::User),
        ("-K", stacks.frames == Frames::Kernel),
        ("--no-trim", stacks.no_trim),
        ("--lines", stacks.lines),
        ("--offsets", stacks.offsets),
        ("--no-estimate", stacks.no_estimate),
    ];
    let flags = flags.into_iter().filter(|&(_, is_set)| is_set).map(|(name, _)| name.to_owned());
    Vec::from_iter(valued.chain(flags)).join(" ")
}
