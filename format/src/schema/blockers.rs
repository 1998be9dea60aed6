//! Who could end a wait, by the state of things, and the signals that stop or end a process.

use bincode::{Decode, Encode};

use super::{Nanos, Pid, Text, Tid};

/// What a blocked thread needs of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Relation(pub u8);

impl Relation {
    /// Nothing that `/proc` tells.
    pub const NONE: Self = Self(0);
    /// A child process must end.
    pub const CHILD: Self = Self(1);
    /// A thread must end.
    pub const JOIN: Self = Self(2);
    /// Those with a pipe's write end must write, or all close it.
    pub const PIPE_DATA: Self = Self(3);
    /// Those with a full pipe's read end must read.
    pub const PIPE_ROOM: Self = Self(4);
    /// Somebody must open a FIFO for writing.
    pub const FIFO_WRITER: Self = Self(5);
    /// Somebody must open a FIFO for reading.
    pub const FIFO_READER: Self = Self(6);
    /// The other end of a Unix socket must send.
    pub const SOCKET_DATA: Self = Self(7);
    /// The other end of a Unix socket must receive.
    pub const SOCKET_ROOM: Self = Self(8);
    /// A file lock must be released.
    pub const FILE_LOCK: Self = Self(9);
    /// A glibc mutex or read-write lock must be released.
    pub const MUTEX: Self = Self(10);
    /// A Java object's monitor must be left.
    pub const JAVA_MONITOR: Self = Self(11);
    /// A lock of `java.util.concurrent` must be released.
    pub const JAVA_LOCK: Self = Self(12);
    /// The debugger that has stopped the thread must let it go on.
    pub const TRACER: Self = Self(13);
    /// PostgreSQL's sessions that hold a lock, or are ahead in its queue, must be done with it.
    pub const DATABASE_LOCK: Self = Self(14);
    /// The other end of a TCP connection must read, and so open its window.
    pub const TCP_WINDOW: Self = Self(15);
    /// A lock of a language's runtime must be released, such as a Ruby `Mutex`.
    pub const RUNTIME_LOCK: Self = Self(16);

    /// Its name in JSON and in dumps.
    pub fn name(self) -> &'static str {
        #[rustfmt::skip]
        const NAMES: [&str; 17] = [
            "none", "child", "join", "pipe-data", "pipe-room", "fifo-writer", "fifo-reader", "socket-data",
            "socket-room", "file-lock", "mutex", "java-monitor", "java-lock", "tracer", "database-lock", "tcp-window",
            "runtime-lock",
        ];
        NAMES.get(usize::from(self.0)).unwrap_or(&"unknown")
    }

    /// The parties hold something that the thread wants.
    pub fn is_lock(self) -> bool {
        matches!(
            self,
            Self::FILE_LOCK
                | Self::MUTEX
                | Self::JAVA_MONITOR
                | Self::JAVA_LOCK
                | Self::RUNTIME_LOCK
                | Self::DATABASE_LOCK
        )
    }
}

/// See [`EventKind::Blockers`](super::EventKind::Blockers). A segment's opening repeats the last
/// one of an open wait.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Blockers {
    /// When the reading began. It is true only of that moment.
    pub since: Nanos,
    /// What the thread needs.
    pub relation: Relation,
    /// A path, a name such as `pipe:[4021]`, or the class of a Java lock. It may be empty.
    pub object: Text,
    /// Those who could do that. There may be none.
    pub parties: Vec<Party>,
    /// Nothing else ends the wait, such as a timeout or another descriptor.
    pub is_exclusive: bool,
    /// The search was not given up, and the list is not cut short.
    pub is_complete: bool,
    /// Only for a thread that is not recorded.
    pub sighting: Option<Sighting>,
}

/// A process or a thread that could end a wait.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Party {
    /// The thread, or the leader of the process. It is 0 where that is not known.
    pub tid: Tid,
    /// Its process.
    pub pid: Pid,
    /// Any thread of the process could do it.
    pub is_process: bool,
    /// It has inherited the descriptor from a process that has ended since.
    pub is_heir: bool,
    /// A lock names it as its owner, but the waiter's process has no such thread.
    pub is_gone: bool,
    /// The process's command line, masked like any other. It may be empty.
    pub title: Text,
}

/// What `/proc` showed of a thread that is not recorded.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Sighting {
    /// Its state, as the letter that `ps` shows.
    pub state: u8,
    /// The kernel function that it sleeps in. It may be empty.
    pub function: Text,
    /// Earlier readings show that it has not run since then.
    pub asleep_since: Nanos,
    /// How many threads its process has.
    pub thread_count: u32,
}

/// See [`EventKind::Signal`](super::EventKind::Signal).
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Signal {
    /// As x86-64 and aarch64 number it.
    pub number: u8,
    /// Who sent it.
    pub sender: Sender,
}

/// Who sent a signal.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Sender {
    /// The kernel, as for a fault, a limit or a key on the terminal.
    Kernel,
    /// The kernel's out-of-memory killer.
    OomKiller,
    /// A process. Its pid is 0 if it is outside the recorder's PID namespace.
    Process {
        /// Its id.
        pid: Pid,
        /// The name of its thread.
        comm: Text,
        /// Its parent and that one's name, if that could still be read.
        parent: Option<(Pid, Text)>,
    },
}

impl Signal {
    /// `SIGKILL`.
    pub const KILL: u8 = 9;
    /// `SIGCONT`.
    pub const CONTINUE: u8 = 18;

    /// It is `SIGSTOP` or one of the terminal's three.
    pub fn stops(&self) -> bool {
        (19..=22).contains(&self.number)
    }

    /// Such as `SIGKILL`, or `signal 40`.
    pub fn name(number: u8) -> String {
        #[rustfmt::skip]
        const NAMES: [&str; 31] = [
            "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE",
            "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ",
            "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
        ];
        let name = usize::from(number).checked_sub(1).and_then(|at| NAMES.get(at));
        name.map_or(format!("signal {number}"), |name| format!("SIG{name}"))
    }
}
