//! The findings of a summary: as sentences for people, and as a table for programs.

mod advice;
pub mod cause;
pub mod evidence;
pub mod sentence;

use serde_json::json;

use crate::base::words::counted;
use crate::compute::common::analysis::Analysis;
use crate::compute::common::pools::Pools;
use crate::compute::findings::finding::{Detail, Finding};
use crate::present::render::page::{Block, Cell, TableOf};
use crate::present::views::commands::Commands;

const MAX_SHOWN: usize = 3;

pub struct Findings<'a> {
    pub analysis: &'a Analysis<'a>,
    pub pools: &'a Pools,
    pub findings: &'a [Finding],
    pub commands: Commands<'a>,
}

impl Findings<'_> {
    pub fn table(&self) -> Block {
        let catalog = self.analysis.catalog;
        let tid = |thread| catalog.threads[thread].tid.0;
        let cycle = |finding: &Finding| match &finding.detail {
            Detail::Cycle(members, _) => Cell::Json(
                members.iter().filter_map(|&member| Some(catalog.tid_of(member)?.0)).collect(),
            ),
            _ => Cell::Empty,
        };
        TableOf::new("findings", self.findings)
            .data("kind", |finding| finding.kind.name())
            .data("text", |finding| sentence::of(self.analysis, self.pools, finding))
            .data("cost_ns", |finding| finding.cost)
            .data("victims", |it| Cell::Json(it.victims.iter().map(|&at| tid(at)).collect()))
            .data("cause", |finding| Cell::Json(cause::json(self.analysis, finding)))
            .data("next", |finding| evidence::command(self.analysis, finding, self.commands))
            .data("cycle", cycle)
            .data("count", |finding| finding.count)
            .data("longest_ns", |finding| finding.longest.time.length())
            .data("cause_share", |it| Cell::Json(json!(it.cause().map(|cause| cause.share))))
            .finish()
    }

    pub fn notes(&self) -> Vec<Block> {
        let mut notes = Vec::new();
        for (rank, finding) in (1..).zip(self.findings).take(MAX_SHOWN) {
            let heading = |text| Block::Note(format!("{rank}. [{}] {text}", finding.kind.name()));
            let evidence = evidence::command(self.analysis, finding, self.commands);
            let [fact, cause, advice] = sentence::lines(self.analysis, self.pools, finding);
            notes.extend([
                heading(fact),
                Block::Item("Cause:", cause),
                Block::Item("Try:", advice),
            ]);
            notes.push(Block::Line(format!("Evidence: {evidence}")));
        }
        let smaller = self.findings.len().saturating_sub(MAX_SHOWN);
        let text = || format!("{}: see --format json.", counted(smaller, "smaller finding"));
        notes.extend((smaller > 0).then(|| Block::Note(text())));
        notes
    }
}
