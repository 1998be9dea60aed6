// Finds the site and the object of a wait, and decides whether it gets a stack.
#pragma once

#include "callers.h"
#include "maps.h"
#include "owners.h"
#include "sockets.h"

#define MS 1000000ULL
// A burst of this much of a second's allowance is not limited.
#define RATE_BURST_NS (100 * MS)
// Of the most stacks that a CPU may take, checks get this fraction, and mixed sites the other.
#define CHECK_SHARE 200
#define MIXED_SHARE 20
#define SHARE_BURST_NS (2500 * MS)
#define MAX_DEBT_NS (120000 * MS)
// A site goes unchecked for at most this long for each stack that it has shown.
#define TRUST_NS (1000 * MS)
#define MAX_PERIOD (1 << 20)
// The shares of a mixed site's stacks need samples in step with its waits.
#define MAX_MIXED_PERIOD 64
// The recorder trusts a site once so many stacks agree.
#define FIRST_SAMPLES 2
// A site is split by its callers at most so often in a row.
#define MAX_SPLITS 3
#define HASHED_KERNEL_FRAMES 20

struct registers {
    u64 ip, sp, argument, second_argument;
    // Negative outside a system call.
    s32 call;
    // The thread is inside a 64-bit call, and not on its way out.
    u32 has_argument;
};

INLINE struct registers user_registers(struct task_struct *task) {
    void *saved = (void *)bpf_task_pt_regs(task);
    if (settings.is_arm64) {
        struct pt_regs___arm64 *regs = saved;
        return (struct registers){regs->pc,        regs->sp,
                                  regs->orig_x0,   regs->regs[1],
                                  regs->syscallno, !(regs->pstate & ARM64_PSR_MODE32)};
    }
    // 32-bit programs number their calls differently, and their stacks lie below 4 GiB.
    struct pt_regs___x86 *regs = saved;
    return (struct registers){regs->ip, regs->sp,      regs->di,
                              regs->si, regs->orig_ax, (long)regs->ax == -ENOSYS && regs->sp >> 32};
}

INLINE u64 mix(u64 hash, u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

// Returns the type of the file, since a call takes another path through the kernel for each.
INLINE u32 describe_file(struct task_struct *task, u32 number, struct event *event) {
    struct file *file = open_file(task, number);
    if (!file) return 0;
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    u32 type = BPF_CORE_READ(inode, i_mode) & S_IFMT;
    event->detail[1] = BPF_CORE_READ(inode, i_ino);
    if (type == S_IFSOCK) {
        event->operand = OPERAND_SOCKET;
        note_ends(file, event->detail[1]);
        return type;
    }
    u64 name = BPF_CORE_READ(file, f_path.dentry, d_name.hash_len);
    // A pipe differs from a FIFO in that its name is empty.
    if (type == S_IFIFO && name >> 32 == 0)
        event->operand = OPERAND_PIPE;
    else
        event->file_tag = mix(name, (u64)file);
    return type;
}

INLINE enum operand operand_of(struct registers *regs) {
    u64 call = (u32)regs->call;
    barrier_var(call);
    return regs->has_argument && call < MAX_CALLS ? settings.operands[call] : OPERAND_NONE;
}

// The argument of a call that is not listed could be the target's data, and stays in the kernel.
INLINE u32 describe_object(struct task_struct *task, struct registers *regs, struct event *event) {
    enum operand operand = operand_of(regs);
    if (operand == OPERAND_POLL) {
        event->detail[1] = polled_socket(task, regs->argument, regs->second_argument);
        event->operand = event->detail[1] ? OPERAND_POLL : OPERAND_NONE;
        return 0;
    }
    if (operand == OPERAND_NONE) return 0;
    event->operand = operand == OPERAND_EPOLL ? OPERAND_FILE : operand;
    event->detail[0] = regs->argument;
    if (event->operand == OPERAND_FUTEX) event->detail[1] = lock_owner(task, regs->argument);
    return event->operand == OPERAND_FILE ? describe_file(task, regs->argument, event) : 0;
}

INLINE u64 hash_kernel_stack(void *context, u64 hash) {
    u64 frames[HASHED_KERNEL_FRAMES];
    bpf_get_stack(context, frames, sizeof frames, 0);
    for (int depth = 0; depth < HASHED_KERNEL_FRAMES; depth++) hash = mix(hash, frames[depth]);
    return hash;
}

// Fills in the site, and for a blocked thread the object.
INLINE void describe_wait(void *context, struct task_struct *task, struct event *event) {
    u64 site = mix(mix(mix(task->start_time, task->pid), task->self_exec_id), event->state);
    int has_user_part = !(task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING));
    struct registers regs = {.call = -1};
    if (has_user_part) regs = user_registers(task);
    if (event->flags & FLAG_PREEMPTED && regs.call < 0) {
        event->site = site | SITE_IS_DIFFUSE;
        return;
    }
    site = mix(mix(mix(site, regs.ip), regs.sp), regs.call);
    if (event->state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE))
        site = mix(site, describe_object(task, &regs, event));
    // One call can wait for a disk or a kernel lock in many places. Such waits are slow enough to
    // bear the unwinding.
    if (settings.stack_interval_ns && (event->state & TASK_UNINTERRUPTIBLE || !has_user_part))
        site = hash_kernel_stack(context, site);
    event->site = site & ~SITE_IS_DIFFUSE;
}

// Spends from a budget, and returns how far that is overdrawn.
INLINE u64 spend(u64 *budget, u64 now, u64 cost, u64 max_debt) {
    u64 debt = (*budget > now ? *budget - now : 0) + cost;
    if (debt > max_debt) debt = max_debt;
    *budget = now + debt;
    return debt;
}

// Holds what draws on `budget` to the largest rate of stacks.
INLINE int may_sample(u64 *budget, u64 now) {
    if (*budget > now + RATE_BURST_NS) return 0;
    spend(budget, now, settings.stack_interval_ns, MAX_DEBT_NS);
    return 1;
}

// The deeper a CPU is in debt, the longer each of its sites goes between two stacks. So frequent
// sites give way first, and a rare one keeps a stack for every wait. The number of waits to pass
// over is random, because a fixed one falls into step with a loop in the target.
// Returns whether more debt would slow the site down.
INLINE int schedule_next_sample(struct site *site, u64 now, u64 debt) {
    u64 pause = debt > SHARE_BURST_NS ? (debt - SHARE_BURST_NS) / 4 : 0;
    site->samples++;
    if (pause > site->samples * TRUST_NS) pause = site->samples * TRUST_NS;
    u64 period = site->waits * pause / (now - site->sampled_at + 1);
    if (period > 8ULL * site->waits) period = 8ULL * site->waits;
    u64 max_period = site->is_mixed ? MAX_MIXED_PERIOD : MAX_PERIOD;
    if (period > max_period) period = max_period;
    site->due = period > 1 ? 1 + bpf_get_prandom_u32() % (2 * period - 1) : 1;
    site->deadline = now + 4 * pause;
    site->sampled_at = now;
    site->waits = 0;
    return period < max_period;
}

// Returns the wait's site, or null if that is new. A wait with other callers than the site has
// shown goes to another site, which is named after the first caller that differs.
INLINE struct site *find_site(struct task_struct *task, struct event *event) {
    u64 key = event->site;
    struct site *site = bpf_map_lookup_elem(&sites, &key);
    for (int split = 0; split < MAX_SPLITS && site && site->return_count; split++) {
        u64 caller = other_caller(site, user_registers(task).sp);
        if (!caller) break;
        event->site = key = mix(key, caller) & ~SITE_IS_DIFFUSE;
        site = bpf_map_lookup_elem(&sites, &key);
    }
    return site;
}

// Until the recorder has said where a site's callers lie, only a stack tells them apart.
INLINE int is_novice(struct site *site, struct cpu *cpu, u64 now) {
    if (site->is_unwound || site->is_mixed || cpu->novice_budget > now + SHARE_BURST_NS) return 0;
    spend(&cpu->novice_budget, now, MIXED_SHARE * settings.stack_interval_ns, MAX_DEBT_NS);
    return 1;
}

// Returns how many waits of its site a stack of this one would stand for, or 0 to take none.
INLINE u32 sampling_period(struct shared *state, struct cpu *cpu, struct task_struct *task,
                           struct event *event) {
    if (!settings.stack_interval_ns) return 1;
    u64 now = event->time;
    u64 load = spend(&cpu->switch_budget, now, state->switch_interval_ns, 2 * RATE_BURST_NS);
    struct site *site = find_site(task, event);
    if (!site) {
        u64 key = event->site;
        struct site fresh = {.is_mixed = key & SITE_IS_DIFFUSE};
        bpf_map_update_elem(&sites, &key, &fresh, BPF_NOEXIST);
        site = bpf_map_lookup_elem(&sites, &key);
        if (!site) return 0;
    }
    u32 waits = ++site->waits;
    int is_needed = site->samples < FIRST_SAMPLES ||
                    (load <= RATE_BURST_NS && (site->is_mixed || is_novice(site, cpu, now)));
    if (!is_needed && waits < site->due && now < site->deadline) return 0;
    if (!may_sample(&cpu->stack_budget, now)) return 0;

    int is_check = !site->is_mixed || event->flags & FLAG_PREEMPTED;
    u64 *budget = is_check ? &cpu->check_budget : &cpu->mixed_budget;
    u64 cost = (is_check ? CHECK_SHARE : MIXED_SHARE) * settings.stack_interval_ns;
    u64 debt = !is_needed && *budget > now ? *budget - now : 0;
    // A site that can give way no further would run up a debt that only the rare ones pay.
    if (schedule_next_sample(site, now, debt) && !is_needed) spend(budget, now, cost, MAX_DEBT_NS);
    return waits;
}
