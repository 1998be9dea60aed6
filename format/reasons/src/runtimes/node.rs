//! Node.js, with V8 and libuv.

use super::schema::{RuntimeRules, WorkerPool};

#[rustfmt::skip]
pub static RULES: RuntimeRules = RuntimeRules {
    files: &[".js", ".mjs", ".cjs", ".ts", ".jsx", ".tsx", "node:", "[javascript]", "[eval]", "[stdin]"],
    prefix: "js::",
    library_folders: &["/node_modules/", "node:", "[javascript]"],
    idle: &[
        r"worker > uv_cond_wait|.*PlatformWorkerThread > (.*BlockingPop > )?uv_cond_wait",
        r"node::.*DelayedTaskScheduler::.*|node::inspector::.*StartIoThreadMain",
    ],
    collections: &[
        r"v8::internal::(Heap::(CollectGarbage|PerformGarbageCollection)|CollectionBarrier::AwaitCollection\w*)",
    ],
    async_schedulers: &[r"node::SpinEventLoop\w*"],
    pool: Some(WorkerPool {
        name: "libuv's pool",
        thread_names: &[""],
        work: &[r"worker > (uv__\w+|node::.*|.*napi.*|.*uvimpl.*)"],
        plumbing: &["node::", "non-virtual thunk", "uv__", "ncrypto::", "(anonymous namespace)::"],
        advice: "raise UV_THREADPOOL_SIZE, or limit how many of those calls run at once: file calls, DNS lookups, zlib and crypto all queue for these threads",
    }),
    ..RuntimeRules::NONE
};
