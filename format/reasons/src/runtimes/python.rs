//! CPython. A function is matched as its own perf map names it.

use super::schema::RuntimeRules;

#[rustfmt::skip]
pub static RULES: RuntimeRules = RuntimeRules {
    prefix: "py::",
    library_folders: &["/site-packages/", "/dist-packages/", "/lib/python3", "<frozen "],
    idle: &[
        r"py::_worker:.*/concurrent/futures/thread\.py > ([^p].* > )*_queue_SimpleQueue_get.*",
        r"py::_worker:.*/concurrent/futures/thread\.py > (([^p]|p[^y]).* > )*_queue\.cpython\S+",
    ],
    // Python builds its events, queues and joins from locks. A stripped C library's `sem_wait`
    // jumps to a function without a name.
    conditions: &[
        concat!(
            // Before 3.11 a function's name has no class.
            r"py::((Condition\.wait|Thread\.(join|_wait_for_tstate_lock)):.*|(wait|join|_wait_for_tstate_lock|_shutdown):.*/threading\.py)",
            r" > (([^p]|p[^y]).* > )*",
            r"(_*(new_)?sem_\w*wait\w*|libc\.so\S+)",
        ),
        r"_queue_SimpleQueue_get\w* > PyThread_acquire_lock\w*",
    ],
    locks: &[
        r"take_gil|PyEval_RestoreThread > _*pthread_cond_\w+",
        r"lock_PyThread_acquire_lock|PyThread_acquire_lock\w* > _*sem_wait",
        r"rlock_acquire|_thread_(lock|RLock)_acquire\w*|_enter_buffered_busy|_PyImport_AcquireLock",
        r"(_PyMutex_LockTimed|PyMutex_Lock) > _PyParkingLot_Park > _PySemaphore_Wait",
        // In a stripped Python this is `with lock:`. An event's own `acquire()` is called another way.
        concat!(
            r"_PyObject_MakeTpCall > ((lib)?python\S*\+0x\w+ > ){1,3}",
            r"(PyThread_acquire_lock_timed|_PyParkingLot_Park > _PySemaphore_Wait > (\w*sem_\w+|libc\.so\S+))",
        ),
    ],
    global_lock: &[
        // `drop_gil` waits until the thread that asked for the GIL has it.
        r"(take|drop)_gil > (\S+ > )?_*(pthread_(cond|mutex)_|lll_lock_wait)\w*",
        // On Linux, Python's own locks are semaphores. The interpreter's only condition variables are
        // the GIL's, so a stripped one gives itself away by calling them directly.
        r"((lib)?python[\d.]*[dm]?(\.so[.\d]*)?\+0x\w+|_PyEval_EvalFrameDefault|_Py_HandlePending) > _*pthread_cond_\w*wait\w*",
        // A program that embeds the interpreter has another file name.
        r"PyEval_(Restore|Acquire|Save|Release)Thread > (\S+\+0x\w+ > ){0,3}_*pthread_(cond_\w*wait\w*|mutex_lock)",
    ],
    event_loops: &[
        // `select.epoll` is the interpreter's only use of epoll.
        r"(select_epoll_poll\w*|((lib)?python|select\.cpython)\S*\+0x\w+) > _*epoll_p?wait2? <leaf>",
        r"py::(BaseEventLoop\.)?_run_once:.* > (([^p]|p[^y]).* > )*py::(\w+\.)?select:.*selectors\.py",
    ],
    async_schedulers: &[r"py::.*/asyncio/base_events\.py|_asyncio\.cpython\S*|task_step_impl"],
    task_waits: &[
        ("semaphore", &[r"py::Semaphore\.acquire:.*/asyncio/locks\.py"]),
        // Before 3.11 a function's name has no class.
        ("lock", &[r"py::(Lock\.)?acquire:.*/asyncio/locks\.py"]),
        ("sleep", &[r"py::sleep:.*/asyncio/tasks\.py"]),
        ("queue", &[r"py::.*/asyncio/queues\.py"]),
        ("condition", &[r"py::(\w+\.)?wait:.*/asyncio/locks\.py"]),
        ("network", &[r"py::.*/(asyncio|aiohttp)/streams\.py|py::.*/asyncio/selector_events\.py|py::.*/asyncpg/connection\.py"]),
    ],
    handlers: &[r"py::(\w+\.)?run_asgi:.*|py::(\w+\.)?_handle_request:.*/aiohttp/.*|py::.*/(starlette|sanic|quart|litestar)/.*|py::.*/django/core/handlers/.*"],
    stream_reads: &[r"py::(StreamReader\.)?_wait_for_data:.*/asyncio/streams\.py"],
    ..RuntimeRules::NONE
};
