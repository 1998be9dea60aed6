// Tells of packets that are sent again, and of listeners whose accept queues are full.
#pragma once

#include "ring.h"
#include "sockets.h"

#define LISTENER_REPORT_INTERVAL_NS (2 * MS)

// A connection that gets no answer at all has no further call to be reported at.
SEC("tp_btf/tcp_retransmit_skb")
int tcp_retransmit_skb(u64 *context) {
    struct sock *sock = (void *)read_word((u64)context);
    u32 inode = read_inode(sock);
    struct known_socket *known = element(&sockets, inode % SOCKET_SLOTS);
    if (!inode || !known || known->inode != inode) return 0;
    u64 now = bpf_ktime_get_ns(), age = mark_age(known, now);
    int is_connecting = BPF_CORE_READ(sock, __sk_common.skc_state) == TCP_SYN_SENT;
    // The recorder forgets a socket that is silent for long.
    use_socket_file((u64)BPF_CORE_READ(sock, sk_socket, file), inode, known->tid, now);
    if (age < MIN_TCP_DELAY_NS || !(is_connecting || known->mark & MARK_IS_SENDING)) return 0;
    report_tcp((u64)sock, inode, now, age, 0);
    known->mark = mark_time(now) | (known->mark & MARK_FLAGS);
    return 0;
}

// A connection has joined the queue of a listener, which may be one that a target connects to.
__noinline int report_listener(u64 address, u32 inode) {
    struct sock *sock = (void *)address;
    struct cpu *cpu = this_cpu();
    struct known_socket *known = element(&sockets, inode % SOCKET_SLOTS);
    u64 now = bpf_ktime_get_ns();
    if (!cpu || !known ||
        !try_spend(&cpu->listener_budget, now, LISTENER_REPORT_INTERVAL_NS, RARITY_BURST_NS))
        return 0;
    // A request begins with its addresses.
    struct sock_common *newest = (void *)BPF_CORE_READ((struct inet_connection_sock *)sock,
                                                       icsk_accept_queue.rskq_accept_tail);
    struct listener_report report = {
        .head = {now, .kind = RARITY_LISTENER},
        .family = BPF_CORE_READ(newest, skc_family),
        .port = BPF_CORE_READ(newest, skc_num),
        .inode = inode,
        .backlog = BPF_CORE_READ(sock, sk_max_ack_backlog),
        .drops = BPF_CORE_READ(sock, sk_drops.counter),
        .is_target = known->inode == inode,
    };
    report.is_full = BPF_CORE_READ(sock, sk_ack_backlog) > report.backlog;
    if (report.family == AF_INET6 && bpf_core_field_exists(newest->skc_v6_rcv_saddr))
        bpf_core_read(report.address, sizeof report.address, &newest->skc_v6_rcv_saddr);
    else
        bpf_core_read(report.address, sizeof(u32), &newest->skc_rcv_saddr);
    bpf_ringbuf_output(&rarities, &report, sizeof report, BPF_RB_NO_WAKEUP);
    return 0;
}
