//! The one table that gives a blocked wait its reason. The first rule that matches wins.
//!
//! Kernels differ in their names and in what they inline, so most rules list the system call as
//! well as the function that sleeps.

use std::sync::LazyLock;

use crate::idle_places;
use crate::patterns::{Patterns, RuntimeList};
use crate::reasons::{Interrupt, ReasonIx as R};

pub struct Rule {
    pub reason: R,
    /// One of these must be among the kernel frames.
    pub kernel: Patterns,
    /// One of these must be among the user frames, unless the list is empty.
    pub user: Patterns,
}

const fn kernel(reason: R, kernel: &'static [&'static str]) -> Rule {
    both(reason, kernel, &[])
}

const fn both(reason: R, kernel: &'static [&'static str], user: &'static [&'static str]) -> Rule {
    Rule { reason, kernel: Patterns::new(kernel), user: Patterns::new(user) }
}

const fn with_runtimes(
    reason: R,
    kernel: &'static [&'static str],
    theirs: RuntimeList,
    user: &'static [&'static str],
) -> Rule {
    Rule { reason, kernel: Patterns::new(kernel), user: Patterns::with_runtimes(theirs, user) }
}

/// The recorder puts this frame into the stack of a sleep between two refused tries for a file lock.
pub const FILE_LOCK_RETRY: &str = "[file lock retry]";

const FUTEX: &[&str] = &["do_futex", r"_*futex_wait\w*", r"futex_lock_pi\w*", r"\w+_sys_futex\w*"];
const FUTEX_OR_NAMELESS: &[&str] = &[r"\w*futex\w*", r"\[kernel\]"];
/// The calls that a program's own waiting is built on.
const VOLUNTARY: &[&str] = &[
    r"\w*futex\w*",
    "ep_poll|do_epoll_p?wait|do_sys_poll|do_select|core_sys_select",
    r"\w+_sys_(epoll_p?wait2?|p?poll|p?select6?|rt_sigtimedwait|pause|semtimedop)",
    r"do_nanosleep|hrtimer_nanosleep|do_sigtimedwait|\w*do_semtimedop",
    r"\[kernel\]",
];
const POSTGRESQL_IO: &[&str] = &["WaitReadBuffers|pgaio_(io|wref)_wait|WaitIO"];
const ASYNCHRONOUS_IO: &[&str] = &[r"io_cqring_wait|\w+_sys_(io_p?getevents|io_uring_enter)"];

#[rustfmt::skip]
pub static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| vec![
    // Linux 5.10 inlines the version 2 freezer's trap into `get_signal`.
    kernel(R::STOPPED, &["do_signal_stop|ptrace_stop|do_freezer_trap|__refrigerator|get_signal <leaf>"]),
    kernel(R::IDLE, idle_places::KERNEL),

    // A fault or an allocation can strike anywhere, so it outranks what the program meant to do.
    kernel(R::MEMORY, &[
        r"try_to_free_\w*pages|__alloc_pages_direct_\w+|shrink_node|reclaim_throttle|compact_zone",
        r"_*mem_cgroup_handle_over_high|mem_cgroup_oom\w*|out_of_memory|throttle_direct_reclaim",
        r"do_swap_page|swapin_readahead|swap_read\w+|mempool_alloc\w*",
    ]),
    kernel(R::PAGE_FAULT, &[
        r"(asm_)?exc_page_fault|_*(async_|do_)?page_fault|do_user_addr_fault|do_mem_abort",
        "_*handle_mm_fault|filemap_fault|handle_userfault",
    ]),

    // PostgreSQL waits for all of these in epoll, or in a semaphore.
    both(R::LOCK, VOLUNTARY, &["ProcSleep|LWLockAcquire(OrWait)?|LWLockWaitForVar|perform_spin_delay"]),
    both(R::IDLE, VOLUNTARY, idle_places::POSTGRESQL),
    both(R::NETWORK, VOLUNTARY, &["secure_(read|write)"]),
    both(R::CONDITION, VOLUNTARY, &["SyncRepWaitForLSN"]),
    both(R::DISK, VOLUNTARY, POSTGRESQL_IO),
    both(R::DISK, ASYNCHRONOUS_IO, POSTGRESQL_IO),

    // MySQL and MariaDB wait for all of these on a condition variable, or in poll.
    both(R::LOCK, FUTEX_OR_NAMELESS, &[
        r"MDL_context::acquire_lock > MDL_wait::timed_wait|lock_wait_suspend_thread",
        r"(lock_wait|thr_lock > wait_for_lock) > (\w*_cond_\w*wait > )*_*pthread_cond_\w*wait",
    ]),
    both(R::SLEEP, FUTEX_OR_NAMELESS, &[r"Item_func_sleep::val_int > (\S+ > )?Interruptible_wait::wait"]),
    both(R::IDLE, VOLUNTARY, idle_places::MYSQL),
    both(R::IDLE, ASYNCHRONOUS_IO, idle_places::IO_COMPLETION),
    both(R::NETWORK, VOLUNTARY, &["vio_io_wait > _*p?poll"]),

    with_runtimes(R::IDLE, VOLUNTARY, |runtime| runtime.idle, idle_places::LIBRARIES),
    with_runtimes(R::IDLE, &["fifo_open|wait_for_partner"], |runtime| runtime.idle, &[]),
    both(R::IDLE, &[r"\w*accept\w*"], &["AttachListener::dequeue"]),
    both(R::IDLE, &["(anon_)?pipe_read"], &[
        r"(signal_dispatcher_thread_func|(start_thread|libc\.so\S+)( > beam\.smp\+0x\w+){2}) > _*(libc_)?read",
        // The thread of .NET that waits for signals.
        r"(start_thread|libc\.so\S+) > libSystem\.Native\.so\+0x\w+ > _*(libc_)?read",
    ]),

    kernel(R::LOCK, &[r"\[file lock retry\]( > .*)* > (\w*nanosleep\w*|do_select|core_sys_select|do_sys_poll|\w*futex\w*)"]),

    with_runtimes(R::CONDITION, FUTEX_OR_NAMELESS, |runtime| runtime.conditions, &[]),
    with_runtimes(R::LOCK, VOLUNTARY, |runtime| runtime.polled_locks, &[]),
    with_runtimes(R::LOCK, FUTEX_OR_NAMELESS, |runtime| runtime.locks, &[
        r"_*(GI_+)?lll_lock_wait\w*|_*pthread_(mutex|rwlock)_\w*lock\w*|__pthread_mutex_cond_lock",
        r".*(Mutex|RwLock)::(lock|read|write)\w*",
        r".*mutex::lock\w*|absl::.*Mutex::.*Lock.*|.*SpinLock::SlowLock",
    ]),
    with_runtimes(R::SLEEP, FUTEX_OR_NAMELESS, |runtime| runtime.sleeps, &[r".*Thread::Sleep\w*"]),
    both(R::CONDITION, FUTEX_OR_NAMELESS, &[
        r"_*pthread_(cond_\w*wait\w*|barrier_wait|\w*join\w*)|_*(new_)?sem_\w*wait\w*",
        r".*(Condvar|condition_variable|Parker)::(wait|park)\w*",
    ]),
    // A lock of the program's own making: its name is all that there is to go by.
    both(R::LOCK, FUTEX, &[r"(.*[^a-zA-Z])?(lock|mutex)([^a-z].*)?( > .*)? <leaf>", r".*(Lock|Mutex)([^a-z].*)?( > .*)? <leaf>"]),
    kernel(R::LOCK, &[r"futex_lock_pi\w*"]),
    kernel(R::CONDITION, FUTEX),

    kernel(R::LOCK, &[
        r"\w+_sys_flock|locks_lock_inode_wait|flock_lock_inode_wait|fcntl_setlk\w*|do_lock_file_wait",
        r"\w*do_semtimedop|\w+_sys_sem(timed)?op",
    ]),
    kernel(R::DISK, &[
        r"vfs_fsync\w*|do_fsync|ksys_sync\w*|sync_filesystem|sync_inodes_sb",
        r"\w+_sys_(fsync|fdatasync|sync|syncfs|msync|sync_file_range|io_p?getevents)",
        r"\w*io_schedule\w*|\w*wait_for_completion_io\w*|bit_wait_io|submit_bio\w*|blk_\w+|rq_qos_wait",
        r"folio_wait_\w+|wait_on_page_\w+|__(folio_lock|lock_page)\w*|__(wait_on|lock)_buffer",
        r"balance_dirty_pages\w*|wb_wait_for_completion|\w*iomap_dio_\w+|jbd2_\w+|xlog_\w+",
        r"wait_transaction_locked|btrfs_(commit_transaction|sync_\w+)|txg_wait_\w+|zil_commit\w*",
        // XFS keeps a buffer locked while it is read or written.
        r"_*xfs_(buf_(iowait|lock|find_lock|read|submit\w*|wait_unpin|delwri_submit)|bwrite|log_force\w*|iunpin_wait|ail_push_all_sync)",
        r"xfs_buf_read_map( > wait_for_completion)? <leaf>",
        r"request_wait_answer|_*fuse_(simple_request|request_send|get_req|wait_on_\w+|set_nowrite|direct_IO)",
    ]),
    kernel(R::NETWORK, &[
        r"sk_wait_data|sk_stream_wait_\w+|__skb_wait_for_more_packets|sock_alloc_send_pskb",
        r"(tcp|udpv?6?|inet6?|unix|netlink|packet|vsock)_\w*(recvmsg|sendmsg|accept|connect|wait)\w*",
        r"unix_stream_\w+|sock_(recvmsg|sendmsg|read_iter|write_iter)|rpc_wait_bit_killable",
        r"\w*_sys_(accept4?|connect|recv\w+|send(to|m+sg))",
    ]),
    kernel(R::PIPE, &[r"(anon_|fifo_)?pipe_(read|write|wait\w*)|fifo_open|wait_for_partner"]),
    kernel(R::LOCK, &[
        r"_*mutex_lock\w*|rt_mutex_\w+|rwsem_down_\w+|_*down_(read|write)\w*|percpu_rwsem_wait",
        r"_*down(_common|_killable|_interruptible|_timeout)?|percpu_down_write|ldsem_down_\w+|__vma_start_write",
    ]),
    kernel(R::POLL, &[
        "ep_poll|do_epoll_p?wait|do_sys_poll|do_select|core_sys_select|io_cqring_wait",
        r"\w+_sys_(epoll_p?wait2?|p?poll|p?select6?|io_uring_enter)",
    ]),
    kernel(R::SLEEP, &[r"do_nanosleep|hrtimer_nanosleep\w*|\w+_sys_\w*nanosleep|timerfd_read\w*|msleep\w*"]),
    kernel(R::CHILD, &[
        r"_*do_wait|kernel_wait4|kernel_waitid|\w+_sys_wait(4|id)|wait_for_vfork_done",
        r"(kernel_clone|_do_fork) > _*wait_for_\w+|(kernel_clone|_do_fork) <leaf>",
    ]),
    // These wait for SIGCHLD, so that another signal can end the wait without a race.
    both(R::CHILD, &[r"\w*sigsuspend|\[kernel\]"], &[
        r"((dash|ash|sh|mksh|zsh|timeout)\+0x\w+|waitproc|dowait|j_waitj|signal_suspend) > _*sigsuspend",
    ]),
    kernel(R::CONDITION, &[r"eventfd_read|\w*do_sigtimedwait|\w*sigsuspend|\w+_sys_pause|signalfd_\w+|do_msgrcv"]),

    // Without kernel names, the C library's wrappers tell the most.
    both(R::POLL, &[r"\[kernel\]"], &["_*(epoll_p?wait2?|p?poll|p?select) <leaf>"]),
    both(R::SLEEP, &[r"\[kernel\]"], &["_*(clock_)?nanosleep"]),
    both(R::DISK, &[r"\[kernel\]"], &["_*(fsync|fdatasync|msync|syncfs)"]),
    both(R::NETWORK, &[r"\[kernel\]"], &["_*(accept4?|connect|recv(from|msg)?|send(to|msg)?) <leaf>"]),
    both(R::CHILD, &[r"\[kernel\]"], &["_*(wait4|waitpid|waitid)"]),
]);

/// What an interrupt was for, by the stack of its wake-up.
#[rustfmt::skip]
static INTERRUPTS: [(Interrupt, Patterns); 3] = [
    (Interrupt::Disk, Patterns::new(&[r"blk_\w+|bio_endio|nvme_\w+|scsi_\w+|virtblk_\w+"])),
    (Interrupt::Network, Patterns::new(&[r"net_rx_action|_*napi_\w+|tcp_\w+|sock_def_\w+"])),
    (Interrupt::Timer, Patterns::new(&[r"hrtimer_wakeup|process_timeout|posix_timer_fn|it_real_fn|timerfd_tmrproc"])),
];

/// What an interrupt was for, if the [`kernel_text`](crate::kernel_text) of its frames tells.
pub fn interrupt(kernel_text: &[u8]) -> Option<Interrupt> {
    INTERRUPTS.iter().find(|(_, names)| names.is_match(kernel_text)).map(|(kind, _)| *kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pattern_is_invalid_or_matches_an_unknown_function() {
        let sides = RULES.iter().flat_map(|rule| [&rule.kernel, &rule.user]);
        for patterns in sides.chain(INTERRUPTS.iter().map(|(_, patterns)| patterns)) {
            assert!(!patterns.is_match(b"unknown"));
        }
    }
}
