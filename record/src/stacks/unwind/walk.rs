//! Walks a copy of the stack, frame by frame.

use offtrace_format::MAX_STACK_FRAMES;

use crate::base::raw::StackSnapshot;
use crate::base::runtime_stack::NativeCaller;
use crate::inspect::code::{Code, Cursor, Location, Rule, Step};

/// Where a signal frame keeps the interrupted `ip`, `sp`, `fp` and link register, from the start of
/// its `ucontext_t`.
#[cfg(target_arch = "x86_64")]
const SIGNAL_FRAME: (u64, u64, u64, Option<u64>) = (168, 160, 120, None);
/// The same, behind 128 bytes of `siginfo_t`.
#[cfg(target_arch = "aarch64")]
const SIGNAL_FRAME: (u64, u64, u64, Option<u64>) = (568, 560, 544, Some(552));

/// A frame of native code.
#[derive(Clone, Copy)]
pub struct NativeFrame<'a> {
    pub location: Location<'a>,
    /// Its locals lie from here up. 0 where only its address is known.
    pub sp: u64,
    /// Its address in the process, where `sp` is known.
    pub ip: u64,
}

/// A copy of parts of a stack, and the code that its addresses point into.
#[derive(Clone, Copy)]
pub struct Walker<'a, 'm> {
    code: Code<'a>,
    base: u64,
    snapshot: &'m StackSnapshot,
    /// JIT code is taken for the root.
    pub stops_at_jit_code: bool,
}

impl<'a, 'm> Walker<'a, 'm> {
    /// The snapshot's memory is the stack from the address `base` up.
    pub fn new(code: Code<'a>, base: u64, snapshot: &'m StackSnapshot) -> Self {
        Self { code, base, snapshot, stops_at_jit_code: false }
    }

    /// Adds the frame at `cursor` and its callers to `frames`. Returns why it ended, and where.
    pub fn walk(&self, mut cursor: Cursor, frames: &mut Vec<NativeFrame<'a>>) -> (Step, Cursor) {
        let mut came_by_frame_pointer = false;
        while frames.len() <= MAX_STACK_FRAMES {
            let Some(location) = self.location(cursor.ip, cursor.is_return) else { break };
            frames.push(NativeFrame { location, sp: cursor.sp, ip: cursor.ip });
            let rule = location.rule();
            let step = match &*rule {
                _ if self.stops_at_jit_code && !location.binary.is_elf() => Err(Step::Root),
                Rule::Root => Err(Step::Root),
                Rule::Signal => self.leave_signal_frame(&cursor),
                Rule::Table(rule) => rule.caller(&cursor, |address| self.read(address)),
                Rule::Inferred(rule) => match rule.caller(&cursor, |address| self.read(address)) {
                    Ok(caller) if !self.is_return_address(caller.ip) => Err(Step::Failed),
                    Err(Step::Root) => Err(Step::Failed),
                    step => step,
                },
                Rule::Unknown => Err(Step::Failed),
                _ if self.has_compiled_runs() && !location.binary.is_elf() => {
                    self.leave_compiled_run(&cursor)
                }
                _ if self.is_python_trampoline(&location, &cursor) => {
                    self.leave_trampoline(&cursor)
                }
                // A chain of frame pointers ends in 0. Without one, 0 is just a register's value.
                _ if cursor.fp == Some(0) && came_by_frame_pointer => Err(Step::Root),
                _ => self.follow_frame_pointer(&cursor),
            };
            came_by_frame_pointer = rule.keeps_frame_pointer();
            match step {
                Ok(caller) => cursor = caller,
                Err(end) => return (end, cursor),
            }
        }
        (Step::Failed, cursor)
    }

    pub fn location(&self, address: u64, is_return: bool) -> Option<Location<'a>> {
        let mask =
            if cfg!(target_arch = "aarch64") { self.code.space.address_mask() } else { u64::MAX };
        self.code.space.location(address & mask, is_return)
    }

    #[inline]
    pub fn read(&self, address: u64) -> Option<u64> {
        let word = |base: u64, bytes: &[u8]| {
            let at = usize::try_from(address.checked_sub(base)?).ok()?;
            bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
        };
        let mut later = self.snapshot.more_memory.iter();
        word(self.base, &self.snapshot.memory)
            .or_else(|| later.find_map(|region| word(region.start, &region.bytes)))
    }

    pub fn memory_end(&self) -> u64 {
        self.base.saturating_add(self.snapshot.memory.len() as u64)
    }

    fn load(&self, address: u64) -> Result<u64, Step> {
        self.read(address).ok_or(Step::NeedsMemory(address))
    }

    /// JIT code cannot be read, and so not be checked.
    fn is_return_address(&self, address: u64) -> bool {
        self.location(address, true).is_some_and(|caller| {
            !caller.binary.is_elf() || caller.call().is_some() || *caller.rule() == Rule::Signal
        })
    }

    fn follow_frame_pointer(&self, at: &Cursor) -> Result<Cursor, Step> {
        let follows_call = |&ip: &u64| self.location(ip, true).and_then(Location::call).is_some();
        let caller = |ip, sp, fp| Cursor { ip, sp, fp, is_return: true, ..Cursor::default() };
        // A leaf that has no frame, such as a system call stub, has its caller on top of the stack.
        if cfg!(target_arch = "x86_64")
            && !at.is_return
            && let Some(ip) = self.read(at.sp).filter(follows_call)
        {
            return Ok(caller(ip, at.sp.saturating_add(8), at.fp));
        }
        // A link may lead down to another stack, as from Go's own to a goroutine's, but not back.
        let fp = at.fp.ok_or(Step::NeedsFramePointer)?;
        if fp == 0 || !fp.is_multiple_of(8) || (at.sp.saturating_sub(4096)..at.sp).contains(&fp) {
            return Err(Step::Failed);
        }
        let (link, ip) = (self.load(fp)?, self.load(fp.saturating_add(8))?);
        Ok(caller(ip, fp.saturating_add(16), Some(link)))
    }

    fn has_compiled_runs(&self) -> bool {
        self.snapshot.runtime.as_ref().is_some_and(|runtime| runtime.compiled_run(0).is_some())
    }

    /// The virtual machine's own records lead past its frames, which need keep no frame pointer.
    fn leave_compiled_run(&self, at: &Cursor) -> Result<Cursor, Step> {
        let run = self.snapshot.runtime.as_ref().and_then(|runtime| runtime.compiled_run(at.sp));
        let NativeCaller { ip, sp, fp } = run.and_then(|(_, caller)| caller).ok_or(Step::Failed)?;
        Ok(Cursor { ip, sp, fp: Some(fp), is_return: true, ..Cursor::default() })
    }

    /// CPython gives each function a stub to name it by. On x86-64, some versions set no frame up.
    fn is_python_trampoline(&self, location: &Location, at: &Cursor) -> bool {
        let name = || match location.binary.is_injected() {
            true => Some(location.binary.symbol(location.lookup_offset())?.1),
            false => Some(&*self.code.jit_entry(location)?.name),
        };
        cfg!(target_arch = "x86_64")
            && at.is_return
            && at.fp != Some(at.sp)
            && name().is_some_and(|name| name.starts_with(b"py::"))
    }

    /// The stub only aligns the stack, by one word.
    fn leave_trampoline(&self, at: &Cursor) -> Result<Cursor, Step> {
        Ok(Cursor { ip: self.load(at.sp.saturating_add(8))?, sp: at.sp.saturating_add(16), ..*at })
    }

    fn leave_signal_frame(&self, at: &Cursor) -> Result<Cursor, Step> {
        let saved = |offset| self.load(at.sp.saturating_add(offset));
        let (ip, sp, fp, link) = SIGNAL_FRAME;
        let (fp, link) = (Some(saved(fp)?), link.map(saved).transpose()?);
        Ok(Cursor { ip: saved(ip)?, sp: saved(sp)?, fp, link, ..Cursor::default() })
    }
}
