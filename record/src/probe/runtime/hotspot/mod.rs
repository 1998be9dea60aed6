//! Walks HotSpot's threads and Java frames.
//!
//! A thread that leaves Java code notes its last frame in an anchor, and every blocked one has.

mod code_cache;
mod layout;
mod names;

use offtrace_format::MAX_STACK_FRAMES;

use super::memory::Memory;
use super::{MAX_THREADS, Threads, Unreadable};
use crate::host::clock;
use crate::raw::InnerTid;
use crate::runtime_stack::{NativeCaller, Place, Run, RuntimeStack, SourceFrame};
use crate::runtimes::Runtime;
use layout::Layout;
use names::{FrameCode, Names};

/// Slots in a frame, in words from its frame pointer.
const CALLER_SP_SLOT: i64 = -1;
const METHOD_SLOT: i64 = -3;
const CALL_WRAPPER_SLOT: i64 = if cfg!(target_arch = "aarch64") { -8 } else { -6 };
/// Stands in for the source file, which is not read.
const FILE: &str = "[java]";

pub struct Hotspot {
    layout: Layout,
    names: Names,
}

impl Threads for Hotspot {
    fn list(&self, memory: &Memory) -> Vec<(InnerTid, u64)> {
        let read = || {
            let list = memory.pointer(self.layout.thread_list, 0)?;
            let (count, array) = (
                memory.u32(list, self.layout.list_length)?,
                memory.word(list, self.layout.list_threads)?,
            );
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
        self.names.forget_old(clock::now());
        let (mut runs, mut frames) = (Vec::new(), Vec::new());
        let anchor = thread.wrapping_add(self.layout.thread_anchor);
        let truncated = self.walk(memory, anchor, &mut runs, &mut frames).is_none();
        if truncated {
            runs.push(Run { place: Place::Compiled(None), frames });
        }
        let heap = memory.pointer(self.layout.heap, 0);
        let is_collecting =
            heap.and_then(|heap| memory.u8(heap, self.layout.heap_is_collecting)) == Some(1);
        RuntimeStack { runs, truncated, is_collecting }
    }
}

impl Hotspot {
    pub fn read(runtime: &Runtime, memory: &Memory) -> Result<Self, Unreadable> {
        Ok(Self { layout: Layout::read(runtime, memory)?, names: Names::default() })
    }

    fn tid(&self, memory: &Memory, thread: u64) -> Option<InnerTid> {
        memory
            .u32(memory.pointer(thread, self.layout.thread_os_thread)?, self.layout.os_thread_id)
            .map(InnerTid)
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
        let layout = &self.layout;
        let call_stub_return = memory.word(layout.call_stub_return, 0)?;
        let (mut steps, mut lowest) = (0..MAX_STACK_FRAMES, 0);
        loop {
            let mut sp = memory.word(anchor, layout.anchor_sp)?;
            if sp == 0 {
                return Some(());
            }
            let mut pc = memory.pointer(anchor, layout.anchor_pc).or_else(|| slot(sp, -1))?;
            let mut fp = memory.word(anchor, layout.anchor_fp)?;
            while pc != call_stub_return {
                steps.next().filter(|_| sp > lowest && frames.len() < MAX_STACK_FRAMES)?;
                lowest = sp;
                let frame = |function| SourceFrame { function, file: FILE.into(), line: 0 };
                let FrameCode::Compiled { methods, frame_bytes } =
                    self.names.code((pc, sp), layout, memory)?
                else {
                    frames.push(frame(self.names.method(
                        slot(fp, METHOD_SLOT)?,
                        layout,
                        memory,
                    )?));
                    (pc, sp, fp) = (slot(fp, 1)?, slot(fp, CALLER_SP_SLOT)?, slot(fp, 0)?);
                    continue;
                };
                frames.extend(methods.iter().cloned().map(frame));
                sp = sp.checked_add(frame_bytes)?;
                (pc, fp) = (slot(sp, -1)?, slot(sp, -2)?);
            }
            steps.next()?;
            let caller =
                NativeCaller { ip: slot(fp, 1)?, sp: fp.wrapping_add(16), fp: slot(fp, 0)? };
            runs.push(Run { place: Place::Compiled(Some(caller)), frames: std::mem::take(frames) });
            anchor = slot(fp, CALL_WRAPPER_SLOT)?.wrapping_add(layout.call_anchor);
        }
    }
}
