//! The recent past of every thread, in bounded memory.

use std::collections::VecDeque;

use offtrace_format::Nanos;

use super::tree::{Head, ShapeIx};
use crate::index::{List, ThreadIx};
use crate::timeline::Span;

/// So that a storm between two threads does not push everyone else out.
const MAX_PER_THREAD: usize = 1 << 16;
const MAX_IN_ALL: usize = 1 << 20;

/// What ended a blocked wait.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Thread(ThreadIx),
    Head(Head),
}

/// A stretch off the CPU. Between two of them, the thread ran.
#[derive(Clone, Copy, Debug)]
pub struct Past {
    pub start: Nanos,
    pub ready: Nanos,
    pub end: Nanos,
    /// `None` is unknown time.
    pub wait: Option<(ShapeIx, Ending)>,
}

#[derive(Default)]
pub struct History {
    items: VecDeque<Past>,
    /// What happened before this has been forgotten.
    pub kept_from: Nanos,
}

impl History {
    pub fn during(&self, span: Span) -> impl Iterator<Item = &Past> {
        let first = self.items.partition_point(|past| past.end <= span.start);
        self.items.range(first..).take_while(move |past| past.start < span.end)
    }

    fn forget_oldest(&mut self) {
        self.kept_from = self.items.pop_front().map_or(self.kept_from, |past| past.end);
    }
}

#[derive(Default)]
pub struct Histories {
    threads: List<ThreadIx, History>,
    /// One for each item that is kept, oldest first.
    owners: VecDeque<ThreadIx>,
}

impl Histories {
    pub fn of(&self, thread: ThreadIx) -> Option<&History> {
        self.threads.get(thread)
    }

    pub fn add(&mut self, thread: ThreadIx, past: Past) {
        if self.threads.entry(thread).items.len() >= MAX_PER_THREAD {
            self.threads[thread].forget_oldest();
        } else {
            if self.owners.len() >= MAX_IN_ALL
                && let Some(oldest) = self.owners.pop_front()
            {
                let history = &mut self.threads[oldest];
                history.forget_oldest();
                if history.items.len() * 4 < history.items.capacity() {
                    history.items.shrink_to(history.items.len() * 2);
                }
            }
            self.owners.push_back(thread);
        }
        self.threads[thread].items.push_back(past);
    }
}
