//! Pairs the marks of each thread, where that is certain.

use std::collections::BTreeMap;

use offtrace_format::Nanos;
use rustc_hash::FxHashSet;

use super::span::{Flaw, Found, Span};
use crate::base::ids::{GroupIx, ThreadIx};
use crate::base::interval::Interval;
use crate::compute::requests::clocks::Reading;

/// A start with more spans or starts inside it has lost its end, as after a `longjmp`.
const MAX_INNER: usize = 4096;

/// What is kept of a mark until it has its partner.
pub trait Stamp: Copy {
    fn time(&self) -> Nanos;
}

impl Stamp for Reading {
    fn time(&self) -> Nanos {
        self.time
    }
}

/// One thread's starts that have no end yet, the outermost first.
struct Open<S> {
    starts: Vec<S>,
    /// They are nested if a start around them gets its end, and spans of their own if none does.
    inner: Vec<[S; 2]>,
    last_mark: Nanos,
}

pub struct Pairing<S> {
    open: BTreeMap<(ThreadIx, GroupIx), Open<S>>,
    /// The groups that are known to nest.
    nesting: FxHashSet<GroupIx>,
    /// When marks may be missing. They are in order, and apart.
    losses: Vec<Interval>,
}

impl<S> Default for Pairing<S> {
    fn default() -> Self {
        Self { open: BTreeMap::new(), nesting: FxHashSet::default(), losses: Vec::new() }
    }
}

fn hand_out<S: Stamp>(
    (thread, group): (ThreadIx, GroupIx),
    ends: [&S; 2],
    flaw: Option<Flaw>,
    take: &mut impl FnMut(Found, [&S; 2]),
) {
    let span =
        Span { group, thread, time: Interval { start: ends[0].time(), end: ends[1].time() } };
    take(flaw.map_or(Found::Span(span), |flaw| Found::Flawed(span, flaw)), ends);
}

impl<S: Stamp> Pairing<S> {
    /// Losses must come in the order of their starts, and before the marks that follow them.
    pub fn lose(&mut self, time: Interval) {
        match self.losses.last_mut().filter(|last| last.end >= time.start) {
            Some(last) => last.end = last.end.max(time.end),
            None => self.losses.push(time),
        }
    }

    pub fn mark(
        &mut self,
        key @ (_, group): (ThreadIx, GroupIx),
        (stamp, is_end): (S, bool),
        take: &mut impl FnMut(Found, [&S; 2]),
    ) {
        let now = stamp.time();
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
        let open = self.open.entry(key).or_insert_with(|| Open {
            starts: Vec::new(),
            inner: Vec::new(),
            last_mark: now,
        });
        open.last_mark = now;
        if !is_end {
            return open.starts.push(stamp);
        }
        let start = open.starts.pop();
        if let Some(start) = start {
            for inner in
                open.inner.drain(open.inner.partition_point(|it| it[0].time() < start.time())..)
            {
                self.nesting.insert(group);
                hand_out(key, inner.each_ref(), Some(Flaw::Nested), take);
            }
            if !open.starts.is_empty() {
                return open.inner.push([start, stamp]);
            }
        }
        self.open.remove(&key);
        hand_out(
            key,
            [&start.unwrap_or(stamp), &stamp],
            start.is_none().then_some(Flaw::Unfinished),
            take,
        );
    }

    /// At the end of a recording.
    pub fn finish(&mut self, take: &mut impl FnMut(Found, [&S; 2])) {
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

    fn abandon(
        &mut self,
        key: (ThreadIx, GroupIx),
        flaw: Flaw,
        take: &mut impl FnMut(Found, [&S; 2]),
    ) {
        let Some(open) = self.open.remove(&key) else { return };
        open.starts.iter().for_each(|start| hand_out(key, [start; 2], Some(flaw), take));
        let nested = self.nesting.contains(&key.1).then_some(Flaw::Nested);
        open.inner.iter().for_each(|inner| hand_out(key, inner.each_ref(), nested, take));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::Position;

    impl Stamp for Nanos {
        fn time(&self) -> Nanos {
            *self
        }
    }

    /// A character for each nanosecond: `(` and `)` are marks, and `?` is a loss.
    fn pair(timeline: &str) -> String {
        let (mut pairing, mut found) = (Pairing::default(), Vec::new());
        let mut take = |it, _: [&Nanos; 2]| {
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
