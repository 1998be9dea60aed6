// Names the sleeping lock of the kernel that a target is about to wait for, and its owner.
#pragma once

#include "budgets.h"
#include "ring.h"

#define LOCK_REPORT_INTERVAL_NS (200 * US)

static const char AS_SYMBOL[] = "%ps";

// Any lock could be an inode's. It is if the mapping beside it leads back to that inode.
INLINE int name_inode(u64 lock, struct lock_report *report) {
    struct inode *inode = (void *)(lock - bpf_core_field_offset(struct inode, i_rwsem));
    if (BPF_CORE_READ(inode, i_data.host) != inode) return 0;
    u64 alias = (u64)BPF_CORE_READ(inode, i_dentry.first);
    if (bpf_core_field_exists(struct dentry___with_union, d_u))
        alias -= bpf_core_field_offset(struct dentry___with_union, d_u);
    else
        alias -= bpf_core_field_offset(struct dentry, d_alias);
    struct dentry *entry = (void *)alias, *folder = BPF_CORE_READ(entry, d_parent);
    if (BPF_CORE_READ(entry, d_inode) != inode) return 1;
    bpf_probe_read_kernel_str(report->name, MAX_LOCK_NAME, BPF_CORE_READ(entry, d_name.name));
    if (folder != entry)
        bpf_probe_read_kernel_str(report->folder, MAX_LOCK_NAME,
                                  BPF_CORE_READ(folder, d_name.name));
    return 1;
}

// A mutex begins with its owner. A semaphore that is read names only some past reader.
INLINE struct task_struct *lock_holder(u64 lock, u32 flags) {
    if (flags & LCB_F_MUTEX) return (void *)(read_word(lock) & ~OWNER_FLAGS);
    u64 owner = read_word(lock + bpf_core_field_offset(struct rw_semaphore, owner));
    int is_written = flags & LCB_F_READ_OR_WRITE && !(owner & RWSEM_READER_OWNED);
    return is_written && !(flags & LCB_F_PERCPU) ? (void *)(owner & ~OWNER_FLAGS) : 0;
}

SEC("tp_btf/contention_begin")
int contention_begin(u64 *context) {
    u32 flags = context[1];
    if (flags & (LCB_F_SPIN | LCB_F_RT)) return 0;
    struct task_struct *current = bpf_get_current_task_btf();
    struct ids ids = running_target(current);
    struct shared *state = running_state();
    struct cpu *cpu = this_cpu();
    if (!ids.tid || !state || !cpu) return 0;
    u64 now = bpf_ktime_get_ns(), lock = read_word((u64)context);
    if (!try_spend(&cpu->lock_budget, now, LOCK_REPORT_INTERVAL_NS, RATE_BURST_NS)) return 0;
    struct lock_report report = {.head = {now, RARITY_LOCK, ids.pid, .tid = ids.tid}};
    if (lock ==
        (u64)BPF_CORE_READ(current, mm) + bpf_core_field_offset(struct mm_struct, mmap_lock))
        report.class = LOCK_ADDRESS_SPACE;
    else if (name_inode(lock, &report))
        report.class = LOCK_INODE;
    else
        bpf_snprintf(report.name, MAX_LOCK_NAME, AS_SYMBOL, &lock, sizeof lock);
    struct task_struct *holder = lock_holder(lock, flags);
    report.holder_tid = holder ? local_number(state, holder) : 0;
    bpf_core_read(report.holder_name, sizeof report.holder_name, &holder->comm);
    bpf_ringbuf_output(&rarities, &report, sizeof report, BPF_RB_NO_WAKEUP);
    return 0;
}
