use offtrace_format::{Dictionary, Frame, FrameId, Stack, State};

use super::classifier::{Classifier, compile};
use super::rules::{INTERRUPTS, RULES};
use crate::model::dictionary::{self, SegmentIds};
use crate::query::options::Query;
use crate::stacks::symbolize::symbolizer::Symbolizer;

/// Frames are parted by spaces, and user frames from kernel frames by `|`.
fn reason_of(frames: &str, own_rules: &[&str]) -> String {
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
    let reason = classifier.reason(Some(ids.stacks[0]), State::SLEEPING);
    classifier.name(reason).to_owned()
}

#[test]
fn every_pattern_compiles() {
    let sides = RULES.iter().flat_map(|rule| [rule.kernel, rule.user]);
    for patterns in sides.chain(INTERRUPTS.iter().map(|(_, patterns)| *patterns)) {
        assert!(compile(patterns).is_some(), "{patterns:?}");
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
            "lock",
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
