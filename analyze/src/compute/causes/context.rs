//! What is known of each kind of wait, as plain tables that the workers of a scan share.

use rustc_hash::FxHashMap;

use crate::base::ids::{SignatureIx, ThreadIx};
use crate::compute::analysis::Analysis;
use crate::compute::why::graph::WakeGraph;
use crate::compute::why::step::Vocabulary;
use crate::ingest::slice::{Wait, WaitKind};
use crate::model::catalog::Catalog;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::{Poll, Role};

/// Of a kind of wait that has a blocked part.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub signature: SignatureIx,
    pub reason: ReasonIx,
    pub role: Role,
    pub poll: Option<Poll>,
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
            let role = classifier.role(kind.stack, kind.state);
            let poll = kind.stack.and_then(|stack| classifier.poll(stack, kind.state));
            (kind.bits(), Traits { signature, reason: analysis.reason(kind), role, poll })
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
