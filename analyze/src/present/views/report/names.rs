//! The texts and stacks of a page, each stored once. What is asked for first gets the room.

use indexmap::IndexSet;
use offtrace_format::printable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde_json::{Value, json};

use crate::base::words::{frame, shortened};
use crate::compute::profiles::flame::MERGED;
use crate::compute::profiles::lines::Side;
use crate::present::render::flamegraph::colour;
use crate::stacks::symbolize::labels::Label;

const MAX_TEXT_BYTES: usize = 500_000;
const MAX_FRAME_BYTES: usize = 900_000;
const MAX_NODES: usize = 40_000;
const MAX_TEXT_CHARACTERS: usize = 400;
const MAX_FRAME_CHARACTERS: usize = 200;

/// In the page, where `<` takes six.
fn size_bytes(text: &str) -> usize {
    json!(text).to_string().len() + 5 * text.matches('<').count()
}

pub struct Texts {
    texts: IndexSet<String, FxBuildHasher>,
    bytes: usize,
}

impl Texts {
    pub fn new() -> Self {
        let texts = ["[left out to keep this page small]".to_owned()].into_iter().collect();
        Self { texts, bytes: 0 }
    }

    pub fn add(&mut self, text: &str) -> usize {
        let text = shortened(&printable(text), MAX_TEXT_CHARACTERS);
        if let Some(known) = self.texts.get_index_of(&text) {
            return known;
        }
        self.bytes += size_bytes(&text);
        if self.bytes > MAX_TEXT_BYTES { 0 } else { self.texts.insert_full(text).0 }
    }

    pub fn finish(self) -> Value {
        self.texts.into_iter().collect()
    }
}

/// The stacks as one tree. Its nodes are counted from 1, and 0 is the root.
#[derive(Default)]
pub struct CallTree {
    /// Each name, with its colour.
    frames: IndexSet<(String, String), FxBuildHasher>,
    frame_bytes: usize,
    /// Each node's parent and frame.
    nodes: Vec<usize>,
    node_of: FxHashMap<(usize, usize), usize>,
    /// Some stack had no room.
    pub has_merged: bool,
}

impl CallTree {
    /// Returns the leaf. Where the room is used up, the rest of a stack is one frame.
    pub fn add(&mut self, labels: &[Label], side: Side) -> usize {
        let mut node = 0;
        for label in labels {
            let has_room = self.node_of.len() < MAX_NODES && self.frame_bytes < MAX_FRAME_BYTES;
            match self.child(node, (label, side), has_room) {
                Some(child) => node = child,
                None => return self.merged(node),
            }
        }
        node
    }

    pub fn merged(&mut self, parent: usize) -> usize {
        self.has_merged = true;
        self.child(parent, (&Label::marker(MERGED), Side::Waiting), true).unwrap_or(parent)
    }

    pub fn finish(self) -> Value {
        json!({ "frames": Vec::from_iter(self.frames), "nodes": self.nodes })
    }

    fn child(
        &mut self,
        parent: usize,
        (label, side): (&Label, Side),
        may_add: bool,
    ) -> Option<usize> {
        let name = shortened(&frame(&label.text), MAX_FRAME_CHARACTERS);
        let key = (name, colour(label, side).to_string());
        let frame = match self.frames.get_index_of(&key) {
            Some(known) => known,
            None if may_add => {
                self.frame_bytes += size_bytes(&key.0) + key.1.len() + 6;
                self.frames.insert_full(key).0
            }
            None => return None,
        };
        if may_add && !self.node_of.contains_key(&(parent, frame)) {
            self.nodes.extend([parent, frame]);
            self.node_of.insert((parent, frame), self.nodes.len() / 2);
        }
        self.node_of.get(&(parent, frame)).copied()
    }
}
