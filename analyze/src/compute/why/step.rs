//! The links of a chain, in terms that merge the threads and stacks that look alike.

use std::rc::Rc;

use indexmap::IndexSet;
use offtrace_format::Text;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::ids::{List, NameIx, OutsiderIx, Position, SignatureIx, ThreadIx};
use crate::compute::common::activity::NO_STACK;
use crate::compute::common::analysis::Analysis;
use crate::ingest::slice::{Cause, WaitKind};
use crate::stacks::classify::reasons::ReasonIx;

/// A blocked wait, as a reader tells it from others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub reason: ReasonIx,
    pub frames: Vec<Rc<str>>,
}

/// Where a chain ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Head {
    OnCpu,
    RunQueue,
    Disk,
    Memory,
    Timer,
    Network,
    Interrupt,
    /// The waker was not recorded. This is its name, if it is known.
    Outside(Option<NameIx>),
    StillWaiting,
    /// Each waits for the next, and none of those waits ends.
    Cycle,
    NoWakeup,
    NotStarted,
    Lost,
}

impl Head {
    pub fn name(self) -> &'static str {
        match self {
            Self::OnCpu => "on CPU",
            Self::RunQueue => "waiting for a CPU",
            Self::Disk => "disk",
            Self::Memory => "memory",
            Self::Timer => "timer",
            Self::Network => "network",
            Self::Interrupt => "interrupt",
            Self::Outside(_) => "outside the recording",
            Self::StillWaiting => "not woken by the end",
            Self::Cycle => "waiting for each other",
            Self::NoWakeup => "no wake-up recorded",
            Self::NotStarted => "not started yet",
            Self::Lost => "lost",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// A thread of this name was blocked.
    Blocked(NameIx, SignatureIx),
    /// A thread of this name was not blocked.
    Busy(NameIx, Head),
    /// The blocked wait above has no waker to follow.
    End(Head),
}

/// The names and signatures that steps refer to.
pub struct Vocabulary<'a> {
    names: IndexSet<&'a Text, FxBuildHasher>,
    signatures: IndexSet<Signature, FxBuildHasher>,
    pub threads: List<ThreadIx, NameIx>,
    pub outsiders: List<OutsiderIx, Option<NameIx>>,
    /// Of the kinds that have a blocked part.
    pub kinds: FxHashMap<WaitKind, SignatureIx>,
}

impl<'a> Vocabulary<'a> {
    pub fn new(analysis: &Analysis<'a>) -> Self {
        let (mut names, mut signatures) = (IndexSet::default(), IndexSet::default());
        let mut name = |text: &'a Text| NameIx::new(names.insert_full(text).0);
        let threads = analysis.catalog.threads.values().map(|thread| name(&thread.comm)).collect();
        let outsiders = analysis.catalog.outsiders().map(|outsider| &outsider.comm);
        let outsiders =
            outsiders.map(|comm| (!comm.as_bytes().is_empty()).then(|| name(comm))).collect();
        let signature = |&kind: &WaitKind| {
            let frames = kind.stack.map(|stack| analysis.classifier.key_frames(stack));
            let frames = frames.unwrap_or_else(|| vec![NO_STACK.into()]);
            let signature = Signature { reason: analysis.reason(kind), frames };
            (kind, SignatureIx::new(signatures.insert_full(signature).0))
        };
        let blocking = analysis.model.totals.kinds.iter().filter(|kind| kind.cause == Cause::Slept);
        let kinds = blocking.map(signature).collect();
        Self { names, signatures, threads, outsiders, kinds }
    }

    pub fn name(&self, name: NameIx) -> &'a Text {
        self.names[name.get()]
    }

    pub fn signature(&self, signature: SignatureIx) -> &Signature {
        &self.signatures[signature.get()]
    }
}
