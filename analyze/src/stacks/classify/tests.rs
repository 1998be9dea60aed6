use offtrace_format::{Dictionary, Frame, FrameId, Stack, State};

use super::classifier::Classifier;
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

#[track_caller]
fn assert_reasons(kernel: &str, cases: &[(&str, &str)]) {
    for (reason, user) in cases {
        assert_eq!(reason_of(&format!("{user} | {kernel} schedule"), &[]), *reason, "{user}");
    }
}

#[test]
fn file_systems_workers_and_freezers_get_their_reasons() {
    for (reason, kernel) in [
        ("disk", "xfs_lookup xfs_buf_read_map xfs_buf_iowait wait_for_completion"),
        ("disk", "xfs_readdir xfs_buf_get_map xfs_buf_lock down __down_common"),
        ("lock", "xfs_file_buffered_write xfs_ilock down_write rwsem_down_write_slowpath"),
        ("lock", "console_lock down __down_common"),
        ("disk", "fuse_lookup fuse_simple_request request_wait_answer"),
        ("lock", "fuse_lookup fuse_lock_inode __mutex_lock"),
        ("lock", "__x64_sys_flock fuse_file_flock fuse_simple_request request_wait_answer"),
        ("idle", "vfs_read fuse_dev_read fuse_dev_do_read"),
        ("idle", "ret_from_fork io_wqe_worker schedule_timeout"),
        ("idle", "ret_from_fork io_sq_thread"),
        ("disk", "io_wqe_worker io_worker_handle_work io_fsync vfs_fsync_range"),
        ("stopped", "arch_do_signal_or_restart get_signal"),
        ("other", "get_signal do_coredump wait_for_completion_state"),
    ] {
        assert_eq!(reason_of(&format!("f | {kernel} schedule"), &[]), reason, "{kernel}");
    }
}

#[test]
fn a_stack_from_proc_is_judged_with_its_state() {
    for (reason, state, kernel) in [
        ("lock", b'D', "vfs_write shmem_file_write_iter"),
        ("lock", b'D', "vfs_write ext4_buffered_write_iter"),
        ("lock", b'D', "vfs_write xfs_file_buffered_write xfs_ilock"),
        ("lock", b'D', "ksys_write __fdget_pos"),
        ("lock", b'D', "do_filp_open path_openat"),
        ("lock", b'D', "ksys_mmap_pgoff vm_mmap_pgoff"),
        ("lock", b'D', "__do_sys_brk"),
        ("disk", b'D', "path_openat ext4_lookup __lock_buffer"),
        ("other", b'D', "path_openat some_driver_open"),
        ("other", b'D', "vfs_write shmem_file_write_iter schedule __schedule"),
        ("other", b'S', "kernfs_fop_read_iter"),
        ("child", b'D', "__do_sys_vfork kernel_clone"),
        ("stopped", b'D', "__x64_sys_clock_nanosleep hrtimer_nanosleep"),
        ("stopped", b'D', "do_futex futex_wait futex_wait_queue"),
        ("sleep", b'S', "__x64_sys_clock_nanosleep hrtimer_nanosleep"),
        ("condition", b'D', "do_futex futex_wait futex_wait_queue schedule __schedule"),
    ] {
        ask(&format!("f | {kernel}"), &[], |of, stack| {
            assert_eq!(of.name(of.reason(Some(stack), State(state))), reason, "{kernel}");
        });
    }
}

#[test]
#[rustfmt::skip]
fn databases_are_idle_only_between_jobs() {
    assert_reasons("do_futex", &[
        ("idle", "IOThreadMain pthread_mutex_lock __lll_lock_wait"),
        ("lock", "IOThreadMain writeToClient malloc pthread_mutex_lock"),
        ("idle", "bioProcessBackgroundJobs mutexQueuePop pthread_cond_wait"),
        ("lock", "MDL_context::acquire_lock MDL_wait::timed_wait pthread_cond_timedwait"),
        ("lock", "row_search_mvcc lock_wait_suspend_thread os_event::wait_low pthread_cond_wait"),
        ("idle", "lock_wait_timeout_thread os_event::wait_time_low pthread_cond_timedwait"),
        ("idle", "log_writer os_event::wait_low pthread_cond_wait"),
        ("condition", "log_writer log_writer_wait_on_checkpoint os_event::wait_low pthread_cond_wait"),
        ("sleep", "Item_func_sleep::val_int Interruptible_wait::wait pthread_cond_timedwait"),
        ("idle", "start_thread libstdc++.so.6+0x1 mariadbd+0x2 pthread_cond_wait"),
        ("condition", "handler::ha_index_first mariadbd+0x1 mariadbd+0x2 pthread_cond_wait"),
    ]);
    assert_reasons("do_sys_poll", &[
        ("idle", "Protocol_classic::get_command my_net_read vio_read vio_io_wait ppoll"),
        ("network", "do_command dispatch_command READ_INFO::read_field my_net_read vio_io_wait ppoll"),
    ]);
    assert_reasons("__x64_sys_io_getevents do_io_getevents read_events", &[
        ("idle", "io_handler_thread fil_aio_wait LinuxAIOHandler::collect syscall"),
        ("disk", "fio_libaio_getevents syscall"),
    ]);
    assert_reasons("do_epoll_wait", &[
        ("disk", "WaitReadBuffers postgres+0x1 ConditionVariableTimedSleep WaitLatch epoll_wait"),
        ("poll", "BarrierArriveAndWait ConditionVariableTimedSleep WaitLatch epoll_wait"),
        ("idle", "IoWorkerMain WaitLatch WaitEventSetWait epoll_wait"),
        ("idle", "IOThreadMain aeProcessEvents epoll_wait"),
    ]);
    assert_reasons("__do_sys_io_uring_enter io_cqring_wait", &[
        ("disk", "WaitReadBuffers pgaio_io_wait pgaio_uring_wait_one __io_uring_get_cqe"),
        ("idle", "mariadbd+0x1 __io_uring_get_cqe"),
        ("poll", "serve __io_uring_get_cqe"),
    ]);
}

#[test]
#[rustfmt::skip]
fn runtimes_are_idle_only_between_jobs() {
    assert_reasons("do_futex", &[
        ("idle", "<rayon_core::sleep::Sleep>::sleep::<F> <std::sync::Condvar>::wait::<bool> syscall"),
        ("idle", "<tokio::runtime::blocking::pool::Inner>::run <std::sync::Condvar>::wait_timeout::<S>"),
        ("condition", "<tokio::runtime::blocking::pool::Inner>::run app::job <std::sync::Condvar>::wait_timeout::<S>"),
        ("lock", "<std::sync::Mutex<u8>>::lock <std::sys::Mutex>::lock_contended futex_wait syscall"),
        ("condition", "<app::Channel<std::sync::Mutex<u8>>>::recv syscall"),
        ("idle", "ZDirector::run_thread pthread_cond_timedwait"),
        ("idle", "ZDriverMinor::run_thread ZDriverPort::receive pthread_cond_wait"),
        ("condition", "ZDriver::run_service ZDriver::gc WorkGang::run_task sem_wait"),
        ("idle", "erts_schedule scheduler_wait ethr_event_twait syscall"),
        ("idle", "erts_schedule beam.smp+0x747ac ethr_event_twait syscall"),
        ("condition", "erts_schedule erts_thr_progress_block ethr_event_wait syscall"),
    ]);
}

#[test]
#[rustfmt::skip]
fn pythons_locks_are_told_from_its_queues() {
    assert_reasons("do_futex", &[
        ("lock", "rlock_acquire acquire_timed PyThread_acquire_lock_timed __new_sem_wait_slow64"),
        ("lock", "rlock_acquire _PyMutex_LockTimed _PyParkingLot_Park _PySemaphore_Wait sem_wait"),
        ("lock", "_PyObject_MakeTpCall python3.11+0x1 python3.11+0x2 PyThread_acquire_lock_timed __new_sem_wait_slow64"),
        ("lock", "_PyObject_MakeTpCall python3.13+0x1 _PyParkingLot_Park _PySemaphore_Wait libc.so.6+0x2"),
        ("condition", "PyObject_Vectorcall python3.13+0x1 _PyParkingLot_Park _PySemaphore_Wait libc.so.6+0x2"),
        ("condition", "PyObject_Vectorcall python3.11+0x1 python3.11+0x2 PyThread_acquire_lock_timed __new_sem_wait_slow64"),
        ("condition", "_queue_SimpleQueue_get_impl PyThread_acquire_lock_timed sem_wait"),
        ("condition", "py::Condition.wait:t.py lock_PyThread_acquire_lock libc.so.6+0x1"),
        ("condition", "ThreadHandle_join PyEvent_WaitTimed _PyParkingLot_Park _PySemaphore_Wait sem_wait"),
    ]);
}

#[test]
fn only_a_shell_suspends_itself_for_a_child() {
    assert_reasons(
        "__x64_sys_rt_sigsuspend sigsuspend",
        &[
            ("child", "dash+0xbcf0 sigsuspend"),
            ("child", "waitcmd dowait sigsuspend __syscall_cancel"),
            ("condition", "ngx_master_process_cycle sigsuspend"),
        ],
    );
}

#[test]
fn the_c_librarys_cancellation_helpers_are_seen_through() {
    let helpers = "__syscall_cancel __internal_syscall_cancel __syscall_cancel_arch";
    assert_eq!(reason_of(&format!("f epoll_wait {helpers} |"), &[]), "poll");
    let frames = format!("py::f:t.py read {helpers} | anon_pipe_read schedule");
    ask(&frames, &[], |of, stack| {
        assert!(!of.key_frames(stack).iter().any(|frame| frame.contains("cancel")));
        assert!(!of.stacks.labels(stack, false).iter().any(|label| label.text.contains("cancel")));
    });
}
