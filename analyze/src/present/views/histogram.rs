//! `histogram`: the lengths of waits, and of the delays on the run queue.

use crate::base::words::counted;
use crate::compute::common::analysis::Analysis;
use crate::compute::tables::histogram::{Buckets, Histogram};
use crate::present::phrases::wakeup_note;
use crate::present::render::page::{Block, Cell, TableOf};

pub fn page(analysis: &Analysis, Histogram { waits, run_queue }: &Histogram) -> Vec<Block> {
    let is_empty = |&bucket: &usize| waits.get(bucket).count + run_queue.get(bucket).count == 0;
    let buckets: Vec<usize> = (0..waits.0.len()).skip_while(is_empty).collect();
    let bar = |of: &Buckets, bucket: usize| {
        Cell::Bar(
            of.get(bucket).count as f64
                / of.0.iter().map(|sum| sum.count).max().unwrap_or(0).max(1) as f64,
        )
    };
    let note = format!(
        "{} by length, and the {} among them: the time from wake-up, fork or preemption to running. {}",
        counted(waits.count(), "wait"),
        counted(run_queue.count(), "run-queue delay"),
        wakeup_note(analysis)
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
