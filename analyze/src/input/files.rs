//! What is known about the files, as opposed to the threads in them.

use offtrace_format::{Chunk, Damage, Text};

use super::Piece;

/// Beyond this many, damaged stretches are only counted.
const MAX_DAMAGE_LISTED: usize = 100;

#[derive(Debug, Default)]
pub struct Files {
    pub count: usize,
    pub size_bytes: u64,
    /// Those that do not end with a closing record.
    pub unclosed: Vec<Text>,
    pub damage: Vec<(Text, Damage)>,
    pub damaged_stretches: u64,
    pub skipped_bytes: u64,
}

impl Files {
    pub fn are_complete(&self) -> bool {
        self.unclosed.is_empty() && self.damaged_stretches == 0
    }

    /// Passes a chunk on, and counts everything else.
    pub fn take_note(&mut self, piece: Piece) -> Option<Box<Chunk>> {
        match piece {
            Piece::Chunk(chunk) => return Some(chunk),
            Piece::Damage { path, damage } => {
                self.damaged_stretches += 1;
                self.skipped_bytes += damage.skipped_bytes;
                self.damage
                    .extend((self.damage.len() < MAX_DAMAGE_LISTED).then_some((path, damage)));
            }
            Piece::End { path, size_bytes, is_closed } => {
                self.count += 1;
                self.size_bytes += size_bytes;
                self.unclosed.extend((!is_closed).then_some(path));
            }
        }
        None
    }
}
