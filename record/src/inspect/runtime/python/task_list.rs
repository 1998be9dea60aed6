//! Finds asyncio's tasks. Up to Python 3.13 they are in a weak set of the module `asyncio.tasks`, and
//! from 3.14 each thread has a list of them.

use std::iter::successors;
use std::ops::Range;

use super::super::memory::Memory;
use super::frames::FIRST_ENTRY_OWNER;
use super::layout::Layout;

const MAX_TASKS: u64 = 1 << 17;
const MAX_SEARCHED_THREADS: usize = 64;
const MAX_SEARCHED_FRAMES: usize = 64;
const MAX_GLOBALS: u64 = 1024;
/// Offsets in bytes.
const MODULE_DICT: u64 = 16;
const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;
const SET_MASK: u64 = 32;
const SET_TABLE: u64 = 40;
const WEAK_REFERENT: u64 = 16;
/// Where a thread's state may have the head of its list, and a task its link.
const HEAD_FIELDS: Range<u64> = 200..1200;
const LINK_FIELDS: Range<u64> = 64..256;

pub enum TaskList {
    WeakSet(u64),
    Linked { head: u64, link: u64 },
}

impl TaskList {
    pub fn find(layout: &Layout, memory: &Memory) -> Option<Self> {
        let mut threads = layout.thread_states(memory).take(MAX_SEARCHED_THREADS);
        let objects = Objects { layout, memory };
        threads.find_map(|thread| match layout.version {
            14.. => objects.linked_list(thread),
            _ => objects.weak_set(thread).map(Self::WeakSet),
        })
    }

    /// Some may be done, or no tasks any more.
    pub fn tasks(&self, layout: &Layout, memory: &Memory) -> Vec<u64> {
        match *self {
            Self::Linked { head, link } => {
                let of_thread = |thread: u64| {
                    let head = thread.wrapping_add(head);
                    successors(Some(head), move |&at| {
                        memory.pointer(at, 0).filter(|&next| next != head)
                    })
                    .skip(1)
                };
                let links =
                    layout.thread_states(memory).flat_map(of_thread).take(MAX_TASKS as usize);
                links.map(|at| at.wrapping_sub(link)).collect()
            }
            Self::WeakSet(set) => {
                let table = layout
                    .object(memory, set, b"set")
                    .and_then(|set| memory.word(set, SET_TABLE).zip(memory.word(set, SET_MASK)));
                let (table, mask) = table.unwrap_or_default();
                let references = memory.words(table, 2 * (mask.min(4 * MAX_TASKS) + 1)).step_by(2);
                references
                    .filter(|&at| at != 0)
                    .filter_map(|at| memory.pointer(at, WEAK_REFERENT))
                    .collect()
            }
        }
    }
}

struct Objects<'a> {
    layout: &'a Layout,
    memory: &'a Memory,
}

impl Objects<'_> {
    /// `_asyncio` publishes these offsets in a section that is not found by a symbol. The list is the
    /// only one in a thread's state that leads to tasks.
    fn linked_list(&self, thread: u64) -> Option<TaskList> {
        let Self { layout, memory } = *self;
        HEAD_FIELDS.step_by(8).find_map(|head| {
            let own = thread.wrapping_add(head);
            let first = memory.pointer(own, 0).filter(|&first| {
                first != own && first > 0xffff && memory.word(first, 8) == Some(own)
            })?;
            let is_task = |&link: &u64| {
                layout.object(memory, first.wrapping_sub(link), b"_asyncio.Task").is_some()
            };
            LINK_FIELDS.step_by(8).find(is_task).map(|link| TaskList::Linked { head, link })
        })
    }

    /// Whoever runs a loop has imported `asyncio`, or is one of its modules.
    fn weak_set(&self, thread: u64) -> Option<u64> {
        let Self { layout, memory } = *self;
        let globals_field = match layout.version {
            ..=10 => 48,
            11 => 8,
            _ => 24,
        };
        let frames = successors(layout.current_frame(memory, thread), |&frame| {
            memory.pointer(frame, layout.frame_previous)
        });
        let is_function = |&frame: &u64| {
            layout.version < 12 || memory.u8(frame, layout.frame_owner) < Some(FIRST_ENTRY_OWNER)
        };
        let mut all_globals = Vec::from_iter(
            frames
                .take(MAX_SEARCHED_FRAMES)
                .filter(is_function)
                .filter_map(|frame| memory.pointer(frame, globals_field)),
        );
        all_globals.dedup();
        let module = |dict, names: &[&str]| {
            memory.pointer(layout.object(memory, self.item(dict, names)?, b"module")?, MODULE_DICT)
        };
        all_globals.into_iter().find_map(|globals| {
            let package = module(globals, &["asyncio", "__asyncio"]).unwrap_or(globals);
            let weak_set =
                self.item(module(package, &["tasks"])?, &["_all_tasks", "_scheduled_tasks"])?;
            self.first_attribute(layout.object(memory, weak_set, b"WeakSet")?, b"set")
        })
    }

    /// An object's attributes lie in it, beside it or in a dict, by the version and by its past.
    fn first_attribute(&self, object: u64, type_name: &[u8]) -> Option<u64> {
        let Self { layout, memory } = *self;
        let before = |bytes| memory.pointer(object.wrapping_sub(bytes), 0);
        let (values, dict) = match layout.version {
            ..=10 => (None, memory.pointer(object, 16)),
            11 => (before(32), before(24)),
            12 => (
                before(24).filter(|tagged| tagged & 1 == 1).map(|tagged| tagged.wrapping_add(1)),
                before(24),
            ),
            _ => (object.checked_add(24), before(24)),
        };
        let values = values.or_else(|| memory.pointer(dict?, DICT_VALUES));
        let first = values
            .and_then(|values| memory.pointer(values, 0))
            .or_else(|| self.item(dict?, &["data"]));
        layout.object(memory, first?, type_name)
    }

    /// The value of the first of a dict's keys that is one of these.
    fn item(&self, dict: u64, names: &[&str]) -> Option<u64> {
        let Self { layout, memory } = *self;
        let keys = memory.word(layout.object(memory, dict, b"dict")?, DICT_KEYS)?;
        // An index comes first. Before 3.11, and in a dict with other keys than text, an entry begins with a hash.
        let (entries, count, has_hashes) = if layout.version < 11 {
            let slots = memory.word(keys, 8).filter(|&slots| slots <= 0xffff)?;
            (40 + slots * if slots <= 0xff { 1 } else { 2 }, memory.word(keys, 32)?, true)
        } else {
            (
                32 + 1_u64.checked_shl(memory.u8(keys, 9)?.into())?,
                memory.word(keys, 24)?,
                memory.u8(keys, 10)? == 0,
            )
        };
        let (first, step) = if has_hashes { (entries + 8, 24) } else { (entries, 16) };
        let is_wanted = |&entry: &u64| {
            let key = memory.pointer(keys, entry).and_then(|key| layout.text(memory, key));
            key.is_some_and(|key| names.iter().any(|name| key.as_bytes() == name.as_bytes()))
        };
        let entry = (0..count.min(MAX_GLOBALS))
            .map(|index| first.wrapping_add(index * step))
            .find(is_wanted)?;
        memory.pointer(keys, entry.wrapping_add(8))
    }
}
