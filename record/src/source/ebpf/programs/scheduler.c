// Writes an event for every switch and wake-up of a target, and asks for a stack where one is due.
// `build` compiles it, with the programs in its headers, into the object that the recorder embeds.
#include "file_locks.h"
#include "kernel_locks.h"
#include "processes.h"
#include "quotas.h"
#include "resume.h"
#include "ring.h"
#include "sites.h"
#include "socket_calls.h"
#include "targets.h"
#include "waits.h"
#include "wakers.h"

// The kernel keeps its tracing helpers for licences that are compatible with its own.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// The scheduler's clock lags by varying amounts, so the events' own is kept wherever it was read.
INLINE u64 event_time(struct cpu *cpu, u64 time) {
    if (time & ON_EVENT_CLOCK) return time & ~ON_EVENT_CLOCK;
    return time ? time + cpu->clock_offset : 0;
}

INLINE void take_stack(void *context, struct event *event, u32 period) {
    struct sample sample = {event->time, period, event->kind == EVENT_WAKEUP ? event->tid : 0};
    bpf_perf_event_output(context, &stacks, BPF_F_CURRENT_CPU, &sample, sizeof sample);
}

INLINE struct thread *claim_thread_slot(struct task_struct *task) {
    struct thread *thread = thread_slot(task);
    if (thread && thread->tid != (u32)task->pid)
        *thread =
            (struct thread){.tid = task->pid, .seed = mix(task->start_time, task->self_exec_id)};
    return thread;
}

INLINE void forget_thread(struct task_struct *task) {
    struct thread *thread = thread_slot(task);
    if (thread && thread->tid == (u32)task->pid) thread->tid = 0;
}

INLINE void describe_departure(u64 *context, struct shared *state, struct cpu *cpu,
                               struct thread *thread, struct event *event) {
    struct task_struct *prev = (void *)context[1], *next = (void *)context[2];
    event->priority = prev->prio;
    if (event->flags & FLAG_PREEMPTED)
        name_other(event, next);
    else
        event->state = context[3];
    u64 sp = describe_wait(context, prev, thread, event);
    if (event->operand == OPERAND_FUTEX && event->detail[1] &&
        BPF_CORE_READ(prev, thread_pid, level) != state->namespace_level)
        event->flags |= FLAG_INNER_OWNER;
    u32 period = sampling_period(state, cpu, thread, event, sp);
    if (period) take_stack(context, event, period);
    int is_settled = period || event->flags & FLAG_CALLERS_CHECKED || event->site & SITE_IS_DIFFUSE;
    thread->unchecked_site = is_settled ? 0 : event->site;
    thread->left_at = event->time;
}

SEC("tp_btf/sched_switch")
int sched_switch(u64 *context) {
    struct task_struct *prev = (void *)context[1], *next = (void *)context[2];
    u32 is_preemption = (u8)context[0], prev_state = context[3];
    u32 number = bpf_get_smp_processor_id();
    struct shared *state = running_state();
    struct cpu *cpu = element(&cpus, number);
    if (!state || !cpu) return 0;

    struct ids out = local_ids(state, prev), in = local_ids(state, next);
    u64 clock = scheduler_clock(prev),
        ran_since = cpu->running_tid == out.tid ? cpu->running_since : 0;
    cpu->running_tid = in.tid;
    cpu->running_since = clock;
    cpu->sender = cpu->is_delivering = cpu->is_resuming = cpu->arrival_inode = 0;
    u32 flags = is_target(state, next, in) ? FLAG_ENTERS : 0;
    if (!(prev_state & TASK_DEAD) && is_target(state, prev, out)) flags |= FLAG_LEAVES;
    if (!flags) return 0;

    u64 now = bpf_ktime_get_ns();
    cpu->clock_offset = now - clock;
    cpu->running_since = now | ON_EVENT_CLOCK;
    if (flags & FLAG_ENTERS) plan_check(cpu, next, now);
    struct thread *thread = flags & FLAG_LEAVES ? claim_thread_slot(prev) : 0;
    if (thread) report_cgroups(cpu, number, prev, thread, out, now);
    struct event *event = reserve(cpu, number, EVENT_SWITCH, out, now);
    if (!event) {
        // It stood for a switch-out and a switch-in.
        cpu->dropped += flags == (FLAG_LEAVES | FLAG_ENTERS);
        return 0;
    }
    event->other_pid = in.pid;
    event->other_tid = in.tid;
    // A pending signal cancels a sleep after `prev_state` was read.
    event->flags = flags | (is_preemption || !prev->__state ? FLAG_PREEMPTED : 0);
    if (thread) {
        describe_departure(context, state, cpu, thread, event);
    } else if (out.tid) {
        event->since = event_time(cpu, ran_since);
        name_other(event, prev);
    }
    commit(cpu);
    return 0;
}

// This runs in the thread that has got the CPU, from Linux 6.16 on.
SEC("tp_btf/sched_exit_tp")
int sched_exit_tp(u64 *context) {
    if (!(u8)context[0]) return 0;
    u32 number = bpf_get_smp_processor_id();
    struct shared *state = running_state();
    struct cpu *cpu = element(&cpus, number);
    if (!state || !cpu) return 0;
    struct task_struct *current = bpf_get_current_task_btf();
    struct ids in = local_ids(state, current);
    // Some kernels do not fire `sched_switch` for every task that leaves a CPU, and the target that
    // follows such a task would lack its switch-in.
    if (cpu->running_tid != in.tid) {
        cpu->running_tid = in.tid;
        cpu->running_since = scheduler_clock(current);
        cpu->is_resuming = 0;
        if (!is_target(state, current, in)) return 0;
        u64 now = bpf_ktime_get_ns();
        write_note(cpu, number, (struct note){now, in.pid, in.tid, .kind = NOTE_SWITCH_IN});
        plan_check(cpu, current, now);
    }
    if (cpu->is_resuming) check_resumed(context, cpu, number, current, in);
    return 0;
}

// The recorder sleeps until a timer wakes it. That shows its namespace, and a hard interrupt's
// bits.
INLINE void calibrate(struct shared *state, struct task_struct *task, struct task_struct *current) {
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    u32 level = BPF_CORE_READ(pid, level);
    if (!pid || !level != !settings.pid_namespace) return;
    struct upid *upid = upid_at(pid, level);
    struct pid_namespace *pid_ns = BPF_CORE_READ(upid, ns);
    if (BPF_CORE_READ(upid, nr) != (s32)state->calibrating_tid) return;
    if (level && BPF_CORE_READ(pid_ns, ns.inum) != settings.pid_namespace) return;
    struct cpu *cpu = this_cpu();
    if (!cpu) return;
    state->pid_ns = (u64)pid_ns;
    state->namespace_level = level;
    state->calibration_count = preempt_count(cpu, current);
}

SEC("tp_btf/sched_waking")
int sched_waking(u64 *context) {
    struct task_struct *task = (void *)context[0], *current = bpf_get_current_task_btf();
    struct shared *state = element(&shared, 0);
    // A thread that is woken on its own CPU has not left it, and will not.
    if (!state || task->pid == current->pid) return 0;
    if (!state->is_on) {
        if (state->calibrating_tid) calibrate(state, task, current);
        return 0;
    }
    struct ids wakee = local_ids(state, task);
    if (!is_target(state, task, wakee)) return 0;
    u32 number = bpf_get_smp_processor_id();
    struct cpu *cpu = element(&cpus, number);
    struct event *event = cpu ? reserve(cpu, number, EVENT_WAKEUP, wakee, bpf_ktime_get_ns()) : 0;
    if (!event) return 0;

    event->flags = waker_flag(state, cpu, task, current);
    if (!event->flags) {
        struct ids waker = local_ids(state, current);
        event->other_pid = waker.pid;
        // A process's last thread gives up its id before it wakes the parent.
        event->other_tid = waker.tid ? waker.tid : cpu->running_tid;
        name_other(event, current);
    }
    if (!(event->flags & FLAG_TIMEOUT) && !(task->flags & (PF_KTHREAD | PF_IO_WORKER))) {
        struct registers regs = user_registers(task);
        if (operand_of(&regs) == OPERAND_EPOLL)
            event->ready = ready_socket(cpu, task, regs.argument, event);
    }
    if (settings.has_waker_stacks && may_sample(&cpu->waker_budget, event->time))
        take_stack(context, event, 1);
    commit(cpu);
    return 0;
}

// An id's mark is settled whenever the id is given out, so an exit need not clear it.
SEC("tp_btf/sched_process_fork")
int sched_process_fork(u64 *context) {
    struct shared *state = running_state();
    if (!state) return 0;
    forget_thread((void *)context[1]);
    if (settings.scope != SCOPE_PROCESSES && settings.scope != SCOPE_THREADS) return 0;
    struct ids parent = local_ids(state, (void *)context[0]);
    struct ids child = local_ids(state, (void *)context[1]);
    if (!child.tid) return 0;
    int is_process = settings.scope == SCOPE_PROCESSES && child.pid == child.tid;
    int is_inherited = settings.follows_children && is_marked(parent.pid);
    int is_launched = parent.tid && parent.tid == state->launcher_tid;
    set_mark(child.tid, is_process && (is_inherited || is_launched));
    return 0;
}

// A thread that is not the leader takes the leader's id. If it is no target, the recorder drops it.
SEC("tp_btf/sched_process_exec")
int sched_process_exec(u64 *context) {
    struct task_struct *task = (void *)context[0];
    struct shared *state = running_state();
    forget_thread(task);
    if (state && settings.scope == SCOPE_THREADS && task->pid != (s32)context[1])
        set_mark(local_ids(state, task).tid, 1);
    report_command_line(task);
    return 0;
}

// A thread that moves itself into the cgroup can go on to exec before it ever switches.
SEC("tp_btf/cgroup_attach_task")
int cgroup_attach_task(u64 *context) {
    struct task_struct *task = (void *)context[2];
    u32 number = bpf_get_smp_processor_id();
    struct shared *state = running_state();
    struct cpu *cpu = element(&cpus, number);
    if (!state || !cpu) return 0;
    struct ids ids = local_ids(state, task);
    if (is_target(state, task, ids) && reserve(cpu, number, EVENT_MEMBER, ids, bpf_ktime_get_ns()))
        commit(cpu);
    return 0;
}

// A service that restarts gets a new cgroup of the old name, and runs in it at once.
SEC("tp_btf/cgroup_mkdir")
int cgroup_mkdir(u64 *context) {
    struct cgroup *cgroup = (void *)context[0];
    struct shared *state = running_state();
    if (!state || cgroup->self.parent->cgroup->kn->id != settings.cgroup_parent_id) return 0;
    // Each hierarchy numbers its cgroups by itself.
    struct cgroup *own = cgroup_of(bpf_get_current_task_btf());
    if (BPF_CORE_READ(own, root) != BPF_CORE_READ(cgroup, root)) return 0;
    char name[MAX_CGROUP_NAME] = {};
    bpf_probe_read_kernel_str(name, sizeof name, cgroup->kn->name);
    for (int at = 0; at < MAX_CGROUP_NAME; at++)
        if (name[at] != settings.cgroup_name[at]) return 0;
    state->cgroup_id = cgroup->kn->id;
    return 0;
}

// Lets only the targets' samples of running time through. It filters our own perf event alone.
SEC("perf_event")
int running_sample(void *context __attribute__((unused))) {
    struct task_struct *current = bpf_get_current_task_btf();
    struct shared *state = running_state();
    return state && is_target(state, current, local_ids(state, current));
}
