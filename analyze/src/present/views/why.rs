//! `why`: the heads of the chains of wakers, and the tree that leads to them.

use offtrace_format::Nanos;

use crate::base::words::ARROW;
use crate::base::words::share;
use crate::compute::common::analysis::Analysis;
use crate::compute::why::chains::{HeadRow, Why};
use crate::compute::why::step::{Head, Signature, Step, Vocabulary};
use crate::compute::why::tree::TreeRow;
use crate::present::phrases::wakeup_note;
use crate::present::render::page::{Block, Cell, TableOf};

const MAX_HEADS: usize = 10;
/// A smaller head is not worth a line.
const MIN_HEAD_SHARE: f64 = 0.001;

/// Programs get `all_heads`, which add up to the total.
pub fn page(
    analysis: &Analysis,
    vocabulary: &Vocabulary,
    why: &Why,
    all_heads: bool,
) -> Vec<Block> {
    let note = format!(
        "Where {} of waiting leads, idle waits aside. This is inference: a wait is put down to \
         what its waker was doing meanwhile, and so on to the head of the chain. {}",
        why.total,
        wakeup_note(analysis)
    );
    let view = |row: &TreeRow| row.step.map(|step| describe(analysis, vocabulary, step));
    let has_estimates = why.tree.iter().any(|row| row.estimated > Nanos::ZERO);
    let tree = TableOf::new("tree", &why.tree)
        .data("depth", |row| row.depth as u64)
        .column("share", "share", |row| Cell::Share(share(row.time, why.total)))
        .column("time_ns", "time", |row| row.time)
        .data("comm", |row| view(row)?.comm)
        .data("activity", |row| Some(view(row)?.activity))
        .data("frames", |row| Cell::Frames(view(row).map(|of| of.frames).unwrap_or_default()))
        .column_if(has_estimates, "estimated_ns", "estimated", |row| row.estimated)
        .data("exact", |row| row.depth == 0 || !why.is_tree_sampled)
        .shown("wait ← what its waker was doing", |row| {
            let lead = if row.depth == 0 {
                String::new()
            } else {
                format!("{}← ", "  ".repeat(row.depth))
            };
            lead + &view(row).map_or("(smaller ones)".into(), |of| of.sentence())
        });
    let mut tree_note = "The chains, with repeated hops folded into their first".to_owned();
    if why.is_tree_sampled {
        tree_note +=
            ". The times after ← come from sampled instants, and are good to a point or two";
    }
    let heads = heads_table(analysis, vocabulary, &why.heads, (!all_heads).then_some(MAX_HEADS));
    vec![Block::Note(note), heads, Block::Note(tree_note + ":"), tree.finish()]
}

/// With a `limit`, the smallest are left out too.
fn heads_table(
    analysis: &Analysis,
    vocabulary: &Vocabulary,
    heads: &[HeadRow],
    limit: Option<usize>,
) -> Block {
    let total: Nanos = heads.iter().map(|row| row.time).sum();
    let notable = heads.partition_point(|row| share(row.time, total) >= MIN_HEAD_SHARE).max(1);
    let heads = &heads[..limit.map_or(usize::MAX, |limit| limit.min(notable)).min(heads.len())];
    let view = |row: &HeadRow| describe(analysis, vocabulary, row.step);
    let has_estimates = heads.iter().any(|row| row.estimated > Nanos::ZERO);
    // Programs may go by the order of the columns, and people want the long one last.
    let estimated = |row: &HeadRow| row.estimated;
    let table = TableOf::new("heads", heads)
        .column("share", "share", |row| Cell::Share(share(row.time, total)))
        .column("time_ns", "time", |row| row.time)
        .column_if(has_estimates, "", "estimated", estimated)
        .data("head", |row| row.head.name())
        .shown("head of the chain", |row| head_text(vocabulary, row.head))
        .column("comm", "thread", |row| view(row).comm)
        .column("frames", "waiting in", |row| Cell::Frames(view(row).frames));
    table.data("estimated_ns", estimated).finish()
}

struct Description {
    comm: Option<String>,
    activity: String,
    frames: Vec<String>,
}

impl Description {
    fn sentence(self) -> String {
        let Self { comm, activity, frames } = self;
        let place =
            if frames.is_empty() { String::new() } else { format!(" in {}", frames.join(ARROW)) };
        format!("{}{activity}{place}", comm.map(|comm| comm + ": ").unwrap_or_default())
    }
}

fn describe(analysis: &Analysis, vocabulary: &Vocabulary, step: Step) -> Description {
    let name = |name| Some(vocabulary.name(name).to_utf8());
    let (comm, activity, frames) = match step {
        Step::Blocked(comm, signature) => {
            let Signature { reason, frames } = vocabulary.signature(signature);
            (name(comm), analysis.classifier.name(*reason).into(), &frames[..])
        }
        Step::Busy(comm, head) => (name(comm), head.name().into(), &[][..]),
        Step::End(head) => (None, head_text(vocabulary, head), &[][..]),
    };
    Description { comm, activity, frames: frames.iter().map(ToString::to_string).collect() }
}

fn head_text(vocabulary: &Vocabulary, head: Head) -> String {
    match head {
        Head::Outside(Some(name)) => {
            format!("{} ({})", head.name(), vocabulary.name(name).to_utf8())
        }
        _ => head.name().to_owned(),
    }
}
