// Finds the socket that a thread waits for, and notes its ends.
#pragma once

#include "maps.h"

INLINE struct file *open_file(struct task_struct *task, u32 number) {
    struct fdtable *table = task->files->fdt;
    if (number >= table->max_fds) return 0;
    return (struct file *)read_word((u64)(BPF_CORE_READ(table, fd) + number));
}

INLINE void read_path(struct end *end, struct sock *sock) {
    struct unix_address *address = BPF_CORE_READ((struct unix_sock *)sock, addr);
    // The length counts the family too.
    u64 length = (u32)BPF_CORE_READ(address, len) - sizeof(u16);
    barrier_var(length);
    if (length > sizeof end->name) length = 0;
    end->number = length;
    u64 name = (u64)address + bpf_core_field_offset(struct unix_address, name);
    bpf_probe_read_kernel(end->name, length, (void *)name + sizeof(u16));
}

INLINE void note_ends(struct file *file, u64 inode) {
    if (bpf_map_lookup_elem(&sockets, &inode)) return;
    struct ends *ends = element(&scratch, 0);
    struct socket *socket = BPF_CORE_READ(file, private_data);
    struct sock *sock = BPF_CORE_READ(socket, sk);
    if (!ends || !sock) return;
    struct sock_common *common = (void *)sock;
    ends->family = BPF_CORE_READ(common, skc_family);
    ends->protocol = BPF_CORE_READ(sock, sk_protocol);
    ends->backlog = BPF_CORE_READ(sock, sk_max_ack_backlog);
    ends->local.number = BPF_CORE_READ(common, skc_num);
    ends->remote.number = __builtin_bswap16(BPF_CORE_READ(common, skc_dport));
    if (ends->family == AF_INET) {
        bpf_core_read(ends->local.name, sizeof(u32), &common->skc_rcv_saddr);
        bpf_core_read(ends->remote.name, sizeof(u32), &common->skc_daddr);
    } else if (ends->family == AF_INET6 && bpf_core_field_exists(common->skc_v6_daddr)) {
        bpf_core_read(ends->local.name, sizeof(struct in6_addr), &common->skc_v6_rcv_saddr);
        bpf_core_read(ends->remote.name, sizeof(struct in6_addr), &common->skc_v6_daddr);
    } else if (ends->family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
        read_path(&ends->local, sock);
        read_path(&ends->remote, BPF_CORE_READ((struct unix_sock *)sock, peer));
    } else {
        ends->family = 0;
    }
    bpf_map_update_elem(&sockets, &inode, ends, BPF_NOEXIST);
}

// Returns its inode, or 0 if the file is no socket.
INLINE u64 note_socket(struct file *file) {
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    if ((BPF_CORE_READ(inode, i_mode) & S_IFMT) != S_IFSOCK) return 0;
    u64 number = BPF_CORE_READ(inode, i_ino);
    note_ends(file, number);
    return number;
}

// A file joins the end of the ready list just before it wakes the thread.
INLINE u64 ready_socket(struct task_struct *task, u32 epoll) {
    struct file *file = open_file(task, epoll);
    struct eventpoll *set = BPF_CORE_READ(file, private_data);
    u64 last = (u64)BPF_CORE_READ(set, rdllist.prev);
    if (last == (u64)set + bpf_core_field_offset(struct eventpoll, rdllist)) return 0;
    u64 item = last - bpf_core_field_offset(struct epitem, rdllink);
    return note_socket((void *)read_word(item + bpf_core_field_offset(struct epitem, ffd)));
}

// Clients wait like this for an answer that has a timeout. `array` is the running task's.
INLINE u64 polled_socket(struct task_struct *task, u64 array, u32 count) {
    u32 number;
    if (count != 1 || bpf_probe_read_user(&number, sizeof number, (void *)array)) return 0;
    return note_socket(open_file(task, number));
}
