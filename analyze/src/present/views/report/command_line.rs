//! A query's options, as they are typed in a shell.

use offtrace_format::Nanos;

use crate::present::views::commands::{
    join, list_option, option, pattern_option, reason_rules, thread_filters,
};
use crate::query::options::{Frames, Query};

/// `--min` and `--max`.
pub fn length_options(Query { filter, .. }: &Query) -> String {
    let exact = |time: Nanos| match time.to_string() {
        short if short.parse().ok() == Some(time) => short,
        _ => format!("{}ns", time.0),
    };
    join(
        [("--min", filter.min), ("--max", filter.max)]
            .map(|(name, time)| Some(option(name, &exact(time?)))),
    )
}

/// All that change a total or a stack, except `-t`, the window, the lengths and `--hide-idle`. The page adds those.
pub fn options(query: &Query) -> String {
    let Query { filter, stacks, .. } = query;
    let wait_filters = [
        list_option("--state", &filter.states),
        list_option("--reason", &filter.reasons),
        pattern_option("--focus", filter.focus.as_ref()),
        pattern_option("--ignore", filter.ignore.as_ref()),
    ];
    let flags = [
        ("-U", stacks.frames == Frames::User),
        ("-K", stacks.frames == Frames::Kernel),
        ("--no-trim", stacks.no_trim),
        ("--lines", stacks.lines),
        ("--offsets", stacks.offsets),
        ("--no-estimate", stacks.no_estimate),
    ];
    let flags = flags.map(|(name, is_set)| is_set.then(|| name.to_owned()));
    let filters = thread_filters(query).into_iter().chain(wait_filters);
    join(filters.chain(reason_rules(query)).chain(flags))
}
