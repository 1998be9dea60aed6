//! Starts the command and ends the recording when it exits.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use offtrace_format::{Pid, Text};
use rustix::process::{Gid, Resource, Rlimit, Uid, setrlimit};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::base::host::account::{Account, Login};
use crate::base::host::{clock, proc};
use crate::source::Window;
use crate::{Control, Error, Options, Output};

/// The command, which may outlive the recording. Dropping this leaves it running.
#[derive(Debug)]
pub struct Launched {
    pid: Pid,
    status: Receiver<ExitStatus>,
    /// Set before its exit ends the recording.
    ended: Arc<OnceLock<ExitStatus>>,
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

    /// How it has ended, if it has.
    pub(super) fn exit_status(&self) -> Option<offtrace_format::ExitStatus> {
        let status = self.ended.get()?;
        let killed =
            status.signal().map(|signal| offtrace_format::ExitStatus::Signal(signal as u8));
        killed.or(status.code().map(|code| offtrace_format::ExitStatus::Code(code as u8)))
    }
}

/// A thread that waits to be the command's parent.
///
/// The capture knows the command as this thread's only child. The thread stays until the command
/// exits, because a child can ask to be killed when its parent thread ends.
pub struct Launcher {
    pub tid: offtrace_format::Tid,
    go: std::sync::mpsc::Sender<()>,
    started: Receiver<io::Result<Pid>>,
    status: Receiver<ExitStatus>,
    ended: Arc<OnceLock<ExitStatus>>,
    program: Text,
}

impl Launcher {
    /// `None` when there is no command. `descriptor_limit` is the one that the user had set.
    pub fn prepare(
        options: &Options,
        account: Option<Account>,
        descriptor_limit: Rlimit,
        window: Arc<Window>,
        control: Control,
    ) -> io::Result<Option<Self>> {
        let Some((program, arguments)) = options.command.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        command.args(arguments);
        if options.output == Output::Stdout {
            command.stdout(io::stderr());
        }
        if options.jit {
            command.envs(super::jit::environment());
        }
        match account.as_ref().map(|account| &account.login) {
            Some(Some(Login { name, home })) => {
                command.envs([("USER", name), ("LOGNAME", name), ("HOME", home)])
            }
            // The recorder's own would send the command to root's files.
            Some(None) => command.env_remove("USER").env_remove("LOGNAME").env_remove("HOME"),
            None => &mut command,
        };
        let identity = account.map(|Account { uid, gid, groups, .. }| {
            (
                Uid::from_raw(uid),
                Gid::from_raw(gid),
                groups.into_iter().map(Gid::from_raw).collect::<Vec<_>>(),
            )
        });
        let prepare = move || {
            // A Ctrl-C from here on ends the child, and one before it has set the flag.
            stop_catching(libc::SIGINT);
            if control.is_stopped() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            setrlimit(Resource::Nofile, descriptor_limit)?;
            // After a fork, this thread is the whole process.
            if let Some((uid, gid, groups)) = &identity {
                set_thread_groups(groups)?;
                set_thread_res_gid(*gid, *gid, *gid)?;
                set_thread_res_uid(*uid, *uid, *uid)?;
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor takes a lock.
        unsafe { command.pre_exec(prepare) };

        let (tell_tid, tid) = channel();
        let (go, told_to_go) = channel();
        let (tell_started, started) = channel();
        let (tell_status, status) = channel();
        let ended = Arc::new(OnceLock::new());
        let note_end = ended.clone();
        std::thread::Builder::new().name("record-launch".into()).spawn(move || {
            tell_tid.send(proc::own_tid()).ok()?;
            told_to_go.recv().ok()?;
            let mut child = command.spawn().map_err(|error| tell_started.send(Err(error))).ok()?;
            let _ = tell_started.send(Ok(Pid(child.id())));
            let status = child.wait().map(|status| *note_end.get_or_init(|| status));
            window.close_at(clock::now());
            tell_status.send(status.ok()?).ok()
        })?;
        let tid = tid.recv().map_err(io::Error::other)?;
        Ok(Some(Self { tid, go, started, status, ended, program: Text::new(program.as_bytes()) }))
    }

    /// Returns once the command has called exec.
    pub fn launch(self) -> Result<Launched, Error> {
        let _ = self.go.send(());
        match self.started.recv().unwrap_or_else(|gone| Err(io::Error::other(gone))) {
            Ok(pid) => Ok(Launched { pid, status: self.status, ended: self.ended }),
            Err(source) => Err(Error::Command { program: self.program, source }),
        }
    }
}

/// What the exec would do to the signal's handler, a moment sooner.
fn stop_catching(signal: i32) {
    // SAFETY: neither disposition runs any code, and `signal` may be called after a fork.
    unsafe {
        if libc::signal(signal, libc::SIG_DFL) == libc::SIG_IGN {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
}
