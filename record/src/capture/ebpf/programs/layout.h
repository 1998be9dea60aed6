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
    u32 ring_slots;
    u32 own_pid;
    // The inode of the recorder's PID namespace; 0 for the initial one.
    u32 pid_namespace;
    u32 scope;
    // For a version 1 hierarchy, one of its controllers; else -1.
    s32 cgroup_controller;
    u8 is_arm64, follows_children, has_waker_stacks, padding[5];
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

// One CPU's end of its ring, and its budgets. A budget is the time up to which it is spent.
struct cpu {
    u64 head;
    u32 dropped;
    u32 running_tid;
    u64 switch_budget, stack_budget, waker_budget, check_budget, mixed_budget, novice_budget;
    // The timers whose functions run, if any.
    u64 hrtimer, wheel_timer;
    // The last packets that the running task has queued for this CPU, and whether one of them is
    // being received.
    u64 packets[2];
    u32 sender, is_delivering;
    // When `running_tid` got the CPU.
    u64 running_since;
    // What turns the scheduler's clock into the events', or 0.
    u64 clock_offset;
    u64 clue_padding;
    // The recorder writes this, so it has a cache line of its own.
    u64 tail;
    u64 tail_padding[7];
};

enum event_kind { EVENT_SWITCH, EVENT_WAKEUP, EVENT_MEMBER, EVENT_THROTTLED, EVENT_MIGRATION };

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
};

enum operand {
    OPERAND_NONE,
    OPERAND_FUTEX,
    OPERAND_FILE,
    OPERAND_PIPE,
    OPERAND_SOCKET,
    // For a call, any `poll`. For an event, one on a single socket.
    OPERAND_POLL,
    // For a call alone. Its events have `OPERAND_FILE`.
    OPERAND_EPOLL,
};

// The thread is the one that leaves its CPU or is woken. The other enters the CPU, or wakes it.
// A throttled queue and a migration have a CPU as `other_tid`, and the queue its cgroup as
// `detail`.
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
    // Differs between two files that have had the same inode number.
    u32 file_tag;
    u16 state;
    s16 priority;
    u8 kind, flags, operand, padding;
};

// The payload of a stack sample, which joins it with its event.
struct sample {
    u64 time;
    // 0 says that the thread has got its CPU, where no event told of that.
    u32 period;
    // 0 for a switch.
    u32 wakee;
};

// One end of a socket: an address and a port, or a path and its length.
struct end {
    u8 name[108];
    u16 number;
};

struct ends {
    u16 family, protocol;
    // An accepted socket inherits that of its listener, and no other has one.
    u32 backlog;
    struct end local, remote;
};

// Set in the key of a site that stands for wherever a thread was interrupted.
#define SITE_IS_DIFFUSE 1

#define MAX_RETURNS 16

// Where a caller's address lies, in words above the stack pointer, and its lowest bits.
struct return_slot {
    u16 word, value;
};

struct near_stack {
    u64 words[1 << 8];
};

struct site {
    u64 sampled_at;
    // The next stack is taken at this time or after `due` waits, whichever comes first.
    u64 deadline;
    u32 waits, due;
    u32 samples;
    // The recorder has seen several stacks here.
    u8 is_mixed;
    // The recorder has unwound a stack here, and filled in what follows.
    u8 is_unwound;
    u8 return_count;
    // So many words above the stack pointer hold the return addresses that are read together.
    u8 near_words;
    struct return_slot returns[MAX_RETURNS];
};
