//! The lists that a runtime can have.

type List = &'static [&'static str];

/// One runtime's part of the rules.
pub struct RuntimeRules {
    /// How its source files' names end or begin.
    pub files: List,
    /// Its functions are matched as this, the name, a colon and the file. Without one, by the name alone.
    pub prefix: &'static str,
    /// Parts of the paths of its libraries' files.
    pub library_folders: List,
    /// How the names of its libraries' functions begin.
    pub library_packages: List,
    /// Where its own threads wait for work.
    pub idle: List,
    /// Conditions that are built from locks.
    pub conditions: List,
    /// Locks that are built from futexes.
    pub locks: List,
    /// Locks that may be waited for in a poll.
    pub polled_locks: List,
    /// Sleeps that are built from futexes.
    pub sleeps: List,
    /// Among the waits for locks and conditions, those for the interpreter's one lock.
    pub global_lock: List,
    /// Among the same, those for a garbage collection.
    pub collections: List,
    /// Where its event loops wait.
    pub event_loops: List,
    /// Its scheduler of goroutines.
    pub goroutine_schedulers: List,
    /// Its scheduler of async tasks.
    pub async_schedulers: List,
    /// Why a task waits, by the names of [`TaskWait`](crate::TaskWait).
    pub task_waits: &'static [(&'static str, List)],
    /// A task that is in one of these is serving a request.
    pub handlers: List,
    /// Where a task reads from a connection that it cannot be linked to.
    pub stream_reads: List,
    /// Its own pool of threads.
    pub pool: Option<WorkerPool>,
}

/// Threads that a runtime hands work to, and that all of its users share.
pub struct WorkerPool {
    /// What users call it.
    pub name: &'static str,
    /// How its threads' names begin.
    pub thread_names: List,
    /// A thread that is in one of these is taken up with work that can fill the pool.
    pub work: List,
    /// How the functions between there and the work itself begin.
    pub plumbing: List,
    /// What to do when it is full.
    pub advice: &'static str,
}

impl RuntimeRules {
    pub(super) const NONE: Self = Self {
        files: &[],
        prefix: "",
        library_folders: &[],
        library_packages: &[],
        idle: &[],
        conditions: &[],
        locks: &[],
        polled_locks: &[],
        sleeps: &[],
        global_lock: &[],
        collections: &[],
        event_loops: &[],
        goroutine_schedulers: &[],
        async_schedulers: &[],
        task_waits: &[],
        handlers: &[],
        stream_reads: &[],
        pool: None,
    };
}
