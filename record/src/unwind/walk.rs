//! Walks a copy of the stack, frame by frame.

use offtrace_format::MAX_STACK_FRAMES;

use super::machine_code;
use crate::code::{Code, Cursor, Location, Rule, Step};

/// Where a signal frame keeps the interrupted registers, from the start of its `ucontext_t`.
#[cfg(target_arch = "x86_64")]
const SIGNAL_FRAME: Cursor = Cursor { ip: 168, sp: 160, fp: 120, link: 0, is_return: false };
/// The same, behind 128 bytes of `siginfo_t`.
#[cfg(target_arch = "aarch64")]
const SIGNAL_FRAME: Cursor = Cursor { ip: 568, sp: 560, fp: 544, link: 552, is_return: false };

/// A copy of the top of a stack, and the code that its addresses point into.
#[derive(Clone, Copy)]
pub struct Walker<'a, 'm> {
    code: Code<'a>,
    base: u64,
    memory: &'m [u8],
}

/// Why a walk ended.
pub enum End {
    Root,
    /// The last frame's caller lies beyond the copy.
    OutOfMemory(Cursor),
    Failed,
}

impl<'a, 'm> Walker<'a, 'm> {
    /// `memory` is the stack from the address `base` up.
    pub fn new(code: Code<'a>, base: u64, memory: &'m [u8]) -> Self {
        Self { code, base, memory }
    }

    /// Adds the frame at `cursor` and its callers to `locations`.
    pub fn walk(&self, mut cursor: Cursor, locations: &mut Vec<Location<'a>>) -> End {
        let mut came_by_frame_pointer = false;
        while locations.len() <= MAX_STACK_FRAMES {
            let Some(location) = self.location(cursor.ip, cursor.is_return) else {
                return End::Failed;
            };
            locations.push(location);
            let rule = location.binary.rule(location.lookup_offset());
            let step = match rule {
                Rule::Root => Step::Root,
                Rule::Signal => self.leave_signal_frame(&cursor),
                Rule::StackPointer | Rule::FramePointer => {
                    location
                        .binary
                        .step(location.lookup_offset(), &cursor, |address| self.read(address))
                }
                Rule::Unknown if self.is_python_trampoline(&location, &cursor) => {
                    self.leave_trampoline(&cursor)
                }
                // A chain of frame pointers ends in 0. Without one, 0 is just a register's value.
                Rule::Unknown if cursor.fp == 0 && came_by_frame_pointer => Step::Root,
                Rule::Unknown => self.step_without_table(&cursor),
            };
            came_by_frame_pointer = matches!(rule, Rule::Unknown | Rule::FramePointer);
            cursor = match step {
                Step::Caller(caller) => caller,
                Step::Root => return End::Root,
                Step::OutOfMemory => return End::OutOfMemory(cursor),
                Step::Failed => break,
            };
        }
        End::Failed
    }

    pub fn location(&self, address: u64, is_return: bool) -> Option<Location<'a>> {
        let mask =
            if cfg!(target_arch = "aarch64") { self.code.space.address_mask() } else { u64::MAX };
        self.code.space.location(address & mask, is_return)
    }

    #[inline]
    pub fn read(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.base)?).ok()?;
        self.memory.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    pub fn memory_end(&self) -> u64 {
        self.base.saturating_add(self.memory.len() as u64)
    }

    /// For JIT code, Go and hand-written assembly.
    fn step_without_table(&self, at: &Cursor) -> Step {
        let follows_call =
            |&ip: &u64| self.location(ip, true).and_then(machine_code::call_before).is_some();
        // A leaf that has no frame, such as a system call stub, has its caller on top of the stack.
        if cfg!(target_arch = "x86_64")
            && !at.is_return
            && let Some(ip) = self.read(at.sp).filter(follows_call)
        {
            return Step::Caller(Cursor {
                ip,
                sp: at.sp.saturating_add(8),
                is_return: true,
                ..*at
            });
        }
        if at.fp < at.sp || !at.fp.is_multiple_of(8) {
            return Step::Failed;
        }
        match (self.read(at.fp), self.read(at.fp.saturating_add(8))) {
            (Some(fp), Some(ip)) => Step::Caller(Cursor {
                ip,
                sp: at.fp.saturating_add(16),
                fp,
                link: ip,
                is_return: true,
            }),
            _ => Step::OutOfMemory,
        }
    }

    /// CPython gives each function a stub to name it by. On x86-64, some versions set no frame up.
    fn is_python_trampoline(&self, location: &Location, at: &Cursor) -> bool {
        cfg!(target_arch = "x86_64")
            && at.is_return
            && at.fp != at.sp
            && self.code.jit_entry(location).is_some_and(|entry| entry.name.starts_with(b"py::"))
    }

    /// The stub only aligns the stack, by one word.
    fn leave_trampoline(&self, at: &Cursor) -> Step {
        let caller = |ip| Step::Caller(Cursor { ip, sp: at.sp.saturating_add(16), ..*at });
        self.read(at.sp.saturating_add(8)).map_or(Step::Failed, caller)
    }

    /// framehop cannot follow the table here, which reads the caller's stack pointer from memory.
    fn leave_signal_frame(&self, at: &Cursor) -> Step {
        let saved = |offset| self.read(at.sp.checked_add(offset)?);
        let interrupted = || {
            let Cursor { ip, sp, fp, link, is_return } = SIGNAL_FRAME;
            Some(Cursor {
                ip: saved(ip)?,
                sp: saved(sp)?,
                fp: saved(fp)?,
                link: saved(link)?,
                is_return,
            })
        };
        interrupted().map_or(Step::Failed, Step::Caller)
    }
}
