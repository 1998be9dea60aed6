// Finds the site of a wait, and what it waits for.
#pragma once

#include "owners.h"
#include "registers.h"
#include "sockets.h"

#define HASHED_KERNEL_FRAMES 20

// Returns the type of the file, since a call takes another path through the kernel for each.
INLINE u32 describe_file(struct task_struct *task, u32 number, struct event *event) {
    struct file *file = open_file(task, number);
    if (!file) return 0;
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    u32 type = BPF_CORE_READ(inode, i_mode) & S_IFMT;
    event->detail[1] = BPF_CORE_READ(inode, i_ino);
    if (type == S_IFSOCK) {
        event->operand = OPERAND_SOCKET;
        wait_on_socket_file((u64)file, event->detail[1], event->tid, event->time);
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

// The argument of a call that is not listed could be the target's data, and stays in the kernel.
INLINE u32 describe_object(struct task_struct *task, struct registers *regs, struct event *event) {
    enum operand operand = operand_of(regs);
    if (operand == OPERAND_POLL) {
        event->detail[1] = polled_socket(task, regs->argument, regs->second_argument, event);
        event->operand = event->detail[1] ? OPERAND_POLL : OPERAND_NONE;
        return 0;
    }
    if (operand == OPERAND_NONE) return 0;
    event->operand = operand;
    event->detail[0] = regs->argument;
    if (operand == OPERAND_FUTEX) event->detail[1] = lock_owner(task, regs->argument);
    return operand == OPERAND_FILE ? describe_file(task, regs->argument, event) : 0;
}

INLINE u64 hash_kernel_stack(void *context, u64 hash) {
    u64 frames[HASHED_KERNEL_FRAMES];
    bpf_get_stack(context, frames, sizeof frames, 0);
    for (int depth = 0; depth < HASHED_KERNEL_FRAMES; depth++) hash = mix(hash, frames[depth]);
    return hash;
}

// Fills in the site, and for a blocked thread the object. Returns the user stack pointer.
INLINE u64 describe_wait(void *context, struct task_struct *task, struct thread *thread,
                         struct event *event) {
    u64 site = mix((u64)thread->seed << 32 | (u32)task->pid, event->state);
    int has_user_part = !(task->flags & (PF_KTHREAD | PF_IO_WORKER | PF_EXITING));
    struct registers regs = {.call = -1};
    if (has_user_part) regs = user_registers(task);
    if (event->flags & FLAG_PREEMPTED && regs.call < 0) {
        event->site = mix(site, 0) | SITE_IS_DIFFUSE;
        return regs.sp;
    }
    site = mix(mix(mix(site, regs.ip), regs.sp), regs.call);
    if (event->state & (TASK_INTERRUPTIBLE | TASK_UNINTERRUPTIBLE))
        site = mix(site, describe_object(task, &regs, event));
    // One call can wait for a disk or a kernel lock in many places. Such waits are slow enough to
    // bear the unwinding.
    if (settings.stack_interval_ns && (event->state & TASK_UNINTERRUPTIBLE || !has_user_part))
        site = hash_kernel_stack(context, site);
    event->site = site & ~SITE_IS_DIFFUSE;
    return regs.sp;
}
