//! What is known of each kind of wait, as plain tables that the workers of a scan share.

use offtrace_reasons::WaitTraits;
use rustc_hash::FxHashMap;

use super::wakeups::WakeGraph;
use crate::base::ids::{SignatureIx, ThreadIx};
use crate::compute::common::analysis::Analysis;
use crate::compute::why::step::Vocabulary;
use crate::ingest::slice::{Wait, WaitKind};
use crate::model::catalog::Catalog;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::{Poll, Purpose, Role};

/// Of a kind of wait that has a blocked part.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub signature: SignatureIx,
    pub reason: ReasonIx,
    pub role: Role,
    pub poll: Option<Poll>,
    /// It is that of a runtime which parks tasks of its own.
    pub hides_tasks: bool,
    /// Its thread has no job in hand: it is idle, or polls for an event loop or a scheduler.
    pub is_for_work: bool,
}

pub struct Context<'a> {
    pub catalog: &'a Catalog,
    pub graph: WakeGraph<'a>,
    /// By the bits of the kind.
    traits: FxHashMap<u64, Traits>,
}

impl<'a> Context<'a> {
    pub fn new(analysis: &Analysis<'a>, vocabulary: &'a Vocabulary) -> Self {
        let classifier = &analysis.classifier;
        let traits = |(&kind, &signature): (&WaitKind, &SignatureIx)| {
            let WaitTraits { reason, role, poll, purpose } =
                classifier.traits(kind.stack, kind.state);
            let hides_tasks =
                kind.stack.is_some_and(|stack| classifier.hides_tasks(stack).is_some());
            let is_for_work = purpose == Purpose::Work;
            (kind.bits(), Traits { signature, reason, role, poll, hides_tasks, is_for_work })
        };
        Self {
            catalog: analysis.catalog,
            graph: WakeGraph::new(analysis, vocabulary),
            traits: vocabulary.kinds.iter().map(traits).collect(),
        }
    }

    /// `None` for a kind that has no blocked part in the window.
    #[inline]
    pub fn traits(&self, kind: WaitKind) -> Option<&Traits> {
        self.traits.get(&kind.bits())
    }

    pub fn is_lock(&self, kind: WaitKind) -> bool {
        self.traits(kind).is_some_and(|traits| traits.role == Role::Exclusion)
    }

    #[inline]
    pub fn is_in_one_process(&self, wait: &Wait, other: ThreadIx) -> bool {
        self.catalog.threads[wait.thread].process == self.catalog.threads[other].process
    }
}
