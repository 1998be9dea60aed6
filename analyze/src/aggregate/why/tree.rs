//! The chains of wakers, merged where they look alike.

use std::rc::Rc;

use indexmap::IndexSet;
use offtrace_format::{State, Text};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::Analysis;
use crate::classify::ReasonIx;
use crate::index::StackIx;

const MAX_NODES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameIx(u32);
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeIx(u32);
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeIx(u32);

/// A blocked wait, as a reader tells it from others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub reason: ReasonIx,
    pub frames: Vec<Rc<str>>,
}

impl Shape {
    pub fn new(analysis: &Analysis, stack: Option<StackIx>, state: State) -> Self {
        let frames = stack.map(|stack| analysis.classifier.telling_frames(&analysis.stacks, stack));
        Self {
            reason: analysis.reason(stack, state),
            frames: frames.unwrap_or_else(|| vec!["[no stack]".into()]),
        }
    }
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
    /// The waker was not recorded. This is its name.
    Outside(NameIx),
    StillWaiting,
    NoWakeup,
    NotStarted,
    Lost,
    NotFollowed,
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
            Self::NoWakeup => "no wake-up recorded",
            Self::NotStarted => "not started yet",
            Self::Lost => "lost",
            Self::NotFollowed => "not followed further",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Step {
    /// A thread of this name was blocked.
    Blocked(NameIx, ShapeIx),
    /// A thread of this name was not blocked.
    Busy(NameIx, Head),
    /// The blocked wait above has no waker to follow.
    End(Head),
}

#[derive(Default)]
pub struct Tree {
    nodes: IndexSet<(Option<NodeIx>, Step), FxBuildHasher>,
    names: IndexSet<Text, FxBuildHasher>,
    shapes: IndexSet<Shape, FxBuildHasher>,
    shape_of: FxHashMap<(Option<StackIx>, State), ShapeIx>,
}

impl Tree {
    pub fn is_full(&self) -> bool {
        self.nodes.len() >= MAX_NODES
    }

    /// A hop that its chain has made already is folded into the first one, as in a lock's queue.
    pub fn child(&mut self, parent: Option<NodeIx>, step: Step) -> NodeIx {
        let repeated = || self.ancestors(parent?).find(|&node| self.step(node) == step);
        match matches!(step, Step::Blocked(..)).then(repeated).flatten() {
            Some(node) => node,
            None => NodeIx(self.nodes.insert_full((parent, step)).0 as u32),
        }
    }

    /// From the node itself up to its root.
    pub fn ancestors(&self, node: NodeIx) -> impl Iterator<Item = NodeIx> {
        std::iter::successors(Some(node), |node| self.nodes[node.0 as usize].0)
    }

    pub fn step(&self, node: NodeIx) -> Step {
        self.nodes[node.0 as usize].1
    }

    pub fn name(&self, name: NameIx) -> &Text {
        &self.names[name.0 as usize]
    }

    pub fn add_name(&mut self, name: &Text) -> NameIx {
        let known = self.names.get_index_of(name);
        NameIx(known.unwrap_or_else(|| self.names.insert_full(name.clone()).0) as u32)
    }

    pub fn shape(&self, shape: ShapeIx) -> &Shape {
        &self.shapes[shape.0 as usize]
    }

    pub fn add_shape(
        &mut self,
        analysis: &Analysis,
        stack: Option<StackIx>,
        state: State,
    ) -> ShapeIx {
        *self.shape_of.entry((stack, state)).or_insert_with(|| {
            ShapeIx(self.shapes.insert_full(Shape::new(analysis, stack, state)).0 as u32)
        })
    }
}
