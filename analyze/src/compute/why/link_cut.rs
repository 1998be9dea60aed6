//! A [`Forest`] in which every operation takes logarithmic time, even in a convoy of thousands.
//!
//! It is a link-cut tree (Sleator and Tarjan): each path is a splay tree, ordered from the root
//! downwards.

use super::forest::{Forest, Load};

/// A node of its own, so that reading through it needs no test. Its sum stays zero.
const NONE: usize = 0;
const ABOVE: usize = 0;
const BELOW: usize = 1;

#[derive(Clone, Copy, Default)]
struct Node {
    /// In its splay tree. For the top of one, the node that the whole path hangs from.
    parent: u32,
    children: [u32; 2],
    /// Of its splay subtree, with all paths that hang from that.
    sum: Load,
}

pub struct LinkCutForest(Vec<Node>);

impl Default for LinkCutForest {
    fn default() -> Self {
        Self(vec![Node::default()])
    }
}

impl Forest for LinkCutForest {
    fn add_node(&mut self) -> usize {
        self.0.push(Node::default());
        self.0.len() - 1
    }

    #[inline]
    fn link(&mut self, child: usize, parent: usize, own: Load) -> Option<usize> {
        self.expose(parent);
        let root = Some(self.highest(parent)).filter(|&root| root != child)?;
        self.splay(child);
        let added = self.0[child].sum + own;
        (self.0[child].parent, self.0[child].sum) = (parent as u32, added);
        self.0[parent].sum = self.0[parent].sum + added;
        self.splay(root);
        Some(root)
    }

    #[inline]
    fn cut(&mut self, child: usize, own: Load) -> (usize, Load) {
        self.expose(child);
        let above = std::mem::take(&mut self.0[child].children[ABOVE]) as usize;
        self.0[above].parent = NONE as u32;
        self.0[child].sum = self.0[child].sum - self.0[above].sum - own;
        let root = self.highest(above);
        self.splay(root);
        (root, self.0[child].sum)
    }

    fn is_too_slow(&self) -> bool {
        false
    }
}

impl LinkCutForest {
    /// Makes the path from the root to `node` one splay tree, with `node` on top.
    #[inline]
    fn expose(&mut self, node: usize) {
        let (mut top, mut below) = (node, NONE);
        while top != NONE {
            self.splay(top);
            // A sum holds what hangs from a path as well as the path, so no sum changes.
            self.0[top].children[BELOW] = below as u32;
            (top, below) = (self.0[top].parent as usize, top);
        }
        self.splay(node);
    }

    #[inline]
    fn highest(&self, mut node: usize) -> usize {
        while self.0[node].children[ABOVE] != NONE as u32 {
            node = self.0[node].children[ABOVE] as usize;
        }
        node
    }

    /// Which child of its parent it is. `None` at the top of a splay tree.
    #[inline]
    fn side(&self, node: usize) -> Option<usize> {
        self.0[self.0[node].parent as usize].children.iter().position(|&child| child == node as u32)
    }

    #[inline]
    fn splay(&mut self, node: usize) {
        while let Some(side) = self.side(node) {
            let parent = self.0[node].parent as usize;
            match self.side(parent) {
                None => return self.rotate(node, side),
                Some(above) if above == side => {
                    self.rotate(parent, side);
                    self.rotate(node, side);
                }
                Some(above) => {
                    self.rotate(node, side);
                    self.rotate(node, above);
                }
            }
        }
    }

    #[inline]
    fn rotate(&mut self, node: usize, side: usize) {
        let parent = self.0[node].parent as usize;
        let (grandparent, inner) = (self.0[parent].parent, self.0[node].children[1 - side]);
        if let Some(side) = self.side(parent) {
            self.0[grandparent as usize].children[side] = node as u32;
        }
        let total = self.0[parent].sum;
        self.0[parent].sum = total - self.0[node].sum + self.0[inner as usize].sum;
        (self.0[parent].parent, self.0[parent].children[side]) = (node as u32, inner);
        (self.0[node].parent, self.0[node].children[1 - side]) = (grandparent, parent as u32);
        (self.0[node].sum, self.0[inner as usize].parent) = (total, parent as u32);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compute::why::forest::PlainForest;

    #[test]
    fn it_agrees_with_plain_parent_pointers() {
        const NODES: usize = 40;
        let (mut forest, mut plain) = (LinkCutForest::default(), PlainForest::default());
        (0..NODES).for_each(|_| assert_eq!(forest.add_node(), plain.add_node()));
        let (mut random, mut is_linked) = (fastrand::Rng::with_seed(1), [false; NODES + 1]);
        for _ in 0..20_000 {
            let (node, other) = (random.usize(1..=NODES), random.usize(1..=NODES));
            let own = Load([1, node as u32]);
            if !is_linked[node] {
                let root = plain.link(node, other, own);
                assert_eq!(forest.link(node, other, own), root);
                is_linked[node] = root.is_some();
            } else if random.u8(..4) == 0 {
                assert_eq!(forest.cut(node, own), plain.cut(node, own));
                is_linked[node] = false;
            }
        }
    }
}
