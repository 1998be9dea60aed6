//! Child processes, and what they printed.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

/// Only a hang takes this long.
const DEADLINE: Duration = Duration::from_secs(120);

/// Splits at spaces, except inside single quotes.
pub fn words(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    for (position, part) in line.split('\'').enumerate() {
        match position % 2 {
            0 => words.extend(part.split_whitespace().map(str::to_owned)),
            _ => words.push(part.to_owned()),
        }
    }
    words
}

#[derive(Debug)]
pub struct Run {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{command:?}: {error}; .ci/run installs it"));
        Self::new(format!("{command:?}"), &output)
    }

    fn new(command: String, output: &Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            command,
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.command, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, phrase: &str) -> Self {
        assert!(
            self.stderr.contains(phrase),
            "{} does not say {phrase:?}:\n{}",
            self.command,
            self.stderr
        );
        self
    }

    /// It failed with one clear line, and no result.
    #[track_caller]
    pub fn refuses(self, code: i32, phrase: &str) -> Self {
        assert_eq!(
            (self.stderr.lines().count(), &*self.stdout),
            (1, ""),
            "{}\n{}",
            self.command,
            self.stderr
        );
        self.exits(code).says(phrase)
    }

    /// Standard output on one line, since where a sentence wraps depends on its figures.
    pub fn prose(&self) -> String {
        Vec::from_iter(self.stdout.split_whitespace()).join(" ")
    }

    /// A figure that a workload measured itself.
    #[track_caller]
    pub fn truth(&self, name: &str) -> u64 {
        let value = self.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value
            .and_then(|value| value.parse().ok())
            .unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }
}

/// A child that is killed, by its own pid, when the test ends.
pub struct Background {
    command: String,
    child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: File,
}

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let stderr = tempfile::tempfile().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.try_clone().unwrap());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Self { command: format!("{command:?}"), child, stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the workload's `ready` line, and returns the pid in it.
    pub fn ready(&mut self) -> u32 {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        let pid = line.trim().strip_prefix("ready ").and_then(|pid| pid.parse().ok());
        pid.unwrap_or_else(|| {
            panic!("{} printed {line:?}\n{}", self.command.clone(), self.stderr())
        })
    }

    pub fn send_line(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn stdout(&mut self) -> &mut impl Read {
        &mut self.stdout
    }

    pub fn signal(&self, name: &str) {
        Run::of(Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.pid())])).ok();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Closes its input, and waits for it.
    pub fn finish(mut self) -> Run {
        drop(self.child.stdin.take());
        let mut stdout = Vec::new();
        self.stdout.read_to_end(&mut stdout).unwrap();
        let output =
            Output { status: self.child.wait().unwrap(), stdout, stderr: self.stderr().into() };
        Run::new(self.command.clone(), &output)
    }

    fn stderr(&mut self) -> String {
        let mut bytes = Vec::new();
        self.stderr.rewind().unwrap();
        self.stderr.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
