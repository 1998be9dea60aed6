//! A temporary folder in which workloads are built, recorded and analyzed.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::process::wait_until;
use crate::{Background, Folded, MS, Run, assert_near, binary, number, repository, rows, words};

/// Where `tests/install-tools` puts the programs that Debian does not have.
const TOOLS: &str = "/opt/offtrace-tools/links";
const NODE_MODULES: &str = "/opt/offtrace-tools/node_modules";

/// Whatever a hypervisor steals, a time that is further off than this is wrong.
const MAX_STOLEN_PERCENT: f64 = 10.0;
const MAX_MISSING_SWITCH_INS: u64 = 5;
/// In the first line of `/proc/stat`: user, nice, system, both kinds of interrupts, and stolen.
const BUSY_FIELDS: &[usize] = &[1, 2, 3, 6, 7, 8];

/// Whether other live tests may run meanwhile.
pub enum Turn {
    Alone,
    Shared,
}

pub struct Lab {
    folder: TempDir,
    /// Locked by a live test, for its [`Turn`].
    turn: Option<File>,
    /// What [`stolen_time`] said when the last recording began.
    stolen_before: Cell<u64>,
    /// How long the CPUs were busy during that recording, together.
    pub busy_time: Cell<u64>,
}

impl Default for Lab {
    fn default() -> Self {
        // /tmp may be a tmpfs, where nothing waits for a disk.
        let parent =
            if Path::new("/var/tmp").is_dir() { "/var/tmp".into() } else { std::env::temp_dir() };
        Self {
            folder: tempfile::Builder::new().prefix("offtrace-").tempdir_in(parent).unwrap(),
            turn: None,
            stolen_before: stolen_time().into(),
            busy_time: 0.into(),
        }
    }
}

impl Drop for Lab {
    /// A live failure may not come again, so its trace is all that there is to go by.
    fn drop(&mut self) {
        if std::thread::panicking() && self.turn.is_some() {
            self.folder.disable_cleanup(true);
            eprintln!("the test's files are kept in {}", self.folder.path().display());
        }
    }
}

impl Lab {
    /// See [`live_lab!`](crate::live_lab).
    pub fn live(turn: Turn) -> Option<Self> {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
        let capabilities = capabilities.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
        const CAP_SYS_ADMIN: u64 = 1 << 21;
        if capabilities.is_none_or(|mask| mask & CAP_SYS_ADMIN == 0) {
            skip("root on Linux");
            return None;
        }
        let file = File::open(binary("record")).unwrap();
        match turn {
            Turn::Alone => file.lock().unwrap(),
            Turn::Shared => file.lock_shared().unwrap(),
        }
        let mut lab = Self::default();
        lab.turn = Some(file);
        Some(lab)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Copies a file of `fixtures/` here.
    pub fn take_fixture(&self, fixture: &str, name: &str) {
        fs::copy(repository().join("fixtures").join(fixture), self.path(name)).unwrap();
    }

    /// A command line, with `record` and `analyze` on its path.
    pub fn command(&self, line: &str) -> Command {
        let words = words(line);
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders = [binary(""), TOOLS.into()]
            .into_iter()
            .chain(std::env::split_paths(&path))
            .chain(["/usr/sbin".into()]);
        let is_local = words[0].starts_with("./");
        let mut command =
            Command::new(if is_local { self.path(&words[0]) } else { words[0].clone().into() });
        command.args(&words[1..]).current_dir(self.folder.path());
        command.env("PATH", std::env::join_paths(folders).unwrap()).env("NODE_PATH", NODE_MODULES);
        for inherited in ["DEBUGINFOD_URLS", "SUDO_UID", "SUDO_GID"] {
            command.env_remove(inherited);
        }
        command
    }

    pub fn run(&self, line: &str) -> Run {
        Run::of(&mut self.command(line))
    }

    pub fn shell(&self, script: &str) -> Run {
        Run::of(self.command("bash -eo pipefail -c").arg(script))
    }

    pub fn start(&self, line: &str) -> Background {
        Background::start(&mut self.command(line))
    }

    /// Starts a recorder, and waits until it records into `file`.
    pub fn start_recording(&self, line: &str, file: &str) -> Background {
        let mut recorder = self.start(line);
        wait_until("the recording begins", || self.path(file).exists() || !recorder.is_running());
        assert!(recorder.is_running(), "{:?}", recorder.finish());
        recorder
    }

    /// Builds `tests/workloads/NAME.c` as `NAME`, the way that distributions build.
    pub fn compile(&self, name: &str) {
        self.compile_as(name, name, "");
    }

    pub fn compile_as(&self, name: &str, output: &str, flags: &str) {
        let source = repository().join(format!("tests/workloads/{name}.c"));
        let line =
            format!("cc -O2 -fomit-frame-pointer -Wall -Werror -pthread -o {output} {flags}");
        Run::of(self.command(&line).arg(source)).ok();
    }

    /// Copies a file of `tests/` here, under its own name.
    pub fn take(&self, path: &str) {
        let source = repository().join("tests").join(path);
        fs::copy(&source, self.path(source.file_name().unwrap().to_str().unwrap())).unwrap();
    }

    /// For a test that needs another program. Unless that works, the test is skipped, or fails
    /// under CI.
    pub fn has(&self, tool: &str) -> bool {
        let works = self.shell(crate::tools::probe(tool)).code == Some(0);
        works || skip(&format!("a working {tool}, which tests/install-tools installs"))
    }

    /// Records a command into `offcpu.trace`.
    #[track_caller]
    pub fn record(&self, arguments: &str) -> Run {
        self.stolen_before.set(stolen_time());
        let busy_before = cpu_time(BUSY_FIELDS);
        let run = self.run(&format!("record {arguments}")).ok();
        self.busy_time.set(cpu_time(BUSY_FIELDS) - busy_before);
        run
    }

    /// Compares a time with the workload's own. In a virtual machine, the workload's clocks take
    /// time in which the host withheld the CPU for waiting, and the scheduler's records do not.
    #[track_caller]
    pub fn assert_time(&self, found: u64, truth: u64, percent: f64) {
        let stolen = stolen_time() - self.stolen_before.get();
        let allowance = (100.0 * stolen as f64 / truth as f64).min(MAX_STOLEN_PERCENT);
        assert_near(found, truth, percent + allowance);
    }

    /// Whatever debug files this machine has, they are not seen.
    pub fn analyze(&self, arguments: &str) -> Run {
        fs::create_dir_all(self.path("no-debug-files")).unwrap();
        self.run(&format!("analyze {arguments} --sysroot no-debug-files"))
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.analyze(&format!("{arguments} --format json")).ok().stdout)
            .unwrap()
    }

    /// The `info` of a trace that must be whole. Some kernels keep a few tasks' switches from their
    /// tracepoint. At high rates perf has no other record of those, and the wait of the thread that
    /// runs next is unknown.
    #[track_caller]
    pub fn info_without_loss(&self) -> Value {
        let info = self.json("info");
        let count = |name| {
            rows(&info["anomalies"], "name", name).first().map_or(0, |it| number(it, "count"))
        };
        let is_excused = info["capture"] == "perf"
            && count("stacks_thinned_ms") > 0
            && (1..=MAX_MISSING_SWITCH_INS).contains(&count("missing_switch_ins"));
        if is_excused {
            assert!(info["complete"] == true && info["lost_events"] == 0, "{info}");
        } else {
            self.analyze("info --strict").ok();
        }
        info
    }

    /// Plays a scene of a script in `tests/browser`, and returns what it saw.
    #[track_caller]
    pub fn browse(&self, line: &str) -> Value {
        let (script, scene) = line.split_once(' ').unwrap();
        let mut node = self.command("node");
        node.arg(repository().join("tests/browser").join(script)).args(words(scene));
        serde_json::from_str(&Run::of(&mut node).ok().stdout).unwrap()
    }

    #[track_caller]
    pub fn folded(&self, arguments: &str) -> Folded {
        Folded::parse(&self.analyze(&format!("folded {arguments}")).ok().stdout)
    }
}

fn stolen_time() -> u64 {
    cpu_time(&[8])
}

/// Summed over all CPUs, since boot.
fn cpu_time(fields: &[usize]) -> u64 {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let ticks = fields.iter().filter_map(|&field| stat.split_whitespace().nth(field));
    ticks.map(|ticks| ticks.parse::<u64>().unwrap() * 10 * MS).sum()
}

/// Returns false.
fn skip(need: &str) -> bool {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("CI").is_none(), "{test} needs {need}, and CI must not skip it");
    // Not `eprintln!`, which the test runner would hide.
    std::io::stderr().write_all(format!("SKIPPED {test}: it needs {need}\n").as_bytes()).unwrap();
    false
}
