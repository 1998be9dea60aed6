//! A target's memory, for the length of one reading.

use std::cell::RefCell;

use offtrace_format::Tid;
use rustc_hash::FxHashMap;

use crate::base::host::proc;
use crate::base::raw::Region;

/// No page is smaller, so a block is there as a whole or not at all.
const BLOCK_BYTES: usize = 1024;
/// Bounds the time and memory of a reading, however corrupt the target is.
const MAX_BLOCKS: usize = 1 << 15;

/// Neighbouring fields cost one system call together.
pub struct Memory {
    pub tid: Tid,
    /// It stands in for the stack of a thread that runs.
    stack: Option<Region>,
    blocks: RefCell<FxHashMap<u64, Option<Box<[u8; BLOCK_BYTES]>>>>,
}

impl Memory {
    pub fn of(tid: Tid) -> Self {
        Self { tid, stack: None, blocks: RefCell::default() }
    }

    /// The same, with nothing kept of what has been read.
    pub fn afresh(&self) -> Self {
        Self::of(self.tid)
    }

    /// As many as can be read, up to `count`.
    pub fn words(&self, address: u64, count: u64) -> impl Iterator<Item = u64> {
        (0..count).map_while(move |index| self.word(address, 8 * index))
    }

    /// In one system call, and not kept.
    pub fn table(&self, address: u64, length: u64, max_bytes: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(length).ok().filter(|&it| it <= max_bytes)?];
        (proc::read_memory(self.tid, address, &mut bytes) == bytes.len()).then_some(bytes)
    }

    pub fn with_stack(self, copy: Region) -> Self {
        Self { stack: Some(copy), ..self }
    }

    /// A word of the thread's stack. With a copy, the rest of that is out of reach.
    pub fn stack_word(&self, base: u64, offset: u64) -> Option<u64> {
        let Some(copy) = &self.stack else { return self.word(base, offset) };
        let at = usize::try_from(base.wrapping_add(offset).checked_sub(copy.start)?).ok()?;
        copy.bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    pub fn fill(&self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        let mut blocks = self.blocks.borrow_mut();
        while !buffer.is_empty() && blocks.len() < MAX_BLOCKS {
            let at = address as usize % BLOCK_BYTES;
            let start = address - at as u64;
            let block = blocks.entry(start).or_insert_with(|| {
                let mut block = Box::new([0; BLOCK_BYTES]);
                (proc::read_memory(self.tid, start, &mut *block) == BLOCK_BYTES).then_some(block)
            });
            let (part, rest) = buffer.split_at_mut(buffer.len().min(BLOCK_BYTES - at));
            part.copy_from_slice(&block.as_ref()?[at..at + part.len()]);
            (address, buffer) = (address.checked_add(part.len() as u64)?, rest);
        }
        buffer.is_empty().then_some(())
    }

    /// `None` also for more than `max_bytes`.
    pub fn bytes(&self, address: u64, length: u64, max_bytes: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(length).ok().filter(|&it| it <= max_bytes)?];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    fn array<const N: usize>(&self, base: u64, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(base.wrapping_add(offset), &mut bytes).map(|()| bytes)
    }

    pub fn u8(&self, base: u64, offset: u64) -> Option<u8> {
        self.array(base, offset).map(u8::from_le_bytes)
    }

    pub fn u16(&self, base: u64, offset: u64) -> Option<u16> {
        self.array(base, offset).map(u16::from_le_bytes)
    }

    pub fn u32(&self, base: u64, offset: u64) -> Option<u32> {
        self.array(base, offset).map(u32::from_le_bytes)
    }

    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    /// `None` also for a null pointer.
    pub fn pointer(&self, base: u64, offset: u64) -> Option<u64> {
        self.word(base, offset).filter(|&pointer| pointer != 0)
    }

    /// The short C string that a field points to.
    pub fn name(&self, base: u64, offset: u64) -> Option<Vec<u8>> {
        self.c_string(self.pointer(base, offset)?)
    }

    pub fn c_string(&self, start: u64) -> Option<Vec<u8>> {
        let bytes = (0..1024).map(|at| self.u8(start, at));
        bytes.take_while(|&byte| byte != Some(0)).collect()
    }
}
