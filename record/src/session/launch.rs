//! Starts the command and ends the recording when it exits.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use offtrace_format::{Pid, Text};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::capture::Window;
use crate::host::clock;
use crate::{Error, Options, Output};

/// The command, which may outlive the recording. Dropping this leaves it running.
#[derive(Debug)]
pub struct Launched {
    pid: Pid,
    status: Receiver<ExitStatus>,
}

impl Launched {
    /// Its process id.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Waits up to `patience` for it to exit. Its status is returned once.
    pub fn wait(&self, patience: Duration) -> Option<ExitStatus> {
        self.status.recv_timeout(patience).ok()
    }
}

/// A thread that waits to be the command's parent.
///
/// Dormant events on that thread pass to the command and to nothing else. The thread stays until
/// the command exits, because a child can ask to be killed when its parent thread ends.
pub struct Launcher {
    pub tid: offtrace_format::Tid,
    go: std::sync::mpsc::Sender<()>,
    started: Receiver<io::Result<Pid>>,
    status: Receiver<ExitStatus>,
    program: Text,
}

impl Launcher {
    /// `None` when there is no command. `descriptor_limit` is the one that the user had set.
    pub fn prepare(
        options: &Options,
        descriptor_limit: Rlimit,
        window: Arc<Window>,
    ) -> io::Result<Option<Self>> {
        let Some((program, arguments)) = options.command.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        command.args(arguments);
        if options.output == Output::Stdout {
            command.stdout(io::stderr());
        }
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, descriptor_limit)?)) };

        let (tell_tid, tid) = channel();
        let (go, told_to_go) = channel();
        let (tell_started, started) = channel();
        let (tell_status, status) = channel();
        std::thread::Builder::new().name("record-launch".into()).spawn(move || {
            tell_tid.send(rustix::thread::gettid().as_raw_pid().unsigned_abs()).ok()?;
            told_to_go.recv().ok()?;
            let mut child = command.spawn().map_err(|error| tell_started.send(Err(error))).ok()?;
            let _ = tell_started.send(Ok(Pid(child.id())));
            let status = child.wait();
            window.close_at(clock::now());
            tell_status.send(status.ok()?).ok()
        })?;
        let tid = offtrace_format::Tid(tid.recv().map_err(io::Error::other)?);
        Ok(Some(Self { tid, go, started, status, program: Text::new(program.as_bytes()) }))
    }

    /// Returns once the command has called exec.
    pub fn launch(self) -> Result<Launched, Error> {
        let _ = self.go.send(());
        match self.started.recv().unwrap_or_else(|gone| Err(io::Error::other(gone))) {
            Ok(pid) => Ok(Launched { pid, status: self.status }),
            Err(source) => Err(Error::Command { program: self.program, source }),
        }
    }
}
