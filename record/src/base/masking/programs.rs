//! The programs whose arguments are known well enough to keep more of them.

use super::words::lists;

/// Each runs the command that follows its own options. `record` is also perf's subcommand.
const WRAPPERS: &str = "ccache chrt doas env exec ionice nice nohup perf record sccache setsid \
    stdbuf strace sudo taskset time timeout xargs";
/// They also come with a target in front, as in `aarch64-linux-gnu-gcc`.
const TOOLCHAIN: &str = "ar as c++ cc clang clang++ g++ gcc ld ld.bfd ld.gold ld.lld ranlib strip";
/// Without the digits at the end of a name: `cc` is `cc1` too.
const FILE_TOOLS: &str = "bzip cat cc1plus cd chmod collect cp gzip install javac ln ls lto mkdir \
    mold mv rm rmdir rustc sleep tar touch xz zstd";
const BUILD_TOOLS: &str = "gmake make ninja";
const APP_SERVERS: &str = "daphne granian gunicorn hypercorn uvicorn waitress-serve";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Wrapper,
    Interpreter(&'static Interpreter),
    /// Its operands are files or amounts. A secret can follow only `=` or a long option.
    FileTool,
    /// Its first operand is a target.
    BuildTool,
    /// It runs the Python application that `MODULE:NAME` names.
    AppServer,
    /// Its first operands may be subcommands.
    Other,
    /// It has no subcommands either.
    Opaque,
}

/// The options that can stand in front of a script, and leave it the first operand.
#[derive(Debug, PartialEq, Eq)]
pub struct Interpreter {
    names: &'static str,
    /// Options of one letter without a value, which can be joined.
    letters: &'static str,
    /// Options that are whole in one word, by their beginnings.
    pub prefixes: &'static [&'static str],
    /// Options whose value is the next word, and a name.
    pub valued: &'static [&'static str],
    /// Options whose value stands for the script.
    pub naming_script: &'static [&'static str],
    /// It has `-c STRING` and `-o NAME`.
    pub is_shell: bool,
}

const PLAIN: Interpreter = Interpreter {
    names: "Rscript lua perl php ruby tclsh",
    letters: "w",
    prefixes: &[],
    valued: &[],
    naming_script: &[],
    is_shell: false,
};

static INTERPRETERS: [Interpreter; 5] = [
    PLAIN,
    Interpreter {
        names: "ash bash dash ksh sh zsh",
        letters: "acefilnouvx",
        is_shell: true,
        ..PLAIN
    },
    Interpreter {
        names: "pypy python",
        letters: "BEIOPSbqsuv",
        valued: &["-W", "-X"],
        naming_script: &["-m"],
        ..PLAIN
    },
    Interpreter {
        names: "node nodejs",
        letters: "",
        prefixes: &["--enable-source-maps", "--max-old-space-size=", "--perf-basic-prof"],
        valued: &["-r", "--require"],
        ..PLAIN
    },
    Interpreter {
        names: "java",
        letters: "",
        prefixes: &[
            "-D",
            "-X",
            "-agentlib:",
            "-agentpath:",
            "-ea",
            "-javaagent:",
            "-server",
            "-verbose",
            "--add-exports=",
            "--add-modules=",
            "--add-opens=",
            "--enable-preview",
        ],
        valued: &[
            "-classpath",
            "-cp",
            "--add-exports",
            "--add-modules",
            "--add-opens",
            "--class-path",
            "--module-path",
        ],
        naming_script: &["-jar", "-m", "--module"],
        ..PLAIN
    },
];

impl Program {
    pub fn named(path: &str) -> Self {
        let name = unversioned_name(path);
        if let Some(interpreter) = INTERPRETERS.iter().find(|it| lists(it.names, name)) {
            Self::Interpreter(interpreter)
        } else if lists(WRAPPERS, name) {
            Self::Wrapper
        } else if lists(BUILD_TOOLS, name) {
            Self::BuildTool
        } else if lists(APP_SERVERS, name) {
            Self::AppServer
        } else if lists(FILE_TOOLS, name) || lists(TOOLCHAIN, without_target(name)) {
            Self::FileTool
        } else {
            Self::Other
        }
    }
}

impl Interpreter {
    pub fn has_letters(&self, letters: &str) -> bool {
        !letters.is_empty() && letters.chars().all(|letter| self.letters.contains(letter))
    }
}

/// `python` for `/usr/bin/python3.12`, and `gcc` for `gcc-12`.
pub fn unversioned_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

fn without_target(name: &str) -> &str {
    name.rsplit('-').next().filter(|_| name.contains("-linux-")).unwrap_or(name)
}
