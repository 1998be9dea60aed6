//! The slices of one segment, in the model's terms.

use super::catalog::Catalog;
use super::descriptors::Descriptors;
use super::retries::Retries;
use crate::base::ids::{RecordingIx, SocketIx};
use crate::base::interval::Interval;
use crate::ingest::clues::{Clues, during};
use crate::ingest::slice::{IdMap, Object, Slices, Wait};

pub struct Segment {
    pub recording: RecordingIx,
    pub time: Interval,
    /// What the time filters come to on its clock. The slices are not clipped to it.
    pub window: Interval,
    /// Those that end in it. So each slice is in one segment, whole.
    pub slices: Slices,
    /// Those that are under way at its end, and belong to a later one. Only a backward scan knows.
    pub unfinished: Slices,
    pub clues: Clues,
    /// Those that overlap it, and that begin or end in another.
    pub crossing_retries: Vec<Retries>,
    pub(super) descriptors: Descriptors,
}

impl Segment {
    /// What one of its waits was for, by name where that is known.
    pub fn object(&self, wait: &Wait, catalog: &Catalog) -> Option<Object> {
        let Some(Object::Descriptor(number)) = wait.object else { return wait.object };
        let target = self.descriptors.target(catalog.threads[wait.thread].process, number, wait);
        target.map(Object::Target).or(wait.object)
    }

    /// The socket that one of its waits was for, or that ended its poll.
    pub fn socket(&self, wait: &Wait, catalog: &Catalog) -> Option<SocketIx> {
        if catalog.sockets.is_empty() {
            return None;
        } else if let Some(ready) = during(&self.clues.ready, wait).first() {
            return catalog.sockets.find(self.recording, ready.fact, Some(wait.end));
        }
        let Some(Object::Target(target)) = self.object(wait, catalog) else { return None };
        catalog.socket_of_target(self.recording, target, Some(wait.end))
    }
}

/// Translates a segment's own slices, and puts the stitched ones among them.
pub(super) fn merge(mut own: Slices, ids: &IdMap, stitched: Slices) -> Slices {
    let waits = &mut own.waits;
    let mut unread = waits.len();
    waits.extend(&stitched.waits);
    // From the back, so that each wait moves once and no second table is needed.
    for (earlier, &wait) in stitched.waits.iter().enumerate().rev() {
        while unread > 0 && waits[unread - 1].end > wait.end {
            waits[unread + earlier] = ids.wait(&waits[unread - 1]);
            unread -= 1;
        }
        waits[unread + earlier] = wait;
    }
    waits[..unread].iter_mut().for_each(|wait| *wait = ids.wait(wait));

    own.unknown.iter_mut().for_each(|unknown| unknown.thread = ids.thread(unknown.thread));
    own.unknown.extend(stitched.unknown);
    own.unknown.sort_unstable_by_key(|unknown| (unknown.time.end, unknown.thread));
    own.runs.iter_mut().for_each(|run| run.thread = ids.thread(run.thread));
    own.runs.extend(stitched.runs);
    own
}
