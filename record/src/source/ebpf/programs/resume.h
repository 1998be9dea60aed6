// Checks a wait's callers once it is known to have been long. A thread's stack and registers do not
// change while it waits, so they can be read when it has its CPU back.
#pragma once

#include "registers.h"
#include "ring.h"
#include "sites.h"

// A shorter wait is taken to have the callers that its site has shown.
#define CHECKED_WAIT_NS (1 * MS)
// The analyzer marks a wait of 10 ms as inferred, unless its stack is known to be its own.
#define LONG_WAIT_NS (9 * MS)
// The least mean distances on one CPU.
#define CHECK_INTERVAL_NS (1 * MS)
#define LONG_CHECK_INTERVAL_NS (200 * US)
#define RESUMED_STACK_INTERVAL_NS (5 * MS)
#define RESUMED_BURST_NS (2000 * MS)

INLINE struct thread *thread_slot(struct task_struct *task) {
    return element(&threads, (u32)task->pid % THREAD_SLOTS);
}

// To be called when a target gets its CPU.
INLINE void plan_check(struct cpu *cpu, struct task_struct *task, u64 now) {
    struct thread *thread = thread_slot(task);
    if (!settings.has_resume_hook || !thread || thread->tid != (u32)task->pid) return;
    if (!thread->unchecked_site || now - thread->left_at < CHECKED_WAIT_NS) return;
    thread->resumed_at = now;
    cpu->is_resuming = 1;
}

// Runs in the thread itself.
INLINE void check_resumed(void *context, struct cpu *cpu, u32 number, struct task_struct *current,
                          struct ids ids) {
    struct thread *thread = thread_slot(current);
    cpu->is_resuming = 0;
    if (!thread || thread->tid != (u32)current->pid) return;
    u64 key = thread->unchecked_site, now = thread->resumed_at;
    int is_long = now - thread->left_at >= LONG_WAIT_NS;
    if (!(is_long
              ? try_spend(&cpu->long_check_budget, now, LONG_CHECK_INTERVAL_NS, RESUMED_BURST_NS)
              : try_spend(&cpu->resumed_check_budget, now, CHECK_INTERVAL_NS, RATE_BURST_NS)))
        return;
    struct site *site = bpf_map_lookup_elem(&sites, &key);
    if (site && site->flags & SITE_IS_INTERPRETED) return;
    u64 result = CALLERS_UNREADABLE;
    if (site && (site->flags & (SITE_IS_UNWOUND | SITE_IS_MIXED)) == SITE_IS_UNWOUND) {
        result = compare_callers(site, user_registers(current).sp, MAX_RETURNS);
        if (is_other_caller(result)) {
            site->flags |= SITE_IS_SHARED;
            *trusted_entry(thread, key) = 0;
        } else if (is_long && result == SAME_CALLERS && site->flags & SITE_IS_WHOLE) {
            write_note(cpu, number,
                       (struct note){now, ids.pid, ids.tid, .kind = NOTE_CALLERS_CHECKED});
            return;
        }
    }
    if (!is_long && !is_other_caller(result)) return;
    if (!try_spend(&cpu->resumed_stack_budget, now, RESUMED_STACK_INTERVAL_NS, RESUMED_BURST_NS))
        return;
    struct sample sample = {.time = now};
    bpf_perf_event_output(context, &stacks, BPF_F_CURRENT_CPU, &sample, sizeof sample);
}
