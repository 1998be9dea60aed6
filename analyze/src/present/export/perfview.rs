//! PerfView's XML stack sources: for each process name, one of waits and one of CPU samples.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use indexmap::IndexSet;
use offtrace_format::ModuleKind;
use rustc_hash::FxHashSet;

use crate::base::error::{Error, path_text};
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::lines::Line;
use crate::present::render::markup::escape;
use crate::stacks::symbolize::labels::{Label, LabelKind};

const MAX_NAME_CHARACTERS: usize = 48;

/// `lines` are by thread, and weigh wall-clock time.
pub fn write(
    analysis: &Analysis,
    lines: &[Line],
    folder: &Path,
    out: &mut dyn Write,
) -> Result<(), Error> {
    // Processes without a name are told apart by their pids.
    let mut profiles = BTreeMap::<_, [Vec<&Line>; 2]>::new();
    for line in lines {
        let process = analysis.catalog.process_of(line.key.thread);
        let name = analysis.catalog.process_name(process).to_utf8();
        let key = (name.is_empty().then_some(process.pid), name);
        profiles.entry(key).or_default()[usize::from(line.is_running())].push(line);
    }

    let failed = |path: &Path, error: io::Error| {
        io::Error::new(error.kind(), format!("{}: {error}", path_text(path)))
    };
    fs::create_dir_all(folder).map_err(|error| failed(folder, error))?;
    let mut taken = FxHashSet::default();
    for ((pid, name), [waiting, mut running]) in profiles {
        let stem = pid.map_or_else(|| safe_name(&name), |pid| format!("Unknown.{pid}"));
        // Some file systems ignore case.
        let stems =
            [stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}~{number}")));
        let stem =
            stems.into_iter().find(|stem| taken.insert(stem.to_lowercase())).unwrap_or_default();
        if running.iter().all(|line| line.key.stack.is_none()) {
            running.clear();
        }
        for (kind, lines) in [("CSwitch", waiting), ("CPU", running)]
            .into_iter()
            .filter(|(_, lines)| !lines.is_empty())
        {
            let path = folder.join(format!("t.{stem}.{kind}.PerfView.xml"));
            File::create(&path)
                .and_then(|file| write_source(analysis, &lines, BufWriter::new(file)))
                .map_err(|error| failed(&path, error))?;
            writeln!(out, "{}", path_text(&path))?;
        }
    }
    Ok(())
}

fn safe_name(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() || "-_+.".contains(c) { c } else { '_' };
    name.chars().take(MAX_NAME_CHARACTERS).map(safe).collect::<String>().replace("..", "__")
}

fn write_source(analysis: &Analysis, lines: &[&Line], mut out: impl Write) -> io::Result<()> {
    let (mut frames, mut stacks) = (IndexSet::new(), IndexSet::new());
    let mut stack_of = |line: &Line| {
        let (thread, process) = (
            &analysis.catalog.threads[line.key.thread],
            analysis.catalog.process_of(line.key.thread),
        );
        // PerfView's own presets group by roots of this form.
        let roots = [
            format!(
                "Process {} ({})",
                analysis.catalog.process_name(process).to_utf8(),
                process.pid
            ),
            format!("Thread ({}) {}", thread.tid, thread.comm.to_utf8()),
        ];
        let names = roots
            .into_iter()
            .chain(line.frames(analysis).into_iter().map(|label| frame_name(analysis, &label)));
        names.fold(-1, |caller, name| {
            stacks.insert_full((caller, frames.insert_full(name).0)).0 as i64
        })
    };
    let samples: Vec<(i64, u64)> = lines.iter().map(|line| (stack_of(line), line.weight)).collect();

    writeln!(out, "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<StackWindow>\n <StackSource>")?;
    writeln!(out, "  <Frames Count=\"{}\">", frames.len())?;
    for (id, name) in frames.iter().enumerate() {
        writeln!(out, "   <Frame ID=\"{id}\">{}</Frame>", escape(name))?;
    }
    writeln!(out, "  </Frames>\n  <Stacks Count=\"{}\">", stacks.len())?;
    for (id, (caller, frame)) in stacks.iter().enumerate() {
        writeln!(out, "   <Stack ID=\"{id}\" CallerID=\"{caller}\" FrameID=\"{frame}\"/>")?;
    }
    writeln!(out, "  </Stacks>\n  <Samples Count=\"{}\">", samples.len())?;
    for (id, (stack, nanos)) in samples.iter().enumerate() {
        let millis = format!("{}.{:06}", nanos / 1_000_000, nanos % 1_000_000);
        writeln!(
            out,
            "   <Sample ID=\"{id}\" Time=\"0.000\" StackID=\"{stack}\" Metric=\"{millis}\"/>"
        )?;
    }
    writeln!(out, "  </Samples>\n </StackSource>\n</StackWindow>")?;
    out.flush()
}

fn frame_name(analysis: &Analysis, label: &Label) -> String {
    let stacks = &analysis.stacks;
    let location = label.origin.map(|(location, _)| location);
    let kind = location
        .and_then(|location| stacks.location(location).module)
        .map(|module| stacks.module(module).kind);
    let module = match (kind, label.kind) {
        (Some(ModuleKind::Anonymous), _) => "jit".to_owned(),
        (None, LabelKind::Kernel) => "kernel".to_owned(),
        _ => location
            .and_then(|location| stacks.module_name(location))
            .unwrap_or_else(|| "offtrace".to_owned()),
    };
    format!("{}!{}", module.trim_matches(['[', ']']), label.text)
}
