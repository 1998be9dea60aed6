//! Names the file, pipe or socket behind a wait on a descriptor.
//!
//! The recorder reads `/proc` after the fact, and a number can be closed and used again in between.
//! So a wait gets a name only if a reading fell inside it, or the readings around it agree.

use offtrace_format::{Descriptor, Nanos};
use rustc_hash::FxHashMap;

use super::{Census, Finding, Object, Span, Wait};
use crate::index::{ProcessIx, TargetIx};

/// A wait is held this long for the next reading: less than a thread takes to settle.
const PATIENCE: Nanos = Nanos::from_millis(1000);
const MAX_HELD: usize = 1 << 17;
const MAX_SLOTS: usize = 1 << 17;

#[derive(Default)]
struct Slot {
    /// When it was last read, and its target unless it was closed.
    reading: Option<(Span, Option<TargetIx>)>,
    has_changed: bool,
    held: Vec<Wait>,
}

#[derive(Default)]
pub struct DescriptorNamer {
    slots: FxHashMap<(ProcessIx, u32), Slot>,
    held_count: usize,
    /// When the oldest wait that is held ended.
    oldest: Option<Nanos>,
}

impl DescriptorNamer {
    /// Replaces `findings` by the same with names. Waits on descriptors may come out later.
    pub fn rename(&mut self, findings: &mut Vec<Finding>, census: &mut Census) {
        let mut named = Vec::with_capacity(findings.len());
        for finding in findings.drain(..) {
            match finding {
                Finding::Wait(wait) => self.take(wait, census, &mut named),
                Finding::Descriptor(process, time, reading) => {
                    self.read(process, time, &reading, census, &mut named);
                }
                Finding::Settled(thread) => {
                    if self
                        .oldest
                        .is_some_and(|oldest| oldest <= census.threads[thread].observed.end)
                    {
                        self.release_all(&mut named);
                    }
                    named.push(finding);
                }
                _ => named.push(finding),
            }
        }
        *findings = named;
    }

    fn take(&mut self, mut wait: Wait, census: &Census, named: &mut Vec<Finding>) {
        let Some(Object::Descriptor(number)) = wait.detail.and_then(|detail| detail.object) else {
            return named.push(Finding::Wait(wait));
        };
        if self.held_count >= MAX_HELD || self.oldest.is_some_and(|end| end + PATIENCE < wait.end) {
            self.release_all(named);
        }
        let slot = self.slots.get_mut(&(census.threads[wait.thread].process, number));
        match slot {
            Some(Slot { reading: Some((when, target)), .. }) if when.start >= wait.start => {
                name(&mut wait, *target);
            }
            Some(slot) => {
                self.held_count += 1;
                self.oldest.get_or_insert(wait.end);
                return slot.held.push(wait);
            }
            None => {}
        }
        named.push(Finding::Wait(wait));
    }

    fn read(
        &mut self,
        process: ProcessIx,
        time: Nanos,
        reading: &Descriptor,
        census: &mut Census,
        named: &mut Vec<Finding>,
    ) {
        if self.slots.len() >= MAX_SLOTS {
            self.release_all(named);
            self.slots.clear();
        }
        let bytes = reading.target.as_bytes();
        let target = (!bytes.is_empty()).then(|| census.add_target(&reading.target));
        let slot = self.slots.entry((process, reading.number)).or_default();
        let before = slot.reading.replace((Span { start: reading.since, end: time }, target));
        let agrees = before.is_some_and(|(_, before)| before == target);
        slot.has_changed |= before.is_some() && !agrees;
        // A pipe or socket cannot be opened again, but a file can, with another one in between.
        let is_sure = agrees && !(bytes.starts_with(b"/") && slot.has_changed);
        self.held_count -= slot.held.len();
        if self.held_count == 0 {
            self.oldest = None;
        }
        for mut wait in slot.held.drain(..) {
            name(&mut wait, target.filter(|_| is_sure));
            named.push(Finding::Wait(wait));
        }
    }

    fn release_all(&mut self, named: &mut Vec<Finding>) {
        let held = self.slots.values_mut().flat_map(|slot| std::mem::take(&mut slot.held));
        named.extend(held.map(Finding::Wait));
        (self.held_count, self.oldest) = (0, None);
    }
}

fn name(wait: &mut Wait, target: Option<TargetIx>) {
    if let (Some(detail), Some(target)) = (&mut wait.detail, target) {
        detail.object = Some(Object::Target(target));
    }
}
