//! Follows a Java thread to the owner of the monitor or the lock that it waits for, as `jstack` does.
//!
//! A collection can move objects during the reading. So an owner counts only if it is in the list
//! of threads.

use offtrace_format::{Relation, Text};

use super::super::language::AwaitedObject;
use super::super::memory::Memory;
use super::layout::Layout;
use super::lock_layout::{FieldList, LockLayout, reference};
use crate::base::raw::InnerTid;

const MAX_CLASS_DEPTH: usize = 32;
const MAX_FIELDS: u64 = 256;
const THREAD_CLASS: &str = "java.lang.Thread";
const LOCK_CLASS: &str = "java.util.concurrent.locks.AbstractOwnableSynchronizer";
/// An array of the virtual machine's own begins with its length.
const ARRAY_HEAD_BYTES: u64 = 4;
/// In the stream of fields, each of these flags announces one more number.
const FLAGS_WITH_A_VALUE: u64 = 0b10101;

pub struct Heap<'a> {
    pub layout: &'a Layout,
    pub locks: &'a LockLayout,
    pub memory: &'a Memory,
}

impl Heap<'_> {
    /// `threads` lists every thread's id and record.
    pub fn awaited(
        &self,
        thread: u64,
        threads: impl Fn() -> Vec<(InnerTid, u64)>,
    ) -> Option<AwaitedObject> {
        let Self { locks, memory, .. } = *self;
        let by_record =
            |record| threads().into_iter().find(|&(_, of)| of == record).map(|(tid, _)| tid);
        let by_object =
            |object| by_record(memory.pointer(object, self.field(object, THREAD_CLASS, "eetop")?)?);
        let (relation, object, owner) =
            if let Some(monitor) = memory.pointer(thread, locks.pending_monitor) {
                // One that was locked before anybody wanted it names a place on its owner's stack.
                let by_stack =
                    |address| threads().into_iter().find(|&(_, of)| self.has_on_stack(of, address));
                let owner = memory.pointer(monitor, locks.monitor_owner);
                let owner = owner
                    .and_then(|owner| match locks.thread_owner_id {
                        Some(field) => Some(
                            threads()
                                .into_iter()
                                .find(|&(_, of)| memory.word(of, field) == Some(owner))?
                                .0,
                        ),
                        None => by_record(owner).or_else(|| Some(by_stack(owner)?.0)),
                    })
                    .or_else(|| {
                        Some(
                            threads()
                                .into_iter()
                                .find(|&(_, of)| self.has_on_lock_stack(of, monitor))?
                                .0,
                        )
                    });
                (Relation::JAVA_MONITOR, self.handled(monitor, locks.monitor_object), owner)
            } else if let Some(monitor) = memory.pointer(thread, locks.waiting_monitor) {
                // `Thread.join` waits on the other thread's object.
                let joined = by_object(self.handled(monitor, locks.monitor_object)?);
                (Relation::JOIN, None, Some(joined.filter(|_| joined != by_record(thread))?))
            } else {
                let own = self.handled(thread, locks.thread_object)?;
                let lock = reference(
                    memory,
                    locks.references,
                    own,
                    self.field(own, THREAD_CLASS, "parkBlocker")?,
                )?;
                let owner = self.field(lock, LOCK_CLASS, "exclusiveOwnerThread")?;
                // Latches and semaphores are of that class too, and never have an owner.
                (
                    Relation::JAVA_LOCK,
                    Some(lock),
                    Some(by_object(reference(memory, locks.references, lock, owner)?)?),
                )
            };
        let class =
            object.and_then(|object| self.layout.name_of_class(memory, self.class(object)?));
        Some(AwaitedObject { relation, owner, class: Text::new(class.unwrap_or_default()) })
    }

    fn has_on_stack(&self, thread: u64, address: u64) -> bool {
        let bounds = self
            .memory
            .word(thread, self.locks.stack_base)
            .zip(self.memory.word(thread, self.locks.stack_size));
        bounds.is_some_and(|(top, size)| (top.saturating_sub(size)..top).contains(&address))
    }

    /// From Java 23, a thread lists the objects that it has locked while nobody else wanted them.
    fn has_on_lock_stack(&self, thread: u64, monitor: u64) -> bool {
        let Some((top, first)) = self.locks.lock_stack else { return false };
        let count = self.memory.u32(thread, top).and_then(|end| u64::from(end).checked_sub(first));
        let mut objects =
            self.memory.words(thread.wrapping_add(first), (count.unwrap_or(0) / 8).min(MAX_FIELDS));
        objects.any(|object| Some(object) == self.handled(monitor, self.locks.monitor_object))
    }

    /// The object behind a handle, which points to a whole address.
    fn handled(&self, base: u64, offset: u64) -> Option<u64> {
        self.memory.pointer(self.memory.pointer(base, offset)?, 0)
    }

    fn class(&self, object: u64) -> Option<u64> {
        reference(self.memory, self.locks.class_pointers, object, self.locks.object_class)
    }

    /// Where the object has the field that this class, its own or an ancestor, declares.
    fn field(&self, object: u64, declared_by: &str, name: &str) -> Option<u64> {
        let Self { layout, locks, memory } = *self;
        let lineage = std::iter::successors(self.class(object), |&class| {
            memory.pointer(class, locks.class_parent)
        });
        let is_wanted =
            |&class: &u64| layout.name_of_class(memory, class).is_some_and(|of| of == declared_by);
        let class = lineage.take(MAX_CLASS_DEPTH).find(is_wanted)?;
        let pool = memory.pointer(class, locks.class_pool)?;
        let has_name = |&(index, _): &(u64, u64)| {
            layout.pooled_name(memory, pool, index).is_some_and(|of| of == name)
        };
        self.fields(class)?.into_iter().find(has_name).map(|(_, offset)| offset)
    }

    /// Each one's name, as a place in the constant pool, and its offset.
    fn fields(&self, class: u64) -> Option<Vec<(u64, u64)>> {
        let memory = self.memory;
        match self.locks.class_fields {
            FieldList::Table(table, count) => {
                let table = memory.pointer(class, table)?.wrapping_add(ARRAY_HEAD_BYTES);
                let field = |index: u64| {
                    // The offset follows two bits of a tag.
                    Some((
                        memory.u16(table, 12 * index + 2)?.into(),
                        u64::from(memory.u32(table, 12 * index + 8)? >> 2),
                    ))
                };
                (0..u64::from(memory.u16(class, count)?).min(MAX_FIELDS)).map(field).collect()
            }
            FieldList::Stream(stream) => {
                let mut at = memory.pointer(class, stream)?.wrapping_add(ARRAY_HEAD_BYTES);
                let mut next = || self.layout.packed_number(memory, &mut at);
                let (count, _injected) = (next()?, next()?);
                let field = |_| {
                    let (name, _signature, offset, _access, flags) =
                        (next()?, next()?, next()?, next()?, next()?);
                    (0..(flags & FLAGS_WITH_A_VALUE).count_ones())
                        .try_for_each(|_| next().map(drop))?;
                    Some((name, offset))
                };
                (0..count.min(MAX_FIELDS)).map(field).collect()
            }
        }
    }
}
