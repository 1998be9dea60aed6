// The registers that a thread had when it entered the kernel.
#pragma once

#include "maps.h"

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

INLINE enum operand operand_of(struct registers *regs) {
    u64 call = (u32)regs->call;
    barrier_var(call);
    return regs->has_argument && call < MAX_CALLS ? settings.operands[call] : OPERAND_NONE;
}
