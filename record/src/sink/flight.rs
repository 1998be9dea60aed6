//! The flight recorder's memory: the newest segments, as far as its span and its size allow.

use std::collections::VecDeque;

use offtrace_format::{Header, Nanos, RecordingId};

use super::dumps::{Dump, Dumps, Occasion};
use crate::{ByteSize, Control, Error, Notice, Options};

pub struct Flight {
    span: Nanos,
    memory: ByteSize,
    recording: RecordingId,
    /// Oldest first.
    segments: VecDeque<HeldSegment>,
    /// The start of the recording, before which nothing can be missing.
    began: Option<Nanos>,
    has_run_short: bool,
    pub dumps: Dumps,
    /// Learns when less is held than was asked for.
    pub control: Control,
}

struct HeldSegment {
    start: Nanos,
    bytes: Vec<u8>,
}

impl Flight {
    pub fn new(span: Nanos, options: &Options) -> Self {
        Self {
            span,
            memory: options.flight_memory,
            recording: RecordingId::default(),
            segments: VecDeque::new(),
            began: None,
            has_run_short: false,
            dumps: Dumps::new(options),
            control: Control::default(),
        }
    }

    pub fn begin_segment(&mut self, header: &Header) {
        self.recording = header.recording;
        self.began.get_or_insert(header.start);
        self.segments.back_mut().into_iter().for_each(|last| last.bytes.shrink_to_fit());
        self.segments.push_back(HeldSegment { start: header.start, bytes: Vec::new() });
        self.forget_before(header.start);
        // It is said at once, while there is time to start again before the incident.
        if let Some(held) = self.shortened(0, header.start).filter(|_| !self.has_run_short) {
            self.has_run_short = true;
            let notice = Notice::ShortFlight { held, asked: self.span, memory: self.memory };
            self.control.notify(vec![notice]);
        }
    }

    pub fn append(&mut self, chunk: &[u8]) {
        self.segments.back_mut().into_iter().for_each(|last| last.bytes.extend_from_slice(chunk));
    }

    /// The size of the segment under way.
    pub fn last_segment_bytes(&self) -> usize {
        self.segments.back().map_or(0, |last| last.bytes.len())
    }

    /// The last `closing_bytes` are the closing chunk, which is not kept: a later dump must not
    /// seem to end there.
    pub fn dump(
        &mut self,
        now: Nanos,
        closing_bytes: usize,
        occasion: Occasion,
    ) -> Result<Dump, Error> {
        self.forget_before(now);
        let last = self.segments.back_mut();
        let closing = last.map(|last| last.bytes.split_off(last.bytes.len() - closing_bytes));
        let mut parts = Vec::from_iter(self.segments.iter().map(|segment| &segment.bytes[..]));
        parts.extend(closing.as_deref());

        // Where room is short, the oldest segments are left out, but not the trigger's.
        let needed_from = if let Occasion::Trigger(time) = occasion { time } else { now };
        let spare = self.segments.iter().skip(1).filter(|it| it.start < needed_from).count();
        let size = |first: usize| parts[first..].iter().map(|part| part.len() as u64).sum::<u64>();
        let room = ByteSize(self.dumps.room_bytes(occasion));
        let no_room = || self.dumps.no_room(ByteSize(size(spare)), room);
        let first = (0..=spare).find(|&first| size(first) <= room.0).ok_or_else(no_room)?;
        let dump = self.dumps.write(&parts[first..], self.recording, occasion)?;

        let asked = self.span;
        let notice = self.shortened(first, now).map(|held| match first {
            0 => Notice::ShortFlight { held, asked, memory: self.memory },
            _ => Notice::ShortDump { held, asked, room },
        });
        self.control.notify(Vec::from_iter(notice));
        Ok(dump)
    }

    /// The time that the segments from `first` on hold, if some of the span is missing before them.
    fn shortened(&self, first: usize, now: Nanos) -> Option<Nanos> {
        let start = self.segments.get(first)?.start;
        (Some(start) > self.began && now - start < self.span).then_some(now - start)
    }

    fn forget_before(&mut self, now: Nanos) {
        let mut bytes: usize = self.segments.iter().map(|segment| segment.bytes.len()).sum();
        while let Some(second) = self.segments.get(1)
            && (second.start + self.span <= now || bytes as u64 > self.memory.0)
        {
            bytes -= self.segments.pop_front().map_or(0, |oldest| oldest.bytes.len());
        }
    }
}
