//! The commands that views print. Each runs as printed, on the inputs that the view was given.

use std::fmt::Write;
use std::path::Path;

use offtrace_format::{Nanos, printable};

use crate::base::ids::ThreadIx;
use crate::base::interval::Interval;
use crate::compute::spans::span::span_id;
use crate::model::catalog::{Catalog, Recording};
use crate::present::phrases::offset_text;
use crate::query::options::{Input, Query};
use crate::query::pattern::Pattern;

/// Of a recording's id. More are given where these are not unique.
const MIN_ID_DIGITS: usize = 8;

#[derive(Clone, Copy)]
pub struct Commands<'a> {
    pub query: &'a Query,
    pub catalog: &'a Catalog,
}

impl Commands<'_> {
    /// `options` may be empty, or hold empty ones.
    pub fn line(&self, view: &str, options: &[&str]) -> String {
        let (inputs, rules) = (self.inputs(), self.reason_rules());
        let words = ["analyze", view, &inputs].into_iter().chain(options.iter().copied());
        Vec::from_iter(words.chain([&*rules]).filter(|word| !word.is_empty())).join(" ")
    }

    pub fn inputs(&self) -> String {
        let word = |input: &Input| match input {
            Input::Stdin => "-".into(),
            Input::Path(path) if path.as_os_str().as_encoded_bytes().starts_with(b"-") => {
                path_word(&Path::new(".").join(path))
            }
            Input::Path(path) => path_word(path),
        };
        Vec::from_iter(self.query.inputs.iter().map(word)).join(" ")
    }

    pub fn path_of_span(&self, thread: ThreadIx, time: Interval) -> String {
        let span = format!("--span {}", span_id(self.catalog, thread, time));
        self.line("path", &[&span, &self.recording(thread)])
    }

    /// Selects this thread, and not those with its tid on other hosts or in other runs.
    pub fn thread(&self, thread: ThreadIx) -> String {
        let options = format!("-t {} {}", self.catalog.threads[thread].tid, self.recording(thread));
        options.trim_end().to_owned()
    }

    /// Empty if the thread's is the only recording.
    pub fn recording(&self, thread: ThreadIx) -> String {
        let recordings = &self.catalog.recordings;
        if recordings.len() == 1 {
            return String::new();
        }
        let own = self.catalog.recording_of(thread).header.recording;
        let number = |recording: &Recording| u128::from_be_bytes(recording.header.recording.0);
        let shared_bits = |other| (number(other) ^ u128::from_be_bytes(own.0)).leading_zeros();
        let shared = recordings.values().map(shared_bits).filter(|&bits| bits < u128::BITS).max();
        let digits = MIN_ID_DIGITS.max(shared.unwrap_or(0) as usize / 4 + 1);
        format!("--recording {}", &own.to_string()[..digits])
    }

    /// A time on a thread's clock, as `--at` and `--from` take it.
    pub fn moment(&self, thread: ThreadIx, time: Nanos) -> String {
        self.moment_in(self.catalog.recording_of(thread), time)
    }

    /// An offset counts from the first input's start, so it cannot name a time before that.
    fn moment_in(&self, recording: &Recording, time: Nanos) -> String {
        if self.catalog.recordings.len() == 1 {
            return offset_text(recording.since_start(time));
        }
        let unix = recording.unix_time(time).0;
        format!("@{}.{:06}", unix / 1_000_000_000, unix % 1_000_000_000 / 1000)
    }

    /// The query's `--from` and `--until`.
    pub fn window(&self) -> String {
        let recordings = || self.catalog.recordings.values().filter(|it| !it.analyzed().is_empty());
        let first = recordings().min_by_key(|it| it.unix_time(it.analyzed().start));
        let last = recordings().max_by_key(|it| it.unix_time(it.analyzed().end));
        let from = self.query.filter.from.as_ref().and(first);
        let until = self.query.filter.until.as_ref().and(last);
        join([
            from.map(|it| format!("--from {}", self.moment_in(it, it.analyzed().start))),
            until.map(|it| format!("--until {}", self.moment_in(it, it.analyzed().end))),
        ])
    }

    /// The query's filters on threads and on time.
    pub fn scope(&self) -> String {
        let tids = list_option("-t", &self.query.filter.tids);
        let window = Some(self.window()).filter(|window| !window.is_empty());
        join(thread_filters(self.query).into_iter().chain([tids, window]))
    }

    /// They decide what is idle and what is a lock, and the names that they match need the symbols.
    pub fn reason_rules(&self) -> String {
        let Query { stacks, symbols, .. } = self.query;
        if stacks.reason_rules.is_empty() {
            return String::new();
        }
        let folders = symbols.debug_dirs.iter().map(|folder| ("--debug-dir", folder));
        let folders = folders.chain(symbols.sysroot.iter().map(|folder| ("--sysroot", folder)));
        let folders = folders.map(|(name, folder)| Some(format!("{name}={}", path_word(folder))));
        join(reason_rules(self.query).chain(folders))
    }
}

/// All but `-t`.
pub fn thread_filters(Query { filter, .. }: &Query) -> [Option<String>; 6] {
    [
        list_option("--pid", &filter.pids),
        pattern_option("--comm", filter.comm.as_ref()),
        pattern_option("--cmdline", filter.cmdline.as_ref()),
        filter.cgroup.as_ref().map(|cgroup| option("--cgroup", cgroup)),
        filter.pod.as_ref().map(|pod| option("--pod", pod)),
        filter.recording.as_ref().map(|id| option("--recording", id)),
    ]
}

pub fn reason_rules(query: &Query) -> impl Iterator<Item = Option<String>> {
    let rules = query.stacks.reason_rules.iter();
    rules.map(|it| Some(option("--reason-rule", &format!("{}={}", it.reason, it.pattern.text()))))
}

pub fn option(name: &str, value: &str) -> String {
    let joint = if value.starts_with('-') { '=' } else { ' ' };
    format!("{name}{joint}{}", shell_word(value.as_bytes()))
}

pub fn pattern_option(name: &str, pattern: Option<&Pattern>) -> Option<String> {
    pattern.map(|pattern| option(name, pattern.text()))
}

pub fn list_option(name: &str, items: &[impl ToString]) -> Option<String> {
    let list = Vec::from_iter(items.iter().map(ToString::to_string)).join(",");
    (!items.is_empty()).then(|| option(name, &list))
}

pub fn join(options: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(options.into_iter().flatten()).join(" ")
}

fn path_word(path: &Path) -> String {
    shell_word(path.as_os_str().as_encoded_bytes())
}

/// Every output escapes control characters, which would change a word in plain quotes. So a word
/// with one, or with bytes that are not UTF-8, is written as `$'...'`.
fn shell_word(bytes: &[u8]) -> String {
    let text = str::from_utf8(bytes).ok().filter(|text| printable(text) == *text);
    if let Some(quoted) = text.and_then(|text| shlex::try_quote(text).ok()) {
        return quoted.into_owned();
    }
    let mut word = String::from("$'");
    for &byte in bytes {
        match byte {
            b' '..=b'~' if !b"'\\!".contains(&byte) => word.push(byte.into()),
            _ => drop(write!(word, "\\{byte:03o}")),
        }
    }
    word + "'"
}
