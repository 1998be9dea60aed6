//! Walks HotSpot's threads and Java frames.
//!
//! A thread that leaves Java code notes its last frame in an anchor, and every blocked one has.

mod code_cache;
mod layout;

use offtrace_format::{MAX_STACK_FRAMES, Text};

use super::memory::Memory;
use super::{MAX_THREADS, Threads};
use crate::raw::InnerTid;
use crate::runtime_stack::{NativeCaller, Place, Run, RuntimeStack, SourceFrame};
use code_cache::{Blob, BlobKind};
pub use layout::Layout;

/// Slots in a frame, in words from its frame pointer.
const CALLER_SP_SLOT: i64 = -1;
const METHOD_SLOT: i64 = -3;
const CALL_WRAPPER_SLOT: i64 = if cfg!(target_arch = "aarch64") { -8 } else { -6 };
/// Stands in for the source file, which is not read.
const FILE: &str = "[java]";

impl Threads for Layout {
    fn list(&self, memory: &Memory) -> Vec<(InnerTid, u64)> {
        let read = || {
            let list = memory.pointer(self.thread_list, 0)?;
            let (count, array) =
                (memory.u32(list, self.list_length)?, memory.word(list, self.list_threads)?);
            let threads = (0..count.into()).map_while(|index: u64| memory.word(array, 8 * index));
            let threads = threads.take(MAX_THREADS);
            Some(threads.filter_map(|thread| Some((self.tid(memory, thread)?, thread))).collect())
        };
        read().unwrap_or_default()
    }

    fn is_thread(&self, memory: &Memory, thread: u64, tid: InnerTid) -> bool {
        self.tid(memory, thread) == Some(tid)
    }

    fn stack(&self, memory: &Memory, thread: u64) -> RuntimeStack {
        let (mut runs, mut frames) = (Vec::new(), Vec::new());
        let anchor = thread.wrapping_add(self.thread_anchor);
        let truncated = self.walk(memory, anchor, &mut runs, &mut frames).is_none();
        if truncated {
            runs.push(Run { place: Place::Compiled(None), frames });
        }
        let heap = memory.pointer(self.heap, 0);
        let is_collecting =
            heap.and_then(|heap| memory.u8(heap, self.heap_is_collecting)) == Some(1);
        RuntimeStack { runs, truncated, is_collecting }
    }
}

impl Layout {
    fn tid(&self, memory: &Memory, thread: u64) -> Option<InnerTid> {
        memory.u32(memory.pointer(thread, self.thread_os_thread)?, self.os_thread_id).map(InnerTid)
    }

    /// Moves `frames` to `runs` at each call from C. `None` where the state makes no sense.
    fn walk(
        &self,
        memory: &Memory,
        mut anchor: u64,
        runs: &mut Vec<Run>,
        frames: &mut Vec<SourceFrame>,
    ) -> Option<()> {
        let slot = |base: u64, index: i64| memory.word(base.wrapping_add_signed(8 * index), 0);
        let call_stub_return = memory.word(self.call_stub_return, 0)?;
        let (mut steps, mut lowest) = (0..MAX_STACK_FRAMES, 0);
        loop {
            let mut sp = memory.word(anchor, self.anchor_sp)?;
            if sp == 0 {
                return Some(());
            }
            let mut pc = memory.pointer(anchor, self.anchor_pc).or_else(|| slot(sp, -1))?;
            let mut fp = memory.word(anchor, self.anchor_fp)?;
            while pc != call_stub_return {
                steps.next().filter(|_| sp > lowest && frames.len() < MAX_STACK_FRAMES)?;
                lowest = sp;
                let blob = Blob::at(pc, self, memory)?;
                let methods = match blob.kind()? {
                    BlobKind::Interpreter => {
                        frames.push(self.source_frame(memory, slot(fp, METHOD_SLOT)?)?);
                        (pc, sp, fp) = (slot(fp, 1)?, slot(fp, CALLER_SP_SLOT)?, slot(fp, 0)?);
                        continue;
                    }
                    BlobKind::Method => blob.methods_at(pc, sp)?,
                    BlobKind::NativeMethod => vec![blob.method()?],
                    BlobKind::Stub => Vec::new(),
                };
                for method in methods {
                    frames.push(self.source_frame(memory, method)?);
                }
                sp = sp.checked_add(blob.frame_bytes()?)?;
                (pc, fp) = (slot(sp, -1)?, slot(sp, -2)?);
            }
            steps.next()?;
            let caller =
                NativeCaller { ip: slot(fp, 1)?, sp: fp.wrapping_add(16), fp: slot(fp, 0)? };
            runs.push(Run { place: Place::Compiled(Some(caller)), frames: std::mem::take(frames) });
            anchor = slot(fp, CALL_WRAPPER_SLOT)?.wrapping_add(self.call_anchor);
        }
    }

    fn source_frame(&self, memory: &Memory, method: u64) -> Option<SourceFrame> {
        let method = memory.pointer(method, self.method_constant_part)?;
        let pool = memory.pointer(method, self.method_pool)?;
        let index = u64::from(memory.u16(method, self.method_name_index)?);
        let name =
            self.symbol(memory, memory.word(pool.wrapping_add(self.pool_size), 8 * index)?)?;
        let class = memory.word(memory.pointer(pool, self.pool_class)?, self.class_name)?;
        let class = self.symbol(memory, class)?;
        // The name of a hidden class, such as a lambda's, ends in its address.
        let class = class.split("+0x").next()?.replace('/', ".");
        let function = Text::from(format!("{class}.{name}").as_str());
        Some(SourceFrame { function, file: FILE.into(), line: 0 })
    }

    fn symbol(&self, memory: &Memory, symbol: u64) -> Option<String> {
        let length = memory.u16(symbol, self.symbol_length).filter(|&length| length > 0)?;
        let bytes =
            memory.bytes(symbol.wrapping_add(self.symbol_body), length.into(), u16::MAX.into())?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}
