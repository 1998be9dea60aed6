//! HotSpot, and the languages that run on it.

use super::schema::RuntimeRules;

#[rustfmt::skip]
pub static RULES: RuntimeRules = RuntimeRules {
    files: &["[java]"],
    library_packages: &[
        "java.", "javax.", "jakarta.", "jdk.", "sun.", "com.sun.", "kotlin.", "kotlinx.", "scala.",
        "org.apache.", "org.springframework.", "org.eclipse.", "org.postgresql.", "io.netty.", "com.zaxxer.", "ch.qos.",
    ],
    idle: &[
        r".*ThreadPoolExecutor\.getTask.*|.*ForkJoinPool\.awaitWork.*|.*ReferenceQueue\.remove.*",
        "CompileQueue::get|VMThread::wait_for_operation|WatcherThread::sleep|os::signal_wait",
        r"JVM_WaitForReferencePendingList|signal_thread_entry|G1ServiceThread::\w*(wait|sleep)\w*",
        r"\w+Thread::\w+_thread_entry > Monitor::wait\w*|G1ConcurrentMarkThread::wait_for_next_cycle",
        r"(WorkerThread::run|GangWorker::loop|G1ConcurrentRefineThread::run_service) > \w*Semaphore::wait",
        r"G1ConcurrentMarkThread::run_service > Monitor::wait\w*|NMethodSweeper::sweeper_loop",
        r"G1\w*RefineThread::wait_for_completed_buffers|ShenandoahControlThread::run_service > os::naked_short_sleep",
        // ZGC. Java 21 calls the older of its two X.
        r"[XZ](Metronome::wait_for_tick|(Driver|Message)Port::receive|Uncommitter::wait|Unmapper::dequeue)",
        r"[XZ](Director|Driver|Uncommitter|Unmapper)::run_(service|thread) > (\S*(Monitor|ConditionLock)::wait\w*|ZDirector::wait_for_tick|_*pthread_cond_\w*wait)",
    ],
    locks: &[r"ObjectMonitor::(enter\w*|EnterI)|.*(ReentrantLock|ReadLock|WriteLock)\.lock.*"],
    sleeps: &[r"JVM_Sleep\w*"],
    collections: &[
        // A thread that asked for a collection, or cannot allocate until one ends.
        r"\[gc pause\]|JVM_GC|\w+Heap::(do_collection_pause|collect|try_collect\w*)|VM_GC_\w*Operation::doit_prologue",
        r"(\w+Heap::(mem_allocate\w*|attempt_allocation\w*|allocate_new_tlab)|\w+::satisfy_failed_metadata_allocation) > VMThread::execute",
        r"GCLocker::stall_until_clear|[XZ]PageAllocator::alloc_page_(stall|blocking)|[XZ]PageAllocation::wait",
        r"Shenandoah\w+::handle_(alloc_failure|requested_gc)|ShenandoahPacer::pace_for_alloc",
        // The thread that runs a pause, while it waits for its workers.
        r"VM_(G1\w*(Collect|Pause|Concurrent)\w*|(Parallel|Serial)(GC|Collect)\w+|GenCollect\w+)::doit",
    ],
    event_loops: &[
        // Java's selectors, and Netty's own
        r"Java_sun_nio_ch_EPoll(_wait|ArrayWrapper_epollWait)|netty_epoll_native_epollWait\w*",
        r".*sun\.nio\.ch\.EPollSelectorImpl\.doSelect.*|.*io\.netty\.channel\.epoll\.Native\.epollWait.*",
    ],
    ..RuntimeRules::NONE
};
