//! Walks HotSpot's threads and Java frames.
//!
//! A thread that leaves Java code notes its last frame in an anchor, and every blocked one has. A
//! running one is walked in a copy of its stack, from its registers.

mod code_cache;
mod layout;
mod lock_layout;
mod locks;
mod names;

use offtrace_format::{MAX_STACK_FRAMES, Text};

use super::language::{
    AwaitedObject, Description, Frames, LoadedRuntime, MAX_THREADS, Runtime, Unreadable,
};
use super::memory::Memory;
use crate::base::raw::InnerTid;
use crate::base::runtime_stack::{
    CompiledFrame, FrameAnchor, NativeCaller, Run, RuntimeStack, SourceFrame,
};
use code_cache::{Blob, BlobKind};
use layout::Layout;
use locks::Heap;
use names::{CallSites, FrameCode, method_name};

/// Slots in a frame, in words from its frame pointer.
const CALLER_SP_SLOT: i64 = -1;
const METHOD_SLOT: i64 = -3;
const CALL_WRAPPER_SLOT: i64 = if cfg!(target_arch = "aarch64") { -8 } else { -6 };
/// Stands in for the source file, which is not read.
const FILE: &str = "[java]";

pub struct Hotspot {
    layout: Layout,
    call_sites: CallSites,
}

impl Runtime for Hotspot {
    fn description() -> Description {
        Description {
            symbols: &["gHotSpotVMStructs", "gHotSpotVM*"],
            frames: Frames::Anchored,
            tasks: None,
        }
    }

    fn open(loaded: &LoadedRuntime, memory: &Memory) -> Result<Self, Unreadable> {
        Ok(Self { layout: Layout::read(loaded, memory)?, call_sites: CallSites::default() })
    }

    fn threads(&self, memory: &Memory) -> Vec<(InnerTid, u64)> {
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
        let anchor = thread.wrapping_add(self.layout.thread_anchor);
        let stack = self.stack_above(
            memory,
            self.anchored(memory, |offset| memory.word(anchor, offset)),
            Vec::new(),
        );
        let heap = memory.pointer(self.layout.heap, 0);
        let is_collecting =
            heap.and_then(|heap| memory.u8(heap, self.layout.heap_is_collecting)) == Some(1);
        RuntimeStack { is_collecting, ..stack }
    }

    fn awaited(&self, memory: &Memory, thread: u64) -> Option<AwaitedObject> {
        let heap = Heap { layout: &self.layout, locks: self.layout.locks.as_ref()?, memory };
        heap.awaited(thread, || self.threads(memory))
    }

    fn stack_from(&self, memory: &Memory, frames: &[CompiledFrame]) -> Option<RuntimeStack> {
        let frame = *frames.first()?;
        let CompiledFrame { ip, sp, fp, is_return } = frame;
        let (layout, blob) = (&self.layout, Blob::at(ip, &self.layout, memory)?);
        let (start, leaf) = match blob.kind()? {
            BlobKind::Interpreter => (Frame { pc: ip, sp, fp }, None),
            _ if is_return => (Frame { pc: ip, sp, fp }, None),
            BlobKind::Stub => (self.caller_of_interrupted(memory, blob, frame)?, None),
            // Only a call or a safepoint tells which methods were inlined.
            BlobKind::Method | BlobKind::NativeMethod => {
                let name = method_name(blob.method()?, layout, memory)?;
                (self.caller_of_interrupted(memory, blob, frame)?, Some(source_frame(name)))
            }
        };
        let stack = self.stack_above(memory, Some(Some(start)), Vec::from_iter(leaf));
        let has_frames = stack.frames().next().is_some();
        has_frames.then_some(stack)
    }
}

#[derive(Clone, Copy)]
struct Frame {
    pc: u64,
    sp: u64,
    fp: u64,
}

fn source_frame(function: Text) -> SourceFrame {
    SourceFrame { function, file: FILE.into(), line: 0 }
}

fn slot(memory: &Memory, base: u64, index: i64) -> Option<u64> {
    memory.stack_word(base.wrapping_add_signed(8 * index), 0)
}

impl Hotspot {
    fn tid(&self, memory: &Memory, thread: u64) -> Option<InnerTid> {
        memory
            .u32(memory.pointer(thread, self.layout.thread_os_thread)?, self.layout.os_thread_id)
            .map(InnerTid)
    }

    /// The last Java frame that an anchor notes, if it notes one. `field` reads the anchor.
    fn anchored(
        &self,
        memory: &Memory,
        field: impl Fn(u64) -> Option<u64>,
    ) -> Option<Option<Frame>> {
        let sp = field(self.layout.anchor_sp)?;
        if sp == 0 {
            return Some(None);
        }
        let pc =
            field(self.layout.anchor_pc).filter(|&pc| pc != 0).or_else(|| slot(memory, sp, -1))?;
        Some(Some(Frame { pc, sp, fp: field(self.layout.anchor_fp)? }))
    }

    /// Its frame may be whole, not yet set up, or one that only the frame pointer leads past. The
    /// right guess finds a return address that the virtual machine knows as a call.
    fn caller_of_interrupted(
        &self,
        memory: &Memory,
        blob: Blob,
        at: CompiledFrame,
    ) -> Option<Frame> {
        let above =
            |sp: u64| Some(Frame { pc: slot(memory, sp, -1)?, sp, fp: slot(memory, sp, -2)? });
        let whole = blob.frame_bytes().and_then(|bytes| above(at.sp.checked_add(bytes)?));
        let frameless =
            slot(memory, at.sp, 0).map(|pc| Frame { pc, sp: at.sp.wrapping_add(8), fp: at.fp });
        let linked =
            matches!(blob.kind()?, BlobKind::Stub).then(|| above(at.fp.wrapping_add(16))).flatten();
        let call_stub_return = memory.word(self.layout.call_stub_return, 0)?;
        let is_call = |frame: &Frame| {
            frame.pc == call_stub_return
                || self.call_sites.code(frame.pc, frame.sp, &self.layout, memory).is_some()
        };
        [whole, frameless.filter(|_| cfg!(target_arch = "x86_64")), linked]
            .into_iter()
            .flatten()
            .find(is_call)
    }

    /// `frames` are those below `start`, which is `None` where the state makes no sense.
    fn stack_above(
        &self,
        memory: &Memory,
        start: Option<Option<Frame>>,
        mut frames: Vec<SourceFrame>,
    ) -> RuntimeStack {
        let mut runs = Vec::new();
        let truncated =
            start.and_then(|start| self.walk(memory, start, &mut runs, &mut frames)).is_none();
        if truncated {
            runs.push(Run { place: FrameAnchor::Compiled(None), frames });
        }
        RuntimeStack { runs, truncated, is_collecting: false }
    }

    /// Moves `frames` to `runs` at each call from C. `None` where the state makes no sense.
    fn walk(
        &self,
        memory: &Memory,
        mut next: Option<Frame>,
        runs: &mut Vec<Run>,
        frames: &mut Vec<SourceFrame>,
    ) -> Option<()> {
        let slot = |base, index| slot(memory, base, index);
        let layout = &self.layout;
        let call_stub_return = memory.word(layout.call_stub_return, 0)?;
        let (mut steps, mut lowest) = (0..MAX_STACK_FRAMES, 0);
        while let Some(Frame { mut pc, mut sp, mut fp }) = next {
            while pc != call_stub_return {
                steps.next().filter(|_| sp > lowest && frames.len() < MAX_STACK_FRAMES)?;
                lowest = sp;
                let FrameCode::Compiled { methods, frame_bytes } =
                    self.call_sites.code(pc, sp, layout, memory)?
                else {
                    frames.push(source_frame(method_name(slot(fp, METHOD_SLOT)?, layout, memory)?));
                    (pc, sp, fp) = (slot(fp, 1)?, slot(fp, CALLER_SP_SLOT)?, slot(fp, 0)?);
                    continue;
                };
                frames.extend(methods.iter().cloned().map(source_frame));
                sp = sp.checked_add(frame_bytes)?;
                (pc, fp) = (slot(sp, -1)?, slot(sp, -2)?);
            }
            steps.next()?;
            let caller =
                NativeCaller { ip: slot(fp, 1)?, sp: fp.wrapping_add(16), fp: slot(fp, 0)? };
            runs.push(Run {
                place: FrameAnchor::Compiled(Some(caller)),
                frames: std::mem::take(frames),
            });
            let anchor = slot(fp, CALL_WRAPPER_SLOT)?.wrapping_add(layout.call_anchor);
            next = self.anchored(memory, |offset| memory.stack_word(anchor, offset))?;
        }
        Some(())
    }
}
