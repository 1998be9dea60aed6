use offtrace_format::{Dictionary, Frame, FrameId, Stack, State};

use super::classifier::Classifier;
use super::rules::{INTERRUPTS, RULES};
use crate::base::ids::StackIx;
use crate::model::dictionary::{self, SegmentIds};
use crate::query::options::Query;
use crate::stacks::symbolize::symbolizer::Symbolizer;

/// Frames are parted by spaces, and user frames from kernel frames by `|`.
fn ask<T>(frames: &str, own_rules: &[&str], question: impl Fn(&Classifier, StackIx) -> T) -> T {
    let mut dictionary = Dictionary::default();
    let mut define = |names: &str| {
        let ids = names.split_whitespace().map(|name| {
            dictionary.frames.push(Frame::Name(name.into()));
            FrameId(dictionary.frames.len() as u32 - 1)
        });
        ids.collect()
    };
    let (user, kernel) = frames.split_once('|').unwrap();
    let stack = Stack { user: define(user), kernel: define(kernel), truncated: false };
    dictionary.stacks.push(stack);
    let (mut merged, mut ids) = (dictionary::Dictionary::default(), SegmentIds::default());
    merged.absorb(dictionary, &mut ids).unwrap();
    let mut query = Query::default();
    query.stacks.reason_rules = own_rules.iter().map(|rule| rule.parse().unwrap()).collect();
    let mut symbolizer = Symbolizer::new(&query).unwrap();
    let stacks = symbolizer.of(&merged);
    let classifier = Classifier::new(stacks, &[stacks]).unwrap();
    question(&classifier, ids.stacks[0])
}

fn reason_of(frames: &str, own_rules: &[&str]) -> String {
    ask(frames, own_rules, |of, stack| of.name(of.reason(Some(stack), State::SLEEPING)).to_owned())
}

#[test]
fn no_pattern_is_invalid_or_matches_an_unknown_function() {
    let sides = RULES.iter().flat_map(|rule| [&rule.kernel, &rule.user]);
    for patterns in sides.chain(INTERRUPTS.iter().map(|(_, patterns)| patterns)) {
        assert!(!patterns.is_match(b"unknown"));
    }
}

#[test]
fn stacks_of_old_and_new_kernels_get_their_reasons() {
    for (reason, frames) in [
        ("lock", "f pthread_mutex_lock | do_futex futex_wait futex_wait_queue_me schedule"),
        ("lock", "f pthread_mutex_lock | __arm64_sys_futex __futex_wait futex_do_wait schedule"),
        ("lock", "f my_lock syscall | do_futex futex_wait schedule"),
        ("lock", "f flock | __x64_sys_flock locks_lock_inode_wait schedule"),
        (
            "lock",
            "ProcSleep WaitLatch epoll_wait | do_epoll_wait schedule_hrtimeout_range schedule",
        ),
        ("lock", "f mmap | vm_mmap_pgoff down_write_killable rwsem_down_write_slowpath schedule"),
        ("condition", "with_lock f pthread_cond_wait | do_futex futex_wait schedule"),
        ("condition", "main block_on syscall | do_futex futex_wait schedule"),
        (
            "condition",
            "py::Condition.wait:t.py lock_PyThread_acquire_lock acquire_timed sem_wait | do_futex",
        ),
        (
            "gil",
            "py::Condition.wait:t.py lock_PyThread_acquire_lock take_gil pthread_cond_wait | do_futex",
        ),
        (
            "lock",
            "py::Condition.wait:t.py py::f:t.py lock_PyThread_acquire_lock sem_wait | do_futex",
        ),
        ("disk", "f fsync | do_fsync ext4_sync_file jbd2_log_wait_commit schedule"),
        ("disk", "f read | vfs_read generic_file_buffered_read io_schedule schedule"),
        (
            "network",
            "f read | vfs_read sock_read_iter tcp_recvmsg sk_wait_data wait_woken schedule",
        ),
        ("network", "f read | ksys_read unix_stream_read_generic schedule_timeout schedule"),
        ("pipe", "f read | vfs_read pipe_read pipe_wait schedule"),
        ("pipe", "f read | vfs_read anon_pipe_read schedule"),
        ("poll", "f epoll_wait | do_epoll_wait ep_poll.isra.0 schedule_hrtimeout_range schedule"),
        ("sleep", "f nanosleep | hrtimer_nanosleep do_nanosleep schedule"),
        ("child", "f waitpid | kernel_wait4 do_wait schedule"),
        ("child", "f vfork | __do_sys_vfork kernel_clone wait_for_completion_state schedule"),
        ("page-fault", "f | asm_exc_page_fault handle_mm_fault filemap_fault io_schedule schedule"),
        ("memory", "f | exc_page_fault __alloc_pages try_to_free_pages reclaim_throttle schedule"),
        ("stopped", "f | get_signal do_signal_stop schedule"),
        ("idle", " | ret_from_fork kthread worker_thread schedule __schedule"),
        (
            "idle",
            " | ret_from_fork kthread rcu_gp_kthread rcu_gp_fqs_loop schedule_timeout schedule",
        ),
        ("idle", "PostgresMain pq_getbyte secure_read epoll_wait | do_epoll_wait schedule"),
        ("idle", "worker uv_cond_wait pthread_cond_wait | do_futex futex_wait schedule"),
        ("idle", "libjemalloc.so.2+0x39a47 pthread_cond_timedwait | do_futex futex_wait schedule"),
        // A worker with a job, and a server in the middle of a request, are not idle.
        ("disk", " | kthread worker_thread process_one_work wb_workfn io_schedule schedule"),
        ("network", "PostgresMain CopyFrom pq_getbyte secure_read | do_epoll_wait schedule"),
        ("other", "f ioctl | __x64_sys_ioctl some_driver_wait schedule"),
        // Kernel names are hidden.
        ("lock", "f pthread_mutex_lock | [kernel]"),
        ("poll", "f epoll_wait | [kernel]"),
    ] {
        assert_eq!(reason_of(frames, &[]), reason, "{frames}");
    }
}

#[test]
fn an_own_rule_comes_first() {
    let frames = "query PQexec poll | do_sys_poll schedule";
    assert_eq!(reason_of(frames, &["cache=^redis", "Database=^PQ"]), "database");
    assert_eq!(reason_of(frames, &["idle=^query$"]), "idle");
}

#[test]
fn the_gil_and_collections_refine_locks_and_conditions() {
    for (reason, broad, user) in [
        ("gil", "lock", "time_sleep take_gil PyCOND_TIMEDWAIT pthread_cond_timedwait"),
        ("gil", "condition", "_Py_HandlePending drop_gil pthread_cond_wait"),
        ("gil", "condition", "_PyEval_EvalFrameDefault python3.11+0xf94ee pthread_cond_timedwait"),
        ("gil", "condition", "libpython3.9.so.1.0+0x1f0 pthread_cond_timedwait"),
        ("gil", "condition", "PyEval_RestoreThread uwsgi+0x94ee pthread_cond_timedwait"),
        ("lock", "lock", "lock_PyThread_acquire_lock PyThread_acquire_lock_timed sem_wait"),
        ("condition", "condition", "_PyEval_EvalFrameDefault torch.so+0x10 pthread_cond_wait"),
        ("condition", "condition", "python3.13+0x10 _PyParkingLot_Park python3.13+0x20 sem_wait"),
        (
            "gc",
            "condition",
            "G1CollectedHeap::do_collection_pause VMThread::execute Monitor::wait pthread_cond_wait",
        ),
        (
            "gc",
            "condition",
            "ParallelScavengeHeap::mem_allocate_work VMThread::execute pthread_cond_wait",
        ),
        ("gc", "condition", "ZPageAllocator::alloc_page_stall PosixSemaphore::wait sem_wait"),
        ("gc", "condition", "runtime.gcStart.func2 runtime.stopTheWorldWithSema runtime.futex"),
        ("gc", "condition", "WKS::GCHeap::WaitUntilGCComplete GCEvent::Wait pthread_cond_wait"),
        ("gc", "condition", "v8::internal::Heap::CollectGarbage uv_cond_wait pthread_cond_wait"),
        ("condition", "condition", "JVM_DumpThreads VMThread::execute pthread_cond_wait"),
        ("condition", "condition", "SafepointSynchronize::block LinuxWaitBarrier::wait syscall"),
        ("lock", "lock", "G1CollectedHeap::attempt_allocation_slow Mutex::lock pthread_mutex_lock"),
        (
            "condition",
            "condition",
            "runtime.ReadMemStats runtime.stopTheWorldWithSema runtime.futex",
        ),
    ] {
        let frames = format!("{user} | do_futex futex_wait schedule");
        assert_eq!(reason_of(&frames, &[]), reason, "{user}");
        ask(&frames, &[], |of, stack| {
            assert_eq!(of.name(of.broad_reason(Some(stack), State::SLEEPING)), broad, "{user}");
        });
    }
    assert_eq!(reason_of("JVM_GC f | exc_page_fault io_schedule", &[]), "page-fault");
    assert_eq!(reason_of("take_gil pthread_cond_wait | do_futex", &["lock=take_gil"]), "lock");
}

#[test]
fn only_a_loops_own_poll_is_an_event_loop() {
    for (is_loop, user) in [
        (true, "select_epoll_poll select_epoll_poll_impl epoll_wait"),
        (true, "python3.11+0x2921cb epoll_wait __syscall_cancel __syscall_cancel_arch"),
        (true, "uv_run uv__io_poll epoll_pwait"),
        (true, "event_base_loop libevent-2.1.so.7+0x2c0 epoll_wait"),
        (true, "ngx_process_events_and_timers nginx+0x4e0 epoll_wait"),
        (true, "aeMain epoll_wait"),
        (true, "<mio::poll::Poll>::poll epoll_wait"),
        (true, "Java_sun_nio_ch_EPoll_wait epoll_wait"),
        (true, "g_main_loop_run libglib-2.0.so.0+0x549 poll"),
        (false, "WaitLatch WaitEventSetWait epoll_wait"),
        (false, "select_epoll_poll_impl sock_call_ex internal_select poll"),
        (false, "uv_run uv__io_poll on_read PQexec poll"),
        (false, "aeMain syncWithMaster aeWait poll"),
        (false, "g_main_loop_run g_main_context_dispatch on_click g_socket_receive g_poll poll"),
    ] {
        let frames = format!("{user} | do_epoll_wait schedule");
        assert_eq!(ask(&frames, &[], |of, stack| of.is_event_loop(stack)), is_loop, "{user}");
    }
    let fault = "uv__io_poll epoll_pwait | exc_page_fault schedule";
    assert!(!ask(fault, &[], |of, stack| of.is_event_loop(stack)));
}

#[test]
fn runtimes_with_tasks_of_their_own_are_known() {
    for (tasks, frames) in [
        (Some("goroutines"), "runtime.findRunnable runtime.netpoll |"),
        (Some("async tasks"), "<tokio::runtime::io::driver::Driver>::turn epoll_wait |"),
        (Some("virtual threads"), "java.lang.VirtualThread.runContinuation() read |"),
        (Some("Erlang processes"), "erts_schedule ethr_event_swait syscall |"),
        (None, "java.lang.Thread.run() read |"),
        (None, "main schedule epoll_wait |"),
    ] {
        assert_eq!(ask(frames, &[], |of, stack| of.hides_tasks(stack)), tasks, "{frames}");
    }
}
