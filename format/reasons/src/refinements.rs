//! Finds the waits for a lock or a condition that have a more exact reason.

use crate::patterns::Patterns;
use crate::reasons::ReasonIx;

#[rustfmt::skip]
static GIL: Patterns = Patterns::new(&[
    // `drop_gil` waits until the thread that asked for the GIL has it.
    r"(take|drop)_gil > (\S+ > )?_*(pthread_(cond|mutex)_|lll_lock_wait)\w*",
    // On Linux, Python's own locks are semaphores. The interpreter's only condition variables are
    // the GIL's, so a stripped one gives itself away by calling them directly.
    r"((lib)?python[\d.]*[dm]?(\.so[.\d]*)?\+0x\w+|_PyEval_EvalFrameDefault|_Py_HandlePending) > _*pthread_cond_\w*wait\w*",
    // A program that embeds the interpreter has another file name.
    r"PyEval_(Restore|Acquire|Save|Release)Thread > (\S+\+0x\w+ > ){0,3}_*pthread_(cond_\w*wait\w*|mutex_lock)",
]);

/// Much else stops the world too. So a thread at a safepoint is here only by the recorder's mark,
/// and one in Go's `gcstopm` not at all.
#[rustfmt::skip]
static GC: Patterns = Patterns::new(&[
    // HotSpot: a thread that asked for a collection, or cannot allocate until one ends.
    r"\[gc pause\]|JVM_GC|\w+Heap::(do_collection_pause|collect|try_collect\w*)|VM_GC_\w*Operation::doit_prologue",
    r"(\w+Heap::(mem_allocate\w*|attempt_allocation\w*|allocate_new_tlab)|\w+::satisfy_failed_metadata_allocation) > VMThread::execute",
    r"GCLocker::stall_until_clear|[XZ]PageAllocator::alloc_page_(stall|blocking)|[XZ]PageAllocation::wait",
    r"Shenandoah\w+::handle_(alloc_failure|requested_gc)|ShenandoahPacer::pace_for_alloc",
    // The thread that runs a pause, while it waits for its workers.
    r"VM_(G1\w*(Collect|Pause|Concurrent)\w*|(Parallel|Serial)(GC|Collect)\w+|GenCollect\w+)::doit",
    // Go
    r"runtime\.(gcStart|gcMarkDone|gcMarkTermination|gcAssistAlloc1?|gcParkAssist|gcWaitOnMark)(\.\w+)*",
    // .NET
    r"(WKS|SVR)::GCHeap::(WaitUntilGCComplete|GarbageCollect\w*)",
    r"(WKS|SVR)::gc_heap::(wait_for_gc_done|wait_for_background\w*|background_gc_wait)",
    r".*\] ?System\.GC::_?Collect\(.*",
    // V8
    r"v8::internal::(Heap::(CollectGarbage|PerformGarbageCollection)|CollectionBarrier::AwaitCollection\w*)",
]);

pub fn refine(broad: ReasonIx, user_text: &[u8]) -> ReasonIx {
    match broad {
        ReasonIx::LOCK | ReasonIx::CONDITION if GIL.is_match(user_text) => ReasonIx::GIL,
        ReasonIx::LOCK | ReasonIx::CONDITION if GC.is_match(user_text) => ReasonIx::GC,
        _ => broad,
    }
}
