// Tells which CPUs a cgroup's quota has held back, whenever its timers hand out new time. Kernels
// that throttle whole queues and those that throttle each task keep the same list of them.
#pragma once

#include "ring.h"

#define MIN_PERIOD_NS 1000000
#define MAX_PERIOD_NS 1000000000
#define NO_QUOTA (~0ULL)

INLINE int has_quotas(void) { return bpf_core_field_exists(struct cfs_rq, throttled_list); }

// It is set at every switch, and is far cheaper to read than the events' clock.
INLINE u64 scheduler_clock(struct task_struct *task) {
    return has_quotas() ? task->se.cfs_rq->rq->clock : bpf_ktime_get_ns();
}

// Any timer could be a quota's. It is if the first queue in the list beside it leads back to it.
INLINE struct task_group *throttled_group(u64 address) {
    struct task_group *group = (void *)address;
    u64 period = BPF_CORE_READ(group, cfs_bandwidth.period);
    if (period < MIN_PERIOD_NS || period > MAX_PERIOD_NS) return 0;
    u64 first = (u64)BPF_CORE_READ(group, cfs_bandwidth.throttled_cfs_rq.next);
    struct cfs_rq *queue = (void *)(first - bpf_core_field_offset(struct cfs_rq, throttled_list));
    return BPF_CORE_READ(queue, tg) == group ? group : 0;
}

// Returns the next link in the group's list of throttled queues, or 0 at its end. It is a global
// function, so that the verifier walks it once and not for each CPU.
__noinline u64 report_throttled_queue(u64 link, u64 address, u64 now) {
    struct task_group *group = (void *)address;
    struct cfs_rq *queue = (void *)(link - bpf_core_field_offset(struct cfs_rq, throttled_list));
    u64 head = address + bpf_core_field_offset(struct task_group, cfs_bandwidth.throttled_cfs_rq);
    if (link == head || BPF_CORE_READ(queue, tg) != group) return 0;
    u32 number = bpf_get_smp_processor_id(), throttled_cpu = BPF_CORE_READ(queue, rq, cpu);
    struct cpu *cpu = element(&cpus, number), *of_queue = element(&cpus, throttled_cpu);
    // The clock starts with the first task that is held back.
    u64 since = BPF_CORE_READ(queue, throttled_clock);
    if (!cpu || !of_queue || !since) return read_word(link);
    u64 offset = of_queue->clock_offset;
    struct event *event = reserve(cpu, number, EVENT_THROTTLED, (struct ids){}, now);
    if (!event) return 0;
    event->other_tid = throttled_cpu;
    event->detail[0] = BPF_CORE_READ(group, css.cgroup, kn, id);
    event->detail[1] = BPF_CORE_READ(group, cfs_bandwidth.quota);
    event->quota_period_ns = BPF_CORE_READ(group, cfs_bandwidth.period);
    event->since = offset ? since + offset : 0;
    commit(cpu);
    return read_word(link);
}

// A quota's timers run with interrupts off.
INLINE void report_throttled_queues(u64 timer) {
    if (!has_quotas() || !running_state()) return;
    u64 bandwidth = bpf_core_field_offset(struct task_group, cfs_bandwidth);
    struct task_group *group = throttled_group(
        timer - bandwidth - bpf_core_field_offset(struct cfs_bandwidth, period_timer));
    if (!group)
        group = throttled_group(timer - bandwidth -
                                bpf_core_field_offset(struct cfs_bandwidth, slack_timer));
    if (!group) return;
    u64 now = bpf_ktime_get_ns();
    u64 link = (u64)BPF_CORE_READ(group, cfs_bandwidth.throttled_cfs_rq.next);
    for (u32 count = 0; link && count < settings.cpu_count; count++)
        link = report_throttled_queue(link, (u64)group, now);
}

// Lists the cgroups whose quotas would apply to a thread, when they have changed. In a cgroup
// namespace, no file shows the outer ones.
INLINE void report_cgroups(struct cpu *cpu, u32 number, struct task_struct *task,
                           struct thread *thread, struct ids ids, u64 now) {
    if (!has_quotas()) return;
    struct task_group *group = task->sched_task_group;
    if (thread->task_group == (u64)group) return;
    thread->task_group = (u64)group;
    for (int depth = 0; group && depth < MAX_CGROUP_DEPTH; depth++, group = group->parent) {
        // The root has no quota.
        if (depth && !group->parent) return;
        struct event *event = reserve(cpu, number, EVENT_CGROUP, ids, now);
        if (!event) return;
        event->state = depth;
        event->detail[0] = group->parent ? group->css.cgroup->kn->id : 0;
        commit(cpu);
    }
}

INLINE int is_under_quota(struct task_struct *task) {
    struct task_group *group = task->sched_task_group;
    for (int depth = 0; group && depth < MAX_CGROUP_DEPTH; depth++, group = group->parent)
        if (group->cfs_bandwidth.quota != NO_QUOTA) return 1;
    return 0;
}

// No other event tells on which CPU's queue a thread waits.
SEC("tp_btf/sched_migrate_task")
int sched_migrate_task(u64 *context) {
    struct task_struct *task = (void *)context[0];
    if (!has_quotas() || !is_under_quota(task)) return 0;
    u32 number = bpf_get_smp_processor_id();
    struct shared *state = running_state();
    struct cpu *cpu = element(&cpus, number);
    if (!state || !cpu) return 0;
    struct ids ids = local_ids(state, task);
    if (!is_target(state, task, ids)) return 0;
    struct event *event = reserve(cpu, number, EVENT_MIGRATION, ids, bpf_ktime_get_ns());
    if (!event) return 0;
    event->other_tid = context[1];
    commit(cpu);
    return 0;
}
