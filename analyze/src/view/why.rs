//! `why`: the heads of the chains of wakers, and the tree that leads to them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use offtrace_format::Nanos;

use super::Outcome;
use super::warnings::{MISSED_BY_FILTERS, Quality};
use crate::aggregate::why::{Head, NameIx, NodeIx, Shape, Step, Why};
use crate::analysis::Analysis;
use crate::render::{Block, Cell, TableOf, percent, share};
use crate::{Error, Query};

/// Smaller branches of the tree are summed into one line.
const MIN_SHARE: f64 = 0.01;
const MAX_HEADS: usize = 10;

/// A chain, from the wait of a selected thread to its head, and its time.
pub type Chain = (Vec<Step>, Nanos);

pub fn run(query: &Query) -> Result<(Vec<Block>, Outcome), Error> {
    let mut why = Why::default();
    let analysis = Analysis::run(query, &mut [&mut why])?;
    analysis.require_match(!why.chains.is_empty())?;
    analysis.require_wakeups()?;
    let mut outcome =
        analysis.outcome(&Quality::of_single_waits(why.filter.hidden_idle(&analysis.census)));
    if !analysis.sieve.is_choosy {
        outcome.warnings.extend(unsampled_warning(&analysis));
    }
    Ok((page(&analysis, &why), outcome))
}

pub fn unsampled_warning(analysis: &Analysis) -> Option<String> {
    analysis.unsampled_warning(match analysis.sieve.is_choosy {
        true => MISSED_BY_FILTERS,
        false => "their reason is `other`",
    })
}

pub fn page(analysis: &Analysis, why: &Why) -> Vec<Block> {
    let chains = chains(why);
    let total: Nanos = chains.iter().map(|(_, time)| *time).sum();
    let note = format!(
        "Where {total} of waiting leads, idle waits aside. This is inference: a wait is put down to \
         what its waker was doing meanwhile, and so on to the head of the chain. {}",
        analysis.wakeup_note()
    );
    let mut rows = Vec::new();
    branch(&chains, 0, total, &mut rows);
    let view = |row: &TreeRow| row.step.map(|step| describe(analysis, why, step));
    let tree = TableOf::new("tree", &rows)
        .data("depth", |row| row.depth as u64)
        .column("share", "share", |row| Cell::Share(share(row.time, total)))
        .column("time_ns", "time", |row| row.time)
        .data("comm", |row| view(row)?.comm)
        .data("activity", |row| Some(view(row)?.activity))
        .data("frames", |row| Cell::Frames(view(row).map(|of| of.frames).unwrap_or_default()))
        .shown("wait ← what its waker was doing", |row| {
            let lead = if row.depth == 0 {
                String::new()
            } else {
                format!("{}← ", "  ".repeat(row.depth))
            };
            lead + &view(row).map_or("(smaller ones)".into(), |of| of.sentence())
        });
    let tree_note = "The chains, with repeated hops folded into their first:".to_owned();
    vec![
        Block::Note(note),
        heads_table(analysis, why, &chains, MAX_HEADS),
        Block::Note(tree_note),
        tree.finish(),
    ]
}

/// Sorted, so that chains with a common beginning lie together.
pub fn chains(why: &Why) -> Vec<Chain> {
    let chain = |(&(last_name, leaf), &time): (&(NameIx, NodeIx), &Nanos)| {
        let mut steps: Vec<Step> =
            why.tree.ancestors(leaf).map(|node| why.tree.step(node)).collect();
        if let Some(Step::Blocked(name, _) | Step::Busy(name, _)) = steps.last_mut() {
            *name = last_name;
        }
        steps.reverse();
        (steps, time)
    };
    let mut chains: Vec<Chain> = why.chains.iter().map(chain).collect();
    chains.sort_unstable();
    chains
}

pub fn heads_table(analysis: &Analysis, why: &Why, chains: &[Chain], limit: usize) -> Block {
    let mut heads = BTreeMap::<(Head, Option<Step>), Nanos>::new();
    for (steps, time) in chains {
        let key = match steps[..] {
            [.., blocked, Step::End(head)] => (head, Some(blocked)),
            [.., busy @ Step::Busy(_, head)] => (head, Some(busy)),
            _ => continue,
        };
        *heads.entry(key).or_default() += *time;
    }
    let total: Nanos = heads.values().copied().sum();
    let mut heads: Vec<_> = heads.into_iter().collect();
    heads.sort_by_key(|&(_, time)| Reverse(time));
    let is_notable =
        |(rank, (_, time)): &(usize, _)| *rank == 0 || share(*time, total) >= MIN_SHARE / 10.0;
    let heads: Vec<(_, Nanos)> = heads
        .into_iter()
        .enumerate()
        .take(limit)
        .filter(is_notable)
        .map(|(_, head)| head)
        .collect();
    let view = |step: &Option<Step>| step.map(|step| describe(analysis, why, step));
    TableOf::new("heads", &heads)
        .column("share", "share", |(_, time)| Cell::Share(share(*time, total)))
        .column("time_ns", "time", |(_, time)| *time)
        .data("head", |((head, _), _)| head.name())
        .shown("head of the chain", |((head, _), _)| head_text(why, *head))
        .column("comm", "thread", |((_, step), _)| view(step)?.comm)
        .column("frames", "waiting in", |((_, step), _)| {
            Cell::Frames(view(step).map(|of| of.frames).unwrap_or_default())
        })
        .finish()
}

struct TreeRow {
    depth: usize,
    time: Nanos,
    /// `None` stands for the siblings that are too small to list.
    step: Option<Step>,
}

/// `chains` all have the same first `depth` steps.
fn branch(chains: &[Chain], depth: usize, total: Nanos, rows: &mut Vec<TreeRow>) {
    let groups = chains.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth));
    let timed = |group: &'_ [Chain]| group.iter().map(|(_, time)| *time).sum::<Nanos>();
    let mut groups: Vec<(Nanos, &[Chain])> = groups.map(|group| (timed(group), group)).collect();
    groups.retain(|(_, group)| group[0].0.len() > depth);
    groups.sort_by_key(|&(time, _)| Reverse(time));
    // With a crowd of small roots, the largest of them is still followed.
    let listed = groups.iter().take_while(|(time, _)| share(*time, total) >= MIN_SHARE).count();
    let (listed, rest) = groups.split_at(listed.max(1).min(groups.len()));
    for &(time, group) in listed {
        rows.push(TreeRow { depth, time, step: Some(group[0].0[depth]) });
        branch(group, depth + 1, total, rows);
    }
    if !rest.is_empty() {
        rows.push(TreeRow { depth, time: rest.iter().map(|(time, _)| *time).sum(), step: None });
    }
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
            if frames.is_empty() { String::new() } else { format!(" in {}", frames.join(" → ")) };
        format!("{}{activity}{place}", comm.map(|comm| comm + ": ").unwrap_or_default())
    }
}

fn describe(analysis: &Analysis, why: &Why, step: Step) -> Description {
    let name = |name| Some(why.tree.name(name).to_utf8());
    match step {
        Step::Blocked(comm, shape) => {
            let Shape { reason, frames } = why.tree.shape(shape);
            let frames = frames.iter().map(ToString::to_string).collect();
            Description {
                comm: name(comm),
                activity: analysis.classifier.name(*reason).into(),
                frames,
            }
        }
        Step::Busy(comm, head) => {
            Description { comm: name(comm), activity: head.name().into(), frames: Vec::new() }
        }
        Step::End(head) => {
            Description { comm: None, activity: head_text(why, head), frames: Vec::new() }
        }
    }
}

fn head_text(why: &Why, head: Head) -> String {
    match head {
        Head::Outside(name) if !why.tree.name(name).as_bytes().is_empty() => {
            format!("{} ({})", head.name(), why.tree.name(name).to_utf8())
        }
        _ => head.name().to_owned(),
    }
}

pub fn explained_share(chains: &[Chain], of: Nanos) -> String {
    percent(share(chains.iter().map(|(_, time)| *time).sum(), of).min(1.0))
}
