//! What a runtime has to tell, and how it is found in a process.

use offtrace_format::{Nanos, Relation, Text};

use super::memory::Memory;
use crate::base::raw::InnerTid;
use crate::base::runtime_stack::{CompiledFrame, RuntimeStack, WaitingTasks};

pub const MAX_THREADS: usize = 1 << 14;

/// A runtime in one process. Its memory changes under every reading and may be corrupt, so each
/// loop has a bound, and a name is taken only from an object of the right type.
pub trait Runtime: Send {
    fn description() -> Description
    where
        Self: Sized;

    /// Reads the layout of this version.
    fn open(loaded: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable>
    where
        Self: Sized;

    /// Each with the address of the runtime's record of it.
    fn threads(&self, _memory: &Memory) -> Vec<(InnerTid, u64)> {
        Vec::new()
    }

    /// Whether the record is still that thread's.
    fn is_thread(&self, _memory: &Memory, _thread: u64, _tid: InnerTid) -> bool {
        false
    }

    fn stack(&self, _memory: &Memory, _thread: u64) -> RuntimeStack {
        RuntimeStack::default()
    }

    fn awaited(&self, _memory: &Memory, _thread: u64) -> Option<AwaitedObject> {
        None
    }

    /// Names the frames of generated code in a copy of a stack. The innermost is first.
    fn stack_from(&self, _memory: &Memory, _frames: &[CompiledFrame]) -> Option<RuntimeStack> {
        None
    }

    /// `None` where the process has none.
    fn tasks(&mut self, _memory: &Memory, _now: Nanos) -> Option<Vec<WaitingTasks>> {
        None
    }
}

pub struct Description {
    /// The symbols and ELF sections that lead to its state. A binary that has the first is this
    /// runtime. A name that ends in `*` stands for all that begin so.
    pub symbols: &'static [&'static str],
    pub frames: Frames,
    /// What its tasks go by in a trace, if it has any.
    pub tasks: Option<&'static str>,
}

/// Where the functions of a thread are to be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frames {
    /// They are machine code like any other.
    Native,
    /// An interpreter keeps them in its own memory, so they must be read while they last.
    Interpreted,
    /// On the thread's stack, where only the runtime can walk them.
    Anchored,
    /// On the thread's stack, with frame pointers.
    Linked,
}

/// Why a runtime's layout is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    UnknownVersion,
    /// It is still starting, or has ended.
    NotNow,
}

/// A lock or a thread that the runtime knows a thread to be waiting for.
pub struct AwaitedObject {
    pub relation: Relation,
    pub owner: Option<InnerTid>,
    pub class: Text,
}

type Opened = Result<Box<dyn Runtime>, Unreadable>;

pub struct Language {
    pub description: Description,
    open: fn(&LoadedRuntime, &Memory) -> Opened,
}

impl Language {
    pub fn of<R: Runtime + 'static>() -> Self {
        Self {
            description: R::description(),
            open: |loaded, memory| Ok(Box::new(R::open(loaded, memory)?)),
        }
    }

    pub fn wants(&self, symbol: &[u8]) -> bool {
        self.description.symbols.iter().any(|wanted| match wanted.strip_suffix('*') {
            Some(start) => symbol.starts_with(start.as_bytes()),
            None => symbol == wanted.as_bytes(),
        })
    }
}

/// A runtime in a binary, or in a process.
#[derive(Clone)]
pub struct LoadedRuntime {
    pub language: &'static Language,
    /// The recorder's number of the binary.
    pub binary: u64,
    /// Those of the language's symbols that it has, with their addresses.
    pub symbols: Vec<(Box<str>, u64)>,
}

impl LoadedRuntime {
    pub fn frames(&self) -> Frames {
        self.language.description.frames
    }

    pub fn address(&self, symbol: &str) -> Option<u64> {
        self.symbols.iter().find(|(name, _)| **name == *symbol).map(|&(_, address)| address)
    }

    /// The same in a process that has loaded it `bias` above its own addresses.
    pub fn loaded_at(&self, bias: u64) -> Self {
        let moved =
            self.symbols.iter().map(|(name, address)| (name.clone(), address.wrapping_add(bias)));
        Self { symbols: moved.collect(), ..*self }
    }

    pub fn open(&self, memory: &Memory) -> Opened {
        (self.language.open)(self, memory)
    }
}

/// All that one process has.
#[derive(Clone, Default)]
pub struct ProcessRuntimes(pub Vec<LoadedRuntime>);

impl ProcessRuntimes {
    pub fn has(&self, frames: Frames) -> bool {
        self.0.iter().any(|runtime| runtime.frames() == frames)
    }

    /// Some of its threads' functions have to be read from it.
    pub fn has_frames(&self) -> bool {
        self.0.iter().any(|runtime| runtime.frames() != Frames::Native)
    }

    pub fn has_tasks(&self) -> bool {
        self.0.iter().any(|runtime| runtime.language.description.tasks.is_some())
    }

    /// The same with one more, or `None` if it has that one. A language is there once.
    pub fn with(&self, new: LoadedRuntime) -> Option<Self> {
        let others = self.0.iter().filter(|known| !std::ptr::eq(known.language, new.language));
        let is_known = self.0.iter().any(|known| known.symbols == new.symbols);
        (!is_known).then(|| Self(others.cloned().chain([new.clone()]).collect()))
    }
}

/// The id of the thread behind a `pthread_t`, where glibc and where musl keep it. Runtimes' own
/// copies of it can be stale after a fork.
pub fn pthread_tids(memory: &Memory, pthread: Option<u64>) -> impl Iterator<Item = InnerTid> {
    const OFFSETS: [u64; 2] = if cfg!(target_arch = "aarch64") { [208, 32] } else { [720, 48] };
    OFFSETS.into_iter().filter_map(move |offset| memory.u32(pthread?, offset).map(InnerTid))
}
