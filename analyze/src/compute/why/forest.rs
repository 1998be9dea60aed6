//! Trees whose edges come and go, and which know each node's root and each subtree's load.

use std::ops::{Add, Sub};

/// A plain forest may climb this many edges for each operation, and so many more in all.
const STEPS_PER_OPERATION: i64 = 24;
const SPARE_STEPS: i64 = 1 << 16;

/// How many blocked waits of each of a few groups point into a subtree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load(pub [u32; 2]);

impl Add for Load {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|group| self.0[group].wrapping_add(other.0[group])))
    }
}

impl Sub for Load {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|group| self.0[group].wrapping_sub(other.0[group])))
    }
}

pub trait Forest: Default {
    /// Nodes are numbered from 1.
    fn add_node(&mut self) -> usize;

    /// Hangs the root `child` from `parent`, with `own` more load. Returns the new root, or `None`
    /// and does nothing if that would close a cycle.
    fn link(&mut self, child: usize, parent: usize, own: Load) -> Option<usize>;

    /// Undoes a link. Returns the former root, and the load of what hangs from `child`.
    fn cut(&mut self, child: usize, own: Load) -> (usize, Load);

    fn is_too_slow(&self) -> bool;
}

/// Climbs to the root in each operation, which is quickest while the chains are short.
pub struct PlainForest {
    /// Each node's parent or 0, and the load of its subtree.
    nodes: Vec<(usize, Load)>,
    steps_left: i64,
}

impl Default for PlainForest {
    fn default() -> Self {
        Self { nodes: vec![Default::default()], steps_left: SPARE_STEPS }
    }
}

impl PlainForest {
    /// Adds to the loads from `node` up, and returns the root.
    #[inline]
    fn climb(&mut self, mut node: usize, load: Load) -> usize {
        self.steps_left += STEPS_PER_OPERATION;
        loop {
            let (parent, sum) = &mut self.nodes[node];
            *sum = *sum + load;
            if *parent == 0 {
                return node;
            }
            (node, self.steps_left) = (*parent, self.steps_left - 1);
        }
    }
}

impl Forest for PlainForest {
    fn add_node(&mut self) -> usize {
        self.nodes.push(Default::default());
        self.nodes.len() - 1
    }

    #[inline]
    fn link(&mut self, child: usize, parent: usize, own: Load) -> Option<usize> {
        let added = self.nodes[child].1 + own;
        let root = self.climb(parent, added);
        if root == child {
            self.climb(parent, Load::default() - added);
            return None;
        }
        self.nodes[child] = (parent, added);
        Some(root)
    }

    #[inline]
    fn cut(&mut self, child: usize, own: Load) -> (usize, Load) {
        let (parent, load) = self.nodes[child];
        self.nodes[child] = (0, load - own);
        (self.climb(parent, Load::default() - load), load - own)
    }

    #[inline]
    fn is_too_slow(&self) -> bool {
        self.steps_left < 0
    }
}
