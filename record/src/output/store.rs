//! Where the chunks go: one file, a row of files, or memory until they are asked for.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};

use offtrace_format::Nanos;

use super::dumps::{Dump, Dumps, Occasion};
use super::file::{Destination, Staged};
use super::series::Series;
use crate::{ByteSize, Error, Options, Output};

/// What the flight recorder holds at most. At a high rate of switches, that is less time than was asked for.
pub const FLIGHT_BYTES: usize = 32 << 20;

pub struct Store {
    output: Output,
    owner: Option<(u32, u32)>,
    /// Rotated files.
    series: Option<Series>,
    medium: Medium,
}

enum Medium {
    File(File),
    Memory(Flight),
}

struct Flight {
    span: Nanos,
    /// Each with its start, oldest first.
    segments: VecDeque<(Nanos, Vec<u8>)>,
    dumps: Dumps,
}

impl Store {
    /// Fails if the output cannot be created. Nothing is replaced until `Staged` is put in place.
    pub fn open(options: &Options) -> Result<(Self, Staged), Error> {
        let mut series = match &options.output {
            Output::File(base) if options.rotate.is_some() => Some(Series::new(base, options.keep)),
            _ => None,
        };
        let first = series.as_mut().map(Series::next_path);
        let output = first.map_or_else(|| options.output.clone(), Output::File);
        let Destination { file, staged } = Destination::create(&output, options.owner)?;
        let (medium, staged) = match options.flight_recorder {
            Some(span) => (
                Medium::Memory(Flight {
                    span,
                    segments: VecDeque::new(),
                    dumps: Dumps::new(options),
                }),
                Staged::default(),
            ),
            None => (Medium::File(file), staged),
        };
        Ok((Self { output, owner: options.owner, series, medium }, staged))
    }

    pub fn begin_segment(&mut self, start: Nanos) {
        if let Medium::Memory(flight) = &mut self.medium {
            flight.segments.back_mut().into_iter().for_each(|(_, bytes)| bytes.shrink_to_fit());
            flight.segments.push_back((start, Vec::new()));
            flight.forget_before(start);
        }
    }

    pub fn rotate(&mut self) -> Result<(), Error> {
        let Some(series) = &mut self.series else { return Ok(()) };
        self.output = Output::File(series.next_path());
        let Destination { file, staged } = Destination::create(&self.output, self.owner)?;
        self.medium = Medium::File(file);
        staged.put_in_place()?;
        series.prune();
        Ok(())
    }

    pub fn prune(&mut self) {
        self.series.as_mut().map(Series::prune);
        if let Medium::Memory(flight) = &mut self.medium {
            flight.dumps.prune();
        }
    }

    /// The size of the segment under way, if it is held in memory.
    pub fn held_bytes(&self) -> usize {
        match &self.medium {
            Medium::Memory(flight) => flight.segments.back().map_or(0, |(_, bytes)| bytes.len()),
            Medium::File(_) => 0,
        }
    }

    /// Writes what the flight recorder holds. The last `closing_bytes` are the closing chunk, which
    /// is not kept: a later dump must not seem to end there.
    pub fn dump(
        &mut self,
        now: Nanos,
        closing_bytes: usize,
        occasion: Occasion,
    ) -> Result<Dump, Error> {
        let Medium::Memory(flight) = &mut self.medium else {
            return Ok(Dump { output: self.output.clone(), size_bytes: 0 });
        };
        flight.forget_before(now);
        let last = flight.segments.back_mut();
        let closing = last.map(|(_, bytes)| bytes.split_off(bytes.len() - closing_bytes));
        let mut parts = Vec::from_iter(flight.segments.iter().map(|(_, bytes)| &bytes[..]));
        parts.extend(closing.as_deref());

        // Where room is short, the oldest segments are left out, but not the trigger's.
        let needed_from = if let Occasion::Trigger(time) = occasion { time } else { now };
        let spare =
            flight.segments.iter().skip(1).filter(|(start, _)| *start < needed_from).count();
        let size = |first: usize| parts[first..].iter().map(|part| part.len() as u64).sum::<u64>();
        let room = flight.dumps.room_bytes(occasion);
        let no_room = || Error::NoRoom { needed: ByteSize(size(spare)), room: ByteSize(room) };
        let first = (0..=spare).find(|&first| size(first) <= room).ok_or_else(no_room)?;
        flight.dumps.write(&parts[first..], occasion)
    }

    /// When the flight recorder last wrote a numbered file, in whatever run.
    pub fn last_dump(&self) -> Option<Nanos> {
        match &self.medium {
            Medium::Memory(flight) => flight.dumps.last_written(),
            Medium::File(_) => None,
        }
    }
}

impl Flight {
    fn forget_before(&mut self, now: Nanos) {
        let mut bytes: usize = self.segments.iter().map(|(_, bytes)| bytes.len()).sum();
        while self
            .segments
            .get(1)
            .is_some_and(|&(start, _)| start + self.span <= now || bytes > FLIGHT_BYTES)
        {
            bytes -= self.segments.pop_front().map_or(0, |(_, bytes)| bytes.len());
        }
    }
}

impl Write for Store {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        match &mut self.medium {
            Medium::File(file) => file.write(chunk),
            Medium::Memory(flight) => {
                flight.segments.back_mut().map_or(Ok(0), |(_, bytes)| bytes.write(chunk))
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
