//! Where the chunks go: one file, a row of files, or memory until they are asked for.

use std::fs::File;
use std::io::{self, Write};

use offtrace_format::{Header, Nanos, RecordingId};

use super::dumps::{Dump, Occasion};
use super::file::{Destination, Staged};
use super::flight::Flight;
use super::ledger::Slot;
use super::series::Series;
use crate::{Control, Error, Options, Output};

pub struct Store {
    output: Output,
    owner: Option<(u32, u32)>,
    recording: RecordingId,
    /// Rotated files, and the one that is being written.
    rotation: Option<(Series, Slot)>,
    medium: Medium,
}

enum Medium {
    File(File),
    Memory(Box<Flight>),
}

impl Store {
    /// Fails if the output cannot be created. Nothing is replaced until `Staged` is put in place.
    pub fn open(options: &Options) -> Result<(Self, Staged), Error> {
        let (output, rotation) = match &options.output {
            Output::File(base) if options.rotate.is_some() => {
                let series = Series::new(base, options);
                let (slot, path) = series.coming();
                (Output::File(path), Some((series, slot)))
            }
            output => (output.clone(), None),
        };
        let Destination { file, staged } = Destination::create(&output, options.owner)?;
        let (medium, staged) = match options.flight_recorder {
            Some(span) => (Medium::Memory(Flight::new(span, options).into()), Staged::default()),
            None => (Medium::File(file), staged),
        };
        let (owner, recording) = (options.owner, RecordingId::default());
        Ok((Self { output, owner, recording, rotation, medium }, staged))
    }

    pub fn send_notices_to(&mut self, control: &Control) {
        if let Medium::Memory(flight) = &mut self.medium {
            flight.control = control.clone();
        }
    }

    pub fn begin_segment(&mut self, header: &Header) {
        self.recording = header.recording;
        if let Medium::Memory(flight) = &mut self.medium {
            flight.begin_segment(header);
        }
    }

    pub fn rotate(&mut self) -> Result<(), Error> {
        let Some((series, slot)) = &mut self.rotation else { return Ok(()) };
        series.add(*slot, self.recording);
        let (next, path) = series.coming();
        (*slot, self.output) = (next, Output::File(path));
        let Destination { file, staged } = Destination::create(&self.output, self.owner)?;
        self.medium = Medium::File(file);
        staged.put_in_place()?;
        self.prune();
        Ok(())
    }

    /// For when the file that is being written has its name.
    pub fn prune(&mut self) {
        if let Some((series, slot)) = &mut self.rotation {
            series.add(*slot, self.recording);
            series.prune();
        }
        if let Medium::Memory(flight) = &mut self.medium {
            flight.dumps.prune();
        }
    }

    /// The size of the segment under way, if it is held in memory.
    pub fn held_bytes(&self) -> usize {
        match &self.medium {
            Medium::Memory(flight) => flight.last_segment_bytes(),
            Medium::File(_) => 0,
        }
    }

    /// Writes what the flight recorder holds, of which the last `closing_bytes` close the trace.
    pub fn dump(
        &mut self,
        now: Nanos,
        closing_bytes: usize,
        occasion: Occasion,
    ) -> Result<Dump, Error> {
        match &mut self.medium {
            Medium::Memory(flight) => flight.dump(now, closing_bytes, occasion),
            Medium::File(_) => Ok(Dump { output: self.output.clone(), size_bytes: 0 }),
        }
    }

    /// When the flight recorder last wrote a numbered file, in whatever run.
    pub fn last_dump(&self) -> Option<Nanos> {
        match &self.medium {
            Medium::Memory(flight) => flight.dumps.last_written(),
            Medium::File(_) => None,
        }
    }
}

impl Write for Store {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        match &mut self.medium {
            Medium::File(file) => file.write(chunk),
            Medium::Memory(flight) => {
                flight.append(chunk);
                Ok(chunk.len())
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
