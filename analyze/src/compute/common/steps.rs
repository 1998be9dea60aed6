//! Names the processes of a build or a script as their author would: by program, and by what tells
//! one run from the others.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::ids::{List, ProcessIx};
use crate::base::words::shortened;
use crate::model::catalog::{Catalog, Process};

/// Their script is the program. A version may follow the name.
const INTERPRETERS: [&str; 12] =
    ["sh", "bash", "dash", "ash", "zsh", "ksh", "python", "pypy", "perl", "ruby", "node", "php"];
/// With one of these, an interpreter has its program on the command line.
const INLINE_OPTIONS: [&str; 5] = ["-c", "-ec", "-lc", "-e", "-r"];
const SHELL_OPTIONS: [&str; 3] = ["-c", "-ec", "-lc"];
/// What follows one of these is written, or is a setting.
const OPTIONS_WITH_A_VALUE: [&str; 9] =
    ["-o", "-MF", "-MT", "-MQ", "-MD", "-MMD", "-dumpbase", "-dumpdir", "-imultiarch"];
const MASK: &str = "***";
const MAX_COMM_BYTES: usize = 15;
const MAX_CHARACTERS: usize = 40;

/// A command line, divided.
#[derive(Debug, PartialEq, Eq)]
struct Command {
    program: String,
    is_script: bool,
    /// Those that are no option, and are not masked.
    operands: Vec<String>,
}

fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

impl Command {
    fn of(catalog: &Catalog, process: &Process) -> Self {
        let title =
            catalog.shareable_title(process).map(|title| title.to_utf8()).unwrap_or_default();
        Self::parse(&catalog.process_name(process).to_utf8(), &title)
    }

    fn parse(comm: &str, title: &str) -> Self {
        let words = Vec::from_iter(title.split_whitespace());
        let name = words.first().map_or(comm, |first| file_name(first));
        let is_operand = |pair: &&[&str]| {
            !pair[1].starts_with('-')
                && !pair[1].contains(MASK)
                && !OPTIONS_WITH_A_VALUE.contains(&pair[0])
        };
        let mut operands =
            Vec::from_iter(words.windows(2).filter(is_operand).map(|pair| pair[1].to_owned()));
        let mut options = words.iter().skip(1).take_while(|word| word.starts_with('-'));
        let is_script = INTERPRETERS
            .contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
            && !options.any(|option| INLINE_OPTIONS.contains(option))
            && !operands.is_empty();
        // The rest of `sh -c` belongs to the program that it names.
        if !is_script
            && words.get(1).is_some_and(|option| SHELL_OPTIONS.contains(option))
            && name.ends_with("sh")
            && !operands.is_empty()
        {
            operands = vec![format!(
                "-c {}",
                Vec::from_iter(operands.iter().take(2).map(|word| file_name(word))).join(" ")
            )];
        }
        let program = match is_script {
            true => file_name(&operands.remove(0)).to_owned(),
            false if comm.len() == MAX_COMM_BYTES && name.starts_with(comm) => name.to_owned(),
            false => comm.to_owned(),
        };
        Self { program, is_script, operands }
    }
}

/// Such as `cc1`, or `fetch.sh` for the shell that runs it.
pub fn program(catalog: &Catalog, process: &Process) -> String {
    let program = Command::of(catalog, process).program;
    if process.was_forked && !process.has_execed { format!("{program} (fork)") } else { program }
}

pub struct Steps<'a> {
    catalog: &'a Catalog,
    /// How many runs of each program have each operand.
    operand_counts: FxHashMap<String, FxHashMap<String, u32>>,
}

impl<'a> Steps<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        let mut operand_counts = FxHashMap::<String, FxHashMap<String, u32>>::default();
        for process in
            catalog.processes.values().filter(|process| is_step(process) && process.title.is_some())
        {
            let Command { program, operands, .. } = Command::of(catalog, process);
            let counts = operand_counts.entry(program).or_default();
            FxHashSet::from_iter(operands)
                .into_iter()
                .for_each(|operand| *counts.entry(operand).or_default() += 1);
        }
        Self { catalog, operand_counts }
    }

    /// Such as `cc1 parser.c`, or `sleep 2 in fetch.sh`. Any process but a step has its own name.
    pub fn name(&self, at: ProcessIx) -> String {
        let (catalog, process) = (self.catalog, &self.catalog.processes[at]);
        if !is_step(process) {
            return catalog.process_name(process).to_utf8();
        }
        let Command { program, operands, is_script } = Command::of(catalog, process);
        let counts = self.operand_counts.get(&program);
        // A temporary file is the rarest of all, and says nothing.
        let rank = |operand: &&String| {
            (operand.starts_with("/tmp/"), counts.and_then(|counts| counts.get(*operand)))
        };
        let operand = operands
            .iter()
            .min_by_key(rank)
            .map(|operand| format!(" {}", shortened(file_name(operand), MAX_CHARACTERS)));
        let parent = parent(catalog, process)
            .map(|parent| &catalog.processes[parent])
            .filter(|parent| parent.was_forked && !is_script);
        let script =
            parent.map(|parent| Command::of(catalog, parent)).filter(|parent| parent.is_script);
        let script = script.map(|script| format!(" in {}", script.program));
        format!("{program}{}{}", operand.unwrap_or_default(), script.unwrap_or_default())
    }
}

/// Another process has started it during the recording, as a program of its own.
pub fn is_step(process: &Process) -> bool {
    process.was_forked && process.has_execed
}

/// The process that forked it during the recording.
pub fn parent(catalog: &Catalog, process: &Process) -> Option<ProcessIx> {
    let mut creators =
        std::iter::successors(Some(process.leader), |&thread| catalog.threads[thread].creator);
    let own = catalog.threads[process.leader].process;
    creators
        .find(|&thread| catalog.threads[thread].process != own)
        .map(|thread| catalog.threads[thread].process)
}

/// For each process, whether it is one of these or descends from one.
pub fn with_descendants(
    catalog: &Catalog,
    is_chosen: impl Fn(ProcessIx) -> bool,
) -> List<ProcessIx, bool> {
    let mut chosen = List::<ProcessIx, bool>::default();
    // A parent comes before its children.
    for (at, process) in catalog.processes.iter() {
        let is_inherited =
            parent(catalog, process).is_some_and(|parent| parent < at && chosen[parent]);
        chosen.push(is_inherited || is_chosen(at));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_the_program_and_outputs_are_no_operands() {
        let parsed = |comm, title| {
            let Command { program, operands, .. } = Command::parse(comm, title);
            format!("{program}: {}", operands.join(" "))
        };
        assert_eq!(parsed("fetch.sh", "/bin/sh ./fetch.sh list.txt"), "fetch.sh: list.txt");
        assert_eq!(parsed("python3", "python3.11 -m pytest tests/"), "pytest: tests/");
        assert_eq!(parsed("sh", "/bin/sh -c gcc -c a.c"), "sh: -c gcc a.c");
        assert_eq!(
            parsed("cc1", "/usr/lib/cc1 -quiet a.c -dumpbase a.c *** -o /tmp/x.s"),
            "cc1: a.c"
        );
        assert_eq!(
            parsed("x86_64-linux-gn", "x86_64-linux-gnu-gcc-12"),
            "x86_64-linux-gnu-gcc-12: "
        );
        assert_eq!(parsed("bash", ""), "bash: ");
    }
}
