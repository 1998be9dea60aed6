// Tells what is behind a wake-up in an interrupt: the thread's timeout, or a packet that the
// running task has sent.
#pragma once

#include "quotas.h"
#include "ring.h"

// No helper tells whether an interrupt is being served, so the count is read where it lies.
INLINE u32 preempt_count(struct cpu *cpu, struct task_struct *current) {
    if (settings.is_arm64) {
        u64 offset = bpf_core_field_offset(struct thread_info___arm64, preempt_count);
        return read_word((u64)current + offset);
    }
    if (!cpu->preempt_count_address) {
        struct cfs_rq *queue = current->se.cfs_rq;
        struct rq *run_queue = BPF_CORE_READ(queue, rq);
        if ((u32)BPF_CORE_READ(run_queue, cpu) != bpf_get_smp_processor_id()) return 0;
        cpu->preempt_count_address = (u64)run_queue + settings.preempt_count_offset;
    }
    return read_word(cpu->preempt_count_address);
}

// A sleep keeps its timer on the sleeper's stack. That ends with the saved registers, and its size
// depends on the size of a page.
INLINE int is_timeout_of(struct task_struct *task, u64 timer) {
    return timer && timer >= (u64)BPF_CORE_READ(task, stack) && timer < (u64)bpf_task_pt_regs(task);
}

// Returns the flag for what wakes `task`, or 0 if that is the running task. In an interrupt, that
// one was merely in the way, unless the interrupt delivers its packet.
INLINE u32 waker_flag(struct shared *state, struct cpu *cpu, struct task_struct *task,
                      struct task_struct *current) {
    if (is_timeout_of(task, cpu->hrtimer) || is_timeout_of(task, cpu->wheel_timer))
        return FLAG_TIMEOUT;
    u32 count = preempt_count(cpu, current);
    if (count & state->hardirq_mask) return FLAG_HARD_INTERRUPT;
    if (count & SOFTIRQ_OFFSET)
        return cpu->is_delivering && cpu->sender == (u32)current->pid ? 0 : FLAG_SOFT_INTERRUPT;
    return current->pid ? 0 : FLAG_HARD_INTERRUPT;
}

SEC("tp_btf/hrtimer_expire_entry")
int hrtimer_expire_entry(u64 *context) {
    struct cpu *cpu = this_cpu();
    if (!cpu) return 0;
    cpu->hrtimer = context[0];
    // Read back, it is a number that the verifier lets the program compute with.
    report_throttled_queues(ONCE(cpu->hrtimer));
    return 0;
}

SEC("tp_btf/hrtimer_expire_exit")
int hrtimer_expire_exit(void *context __attribute__((unused))) {
    struct cpu *cpu = this_cpu();
    if (cpu) cpu->hrtimer = 0;
    return 0;
}

SEC("tp_btf/timer_expire_entry")
int timer_expire_entry(u64 *context) {
    struct cpu *cpu = this_cpu();
    if (cpu) cpu->wheel_timer = context[0];
    return 0;
}

SEC("tp_btf/timer_expire_exit")
int timer_expire_exit(void *context __attribute__((unused))) {
    struct cpu *cpu = this_cpu();
    if (cpu) cpu->wheel_timer = 0;
    return 0;
}

// Loopback and veth queue a packet here. A reply that the kernel makes to one of the task's
// packets, as in a handshake, is the task's too.
SEC("tp_btf/netif_rx")
int netif_rx(u64 *context) {
    struct task_struct *current = bpf_get_current_task_btf();
    struct shared *state = running_state();
    struct cpu *cpu = this_cpu();
    if (!state || !cpu || !current->pid) return 0;
    u32 count = preempt_count(cpu, current);
    if (count & state->hardirq_mask || (count & SOFTIRQ_OFFSET && !cpu->is_delivering)) return 0;
    cpu->packets[1] = cpu->sender == (u32)current->pid ? cpu->packets[0] : 0;
    cpu->packets[0] = context[0];
    cpu->sender = current->pid;
    return 0;
}

SEC("tp_btf/netif_receive_skb")
int netif_receive_skb(u64 *context) {
    struct cpu *cpu = this_cpu();
    if (!cpu || !cpu->sender) return 0;
    u64 packet = context[0];
    cpu->is_delivering = packet == cpu->packets[0] || packet == cpu->packets[1];
    return 0;
}

// A queue has been worked off. The addresses of its packets will be used again.
SEC("tp_btf/napi_poll")
int napi_poll(void *context __attribute__((unused))) {
    struct cpu *cpu = this_cpu();
    if (cpu && cpu->is_delivering) cpu->sender = cpu->is_delivering = 0;
    return 0;
}
