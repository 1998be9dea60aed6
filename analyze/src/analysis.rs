//! Runs the one pass: from the inputs' chunks, through the timelines, into a collector.

use offtrace_format::{Nanos, State};

use crate::classify::{Classifier, ReasonIx};
use crate::filter::Sieve;
use crate::index::StackIx;
use crate::input::{Files, Pieces, Window};
use crate::symbolize::Stacks;
use crate::timeline::{Cause, Census, DescriptorNamer, Finding, Output, Tally, Timeline, Wait};
use crate::{Error, Query};

/// So few that their findings are still in the cache when the collectors get them.
const BATCH_EVENTS: usize = 2048;
const MAX_THREADS: usize = 1 << 20;
const MAX_DICTIONARY_MIB: usize = 384;
const MAX_NAMES_MIB: usize = 128;

/// What a collector needs beyond waits and their stacks. Each costs time and memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub wakers: bool,
    pub preemptors: bool,
    pub objects: bool,
    pub runs: bool,
    /// Those outside the time filters too, to count them.
    pub every_event: bool,
}

/// Sums findings up for one view.
pub trait Collector {
    fn needs(&self) -> Needs {
        Needs::default()
    }

    fn collect(&mut self, analysis: &Analysis, findings: &[Finding]) -> Result<(), Error>;
}

/// Everything that findings refer to.
pub struct Analysis {
    pub census: Census,
    pub tally: Tally,
    pub files: Files,
    pub stacks: Stacks,
    pub classifier: Classifier,
    pub sieve: Sieve,
    pub may_estimate: bool,
}

impl Analysis {
    pub fn run(query: &Query, collectors: &mut [&mut dyn Collector]) -> Result<Self, Error> {
        let classifier = Classifier::new(&query.stacks.reason_rules);
        let mut analysis = Self {
            census: Census::default(),
            tally: Tally::default(),
            files: Files::default(),
            stacks: Stacks::new(&query.stacks, &query.symbols, &query.progress)?,
            sieve: Sieve::new(&query.filter, &classifier)?,
            classifier,
            may_estimate: !query.stacks.no_estimate,
        };
        let is_needed = |need: fn(Needs) -> bool| collectors.iter().any(|it| need(it.needs()));
        let mut namer = is_needed(|needs| needs.objects).then(DescriptorNamer::default);
        let mut out = Output { wants_runs: is_needed(|needs| needs.runs), ..Output::default() };
        let window = Window::new(&query.filter);
        let mut timeline = Timeline::new(window);
        let needed = match (is_needed(|needs| needs.every_event), is_needed(|needs| needs.wakers)) {
            (true, _) => Window::default(),
            // A wait that crosses the window's end is woken after it.
            (_, true) => window.without_end(),
            _ => window,
        };

        for piece in Pieces::read(&query.inputs, needed, &query.progress)? {
            let Some(mut chunk) = analysis.files.take_note(piece?) else { continue };
            analysis.stacks.absorb(std::mem::take(&mut chunk.definitions), chunk.header.is_some());
            for batch in
                timeline.begin(&chunk, analysis.stacks.of_segment(), &mut out).chunks(BATCH_EVENTS)
            {
                timeline.feed(batch, analysis.stacks.of_segment(), &mut out);
                analysis.hand_out(&mut out, &mut namer, collectors)?;
            }
            timeline.advance(chunk.end, &mut out);
            check_dictionary(&analysis.stacks)?;
            check(out.census.threads.len(), MAX_THREADS, "threads")?;
            check(
                out.census.text_bytes >> 20,
                MAX_NAMES_MIB,
                "MiB of thread names, titles and paths",
            )?;
            analysis.hand_out(&mut out, &mut namer, collectors)?;
        }
        timeline.finish(&mut out);
        analysis.hand_out(&mut out, &mut namer, collectors)?;
        (analysis.census, analysis.tally) = (out.census, out.tally);
        Ok(analysis)
    }

    /// The reason for the blocked part of a wait.
    #[inline]
    pub fn reason(&self, stack: Option<StackIx>, state: State) -> ReasonIx {
        self.classifier.reason(&self.stacks, stack, state)
    }

    pub fn reason_of(&self, wait: &Wait) -> ReasonIx {
        match wait.cause {
            Cause::Slept => self.reason(wait.stack(), wait.state()),
            Cause::Preempted | Cause::Queued => ReasonIx::CPU,
        }
    }

    /// No time was lost, and no file is cut or damaged.
    pub fn is_whole(&self) -> bool {
        let is_known =
            self.census.threads.values().all(|thread| thread.parts.unknown == Nanos::ZERO);
        is_known
            && !self.tally.has_loss_in_window
            && self.tally.gap == Nanos::ZERO
            && ["misplaced_segments", "untraceable_execs"].map(|name| self.tally.count_of(name))
                == [0, 0]
            && self.files.are_complete()
    }

    fn hand_out(
        &mut self,
        out: &mut Output,
        namer: &mut Option<DescriptorNamer>,
        collectors: &mut [&mut dyn Collector],
    ) -> Result<(), Error> {
        for finding in &out.findings {
            if let Finding::Settled(thread) = *finding {
                out.census.threads[thread].is_selected =
                    self.sieve.admits_thread(&out.census, thread);
            }
        }
        // Naming holds some waits back, so it comes after those who rely on their order.
        for wants_names in [false, true] {
            if let Some(namer) = namer.as_mut().filter(|_| wants_names) {
                namer.rename(&mut out.findings, &mut out.census);
            }
            std::mem::swap(&mut self.census, &mut out.census);
            let mut due = collectors.iter_mut().filter(|it| it.needs().objects == wants_names);
            due.try_for_each(|collector| collector.collect(self, &out.findings))?;
            std::mem::swap(&mut self.census, &mut out.census);
        }
        out.findings.clear();
        Ok(())
    }
}

pub fn check_dictionary(stacks: &Stacks) -> Result<(), Error> {
    check(stacks.size_bytes >> 20, MAX_DICTIONARY_MIB, "MiB of distinct stacks and symbols")
}

fn check(count: usize, limit: usize, what: &'static str) -> Result<(), Error> {
    if count > limit { Err(Error::TooLarge { what, limit }) } else { Ok(()) }
}
