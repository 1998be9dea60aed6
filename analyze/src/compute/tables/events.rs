//! The events as they are, for `dump`. They stream past, and no model is built.

use std::io::Read;

use offtrace_format::{
    Anomaly, Chunk, Event, EventKind, Header, Item, Nanos, Pid, Reader, Ring, Text, Tid,
};
use rustc_hash::FxHashMap;

use crate::base::error::Error;
use crate::base::ids::StackIx;
use crate::base::interval::Interval;
use crate::model::dictionary::{Dictionary, SegmentIds};
use crate::query::options::Query;
use crate::source::file::{Damage, FileFlaws};
use crate::source::window::Window;
use crate::stacks::symbolize::symbolizer::{Stacks, Symbolizer};

pub enum Entry<'a> {
    Segment(&'a Header),
    Event(&'a Event, Option<Pid>, EventContext<'a>),
    Anomaly(&'a Anomaly),
    Damage(&'a Damage),
    End,
}

/// What the numbers in an event stand for.
#[derive(Clone, Copy)]
pub struct EventContext<'a> {
    /// The recording's start.
    pub origin: Nanos,
    pub stacks: Stacks<'a>,
    pub stack_ids: &'a [StackIx],
}

pub struct EventLog<'a> {
    query: &'a Query,
    dictionary: Dictionary,
    symbolizer: Symbolizer,
    ids: SegmentIds,
    /// The first header of the recording under way. Its own start is what `--from` counts from.
    first: Option<Header>,
    pids: FxHashMap<Tid, Pid>,
    pub window: Window,
    pub flaws: FileFlaws,
    pub any_selected: bool,
    pub any_lost: bool,
}

impl<'a> EventLog<'a> {
    pub fn new(query: &'a Query) -> Result<Self, Error> {
        let (dictionary, ids, first, pids, window, flaws, any_selected, any_lost) =
            Default::default();
        let symbolizer = Symbolizer::new(query)?;
        Ok(Self {
            query,
            dictionary,
            symbolizer,
            ids,
            first,
            pids,
            window,
            flaws,
            any_selected,
            any_lost,
        })
    }

    pub fn read(
        &mut self,
        (name, preamble_bytes): (&Text, u64),
        trace: impl Read,
        take: &mut dyn FnMut(Entry) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.flaws.add_preamble(name, preamble_bytes);
        let (mut reader, mut is_closed) = (Reader::new(trace), false);
        while let Some(item) =
            reader.read().map_err(|source| Error::Read { path: name.clone(), source })?
        {
            match item {
                Item::Chunk(chunk) => {
                    is_closed = chunk.closes_trace;
                    self.read_chunk(*chunk, take)?;
                }
                Item::Damage(offtrace_format::Damage { offset, skipped_bytes, fault, .. }) => {
                    let damage = Damage {
                        path: name.clone(),
                        offset: preamble_bytes + offset,
                        skipped_bytes,
                        fault,
                    };
                    take(Entry::Damage(&damage))?;
                    self.flaws.add_damage(damage);
                }
            }
        }
        self.flaws.unclosed.extend((!is_closed).then(|| name.clone()));
        Ok(())
    }

    fn read_chunk(
        &mut self,
        chunk: Chunk,
        take: &mut dyn FnMut(Entry) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let filter = &self.query.filter;
        if let Some(header) = chunk.header {
            (self.ids, self.pids) = Default::default();
            if self.first.as_ref().is_none_or(|first| first.recording != header.recording) {
                let start = Interval { start: header.start_unix, end: header.start_unix };
                self.window = Window::new(filter, header.start_unix, start)?;
                self.first = Some(header.clone());
            }
            take(Entry::Segment(&header))?;
        }
        self.dictionary.absorb(chunk.definitions, &mut self.ids)?;
        let Some(first) = &self.first else { return Ok(()) };
        let (window, stacks) = (self.window.of(first), self.symbolizer.of(&self.dictionary));
        let context = EventContext { origin: first.start, stacks, stack_ids: &self.ids.stacks };
        for event in &chunk.events {
            match &event.kind {
                EventKind::Present(present) => drop(self.pids.insert(event.tid, present.pid)),
                EventKind::Fork(fork) => drop(self.pids.insert(event.tid, fork.pid)),
                EventKind::Loss(loss) => self.any_lost |= loss.ring == Ring::Timeline,
                _ => {}
            }
            let pid = self.pids.get(&event.tid).copied();
            if window.contains(event.time)
                && (filter.tids.is_empty() || filter.tids.contains(&event.tid))
                && (filter.pids.is_empty() || pid.is_some_and(|pid| filter.pids.contains(&pid)))
            {
                self.any_selected = true;
                take(Entry::Event(event, pid, context))?;
            }
        }
        chunk.anomalies.iter().try_for_each(|anomaly| take(Entry::Anomaly(anomaly)))?;
        if chunk.closes_trace { take(Entry::End) } else { Ok(()) }
    }
}
