//! Says what is wrong with the data behind a result, and how to mend it.

use offtrace_format::{Fault, ModuleKind, Nanos, printable};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Outcome;
use crate::aggregate::Profile;
use crate::analysis::Analysis;
use crate::estimate::Activity;
use crate::index::ModuleIx;
use crate::render::{counted, grouped, percent, share};
use crate::timeline::{Cause, Recording, Tally};

/// A flaw in a smaller share of the time is left to `analyze info`.
const NOTABLE_SHARE: f64 = 0.05;
pub const MISSED_BY_FILTERS: &str = "filters on stacks, states and reasons miss them";
const INTERPRETERS: [&str; 2] = ["_PyEval_EvalFrameDefault", "Builtins_InterpreterEntryTrampoline"];
const NODE_CURE: &str =
    "record with --jit, or start Node.js with --perf-basic-prof --interpreted-frames-native-stack";
const PYTHON_CURE: &str =
    "record with --jit, or start Python 3.12 or later with PYTHONPERFSUPPORT=1";

/// How good the stacks behind a profile's waits are.
#[derive(Default)]
pub struct Quality {
    pub total: Nanos,
    pub estimated: Nanos,
    pub stackless: Nanos,
    pub truncated: Nanos,
    /// An interpreter is on the stack, and none of the functions that it runs.
    pub interpreted: Nanos,
    /// For each module: the time of stacks that show a frame of it, and one without a name.
    pub modules: FxHashMap<ModuleIx, (Nanos, Nanos)>,
    pub hidden_idle: Nanos,
    /// The view takes waits one by one, so none borrows a stack.
    is_of_single_waits: bool,
}

impl Quality {
    pub fn of(analysis: &Analysis, profile: &Profile) -> Self {
        let mut quality = Self { hidden_idle: profile.hidden_idle, ..Self::default() };
        let mut by_stack = FxHashMap::<_, Nanos>::default();
        for entry in profile.waits() {
            let time = entry.sums.whole.time;
            quality.total += time;
            quality.estimated += entry.sums.whole.estimated;
            match entry.kind.stack {
                Some(stack) => *by_stack.entry(stack).or_default() += time,
                None if entry.kind.activity == Activity::Waiting(Cause::Queued) => {}
                None => quality.stackless += time,
            }
        }
        let stacks = &analysis.stacks;
        for (stack, time) in by_stack {
            if stacks.is_truncated(stack) {
                quality.truncated += time;
            }
            let is_interpreter = |&place| INTERPRETERS.contains(&stacks.name(place));
            if stacks.get(stack).user.iter().any(is_interpreter) && !stacks.has_jit_names(stack) {
                quality.interpreted += time;
            }
            let (mut seen, mut unnamed) = (FxHashSet::default(), FxHashSet::default());
            for place in stacks.shown_places(stack) {
                let Some(module) = stacks.place(place).module else { continue };
                let times = quality.modules.entry(module).or_default();
                if seen.insert(module) {
                    times.0 += time;
                }
                if !stacks.is_named(place) && unnamed.insert(module) {
                    times.1 += time;
                }
            }
        }
        quality
    }

    /// For the views that show single waits.
    pub fn of_single_waits(hidden_idle: Nanos) -> Self {
        Self { hidden_idle, is_of_single_waits: true, ..Self::default() }
    }
}

impl Analysis {
    pub fn outcome(&self, quality: &Quality) -> Outcome {
        let mut warnings = self.file_warnings();
        warnings.extend(self.loss_warning());
        if let count @ 1.. = self.tally.count_of("untraceable_execs") {
            warnings.push(format!(
                "the kernel hid {} from the recorder on starting a setuid program; record with -G or -a",
                counted(count, "process")
            ));
        }
        warnings.extend(self.stack_warnings(quality));
        warnings.extend(self.stacks.problems());
        if self.sieve.filter.hide_idle {
            let hidden = quality.hidden_idle;
            let part = percent(share(hidden, self.census.totals().off_cpu()));
            warnings.push(format!("--hide-idle hid {hidden}, {part} of the off-CPU time"));
        }
        let warnings = warnings.iter().map(|warning| printable(warning).into_owned()).collect();
        Outcome { warnings, is_whole: self.is_whole(), ..Outcome::default() }
    }

    fn file_warnings(&self) -> Vec<String> {
        let mut warnings = self.files.warnings();
        if self.tally.gap > Nanos::ZERO && self.files.damaged_stretches == 0 {
            let gap = self.tally.gap;
            warnings.push(format!(
                "{gap} between the recording's parts is missing; give all of its files"
            ));
        }
        if let count @ 1.. = self.tally.count_of("misplaced_segments") {
            warnings.push(format!(
                "left out {} for being out of order; give the parts as separate files",
                counted(count, "segment")
            ));
        }
        let recordings = &self.census.recordings;
        let is_outside =
            |of: &&Recording| of.span().length() == Nanos::ZERO && of.end > of.header.start;
        if let count @ 1.. = recordings.values().filter(is_outside).count() {
            warnings.push(format!(
                "--from and --until leave out {count} of {}: they count from the first one's start, by the wall clock",
                counted(recordings.len(), "recording")
            ));
        }
        if let count @ 1.. = self.tally.count_of("repeated_segments") {
            let segments = counted(count, "segment");
            warnings.push(format!("{segments} came more than once, and counted only once"));
        }
        warnings
    }

    fn loss_warning(&self) -> Option<String> {
        let totals = self.census.totals();
        let unknown = format!(
            "{} of thread time ({}) is unknown",
            totals.unknown,
            percent(share(totals.unknown, totals.total()))
        );
        let lost = counted(self.tally.lost_timeline_events, "event");
        match (self.tally.has_loss_in_window, totals.unknown > Nanos::ZERO) {
            (true, _) => Some(format!(
                "the recorder fell behind and lost {lost}, so {unknown}; record with a larger \
                 --buffer-size, with --no-wakeups, or fewer targets"
            )),
            (false, true) => Some(format!("{unknown}; `analyze info` says why")),
            (false, false) => None,
        }
    }

    /// For a view that never borrows a stack.
    pub fn unsampled_warning(&self, consequence: &str) -> Option<String> {
        let Tally { switches, sampled_switches, .. } = self.tally;
        let part = (switches - sampled_switches) as f64 / switches as f64;
        (part >= NOTABLE_SHARE).then(|| {
            format!(
                "{} of the waits have no stack of their own, so here {consequence}: {}",
                percent(part),
                self.stackless_cure()
            )
        })
    }

    fn stackless_cure(&self) -> String {
        let Tally { thinned_samples, lost_samples, sampled_switches, .. } = self.tally;
        let was_thinned = thinned_samples > 0 || self.tally.count_of("stacks_thinned_ms") > 0;
        let lost = format!("{} samples were lost", grouped(lost_samples));
        match (was_thinned, lost_samples) {
            (true, 0) => "stacks were thinned in a storm; raise --max-stack-rate".into(),
            (true, _) => format!(
                "stacks were thinned in a storm, and {lost}; raise --max-stack-rate and --buffer-size"
            ),
            (false, 1..) => format!("{lost}; record with a larger --buffer-size"),
            _ if !self.is_imported() => "`record --check` on the host says what is missing".into(),
            _ if sampled_switches == 0 => {
                "perf needs -e sched:sched_switch and --call-graph".into()
            }
            _ => "perf needs --call-graph, and has none for a wait that began before it did".into(),
        }
    }

    fn stack_warnings(&self, quality: &Quality) -> Vec<String> {
        let mut warnings = Vec::new();
        let part = |time| share(time, quality.total);
        let cure = self.stackless_cure();
        if quality.is_of_single_waits && self.sieve.is_choosy {
            warnings.extend(self.unsampled_warning(MISSED_BY_FILTERS));
        }
        if quality.estimated > Nanos::ZERO {
            let part = percent(part(quality.estimated));
            warnings.push(format!(
                "{part} of the time has estimated stacks, borrowed from similar waits: {cure}"
            ));
        }
        if part(quality.stackless) >= NOTABLE_SHARE {
            warnings.push(format!(
                "{} of the time has no stack: {cure}",
                percent(part(quality.stackless))
            ));
        }
        if part(quality.truncated) >= NOTABLE_SHARE {
            let by_frame_pointers = self.census.recordings.values().any(|recording| {
                recording.header.option("unwind").is_some_and(|method| method.as_bytes() == b"fp")
            });
            let cure = if self.tally.count_of("unreadable_binaries") > 0 {
                "the recorder could not read a binary, which `analyze info` names"
            } else if self.is_imported() {
                "give perf --call-graph dwarf,32768"
            } else if by_frame_pointers {
                "record with --unwind dwarf"
            } else {
                "if they are deep, record with --stack-size 64K; else their code has no unwind tables"
            };
            let part = percent(part(quality.truncated));
            warnings.push(format!("{part} of the time has truncated stacks; {cure}"));
        }
        let is_jit = |module: &ModuleIx| self.stacks.module(*module).kind == ModuleKind::Anonymous;
        let jit =
            quality.modules.iter().filter(|(module, _)| is_jit(module)).map(|(_, times)| times.1);
        let unnamed_jit = part(jit.max().unwrap_or_default().max(quality.interpreted));
        if unnamed_jit >= NOTABLE_SHARE {
            let (part, cure) = (percent(unnamed_jit), self.jit_cure());
            warnings.push(format!("{part} of the time has JIT frames without names; {cure}"));
        }
        warnings
    }

    pub fn file_name(&self, module: ModuleIx) -> String {
        self.stacks.module(module).path.to_utf8().rsplit('/').next().unwrap_or_default().to_owned()
    }

    /// Tells the runtime by the modules that appear beside the JIT's code.
    pub fn jit_cure(&self) -> String {
        const CURES: [(&str, &str); 6] = [
            (
                "libjvm.so",
                "run `jcmd PID Compiler.perfmap` before recording, on a JVM with -XX:+PreserveFramePointer",
            ),
            ("libcoreclr.so", "record with --jit, or start .NET with DOTNET_PerfMapEnabled=1"),
            ("node", NODE_CURE),
            ("libnode.so", NODE_CURE),
            ("python", PYTHON_CURE),
            ("libpython", PYTHON_CURE),
        ];
        let has = |name: &str| {
            self.stacks.modules().any(|(module, _)| self.file_name(module).starts_with(name))
        };
        let mut cures: Vec<&str> =
            CURES.iter().filter(|(name, _)| has(name)).map(|(_, cure)| *cure).collect();
        cures.dedup();
        if cures.is_empty() {
            "make the runtime write /tmp/perf-PID.map".into()
        } else {
            cures.join("; ")
        }
    }
}

impl crate::input::Files {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        // That a file is cut is said below.
        if let Some((path, damage)) =
            self.damage.iter().find(|(_, damage)| damage.fault != Fault::Cut)
        {
            let (skipped, stretches) =
                (counted(self.skipped_bytes, "byte"), counted(self.damaged_stretches, "stretch"));
            warnings.push(format!(
                "{path} is damaged at byte {} ({}); skipped {skipped} in {stretches}; copy it from the host again",
                damage.offset, damage.fault
            ));
        }
        let cut = self.damage.iter().filter(|(_, damage)| damage.fault == Fault::Cut);
        if let Some(path) = self.unclosed.first().or(cut.clone().next().map(|(path, _)| path)) {
            let skipped: u64 = cut.map(|(_, damage)| damage.skipped_bytes).sum();
            let skipped = if skipped > 0 {
                format!(", and {} of a last chunk were skipped", counted(skipped, "byte"))
            } else {
                String::new()
            };
            let others = if self.unclosed.len() > 1 {
                format!(" (and {} more)", self.unclosed.len() - 1)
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
}
