//! `histogram`: the lengths of waits, and of the delays on the run queue.

use super::Outcome;
use super::warnings::Quality;
use crate::aggregate::{Buckets, Histogram};
use crate::analysis::Analysis;
use crate::render::{Block, Cell, TableOf, counted};
use crate::{Error, Query};

pub fn run(query: &Query) -> Result<(Vec<Block>, Outcome), Error> {
    let mut histogram = Histogram::default();
    let analysis = Analysis::run(query, &mut [&mut histogram])?;
    analysis.require_match(!histogram.waits.0.is_empty())?;
    let outcome =
        analysis.outcome(&Quality::of_single_waits(histogram.filter.hidden_idle(&analysis.census)));
    Ok((page(&analysis, &histogram), outcome))
}

pub fn page(analysis: &Analysis, Histogram { waits, run_queue, .. }: &Histogram) -> Vec<Block> {
    let is_empty = |&bucket: &usize| waits.get(bucket).count + run_queue.get(bucket).count == 0;
    let buckets: Vec<usize> = (0..waits.0.len()).skip_while(is_empty).collect();
    let counts = |of: &Buckets| of.0.iter().map(|sum| sum.count).collect::<Vec<_>>();
    let bar = |of: &Buckets, bucket: usize| {
        Cell::Bar(
            of.get(bucket).count as f64 / counts(of).into_iter().max().unwrap_or(0).max(1) as f64,
        )
    };
    let note = format!(
        "{} by length, and the {} among them: the time from wake-up, fork or preemption to running. {}",
        counted(counts(waits).iter().sum::<u64>(), "wait"),
        counted(counts(run_queue).iter().sum::<u64>(), "run-queue delay"),
        analysis.wakeup_note()
    );
    let table = TableOf::new("histogram", &buckets)
        .column("from_ns", "from", |&bucket| Buckets::start(bucket))
        .column("below_ns", "below", |&bucket| Buckets::start(bucket + 1))
        .column("waits", "waits", |&bucket| waits.get(bucket).count)
        .column("wait_ns", "total", |&bucket| waits.get(bucket).time)
        .shown("", |&bucket| bar(waits, bucket))
        .column("run_queue_delays", "delays", |&bucket| run_queue.get(bucket).count)
        .column("run_queue_ns", "total", |&bucket| run_queue.get(bucket).time)
        .shown("", |&bucket| bar(run_queue, bucket));
    vec![Block::Note(note), table.finish()]
}
