//! .NET. A method is `Type::Method` amid its signature in the recorder, and `Type.Method` in the analyzer.

use super::schema::{RuntimeRules, WorkerPool};

#[rustfmt::skip]
pub static RULES: RuntimeRules = RuntimeRules {
    idle: &[
        r".*LowLevelLifoSemaphore(::|\.)Wait.*|FinalizerThread::WaitForFinalizerEvent",
        r".*(GateThread(::|\.)GateThreadStart|TimerQueue(::|\.)TimerThread|WaitThread(::|\.)WaitThreadStart).*",
        // The runtime is stripped. Its threads for the collector, finalizers and the JIT have no managed code.
        concat!(
            r"(start_thread|libc\.so\S+) > libcoreclr\.so\+0x\w+ > ",
            r"(lib(coreclr|clrgc)\.so\+0x\w+ > )+",
            r"_*(pthread_cond_\w*wait|poll|open\w*)",
        ),
    ],
    locks: &[r".*AwareLock::Enter\w*|(.*\] )?System\.Threading\.(Monitor(::|\.)(Reliable|Try)?Enter|Lock(::|\.)\w*Enter|ReaderWriterLockSlim(::|\.)\w*Enter).*"],
    sleeps: &[r"(.*\] )?System\.Threading\.Thread(::|\.)Sleep.*"],
    collections: &[
        r"(WKS|SVR)::GCHeap::(WaitUntilGCComplete|GarbageCollect\w*)",
        r"(WKS|SVR)::gc_heap::(wait_for_gc_done|wait_for_background\w*|background_gc_wait)",
        r"(.*\] ?)?System\.GC(::|\.)_?Collect(\(.*)?",
    ],
    pool: Some(WorkerPool {
        name: ".NET's thread pool",
        thread_names: &[".NET TP Worker", ".NET ThreadPool"],
        work: &[r"System\.Threading\.Tasks\.Task\S*\.(InternalWait\w*|SpinThenBlockingWait|GetResultCore|Wait\w*)|System\.Threading\.ManualResetEventSlim\.Wait"],
        plumbing: &[],
        advice: "await that task instead of blocking on .Result or .Wait(); ThreadPool.SetMinThreads helps meanwhile",
    }),
    ..RuntimeRules::NONE
};
