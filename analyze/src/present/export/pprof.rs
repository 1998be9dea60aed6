//! A profile in pprof's `profile.proto`.

use std::io::Write;

use flate2::write::GzEncoder;
use indexmap::IndexSet;
use offtrace_format::{State, printable};
use prost::Message;

use crate::base::error::Error;
use crate::base::ids::{LocationIx, ModuleIx, Position};
use crate::base::words::hex;
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::lines::Line;
use crate::present::phrases::subject;
use crate::query::choices::Weight;
use crate::stacks::symbolize::labels::Label;

/// Every text is a position in `strings`, and every id a position plus 1.
#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    start_unix_ns: u64,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// From the leaf to the root.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    tags: Vec<Tag>,
}

#[derive(Message)]
struct Tag {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// Without it, pprof would look the names up again, in whatever file has the path.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// The innermost inlined function first.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<SourceLine>,
}

#[derive(Message)]
struct SourceLine {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Frame {
    Code(LocationIx),
    Marker(u64),
}

#[derive(Default)]
struct Tables {
    strings: IndexSet<String>,
    frames: IndexSet<Frame>,
    functions: IndexSet<(u64, u64)>,
}

/// `lines` are by thread, and weigh time. The warnings become comments.
pub fn write(
    analysis: &Analysis,
    lines: &[Line],
    weight: Weight,
    warnings: &[String],
    out: &mut dyn Write,
) -> Result<(), Error> {
    let mut tables = Tables::default();
    tables.text("");
    let name = match weight {
        Weight::OnCpu => "cpu",
        Weight::Wall => "wall",
        _ => "wait",
    };
    let types = [("waits", "count"), (name, "nanoseconds")];
    let mut profile = Profile {
        sample_types: types
            .map(|(name, unit)| ValueType { name: tables.text(name), unit: tables.text(unit) })
            .into(),
        default_sample_type: tables.text(if weight == Weight::Count { "waits" } else { name }),
        samples: lines.iter().map(|line| tables.sample(analysis, line)).collect(),
        start_unix_ns: analysis
            .catalog
            .recordings
            .values()
            .map(|of| of.unix_time(of.analyzed().start).0)
            .min()
            .unwrap_or(0),
        duration_ns: analysis.catalog.duration().0,
        comments: [subject(analysis.catalog)]
            .iter()
            .chain(warnings)
            .map(|comment| tables.text(comment))
            .collect(),
        ..Profile::default()
    };
    profile.locations = (1..)
        .zip(tables.frames.clone())
        .map(|(id, frame)| tables.location(analysis, id, frame))
        .collect();
    profile.functions = (1..)
        .zip(&tables.functions)
        .map(|(id, &(name, file))| Function { id, name, file })
        .collect();
    // An address is an offset into its module, so every mapping starts at 0.
    for (at, module) in analysis.model.dictionary.modules() {
        let (path, build_id) =
            (tables.text(&module.path.to_utf8()), tables.text(&hex(&module.build_id)));
        profile.mappings.push(Mapping {
            id: mapping_id(at),
            limit: 1 << 57,
            path,
            build_id,
            has_functions: true,
        });
    }
    // pprof takes the first mapping for the program.
    let is_library = |mapping: &Mapping| {
        tables
            .strings
            .get_index(mapping.path as usize)
            .is_some_and(|path| path.starts_with('[') || path.contains(".so"))
    };
    profile.mappings.sort_by_key(is_library);
    profile.strings = tables.strings.into_iter().collect();

    let mut gzip = GzEncoder::new(out, flate2::Compression::default());
    gzip.write_all(&profile.encode_to_vec())?;
    gzip.finish()?;
    Ok(())
}

fn mapping_id(module: ModuleIx) -> u64 {
    module.get() as u64 + 1
}

impl Tables {
    /// pprof prints names to a terminal as they are.
    fn text(&mut self, text: &str) -> u64 {
        let text = printable(text);
        self.strings
            .get_index_of(&*text)
            .unwrap_or_else(|| self.strings.insert_full(text.into_owned()).0) as u64
    }

    fn sample(&mut self, analysis: &Analysis, line: &Line) -> Sample {
        let frame = |label: &Label| {
            let frame = match label.origin {
                Some((code, 0)) => Frame::Code(code),
                // An inlined function is a line of its caller's location.
                Some(_) => return None,
                None => Frame::Marker(self.text(&label.text)),
            };
            Some(self.frames.insert_full(frame).0 as u64 + 1)
        };
        let locations = line.unmarked().frames(analysis).iter().rev().filter_map(frame).collect();
        let thread = &analysis.catalog.threads[line.key.thread];
        let tags = [
            ("thread", Some(thread.comm.to_utf8())),
            ("tid", Some(thread.tid.to_string())),
            ("pid", Some(analysis.catalog.process_of(line.key.thread).pid.to_string())),
            ("host", Some(analysis.catalog.host_of(line.key.thread).to_utf8())),
            (
                "state",
                Some(line.state())
                    .filter(|&state| state != State::UNKNOWN)
                    .map(|state| state.to_string()),
            ),
            (
                "reason",
                line.reason(analysis).map(|reason| analysis.classifier.name(reason).to_owned()),
            ),
            // Not a frame, which would take the flat time of the function below it.
            ("estimated", line.key.is_estimated.then(|| "yes".into())),
        ];
        let tags = tags.into_iter().filter_map(|(key, text)| {
            Some(Tag {
                text: self.text(&text.filter(|text| !text.is_empty())?),
                key: self.text(key),
            })
        });
        Sample { locations, values: vec![line.waits, line.weight], tags: tags.collect() }
    }

    fn location(&mut self, analysis: &Analysis, id: u64, frame: Frame) -> Location {
        let at = match frame {
            Frame::Code(code) => code,
            Frame::Marker(name) => {
                return Location { id, lines: vec![self.line(name, 0, 0)], ..Location::default() };
            }
        };
        let lines = analysis.stacks.functions(at).iter().rev().map(|function| {
            let (file, line) = function.source.clone().unwrap_or_default();
            let (name, file) = (self.text(&function.name), self.text(&file));
            self.line(name, file, line)
        });
        let code = analysis.stacks.location(at);
        Location {
            id,
            mapping: code.module.map_or(0, mapping_id),
            address: code.offset,
            lines: lines.collect(),
        }
    }

    fn line(&mut self, name: u64, file: u64, line: u32) -> SourceLine {
        SourceLine {
            function: self.functions.insert_full((name, file)).0 as u64 + 1,
            line: line.into(),
        }
    }
}
