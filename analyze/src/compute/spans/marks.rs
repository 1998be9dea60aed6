//! Pairs the marks of each thread, where that is certain.

use std::collections::BTreeMap;

use offtrace_format::Nanos;
use rustc_hash::FxHashSet;

use super::span::{Flaw, Found, Span};
use crate::base::ids::{GroupIx, ThreadIx};
use crate::base::interval::Interval;

/// A start with more spans or starts inside it has lost its end, as after a `longjmp`.
const MAX_INNER: usize = 4096;

/// One thread's starts that have no end yet, the outermost first.
#[derive(Default)]
struct Open {
    starts: Vec<Nanos>,
    /// They are nested if a start around them gets its end, and spans of their own if none does.
    inner: Vec<Interval>,
    last_mark: Nanos,
}

#[derive(Default)]
pub struct Pairing {
    open: BTreeMap<(ThreadIx, GroupIx), Open>,
    /// The groups that are known to nest.
    nesting: FxHashSet<GroupIx>,
    /// When marks may be missing. They are in order, and apart.
    losses: Vec<Interval>,
}

impl Pairing {
    /// Losses must come in the order of their starts, and before the marks that follow them.
    pub fn lose(&mut self, time: Interval) {
        match self.losses.last_mut().filter(|last| last.end >= time.start) {
            Some(last) => last.end = last.end.max(time.end),
            None => self.losses.push(time),
        }
    }

    pub fn mark(
        &mut self,
        key @ (thread, group): (ThreadIx, GroupIx),
        (now, is_end): (Nanos, bool),
        take: &mut impl FnMut(Found),
    ) {
        let span = |start, end| Span { group, thread, time: Interval { start, end } };
        match self.open.get(&key) {
            Some(open) if self.has_loss(open.last_mark, now) => {
                self.abandon(key, Flaw::Lost, take);
                if is_end {
                    return;
                }
            }
            Some(open) if !is_end && open.inner.len() + open.starts.len() > MAX_INNER => {
                self.abandon(key, Flaw::Unfinished, take);
            }
            _ => {}
        }
        let open = self.open.entry(key).or_default();
        open.last_mark = now;
        if !is_end {
            return open.starts.push(now);
        }
        let start = open.starts.pop();
        if let Some(start) = start {
            for inner in open.inner.drain(open.inner.partition_point(|it| it.start < start)..) {
                self.nesting.insert(group);
                take(Found::Flawed(span(inner.start, inner.end), Flaw::Nested));
            }
            if !open.starts.is_empty() {
                return open.inner.push(Interval { start, end: now });
            }
        }
        self.open.remove(&key);
        take(match start {
            Some(start) => Found::Span(span(start, now)),
            None => Found::Flawed(span(now, now), Flaw::Unfinished),
        });
    }

    /// At the end of a recording.
    pub fn finish(&mut self, take: &mut impl FnMut(Found)) {
        while let Some((&key, open)) = self.open.first_key_value() {
            let is_lost = self.has_loss(open.last_mark, Nanos::MAX);
            self.abandon(key, if is_lost { Flaw::Lost } else { Flaw::Unfinished }, take);
        }
        self.losses.clear();
    }

    fn has_loss(&self, from: Nanos, until: Nanos) -> bool {
        let next = self.losses.get(self.losses.partition_point(|loss| loss.end <= from));
        next.is_some_and(|loss| loss.start < until)
    }

    fn abandon(&mut self, key: (ThreadIx, GroupIx), flaw: Flaw, take: &mut impl FnMut(Found)) {
        let ((thread, group), open) = (key, self.open.remove(&key).unwrap_or_default());
        let span = |time| Span { group, thread, time };
        for start in open.starts {
            take(Found::Flawed(span(Interval { start, end: start }), flaw));
        }
        for inner in open.inner.into_iter().map(span) {
            let is_nested = self.nesting.contains(&group);
            take(if is_nested { Found::Flawed(inner, Flaw::Nested) } else { Found::Span(inner) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::Position;

    /// A character for each nanosecond: `(` and `)` are marks, and `?` is a loss.
    fn pair(timeline: &str) -> String {
        let (mut pairing, mut found) = (Pairing::default(), Vec::new());
        let mut take = |it| {
            found.push(match it {
                Found::Span(span) => format!("{}-{}", span.time.start.0, span.time.end.0),
                Found::Flawed(_, flaw) => format!("{flaw:?}"),
            })
        };
        for (now, sign) in (0..).map(Nanos).zip(timeline.chars()) {
            let key = (ThreadIx::new(0), GroupIx::new(0));
            match sign {
                '?' => pairing.lose(Interval { start: now - Nanos(1), end: now + Nanos(1) }),
                _ => pairing.mark(key, (now, sign == ')'), &mut take),
            }
        }
        pairing.finish(&mut take);
        found.join(" ")
    }

    #[test]
    fn only_certain_pairs_are_spans() {
        for (timeline, found) in [
            ("()()", "0-1 2-3"),
            ("(()())", "Nested Nested 0-5"),
            (")()(", "Unfinished 1-2 Unfinished"),
            ("(()()", "Unfinished 1-2 3-4"),
            ("(())(()", "Nested 0-3 Unfinished Nested"),
            ("(?)()", "Lost 3-4"),
            ("()?()(?()", "0-1 3-4 Lost 7-8"),
        ] {
            assert_eq!(pair(timeline), found, "{timeline}");
        }
    }

    #[test]
    fn a_start_without_an_end_holds_back_only_so_many() {
        let found = pair(&format!("({})", "()".repeat(2 * MAX_INNER)));
        assert_eq!(found.matches("Unfinished").count(), 2);
        assert_eq!(found.matches('-').count(), 2 * MAX_INNER);
    }
}
