//! What some threads did when, in a fixed number of columns however long the recording is.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use crate::Error;
use crate::analysis::{Analysis, Collector, Needs};
use crate::classify::ReasonIx;
use crate::filter::WaitFilter;
use crate::index::ThreadIx;
use crate::timeline::{Finding, Span};

pub const COLUMNS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Running,
    Lost,
    NoStack,
    Waiting(ReasonIx),
}

pub struct Lane {
    /// The start of its first column, on its recording's clock.
    start: Nanos,
    pub columns: Vec<Vec<(Category, Nanos)>>,
}

pub struct Lanes {
    /// The width of a column.
    pub step: Nanos,
    pub lanes: FxHashMap<ThreadIx, Lane>,
    filter: WaitFilter,
}

impl Lanes {
    /// `known` is an earlier pass over the same inputs. Every recording begins at the left edge.
    pub fn new(known: &Analysis, threads: &[ThreadIx]) -> Self {
        let longest =
            known.census.recordings.values().map(|of| of.span().length()).max().unwrap_or_default();
        let lane = |&at| {
            (
                at,
                Lane {
                    start: known.census.recording_of(at).span().start,
                    columns: vec![Vec::new(); COLUMNS],
                },
            )
        };
        let step = Nanos(longest.0.div_ceil(COLUMNS as u64).max(1));
        Self { step, lanes: threads.iter().map(lane).collect(), filter: WaitFilter::default() }
    }

    fn paint(&mut self, thread: ThreadIx, span: Span, category: Category) {
        let Some(Lane { start, columns }) = self.lanes.get_mut(&thread) else { return };
        let first = ((span.start - *start).0 / self.step.0) as usize;
        for (at, column) in columns.iter_mut().enumerate().skip(first) {
            let start = *start + Nanos(self.step.0.saturating_mul(at as u64));
            let time = span.within(Span { start, end: start + self.step }).length();
            match column.iter_mut().find(|(known, _)| *known == category) {
                _ if time == Nanos::ZERO => break,
                Some((_, sum)) => *sum += time,
                None => column.push((category, time)),
            }
        }
    }
}

impl Collector for Lanes {
    fn needs(&self) -> Needs {
        Needs { runs: true, ..Needs::default() }
    }

    fn collect(&mut self, analysis: &Analysis, findings: &[Finding]) -> Result<(), Error> {
        for finding in findings {
            match *finding {
                Finding::Wait(ref wait) if self.lanes.contains_key(&wait.thread) => {
                    let Some(wait) = self.filter.apply(analysis, wait) else { continue };
                    let blocked = wait.stack().map_or(Category::NoStack, |_| {
                        Category::Waiting(analysis.reason_of(&wait))
                    });
                    self.paint(wait.thread, wait.blocked(), blocked);
                    self.paint(wait.thread, wait.runnable(), Category::Waiting(ReasonIx::CPU));
                }
                Finding::Ran(thread, span, _) => self.paint(thread, span, Category::Running),
                Finding::Unknown(thread, span) => self.paint(thread, span, Category::Lost),
                _ => {}
            }
        }
        Ok(())
    }
}
