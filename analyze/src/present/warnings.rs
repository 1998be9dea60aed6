//! Says what is wrong with the data behind a result, and how to fix it.

use offtrace_format::{Fault, MAX_STACK_FRAMES, ModuleKind, Nanos};

use crate::base::ids::StackIx;
use crate::base::words::{counted, grouped, percent, share};
use crate::compute::common::analysis::Analysis;
use crate::compute::profiles::flame::{FlameGraph, MERGED};
use crate::compute::profiles::quality::Quality;
use crate::ingest::counts::EventCounts;
use crate::model::catalog::Recording;
use crate::model::store::Model;
use crate::query::choices::Weight;
use crate::source::file::FileFlaws;
use crate::source::window::Window;
use crate::stacks::symbolize::trim::is_startup;

/// A flaw in a smaller share of the time is left to `analyze info`.
const NOTABLE_SHARE: f64 = 0.05;
const NODE_CURE: &str =
    "record with --jit, or start Node.js with --perf-basic-prof --interpreted-frames-native-stack";
const PYTHON_CURE: &str =
    "record with --jit, or start Python 3.12 or later with PYTHONPERFSUPPORT=1";

/// Those that every view has. Their shares are of what the filters select.
pub fn common(analysis: &Analysis, quality: &Quality) -> Vec<String> {
    let mut warnings = of_files(&analysis.model.flaws);
    warnings.extend(of_zone(&analysis.model.scope.window));
    warnings.extend(of_segments(analysis.model));
    warnings.extend(of_flights(analysis.model));
    warnings.extend(of_losses(analysis));
    if let count @ 1.. = analysis.model.counts.count_of("untraceable_execs") {
        warnings.push(format!(
            "the kernel hid {} from the recorder on starting a setuid program; record with -G or -a",
            counted(count, "process")
        ));
    }
    warnings.extend(of_samples(analysis.model, quality));
    warnings.extend(of_frames(analysis, quality));
    warnings.extend(analysis.stacks.problems());
    if analysis.filter.hide_idle {
        let hidden = quality.hidden_idle;
        let part = percent(share(hidden, hidden + quality.total));
        warnings.push(format!("--hide-idle hid {hidden}, {part} of the off-CPU time"));
    }
    warnings
}

pub fn of_zone(window: &Window) -> Option<String> {
    let zone = window.assumed_zone.as_ref()?;
    Some(format!(
        "--from or --until names no zone, so {zone} was assumed; add one, as in 05:09:10+01:00"
    ))
}

pub fn of_weight(model: &Model, weight: Weight) -> Option<String> {
    let is_missing =
        matches!(weight, Weight::OnCpu | Weight::Wall) && model.counts.cpu_samples == 0;
    is_missing.then(|| "running time has no stacks; record with --on-cpu".into())
}

pub fn of_merging(graph: &FlameGraph) -> Option<String> {
    (graph.merged.stacks > 0).then(|| {
        format!(
            "the innermost frames of {}, {} of the width, are drawn as {MERGED} to keep the graph small; \
             see them with --focus or `analyze folded`",
            counted(graph.merged.stacks, "stack"),
            percent(graph.merged.weight as f64 / graph.total.width as f64)
        )
    })
}

pub fn of_files(flaws: &FileFlaws) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some((path, bytes)) = flaws.preambles.first() {
        warnings.push(format!(
                "skipped {} of text in front of the trace in {path}, as ssh or a login script can print",
                counted(*bytes, "byte")
            ));
    }
    // That a file is cut is said below.
    if let Some(damage) = flaws.damage.iter().find(|damage| damage.fault != Fault::Cut) {
        let (skipped, stretches) =
            (counted(flaws.skipped_bytes, "byte"), counted(flaws.damaged_stretches, "stretch"));
        warnings.push(format!(
                "{} is damaged at byte {} ({}); skipped {skipped} in {stretches}; copy it from the host again",
                damage.path, damage.offset, damage.fault
            ));
    }
    let cut = flaws.damage.iter().filter(|damage| damage.fault == Fault::Cut);
    if let Some(path) = flaws.unclosed.first().or(cut.clone().next().map(|damage| &damage.path)) {
        let skipped: u64 = cut.map(|damage| damage.skipped_bytes).sum();
        let skipped = if skipped > 0 {
            format!(", and {} of a last chunk were skipped", counted(skipped, "byte"))
        } else {
            String::new()
        };
        let others = if flaws.unclosed.len() > 1 {
            format!(" (and {} more)", flaws.unclosed.len() - 1)
        } else {
            String::new()
        };
        warnings.push(format!(
            "{path}{others} is cut short{skipped}: the recorder was killed or is still running, \
                 or the copy is incomplete; it was read as far as it goes"
        ));
    }
    warnings
}

fn of_segments(model: &Model) -> Vec<String> {
    let (mut warnings, counts, recordings) = (Vec::new(), &model.counts, &model.catalog.recordings);
    if counts.gap > Nanos::ZERO && model.flaws.damaged_stretches == 0 {
        warnings.push(format!(
            "{} between the recording's parts is missing; give all of its files",
            counts.gap
        ));
    }
    if let count @ 1.. = counts.count_of("misplaced_segments") {
        warnings.push(format!(
            "left out {} for being out of order; give the parts as separate files",
            counted(count, "segment")
        ));
    }
    let is_outside = |of: &&Recording| of.analyzed().is_empty() && of.end > of.header.start;
    if let count @ 1.. = recordings.values().filter(is_outside).count() {
        warnings.push(format!(
            "--from and --until leave out {count} of {}: they count from the first one's start, by the wall clock",
            counted(recordings.len(), "recording")
        ));
    }
    if let count @ 1.. = counts.count_of("repeated_segments") {
        warnings.push(format!(
            "{} came more than once, and counted only once",
            counted(count, "segment")
        ));
    }
    warnings
}

/// A dump holds its whole span, unless the recording is younger or its beginning had to go.
fn of_flights(model: &Model) -> Option<String> {
    let shortfall = |recording: &Recording| {
        let asked = Nanos(recording.header.option("flight_ns")?.to_utf8().parse().ok()?);
        let held = recording.since_start(recording.end);
        (recording.header.segment > 0 && held < asked).then_some((held, asked))
    };
    // A file that is cut or damaged is short for a reason of its own.
    let recordings = model.catalog.recordings.values().filter(|_| model.flaws.are_complete());
    let (held, asked) = recordings.filter_map(shortfall).min()?;
    Some(format!(
        "the dump holds only {held} of the {asked} that the flight recorder was asked for, so what \
         came before is missing; record with a larger --flight-memory or --max-size"
    ))
}

fn of_losses(analysis: &Analysis) -> Option<String> {
    let (parts, counts) = (analysis.parts(), &analysis.model.counts);
    let part = percent(share(parts.unknown, parts.total()));
    let unknown = format!("{} of thread time ({part}) is unknown", parts.unknown);
    let has = |option| analysis.model.catalog.any_recording_has(option);
    match (counts.has_loss_in_window, parts.unknown > Nanos::ZERO) {
        (true, _) if has("some_cpus") => Some(format!(
            "perf recorded only some CPUs, and a thread that left them may have run on others, so \
             {unknown}; run perf without -C"
        )),
        (true, _) if has("overwritten") => Some(format!(
            "perf --overwrite kept less of some CPUs than of others, so {unknown}; leave that \
             beginning out with --from"
        )),
        (true, _) => Some(format!(
            "the recorder fell behind and lost {}, so {unknown}; record with a larger \
             --buffer-size, with --no-wakeups, or fewer targets",
            counted(counts.lost_timeline_events, "event")
        )),
        (false, true) => Some(format!("{unknown}; `analyze info` says why")),
        (false, false) => None,
    }
}

/// One warning for all waits that were not sampled, whatever became of them.
fn of_samples(model: &Model, quality: &Quality) -> Option<String> {
    let Quality { total, estimated, stackless, unjudged, .. } = *quality;
    let mut findings = Vec::new();
    // The views mark each estimate. One that no option would avoid needs no warning too.
    if share(estimated, total) >= NOTABLE_SHARE && !lacks_only_runtime_frames(model) {
        let part = percent(share(estimated, total));
        findings
            .push(format!("{part} of the time has estimated stacks, inferred from similar waits"));
    }
    if share(stackless, total) >= NOTABLE_SHARE {
        findings.push(format!("{} of the time has no stack", percent(share(stackless, total))));
    }
    if share(unjudged, total + unjudged) >= NOTABLE_SHARE {
        findings.push(format!("the filters cannot judge another {unjudged}"));
    }
    (!findings.is_empty()).then(|| {
        format!(
            "{}; those waits have no stack of their own: {}",
            findings.join(", and "),
            sample_cure(model)
        )
    })
}

fn lacks_only_runtime_frames(model: &Model) -> bool {
    let EventCounts { native_only_switches, lost_samples, sampled_switches, switches, .. } =
        model.counts;
    lost_samples == 0 && native_only_switches > switches.saturating_sub(sampled_switches)
}

fn sample_cure(model: &Model) -> String {
    let EventCounts { rate_limited_samples, lost_samples, sampled_switches, switches, .. } =
        model.counts;
    let has_sites =
        model.catalog.any_recording_has("capture") && !model.catalog.any_recording_has("imported");
    let lacks_stacks_at_sites = has_sites && sampled_switches < switches && lost_samples == 0;
    let was_limited = rate_limited_samples > 0
        || model.counts.count_of("stacks_thinned_ms") > 0
        || lacks_stacks_at_sites;
    let lost = format!("{} samples were lost", grouped(lost_samples));
    match (was_limited, lost_samples) {
        _ if lacks_only_runtime_frames(model) => {
            "an interpreter's or a JIT's frames are read for waits of 10 ms or more, and for a sample of the shorter".into()
        }
        (true, 0) => "stacks were rate-limited; raise --max-stack-rate".into(),
        (true, _) => format!(
            "stacks were rate-limited, and {lost}; raise --max-stack-rate and --buffer-size"
        ),
        (false, 1..) => format!("{lost}; record with a larger --buffer-size"),
        _ if !model.catalog.any_recording_has("imported") => {
            "`record --check` on the host says what is missing".into()
        }
        _ if sampled_switches == 0 => "perf needs -e sched:sched_switch and --call-graph".into(),
        _ => "perf needs --call-graph, and has none for a wait that began before it did".into(),
    }
}

fn truncation_cure(analysis: &Analysis, heaviest: Option<StackIx>) -> String {
    let (model, stacks) = (analysis.model, analysis.stacks);
    let frames = heaviest.map_or(&[][..], |stack| &stacks.get(stack).user);
    let reaches_the_root = frames
        .first()
        .is_some_and(|&root| is_startup(stacks.name(root)) || stacks.is_in_c_library(root));
    let has_script = frames.iter().any(|&frame| stacks.source_file(frame).is_some());
    match frames.first() {
        _ if frames.len() >= MAX_STACK_FRAMES => {
            format!("they are deeper than the {MAX_STACK_FRAMES} frames that a trace keeps")
        }
        Some(&root) if reaches_the_root && has_script || stacks.source_file(root).is_some() => {
            "the runtime's own frames changed while they were read, or are corrupt".into()
        }
        Some(&root) if stacks.is_jit(root) => {
            "they end in JIT code that keeps no frame pointer".into()
        }
        root => {
            let module = root
                .and_then(|&root| stacks.module_name(root))
                .map(|name| format!("most end in {name}; "));
            module.unwrap_or_default() + native_truncation_cure(model)
        }
    }
}

/// It never advises an option that is in use already.
fn native_truncation_cure(model: &Model) -> &'static str {
    let is_set = |name, value: &str| {
        let mut values = model.catalog.recordings.values().filter_map(|of| of.header.option(name));
        values.any(|found| found.as_bytes() == value.as_bytes())
    };
    match (is_set("imported", "yes"), is_set("unwind", "fp")) {
        _ if model.counts.count_of("unreadable_binaries") > 0 => {
            "the recorder could not read a binary, which `analyze info` names"
        }
        (true, true) => "give perf --call-graph dwarf,32768",
        (true, false) => {
            "perf copied too little of them (it takes up to --call-graph dwarf,65528), or their code has no unwind tables"
        }
        (false, true) => "record with --unwind dwarf",
        _ if model.counts.count_of("stack_copies_dropped") > 0 => {
            "the recorder was behind and dropped their copies; lower --max-stack-rate"
        }
        _ if is_set("stack_size", "64 KiB") => {
            "they are deeper than the kernel can copy, or their code has no unwind tables; build it with frame pointers"
        }
        _ => "if they are deep, record with --stack-size 64K; else their code has no unwind tables",
    }
}

fn of_frames(analysis: &Analysis, quality: &Quality) -> Vec<String> {
    let mut warnings = Vec::new();
    let part = |time| share(time, quality.total);
    if part(quality.without_callers) >= NOTABLE_SHARE {
        let cure = truncation_cure(analysis, quality.heaviest_truncated.map(|(_, stack)| stack));
        warnings.push(format!(
            "{} of the time has truncated stacks; {cure}",
            percent(part(quality.truncated))
        ));
    }
    let jit = quality
        .modules
        .iter()
        .filter(|(module, _)| analysis.stacks.module(**module).kind == ModuleKind::Anonymous);
    let unnamed_jit = part(jit.map(|(_, time)| time.unnamed).fold(quality.interpreted, Nanos::max));
    if unnamed_jit >= NOTABLE_SHARE && !samples_runtime_frames(&analysis.model.counts) {
        let (part, cure) = (percent(unnamed_jit), jit_cure(analysis));
        warnings.push(format!("{part} of the time has JIT frames without names; {cure}"));
    }
    warnings
}

/// Every runtime was read, so frames are missing only by design.
fn samples_runtime_frames(counts: &EventCounts) -> bool {
    counts.count_of("unknown_runtimes") == 0 && counts.native_only_switches > 0
}

/// Tells the runtime by the modules that appear beside the JIT's code.
pub fn jit_cure(analysis: &Analysis) -> String {
    const CURES: [(&str, &str); 6] = [
        (
            "libjvm.so",
            "run `jcmd PID Compiler.perfmap` within a minute before recording, on a JVM with -XX:+PreserveFramePointer",
        ),
        ("libcoreclr.so", "record with --jit, or start .NET with DOTNET_PerfMapEnabled=1"),
        ("node", NODE_CURE),
        ("libnode.so", NODE_CURE),
        ("python", PYTHON_CURE),
        ("libpython", PYTHON_CURE),
    ];
    let (stacks, counts) = (analysis.stacks, &analysis.model.counts);
    if samples_runtime_frames(counts) {
        return "a runtime's own frames are read only while a thread is blocked, and for short waits only now and then".into();
    }
    let has = |name: &str| {
        stacks.dictionary.modules().any(|(module, _)| stacks.file_name(module).starts_with(name))
    };
    let mut cures: Vec<&str> =
        CURES.iter().filter(|(name, _)| has(name)).map(|(_, cure)| *cure).collect();
    cures.dedup();
    if cures.is_empty() {
        "make the runtime write /tmp/perf-PID.map".into()
    } else if counts.count_of("unknown_runtimes") > 0 {
        format!("record does not know this version of the runtime; {}", cures.join("; "))
    } else {
        cures.join("; ")
    }
}
