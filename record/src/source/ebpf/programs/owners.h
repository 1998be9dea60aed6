// Reads the owner of the glibc lock that a thread blocks on. `inspect/lock_word.rs` has the same
// rules for waits that last, and explains them.
#pragma once

#include "maps.h"

#define FUTEX_WAIT 0
#define FUTEX_LOCK_PI 6
#define FUTEX_WAIT_BITSET 9
#define FUTEX_LOCK_PI2 13
#define FUTEX_COMMAND_MASK 0x7f
#define FUTEX_WAITERS 0x80000000
#define FUTEX_TID_MASK 0x3fffffff

#define MUTEX_CONTENDED 2
#define MUTEX_RECURSIVE 1
#define MUTEX_TYPE_MASK 3
#define MUTEX_ROBUST 16
// Sharing between processes, and lock elision.
#define MUTEX_OPTIONS 0x380
#define MAX_MUTEX_USERS (1 << 16)
#define RWLOCK_WRITING 3

struct futex_call {
    u32 command, expected, has_timeout;
};

struct glibc_mutex {
    u32 word, count, owner, users, kind, spins;
    u64 list[2];
};

struct glibc_rwlock {
    u32 readers, writers, phase_futex, writers_futex, padding[2], writer, is_shared;
};

INLINE struct futex_call futex_call(struct task_struct *task) {
    void *saved = (void *)bpf_task_pt_regs(task);
    if (settings.is_arm64) {
        struct pt_regs___arm64 *regs = saved;
        return (struct futex_call){regs->regs[1] & FUTEX_COMMAND_MASK, regs->regs[2],
                                   regs->regs[3] != 0};
    }
    struct pt_regs___x86 *regs = saved;
    return (struct futex_call){regs->si & FUTEX_COMMAND_MASK, regs->dx, regs->r10 != 0};
}

INLINE u32 mutex_owner(u64 address, int is_robust) {
    struct glibc_mutex mutex;
    if (address % 8 || READ_USER(mutex, address)) return 0;
    u32 kind = mutex.kind & ~MUTEX_OPTIONS;
    if (!mutex.users || mutex.users > MAX_MUTEX_USERS) return 0;
    if ((kind & ~MUTEX_TYPE_MASK) != (is_robust ? MUTEX_ROBUST : 0)) return 0;
    if (is_robust) return (mutex.word & FUTEX_TID_MASK) == mutex.owner ? mutex.owner : 0;
    if (!mutex.word || mutex.word > MUTEX_CONTENDED || mutex.list[0] | mutex.list[1]) return 0;
    return (mutex.count != 0) == (kind == MUTEX_RECURSIVE) ? mutex.owner : 0;
}

INLINE u32 rwlock_owner(u64 address) {
    struct glibc_rwlock lock;
    if (READ_USER(lock, (address & ~7ULL) - 8)) return 0;
    if (lock.padding[0] | lock.padding[1] || lock.is_shared > 1) return 0;
    u32 is_written = lock.readers & (lock.phase_futex | 2) & (lock.writers_futex | 2);
    return (is_written & RWLOCK_WRITING) == RWLOCK_WRITING ? lock.writer : 0;
}

// The id is that of the task's own PID namespace, or 0. The recorder checks that it is a thread's.
INLINE u32 lock_owner(struct task_struct *task, u64 address) {
    struct futex_call call = futex_call(task);
    u32 owner = 0;
    int is_wait = call.command == FUTEX_WAIT, is_bitset = call.command == FUTEX_WAIT_BITSET;
    int is_robust = call.expected & FUTEX_WAITERS && (call.expected & ~FUTEX_WAITERS) < MAX_TIDS;
    if (call.command == FUTEX_LOCK_PI || call.command == FUTEX_LOCK_PI2) {
        READ_USER(owner, address);
        owner &= FUTEX_TID_MASK;
    } else if (is_bitset && call.expected == RWLOCK_WRITING) {
        owner = rwlock_owner(address);
    } else if (is_wait || (is_bitset && call.has_timeout)) {
        if (is_robust || call.expected == MUTEX_CONTENDED) owner = mutex_owner(address, is_robust);
    }
    return owner < MAX_TIDS ? owner : 0;
}
