//! Where the chunks go: one file, a row of files, or memory until they are asked for.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};

use offtrace_format::Nanos;

use super::file::{Destination, Staged, cannot_create};
use super::series::Series;
use crate::{Error, Options, Output};

/// What the flight recorder holds at most. At a high rate of switches, that is less time than was asked for.
pub const FLIGHT_BYTES: usize = 32 << 20;

pub struct Store {
    output: Output,
    owner: Option<(u32, u32)>,
    /// Rotated files, or the flight recorder's earlier dumps.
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
    has_dumped: bool,
}

impl Store {
    /// Fails if the output cannot be created. Nothing is replaced until `Staged` is put in place.
    pub fn open(options: &Options) -> Result<(Self, Staged), Error> {
        let mut series = match &options.output {
            Output::File(base) if options.rotate.or(options.flight_recorder).is_some() => {
                Some(Series::new(base, options.keep))
            }
            _ => None,
        };
        let first = series.as_mut().filter(|_| options.rotate.is_some()).map(Series::next_path);
        let output = first.map_or_else(|| options.output.clone(), Output::File);
        let Destination { file, staged } = Destination::create(&output, options.owner)?;
        let (medium, staged) = match options.flight_recorder {
            Some(span) => (
                Medium::Memory(Flight { span, segments: VecDeque::new(), has_dumped: false }),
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
    }

    /// The size of the segment under way, if it is held in memory.
    pub fn held_bytes(&self) -> usize {
        match &self.medium {
            Medium::Memory(flight) => flight.segments.back().map_or(0, |(_, bytes)| bytes.len()),
            Medium::File(_) => 0,
        }
    }

    /// Writes what the flight recorder holds, and returns its size. The last `closing_bytes` are the
    /// closing chunk, which is not kept: a later dump must not seem to end there.
    pub fn dump(&mut self, now: Nanos, closing_bytes: usize) -> Result<u64, Error> {
        let Medium::Memory(flight) = &mut self.medium else { return Ok(0) };
        flight.forget_before(now);
        let closing = flight
            .segments
            .back_mut()
            .map(|(_, bytes)| bytes.split_off(bytes.len() - closing_bytes));
        let parts = || flight.segments.iter().map(|(_, bytes)| bytes).chain(&closing);

        let Destination { mut file, staged } = Destination::create(&self.output, self.owner)?;
        parts()
            .try_for_each(|bytes| file.write_all(bytes))
            .map_err(|error| Destination::refused(&self.output, error.into()))?;
        if let (Output::File(path), Some(series)) = (&self.output, &mut self.series)
            && flight.has_dumped
            && fs::symlink_metadata(path).is_ok_and(|found| found.is_file())
        {
            fs::rename(path, series.next_path()).map_err(|source| cannot_create(path, source))?;
            series.prune();
        }
        staged.put_in_place()?;
        let size = parts().map(|bytes| bytes.len() as u64).sum();
        flight.has_dumped = true;
        Ok(size)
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
