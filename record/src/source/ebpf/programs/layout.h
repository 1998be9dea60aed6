// What the programs share with the recorder. `layout.rs` mirrors it, field for field.
#pragma once

#include "kernel.h"

#define MAX_CALLS 512
#define MAX_TIDS (1 << 22)
#define MAX_CGROUP_NAME 256

enum scope { SCOPE_ALL, SCOPE_PROCESSES, SCOPE_THREADS, SCOPE_CGROUP };

// Fixed before the programs are loaded, so the verifier removes the branches that do not apply.
struct settings {
    // On x86-64, where a CPU's preempt count lies, from its run queue.
    s64 preempt_count_offset;
    u64 cgroup_parent_id;
    // The least mean distance between two stacks on a CPU; 0 takes one at every switch.
    u32 stack_interval_ns;
    u32 ring_slots, note_ring_bits;
    u32 own_pid;
    // The inode of the recorder's PID namespace; 0 for the initial one.
    u32 pid_namespace;
    u32 scope;
    // For a version 1 hierarchy, one of its controllers; else -1.
    s32 cgroup_controller;
    u8 is_arm64, follows_children, has_waker_stacks;
    // A program runs in each thread that has got its CPU back.
    u8 has_resume_hook;
    u32 cpu_count, has_command_lines;
    // The length of a jiffy.
    u32 tick_ns, padding;
    // An `enum operand` for each system call.
    u8 operands[MAX_CALLS];
    char cgroup_name[MAX_CGROUP_NAME];
};

// What changes while the programs run.
struct shared {
    u64 cgroup_id;
    // The kernel's address of the recorder's PID namespace, and how deep that is nested.
    u64 pid_ns;
    u32 namespace_level;
    // While it is not 0, this thread of the recorder sleeps so that the two above can be learned.
    u32 calibrating_tid;
    u32 calibration_count;
    u32 hardirq_mask;
    // The children of this thread are targets.
    u32 launcher_tid;
    // A CPU whose targets switch more often than this is busy.
    u32 switch_interval_ns;
    u32 is_on;
    u32 padding;
};

#define ON_EVENT_CLOCK (1ULL << 63)

// One CPU's ends of its rings, and its budgets. A budget is the time up to which it is spent.
// Caches are cold at a switch, so what every switch needs lies in one line.
struct cpu {
    u64 head;
    u32 dropped;
    u32 running_tid;
    // When `running_tid` got the CPU: on the scheduler's clock, unless it has `ON_EVENT_CLOCK`.
    u64 running_since;
    // What turns the scheduler's clock into the events', or 0.
    u64 clock_offset;
    u64 switch_budget, quiet_budget;
    // The task whose packets are queued for this CPU, and whether one of them is being received.
    u32 sender;
    u16 is_delivering;
    // The running thread has ended a wait whose callers are still to be checked.
    u16 is_resuming;
    // The socket on which data is arriving, or 0.
    u32 arrival_inode;
    u32 notes_dropped;

    u64 note_head;
    // When that data arrived, and the address of the lock of its socket's wait queue.
    u64 arrival_time, arrival_lock;
    // The timers whose functions run, if any.
    u64 hrtimer, wheel_timer;
    // The last ones of `sender`.
    u64 packets[2];
    u64 preempt_count_address;

    u64 stack_budget, waker_budget, check_budget, mixed_budget, novice_budget;
    u64 resumed_check_budget, long_check_budget, resumed_stack_budget;

    // The target that the kernel has last killed from this CPU, and when.
    u64 killed_pid, killed_at;
    u64 tcp_budget, listener_budget, lock_budget;
    u64 rare_padding[3];

    // The recorder writes these, so they have a cache line of their own.
    u64 tail, note_tail;
    u64 tail_padding[6];
};

enum event_kind {
    EVENT_SWITCH,
    EVENT_WAKEUP,
    EVENT_MEMBER,
    EVENT_THROTTLED,
    EVENT_MIGRATION,
    EVENT_CGROUP,
    // Its number is the `state`. The other is its sender, and `site` the pid of that one's parent.
    EVENT_SIGNAL,
    EVENT_KERNEL_SIGNAL,
};

enum event_flag {
    // Which of the two threads of a switch are targets.
    FLAG_LEAVES = 1,
    FLAG_ENTERS = 2,
    FLAG_PREEMPTED = 4,
    // Who the waker is, if not the other thread.
    FLAG_HARD_INTERRUPT = 8,
    FLAG_SOFT_INTERRUPT = 16,
    FLAG_TIMEOUT = 32,
    // A lock's owner is numbered in a PID namespace below the recorder's.
    FLAG_INNER_OWNER = 64,
    // Every return address on the stack is the one that the site has shown.
    FLAG_CALLERS_CHECKED = 128,
};

enum operand {
    OPERAND_NONE,
    OPERAND_FUTEX,
    OPERAND_FILE,
    OPERAND_PIPE,
    OPERAND_SOCKET,
    // For a call, any `poll`. For an event, one on a single socket.
    OPERAND_POLL,
    OPERAND_EPOLL,
};

// The thread is the one that leaves its CPU or is woken. The other enters the CPU, or wakes it.
// A throttled queue and a migration have a CPU as `other_tid`, and the queue its cgroup and its
// quota as `detail`. One of a thread's cgroups has its id there, and as `state` how far up it is.
struct event {
    u64 time;
    union {
        u64 site;
        // For a thread that leaves and is no target, when it got the CPU; `detail` is then its
        // name. For a queue, when it was throttled. 0 if that is not known.
        u64 since;
        // For a wake-up out of `epoll`, the inode of the socket that is ready, or 0.
        u64 ready;
    };
    // For a blocked thread, the call's first argument, and the inode or the lock's owner behind it.
    // Else the other's name.
    u64 detail[2];
    u32 pid, tid, other_pid, other_tid;
    // How many events this CPU has dropped so far.
    u32 dropped;
    union {
        // Differs between two files that have had the same inode number.
        u32 file_tag;
        u32 quota_period_ns;
    };
    u16 state;
    s16 priority;
    u8 kind, flags, operand, padding;
};

enum note_kind {
    NOTE_SENT,
    NOTE_RECEIVED,
    NOTE_ARRIVED,
    NOTE_ACCEPTED,
    NOTE_CONNECTED,
    NOTE_CLOSED,
    NOTE_FAILED,
    // The thread has got its CPU, and no event has told of that.
    NOTE_SWITCH_IN,
    // The wait that has just ended had the callers that its site has shown.
    NOTE_CALLERS_CHECKED,
    // The process ends, and the value is its status as `wait` has it.
    NOTE_ENDING,
    NOTE_OOM_KILL,
    // The file's inode number is in `inode` and `value`, and its device in `sequence`.
    NOTE_LOCK_REFUSED,
};

// What a program tells while interrupts are on, so that another may cut in.
struct note {
    u64 time;
    u32 pid, tid, inode;
    // A length or an error number.
    u32 value;
    // For TCP, the sequence number after the call's bytes.
    u32 sequence;
    u8 kind, has_sequence, padding;
    // Which turn round the ring it belongs to, counted from 1. It is written last.
    u8 lap;
};

// The payload of a stack sample, which joins it with its event.
struct sample {
    u64 time;
    // 0 for the stack of a wait that has ended, at `time`.
    u32 period;
    // 0 for a switch.
    u32 wakee;
};

// One end of a socket: an address and a port, or a path and its length.
struct end {
    u8 name[108];
    u16 number;
};

struct description {
    u64 time;
    // When data first arrived, if that was before the socket was accepted.
    u64 early_arrival;
    u32 inode;
    // Of a Unix socket, or 0.
    u32 peer_inode;
    // A target that uses it.
    u32 tid;
    u16 family, protocol;
    u16 is_server, is_listening;
    struct end local, remote;
};

// The arguments follow it.
struct command_line {
    u64 time;
    u32 pid, length;
};

#define SOCKET_SLOTS (1 << 18)
// A socket that is used is described again after so long, so the recorder may forget an idle one.
#define DESCRIPTION_LIFE_BITS 32

// A socket of the targets. Those whose inodes share a slot displace each other.
struct known_socket {
    u32 inode, tid;
    // Changes with its peer and with time. It is 0 until the socket has been described.
    u32 version;
    // For TCP, a `mark_time` and the flags of `enum tcp_mark`. It is 0 until the socket is used.
    u32 mark;
};

enum tcp_mark {
    // What was sent at the marked time may not have left yet.
    MARK_IS_SENDING = 1,
    // A thread has blocked since, while some of it had not.
    MARK_HAS_BLOCKED = 2,
    // So much was sent that it can wait in a queue on the way, after TCP has let it go.
    MARK_IS_BULK = 4,
    MARK_FLAGS = 7,
};

// What only happens when something is slow. Each kind is a structure that begins with this.
struct rarity {
    u64 time;
    u32 kind, pid, tid, padding;
};

enum rarity_kind { RARITY_TCP, RARITY_LISTENER, RARITY_LOCK };

// Its counters run from the connection's start. With no time since its mark, it only tells those.
struct tcp_report {
    struct rarity head;
    u64 marked_ns_ago, bytes_sent;
    // Both count ticks.
    u32 since_last_sent, window_limited;
    u32 inode, retransmits, out_of_order, min_rtt_us;
    u32 is_connecting, has_nagle;
};

struct listener_report {
    struct rarity head;
    // Where the newest connection in its queue went to.
    u8 address[16];
    u16 family, port;
    u32 inode, backlog, drops, is_full, is_target;
};

enum lock_class { LOCK_OTHER, LOCK_ADDRESS_SPACE, LOCK_INODE };

#define MAX_LOCK_NAME 64

struct lock_report {
    struct rarity head;
    u32 holder_tid, class;
    char holder_name[16];
    // A symbol, or the names of a file and of its folder.
    char name[MAX_LOCK_NAME], folder[MAX_LOCK_NAME];
};

#define UNACCEPTED_SLOTS (1 << 16)

struct unaccepted_socket {
    u64 cookie, first_arrival;
};

// Set in the key of a site that stands for wherever a thread was interrupted.
#define SITE_IS_DIFFUSE 1

#define MAX_RETURNS 64

// Where a caller's address lies, in words above the stack pointer, and its `fingerprint`.
struct return_slot {
    u16 word, value;
};

#define THREAD_SLOTS (1 << 15)
#define TRUSTED_SITES 4

// What was last seen of a thread, in one cache line. Those whose ids share a slot displace each
// other.
struct thread {
    // In the initial PID namespace.
    u32 tid;
    // Tells it from an earlier thread with that id, and from itself before an exec.
    u32 seed;
    // The address of its cgroup's share of the scheduler.
    u64 task_group;
    // The site of its open wait, unless that has a stack or had its callers checked.
    u64 unchecked_site;
    u64 left_at, resumed_at;
    // Sites that it may wait at without a look-up: the top of the key, and how many more times.
    u32 trusted[TRUSTED_SITES];
    u64 padding;
};

enum site_flag {
    // The recorder has seen several stacks here.
    SITE_IS_MIXED = 1,
    // The recorder has unwound a stack here, and has filled in the return addresses.
    SITE_IS_UNWOUND = 2,
    // Those are all that the stack has.
    SITE_IS_WHOLE = 4,
    // Another caller has come here with the same registers.
    SITE_IS_SHARED = 8,
    // An interpreter's own stack is read for each long wait here.
    SITE_IS_INTERPRETED = 16,
};

struct site {
    u64 sampled_at;
    // The next stack is taken at this time or after `due` waits, whichever comes first.
    u64 deadline;
    u32 waits, due;
    u32 samples;
    u8 flags;
    // How many checks of its callers it has passed, up to `MAX_CREDIT`.
    u8 passed_checks;
    u8 return_count;
    u8 padding;
    struct return_slot returns[MAX_RETURNS];
};
