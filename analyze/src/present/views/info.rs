//! `info`: what a trace holds, and what is wrong with it.

use std::cmp::Reverse;

use offtrace_format::{ExitStatus, Header, Module, ModuleKind, Nanos, Text};

use crate::base::ids::ModuleIx;
use crate::base::words::{hex, share, wall_clock};
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::quality::Quality;
use crate::model::catalog::{Catalog, Sleeps};
use crate::model::store::Model;
use crate::present::render::page::{Block, Cell, TableOf};
use crate::present::warnings::jit_cure;
use crate::source::index::Source;

const ADVICE: &[(&str, &str)] = &[
    (
        "lost_marks",
        "marks of spans were lost, and those spans are left out; record with a larger --buffer-size",
    ),
    (
        "delayed_switch_ins",
        "the kernel did not report a switch to the thread; it is stamped up to 1 ms late",
    ),
    (
        "duplicate_records",
        "harmless: a thread born during attach had two events, and the copies were dropped",
    ),
    ("events_without_thread", "ignored; the trace does not introduce their thread"),
    (
        "hidden_quotas",
        "the recorder's container hides cgroups that may have a CPU quota; record with --capture ebpf, or from the host",
    ),
    ("late_records", "a CPU was paused for over 10 ms; these switches are stamped a little late"),
    (
        "malformed_records",
        "the kernel wrote records that the recorder could not parse; report the kernel's version",
    ),
    ("misplaced_segments", "traces were concatenated out of order; give them as separate files"),
    (
        "missing_switch_ins",
        "a thread ran without a recorded switch-in; its stretch counts as unknown",
    ),
    (
        "missing_switch_outs",
        "a thread stopped without a recorded switch-out; its stretch counts as unknown",
    ),
    ("proc_timeouts", "reading /proc hung on a lock of the target, which may be the stall itself"),
    ("repeated_segments", "the same part of a recording was given twice, and counted once"),
    (
        "skipped_socket_calls",
        "these socket calls are missing, because they interrupted another eBPF program on the same CPU",
    ),
    (
        "stack_copies_dropped",
        "the recorder was behind, so these stacks are truncated; lower --max-stack-rate",
    ),
    (
        "stacks_thinned_ms",
        "for this long, summed over CPUs, the host switched so often that stacks were sampled; raise --max-stack-rate",
    ),
    (
        "unfinished_searches",
        "the host has too many descriptors to search them all, so a pipe or a file lock may have more parties than are named",
    ),
    (
        "undescribed_sockets",
        "too many sockets were new at once; their calls are recorded, but maybe not their addresses",
    ),
    (
        "unknown_runtimes",
        "only native frames were recorded; docs/runtimes.md lists the versions that offtrace reads",
    ),
    (
        "unreadable_binaries",
        "a binary was gone, changed or forbidden before it could be opened; see the modules",
    ),
    (
        "unreadable_jit_maps",
        "a perf-PID.map was too large, no regular file or not the target's own",
    ),
    (
        "unseen_socket_bytes",
        "TCP moved these bytes without a recorded call, as with kernel TLS or lost events; those connections are marked as incomplete",
    ),
    (
        "untraceable_execs",
        "a process started a setuid program, and seems to end there; record as root",
    ),
    (
        "untracked_sockets",
        "over 131,072 sockets were in use at once; the calls of these are recorded without TCP sequence numbers",
    ),
    (
        "wakeups_paused_ms",
        "for this long, summed over CPUs, the host switched so often that wake-ups were not recorded; raise --max-stack-rate",
    ),
];

/// `whole` is the model of the inputs without the time filters, which has every event counted.
pub fn page(analysis: &Analysis, quality: &Quality, whole: &Model, source: &Source) -> Vec<Block> {
    vec![
        facts(analysis, quality, whole, source),
        recordings(&whole.catalog),
        modules(analysis, quality),
        anomalies(whole),
        damage(whole),
    ]
}

fn facts(analysis: &Analysis, quality: &Quality, whole: &Model, source: &Source) -> Block {
    let Model { catalog, counts, flaws, .. } = whole;
    let first = catalog.recordings.values().next().map(|recording| &recording.header);
    let status = catalog.recordings.values().next().and_then(|recording| recording.exit_status);
    let text = |field: fn(&Header) -> &Text| Cell::from(first.map(field));
    let options = first
        .iter()
        .flat_map(|header| &header.options)
        .filter(|(name, _)| name.as_bytes() != b"target");
    let options: Vec<String> =
        options.map(|(name, value)| format!("{}={}", name.to_utf8(), value.to_utf8())).collect();
    let (totals, Sleeps { woken, ended }) = (analysis.parts(), analysis.sleeps());
    let part = |time| Cell::Share(share(time, quality.total));
    Block::Facts(vec![
        ("format_version", "format version", u32::from(counts.format_version).into()),
        ("writer", "written by", text(|header| &header.writer)),
        ("target", "target", first.and_then(|header| header.option("target")).into()),
        ("options", "options", options.join(", ").into()),
        ("host", "host", text(|header| &header.host)),
        ("arch", "architecture", text(|header| &header.arch)),
        ("kernel", "kernel", text(|header| &header.kernel)),
        ("cpus", "CPUs", first.map(|header| header.cpus).into()),
        ("start_unix_ns", "", first.map(|header| header.start_unix).into()),
        ("start", "start", first.map(|header| wall_clock(header.start_unix, 3)).into()),
        ("duration_ns", "duration", analysis.catalog.duration().into()),
        ("files", "files", (source.files.len() as u64).into()),
        ("size_bytes", "bytes", source.size_bytes().into()),
        ("segments", "segments", counts.segments.into()),
        ("complete", "complete", flaws.are_complete().into()),
        ("skipped_bytes", "bytes skipped", flaws.skipped_bytes.into()),
        ("processes", "processes", (catalog.processes.len() as u64).into()),
        ("threads", "threads", (catalog.threads.len() as u64).into()),
        ("switches", "switches", counts.switches.into()),
        ("sampled_switches", "  with a sample", counts.sampled_switches.into()),
        ("thinned_samples", "  rate-limited", counts.rate_limited_samples.into()),
        ("wakeups", "wake-ups", counts.wakeups.into()),
        (
            "woken_share",
            "  of blocked waits",
            (ended > 0).then(|| Cell::Share(woken as f64 / ended as f64)).into(),
        ),
        ("cpu_samples", "CPU samples", counts.cpu_samples.into()),
        ("lost_events", "lost events", counts.lost_events().into()),
        ("lost_samples", "  of them samples", counts.lost_samples.into()),
        ("observed_ns", "thread time", totals.total().into()),
        ("on_cpu_ns", "  on CPU", totals.on_cpu.into()),
        ("blocked_ns", "  blocked", totals.blocked.into()),
        ("runnable_ns", "  runnable", totals.runnable.into()),
        ("unknown_ns", "  unknown", totals.unknown.into()),
        ("estimated_ns", "", quality.estimated.into()),
        ("estimated_share", "estimated stacks", part(quality.estimated)),
        ("stackless_share", "no stack", part(quality.stackless)),
        ("truncated_share", "truncated stacks", part(quality.truncated)),
        // New facts go last, because they are CSV columns.
        ("capture", "capture", first.map(capture).into()),
        ("exit_status", "", status.map(shell_status).into()),
        ("", if status.is_some() { "command" } else { "" }, status.map(|it| it.to_string()).into()),
        ("socket_calls", "socket calls", counts.socket_calls.into()),
        ("lost_socket_events", "  lost", counts.lost_socket_events.into()),
        ("socket_calls_missing", "  not recorded", first.and_then(missing_socket_calls).into()),
        ("cpu_samples_missing", "no CPU samples", first.and_then(missing_cpu_samples).into()),
    ])
}

/// Which are missing, and why.
fn missing_socket_calls(header: &Header) -> Option<String> {
    Some(String::from(match header.option("socket_calls").map(Text::as_bytes) {
        Some(b"yes") => return None,
        Some(b"transfers") => {
            "accept, connect, close and splice: they need tracefs and CONFIG_FTRACE_SYSCALLS"
        }
        Some(b"no") => "all: recorded with --no-sockets",
        Some(b"need_ebpf") => "all: they need --capture ebpf",
        Some(b"need_kernel") => "all: they need Linux 6.5 or later",
        _ if header.option("imported").is_some() => "all: an import has none",
        _ => "all: this release of the recorder had none",
    }))
}

fn missing_cpu_samples(header: &Header) -> Option<String> {
    let cure = if header.option("imported").is_some() {
        "run perf with -e cpu-clock too"
    } else {
        "record with --on-cpu"
    };
    header.option("on_cpu").is_none_or(|rate| rate.as_bytes() == b"no").then(|| cure.into())
}

/// As `$?` has it.
fn shell_status(status: ExitStatus) -> u32 {
    match status {
        ExitStatus::Code(code) => code.into(),
        ExitStatus::Signal(signal) => 128 + u32::from(signal),
    }
}

/// The first release had only perf events, and did not say so.
fn capture(header: &Header) -> String {
    let otherwise = if header.option("imported").is_some() { "import" } else { "perf" };
    header.option("capture").map_or(otherwise.into(), Text::to_utf8)
}

/// People see the only one among the facts.
fn recordings(catalog: &Catalog) -> Block {
    let rows: Vec<_> = catalog.recordings.values().collect();
    let many = rows.len() > 1;
    TableOf::new("recordings", &rows)
        .column_if(many, "id", "recording", |of| of.header.recording.to_string())
        .column_if(many, "host", "host", |of| &of.header.host)
        .column_if(many, "arch", "architecture", |of| &of.header.arch)
        .column_if(many, "kernel", "kernel", |of| &of.header.kernel)
        .column_if(many, "start", "start", |of| wall_clock(of.header.start_unix, 3))
        .column_if(many, "duration_ns", "duration", |of| of.since_start(of.end))
        .column_if(many, "target", "target", |of| of.header.option("target"))
        .column_if(many, "exit_status", "exit status", |of| of.exit_status.map(shell_status))
        .finish()
}

fn modules(analysis: &Analysis, quality: &Quality) -> Block {
    let times = |module| quality.modules.get(&module).copied().unwrap_or_default();
    let mut rows: Vec<(ModuleIx, &Module)> = analysis.model.dictionary.modules().collect();
    rows.retain(|(_, module)| module.kind != ModuleKind::Source);
    rows.sort_by_key(|&(at, _)| Reverse((times(at).unnamed, times(at).shown)));
    let debug_file = |at| analysis.stacks.debug_file(at).filter(|found| found.file.has_dwarf);
    let advice = |&(at, module): &(ModuleIx, &Module)| match module.kind {
        _ if times(at).unnamed == Nanos::ZERO => String::new(),
        ModuleKind::Anonymous => jit_cure(analysis),
        ModuleKind::Kernel => "record with CAP_SYSLOG".into(),
        _ if debug_file(at).is_some() => "its debug file has no name there either".into(),
        _ if module.code.is_empty() && analysis.catalog.any_recording_has("imported") => {
            "import where this very file is, from `perf record --buildid-mmap`".into()
        }
        _ if module.code.is_empty() && module.build_id.is_empty() => {
            "the recorder could not read it; record as root".into()
        }
        _ if module.build_id.is_empty() => "link it with --build-id, or do not strip it".into(),
        _ => "get its debug file: --debug-dir, or DEBUGINFOD_URLS".into(),
    };
    TableOf::new("modules", &rows)
        .column("share", "in stacks", |&(at, _)| Cell::Share(share(times(at).shown, quality.total)))
        .column("unnamed_share", "unnamed", |&(at, _)| {
            Cell::Share(share(times(at).unnamed, quality.total))
        })
        .data("unnamed_ns", |&(at, _)| times(at).unnamed)
        .column("path", "module", |(_, module)| &module.path)
        .column("build_id", "build id", |(_, module)| {
            Some(hex(&module.build_id)).filter(|id| !id.is_empty())
        })
        .data("debug_file", |&(at, _)| Some(debug_file(at)?.file.path.display().to_string()))
        .shown("DWARF", |&(at, _)| debug_file(at).is_some())
        .column("advice", "to get names", advice)
        .finish()
}

fn anomalies(model: &Model) -> Block {
    let rows: Vec<_> = model.counts.anomalies.iter().collect();
    let advice = |name: &Text| {
        let known = ADVICE.iter().find(|(known, _)| known.as_bytes() == name.as_bytes());
        known.map_or("a later release of offtrace can explain this", |(_, advice)| advice)
    };
    TableOf::new("anomalies", &rows)
        .column("count", "count", |(_, count)| **count)
        .column("name", "anomaly", |(name, _)| *name)
        .column("advice", "what it means", |(name, _)| advice(name))
        .finish()
}

fn damage(model: &Model) -> Block {
    TableOf::new("damage", &model.flaws.damage)
        .column("path", "damaged file", |damage| &damage.path)
        .column("offset", "at byte", |damage| damage.offset)
        .column("skipped_bytes", "skipped", |damage| damage.skipped_bytes)
        .column("fault", "fault", |damage| damage.fault.to_string())
        .finish()
}
