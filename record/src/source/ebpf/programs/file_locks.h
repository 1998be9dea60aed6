// Tells of each try for a file lock that is refused. A thread that polls for one never blocks on
// it.
#pragma once

#include "ring.h"

INLINE int note_refusal(u64 *context) {
    if ((s32)context[2] != -EAGAIN) return 0;
    struct ids ids = running_target(bpf_get_current_task_btf());
    if (!ids.tid) return 0;
    struct inode *inode = (void *)context[0];
    u64 number = inode->i_ino;
    write_own_note((struct note){bpf_ktime_get_ns(), ids.pid, ids.tid, number, number >> 32,
                                 inode->i_sb->s_dev, .kind = NOTE_LOCK_REFUSED});
    return 0;
}

SEC("tp_btf/flock_lock_inode")
int flock_lock_inode(u64 *context) { return note_refusal(context); }

SEC("tp_btf/fcntl_setlk")
int fcntl_setlk(u64 *context) { return note_refusal(context); }
