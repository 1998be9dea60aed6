//! The findings of a summary: as sentences for people, and as a table for programs.

pub mod cause;
pub mod evidence;
pub mod sentence;

use serde_json::json;

use crate::base::words::counted;
use crate::compute::analysis::Analysis;
use crate::compute::findings::finding::{Detail, Finding};
use crate::compute::objects::short_name;
use crate::compute::pools::Pools;
use crate::present::naming;
use crate::present::render::page::{Block, Cell, TableOf};

const MAX_SHOWN: usize = 3;
const MAX_CYCLE_SHOWN: usize = 6;

pub struct Findings<'a> {
    pub analysis: &'a Analysis<'a>,
    pub pools: &'a Pools,
    pub findings: &'a [Finding],
    /// The inputs, as they are typed in a shell.
    pub inputs: &'a str,
}

impl Findings<'_> {
    pub fn table(&self) -> Block {
        let catalog = self.analysis.catalog;
        let tid = |thread| catalog.threads[thread].tid.0;
        let cycle = |finding: &Finding| match &finding.detail {
            Detail::Cycle(links) => Cell::Json(links.iter().map(|link| tid(link.thread)).collect()),
            _ => Cell::Empty,
        };
        TableOf::new("findings", self.findings)
            .data("kind", |finding| finding.kind.name())
            .data("text", |finding| sentence::of(self.analysis, self.pools, finding))
            .data("cost_ns", |finding| finding.cost)
            .data("victims", |it| Cell::Json(it.victims.iter().map(|&at| tid(at)).collect()))
            .data("cause", |finding| Cell::Json(cause::json(self.analysis, finding)))
            .data("next", |finding| evidence::command(catalog, finding, self.inputs))
            .data("cycle", cycle)
            .data("count", |finding| finding.count)
            .data("longest_ns", |finding| finding.longest.time.length())
            .data("cause_share", |it| Cell::Json(json!(it.cause().map(|cause| cause.share))))
            .finish()
    }

    pub fn notes(&self) -> Vec<Block> {
        let mut notes = Vec::new();
        for (rank, finding) in (1..).zip(self.findings).take(MAX_SHOWN) {
            let text = sentence::of(self.analysis, self.pools, finding);
            notes.push(Block::Note(format!("{rank}. [{}] {text}", finding.kind.name())));
            notes.extend(self.cycle(finding).map(Block::Line));
            notes.push(Block::Line(evidence::command(self.analysis.catalog, finding, self.inputs)));
        }
        let smaller = self.findings.len().saturating_sub(MAX_SHOWN);
        let text = || format!("{}: see --format json.", counted(smaller, "smaller finding"));
        notes.extend((smaller > 0).then(|| Block::Note(text())));
        notes
    }

    /// Where each thread of a deadlock stands.
    pub fn cycle(&self, finding: &Finding) -> impl Iterator<Item = String> {
        let links = if let Detail::Cycle(links) = &finding.detail { &links[..] } else { &[] };
        let catalog = self.analysis.catalog;
        links.iter().take(MAX_CYCLE_SHOWN).map(move |link| {
            let thread = &catalog.threads[link.thread];
            let lock = link.object.map(|object| short_name(catalog, thread.process, object));
            let place = naming::place(self.analysis, link.kind);
            format!(
                "{} waits for {}{place}",
                thread.comm.to_utf8(),
                lock.unwrap_or("a lock".into())
            )
        })
    }
}
