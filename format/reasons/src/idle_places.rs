//! The places where pools, servers and housekeeping threads wait for work.
//!
//! A job runs below the same loop, so a pattern names the call that waits, and not only the loop.

#[rustfmt::skip]
pub const KERNEL: &[&str] = &[
    "(worker_thread|rescuer_thread|kthread_worker_fn|kthreadd|kthread|__kthread_parkme) <leaf>",
    r"(smpboot_thread_fn|irq_thread|irq_wait_for_interrupt|io_wqe?_worker|io_wq_manager|io_sq_thread|vhost_\w+) <leaf>",
    r"(rcu_gp_\w+|rcu_nocb_\w+|nocb_\w+_wait|rcu_tasks_\w+|rcu_boost_kthread) <leaf>",
    "(kswapd|kswapd_try_to_sleep|kcompactd|khugepaged|khugepaged_wait_work|ksm_scan_thread) <leaf>",
    "(kjournald2|xfsaild|md_thread|scsi_error_handler|cleaner_kthread|transaction_kthread) <leaf>",
    r"(kauditd_thread|oom_reaper|watchdog|devtmpfs\w+|hwrng_fillfn|psi_\w+_worker) <leaf>",
    // A FUSE server, until the next request.
    "fuse_dev_(do_|splice_)?read <leaf>",
];

#[rustfmt::skip]
pub const POSTGRESQL: &[&str] = &[
    "PostgresMain > (ReadCommand > )?(SocketBackend > )?pq_getbyte",
    "(Checkpointer|BackgroundWriter|WalWriter|ApplyLauncher|WalSummarizer)Main > WaitLatch",
    r"(AutoVacLauncherMain|PgArchiverMain|pgarch_MainLoop|IoWorkerMain) > WaitLatch",
    r"StartAutoVacLauncher > postgres\+\w+ > WaitLatch",
    // Before version 16, children are forked in a signal handler below that `select`.
    r"PostmasterMain > (\S+ > )?(_*select <leaf>|WaitEventSetWait)",
    "SysLoggerMain > WaitEventSetWait",
];

/// MariaDB too.
#[rustfmt::skip]
pub const MYSQL: &[&str] = &[
    r"(do_command|Protocol_classic::get_command) > (Protocol_classic::read_packet > )?my_net_read\w*",
    r"\w+::block_until_new_connection|Thread_cache::park|do_handle_one_connection > _*pthread_cond_timedwait",
    r"(Mysqld_socket_listener::listen_for_connection_event|handle_connections_sockets) > _*p?poll",
    r"signal_hand > (my_sigwait > )?_*sig(timed)?wait\w*|Event_queue::get_top_for_execution_if_time > Event_queue::cond_wait",
    r"(compress_gtid_table|handle_manager|slave_deadlock_handler|Rpl_opt_tracker::worker|timer_handler|buf_flush_page_cleaner) > (\w*_cond_\w*wait > )*_*pthread_cond_\w*wait",
    r"tpool::thread_pool_generic::wait_for_tasks|my_service_thread_sleep|os_aio_simulated_handler > os_event\S*",
    // InnoDB's threads.
    concat!(
        r"((buf_(dump|resize|flush_page_\w+)|dict_stats|fts_optimize|lock_wait_timeout|srv_\w+)_thread",
        r"|log_(checkpointer|files_governor|flusher|writer|(flush|write)_notifier)|Clone_persist_gtid::periodic_write)",
        r" > (os_event\S*wait\w*|ib_wqueue_timedwait|srv_master_sleep|srv_purge_coordinator_suspend|pc_sleep_if_needed|_*nanosleep)",
    ),
    // In a stripped MariaDB, those that wait in their own loops. A connection's thread has names.
    r"(start_thread|lib(c|stdc\+\+)\.so\S+) > (mariadbd\+0x\w+ > ){1,2}_*pthread_cond_\w*wait",
];

/// InnoDB's threads wait for completions whether or not any I/O is under way.
#[rustfmt::skip]
pub const IO_COMPLETION: &[&str] = &[
    r"io_handler_thread|LinuxAIOHandler::\w+|os_aio_linux_\w+|.*aio_(linux|libaio|uring)::\w*thread_routine",
    r"(mariadbd|mysqld)\+0x\w+ > (syscall|io_getevents|_*io_uring_\w+|lib(aio|uring)\.so\S+)",
];

#[rustfmt::skip]
pub const LIBRARIES: &[&str] = &[
    // Rust
    r"tokio::runtime::scheduler::multi_thread::park::\w+::park_condvar",
    r"tokio::runtime::scheduler::multi_thread::(park::\w+|worker::Context)::park\w* > .*Condvar::wait\w*",
    r"tokio::runtime::blocking::pool::Inner::run > .*Condvar::wait\w*",
    r"rayon_core::sleep::Sleep::sleep",
    // Erlang
    r"erts_schedule > ((scheduler_wait|erts_tse_t?wait|beam\.smp\+0x\w+) > )*ethr_event_[ts]?wait",
    r"erts_check_io > erts_poll_wait\w*|erts_sys_main_thread|erl_child_setup\+0x\w+ > _*select",
    r"(aux_thread|async_main|sys_msg_dispatcher_func) > (\S+ > )?ethr_(event_t?|cond_)wait",
    r"(start_thread|libc\.so\S+) > (beam\.smp\+0x\w+ > ){2}ethr_(event_t?|cond_)wait",
    // Redis and Valkey, whose main thread parks an I/O thread by holding its mutex.
    r"(aeMain|IOThreadMain) > (\S+ > ){0,2}_*epoll_p?wait|IOThreadMain > _*pthread_mutex_lock",
    r"(start_thread|libc\.so\S+) > (redis|valkey)-\S+\+0x\w+ > _*pthread_mutex_lock",
    r"bioProcessBackgroundJobs > (mutexQueuePop > )?_*pthread_cond_wait",
    // jemalloc
    r"background_(thread_sleep|work_sleep_once)|libjemalloc\.so[.\d]*\+0x\w+ > _*pthread_cond_\w*wait",
];
