//! A thread for questions that take a search of the whole host, and that no others should wait behind.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use crate::base::host::clock;
use crate::base::raw::{Batch, Raw};
use crate::source::backlog::Backlog;

/// The thread rests this many times as long as it has worked, once it has used up its burst.
const REST_FACTOR: u32 = 100;
const LEAST_REST: Duration = Duration::from_millis(5);

pub trait Search: Send + 'static {
    type Question: Send + 'static;
    const THREAD_NAME: &str;
    /// Further questions are dropped.
    const MAX_QUEUED: usize;
    /// So many are answered in one batch.
    const MAX_ROUND: usize;
    /// The CPU time that it may take without a rest.
    const BURST: Duration;

    fn answer(&mut self, round: &[Self::Question]) -> Batch;
}

pub struct Searcher<S: Search> {
    questions: Sender<S::Question>,
    pub queued: Arc<AtomicUsize>,
}

impl<S: Search> Searcher<S> {
    pub fn spawn(search: S, backlog: Backlog, batches: Sender<Batch>) -> io::Result<Self> {
        let ((questions, received), queued) = (channel(), Arc::new(AtomicUsize::new(0)));
        let open = queued.clone();
        let thread = std::thread::Builder::new().name(S::THREAD_NAME.into());
        thread.spawn(move || run(search, &received, &open, &backlog, &batches))?;
        Ok(Self { questions, queued })
    }

    pub fn ask(&self, question: S::Question) {
        if self.queued.load(Ordering::Relaxed) < S::MAX_QUEUED {
            self.queued.fetch_add(1, Ordering::SeqCst);
            // The thread only ends when the recording has.
            let _ = self.questions.send(question);
        }
    }
}

fn run<S: Search>(
    mut search: S,
    questions: &Receiver<S::Question>,
    queued: &AtomicUsize,
    backlog: &Backlog,
    batches: &Sender<Batch>,
) {
    let mut rested_at = Instant::now();
    while let Ok(first) = questions.recv() {
        let round =
            Vec::from_iter(std::iter::once(first).chain(questions.try_iter()).take(S::MAX_ROUND));
        let (began, worked) = (Instant::now(), clock::thread_time());
        let batch = search.answer(&round);
        backlog.add(batch.records.iter().map(Raw::weight_bytes).sum());
        if batches.send(batch).is_err() {
            return;
        }
        queued.fetch_sub(round.len(), Ordering::Relaxed);
        rested_at = rested_at.max(began) + (clock::thread_time() - worked) * REST_FACTOR;
        let debt = rested_at.saturating_duration_since(Instant::now() + S::BURST * REST_FACTOR);
        std::thread::sleep(if round.len() == S::MAX_ROUND { debt } else { debt.max(LEAST_REST) });
    }
}
