// Tells what a process is started with, which signals it is sent, and how it ends.
#pragma once

#include "budgets.h"
#include "ring.h"

#define CHUNK_BYTES 128
#define MAX_COMMAND_LINE_BYTES 4096
#define SIGNAL_BIT(number) (1ULL << ((number)-1))
// Servers use these as wake-ups, and by default they do nothing.
#define HARMLESS_SIGNALS (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))
// A program that handles one of these usually goes on to exit.
#define REQUESTS_TO_END                                                                            \
    (SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGTERM))
// The OOM killer marks its victim right after it has sent the signal.
#define MAX_KILL_TO_MARK_NS (10 * MS)

// `room` is a constant. Nothing behind the arguments is read: the environment lies there.
INLINE void copy_arguments(struct command_line head, u64 start, u32 room) {
    struct command_line *line = bpf_ringbuf_reserve(&command_lines, sizeof head + room, 0);
    if (!line) return;
    *line = head;
    for (u32 done = 0; done < room && done < head.length; done += CHUNK_BYTES) {
        u64 chunk[CHUNK_BYTES / 8] = {}, size = head.length - done;
        barrier_var(size);
        if (size > CHUNK_BYTES) size = CHUNK_BYTES;
        if (bpf_probe_read_user(chunk, size, (void *)(start + done))) line->length = 0;
        u64 *to = (u64 *)(line + 1) + done / 8;
        for (u32 word = 0; word < CHUNK_BYTES / 8; word++) to[word] = chunk[word];
    }
    bpf_ringbuf_submit(line, BPF_RB_NO_WAKEUP);
}

// The running task has just loaded its program.
INLINE void report_command_line(struct task_struct *task) {
    struct ids ids = running_target(task);
    if (!settings.has_command_lines || !ids.tid) return;
    u64 start = BPF_CORE_READ(task, mm, arg_start),
        length = BPF_CORE_READ(task, mm, arg_end) - start;
    if (length > MAX_COMMAND_LINE_BYTES) length = MAX_COMMAND_LINE_BYTES;
    struct command_line head = {bpf_ktime_get_ns(), ids.pid, length};
    if (length <= 4 * CHUNK_BYTES)
        copy_arguments(head, start, 4 * CHUNK_BYTES);
    else
        copy_arguments(head, start, MAX_COMMAND_LINE_BYTES);
}

SEC("tp_btf/sched_process_exit")
int sched_process_exit(u64 *context) {
    struct task_struct *task = (void *)context[0];
    struct ids ids = running_target(task);
    if (!ids.tid || task->signal->live.counter) return 0;
    u32 status =
        task->signal->flags & SIGNAL_GROUP_EXIT ? task->signal->group_exit_code : task->exit_code;
    write_own_note(
        (struct note){bpf_ktime_get_ns(), ids.pid, ids.tid, .value = status, .kind = NOTE_ENDING});
    return 0;
}

INLINE int is_handled(struct task_struct *task, u32 number) {
    u64 actions =
        (u64)BPF_CORE_READ(task, sighand) + bpf_core_field_offset(struct sighand_struct, action);
    // An action begins with its handler.
    return read_word(actions + (number - 1) * bpf_core_type_size(struct k_sigaction)) != 0;
}

// `info` is 0 for the running task, 1 for the kernel, or else has its code in the third word.
INLINE int is_from_process(u64 info) {
    if (info <= SEND_SIG_PRIV) return !info;
    s32 code = read_word(info + 2 * sizeof(s32));
    return code == SI_USER || code == SI_QUEUE || code == SI_TKILL;
}

// It runs with interrupts off.
SEC("tp_btf/signal_generate")
int signal_generate(u64 *context) {
    u32 signal = context[0], result = context[4];
    if (signal - 1 >= MAX_SIGNAL || SIGNAL_BIT(signal) & HARMLESS_SIGNALS) return 0;
    struct task_struct *task = (void *)context[2], *current = bpf_get_current_task_btf();
    u32 number = bpf_get_smp_processor_id();
    struct shared *state = running_state();
    struct cpu *cpu = element(&cpus, number);
    if (!state || !cpu) return 0;
    if (signal == SIGKILL) cpu->killed_pid = 0;
    struct ids ids = local_ids(state, task);
    if (!is_target(state, task, ids)) return 0;
    // SIGCONT has its effect although it is ignored.
    if (signal != SIGCONT &&
        (result == TRACE_SIGNAL_IGNORED ||
         (!(SIGNAL_BIT(signal) & REQUESTS_TO_END) && is_handled(task, signal))))
        return 0;
    int is_sent = is_from_process(read_word((u64)context + sizeof(u64)));
    u64 now = bpf_ktime_get_ns();
    if (signal == SIGKILL && !is_sent) cpu->killed_pid = ids.pid, cpu->killed_at = now;
    struct event *event =
        reserve(cpu, number, is_sent ? EVENT_SIGNAL : EVENT_KERNEL_SIGNAL, ids, now);
    if (!event) return 0;
    event->state = signal;
    event->other_pid = local_ids(state, current).pid;
    event->site = local_ids(state, current->real_parent).pid;
    name_other(event, current->group_leader);
    commit(cpu);
    return 0;
}

// Its argument has had two types, so the victim is taken from the signal.
SEC("tp_btf/mark_victim")
int mark_victim(void *context __attribute__((unused))) {
    struct cpu *cpu = this_cpu();
    u64 now = bpf_ktime_get_ns();
    if (!cpu || !cpu->killed_pid || now - cpu->killed_at > MAX_KILL_TO_MARK_NS) return 0;
    write_own_note((struct note){now, cpu->killed_pid, cpu->killed_pid, .kind = NOTE_OOM_KILL});
    cpu->killed_pid = 0;
    return 0;
}
