// Notes when a connection was given data to send, and reports TCP's own figures where that data was
// held up. A connection that is quick costs a subtraction for each call.
#pragma once

#include "budgets.h"

#define MIN_TCP_DELAY_NS (10 * MS)
#define LONG_RTT_US 5000
#define TCP_REPORT_INTERVAL_NS (500 * US)
#define RARITY_BURST_NS (1000 * MS)
#define MARK_SHIFT 10
#define BULK_BYTES 16384

// It wraps after 73 minutes.
INLINE u32 mark_time(u64 now) { return now >> MARK_SHIFT & ~MARK_FLAGS ?: MARK_FLAGS + 1; }

// Another CPU's mark can lie a moment ahead.
INLINE u64 mark_age(struct known_socket *known, u64 now) {
    s32 age = mark_time(now) - (known->mark & ~MARK_FLAGS);
    return known->mark && age > 0 ? (u64)age << MARK_SHIFT : 0;
}

INLINE u32 unsent_bytes(struct tcp_sock *tcp) {
    return BPF_CORE_READ(tcp, write_seq) - BPF_CORE_READ(tcp, snd_nxt);
}

INLINE u32 unacknowledged_bytes(struct tcp_sock *tcp) {
    return BPF_CORE_READ(tcp, write_seq) - BPF_CORE_READ(tcp, snd_una);
}

// Since the data last left. Bulk counts until its last ACK, as far as the round trip has grown to
// explain that: the rest is a delayed ACK.
INLINE u32 ticks_of_silence(struct tcp_sock *tcp, u64 now, u32 mark) {
    u32 sent = (u32)bpf_jiffies64() - BPF_CORE_READ(tcp, lsndtime);
    if (!(mark & MARK_IS_BULK)) return sent;
    u64 acked_at = BPF_CORE_READ(tcp, delivered_mstamp) * US;
    u64 acked = now > acked_at ? (now - acked_at) / settings.tick_ns : 0;
    // The kernel keeps eight times the round trip.
    u64 on_the_way = BPF_CORE_READ(tcp, srtt_us) / 4 * US / settings.tick_ns;
    return acked >= sent ? sent : sent - acked > on_the_way ? sent - on_the_way : acked;
}

// `silence` is in ticks, and 0 while data is held. It is a global function, so that the verifier
// walks it once for each program.
__noinline int report_tcp(u64 address, u32 inode, u64 now, u64 age, u32 silence) {
    struct tcp_sock *tcp = (void *)address;
    struct cpu *cpu = this_cpu();
    if (!cpu || !try_spend(&cpu->tcp_budget, now, TCP_REPORT_INTERVAL_NS, RARITY_BURST_NS))
        return 0;
    u32 ticks = bpf_jiffies64();
    struct tcp_report report = {
        // It follows the call that it is made at.
        .head = {now + 1, .kind = RARITY_TCP},
        .marked_ns_ago = age,
        .bytes_sent = BPF_CORE_READ(tcp, bytes_acked),
        .since_last_sent = silence,
        .window_limited = BPF_CORE_READ(tcp, chrono_stat[TCP_CHRONO_RWND_LIMITED - 1]),
        .inode = inode,
        .retransmits = BPF_CORE_READ(tcp, total_retrans),
        .out_of_order = BPF_CORE_READ(tcp, rcv_ooopack),
        .min_rtt_us = BPF_CORE_READ(tcp, rtt_min.s[0].v),
        .is_connecting = BPF_CORE_READ((struct sock_common *)tcp, skc_state) == TCP_SYN_SENT,
        .has_nagle = !(BPF_CORE_READ_BITFIELD_PROBED(tcp, nonagle) & TCP_NAGLE_OFF_OR_CORK),
    };
    if (BPF_CORE_READ_BITFIELD_PROBED(tcp, chrono_type) == TCP_CHRONO_RWND_LIMITED)
        report.window_limited += ticks - BPF_CORE_READ(tcp, chrono_start);
    bpf_ringbuf_output(&rarities, &report, sizeof report, BPF_RB_NO_WAKEUP);
    return 0;
}

// What a connection has been through before must not count towards its first delay.
INLINE void mark_first_use(struct known_socket *known, struct tcp_sock *tcp, u64 now) {
    known->mark = mark_time(now);
    if (BPF_CORE_READ(tcp, total_retrans) | BPF_CORE_READ(tcp, rcv_ooopack) |
        BPF_CORE_READ(tcp, chrono_stat[TCP_CHRONO_RWND_LIMITED - 1]))
        report_tcp((u64)tcp, known->inode, now, 0, 0);
}

INLINE void mark_wait(struct known_socket *known, struct tcp_sock *tcp, u64 now) {
    if (known->mark & MARK_HAS_BLOCKED || !unsent_bytes(tcp) ||
        BPF_CORE_READ((struct sock_common *)tcp, skc_state) == TCP_SYN_SENT)
        return;
    int is_recent = known->mark & MARK_IS_SENDING && mark_age(known, now) < MIN_TCP_DELAY_NS;
    known->mark = (is_recent ? known->mark : mark_time(now)) | MARK_IS_SENDING | MARK_HAS_BLOCKED;
}

INLINE void mark_send(struct known_socket *known, struct tcp_sock *tcp, u32 bytes, u64 now) {
    u32 earlier = known->mark & MARK_IS_SENDING ? unacknowledged_bytes(tcp) : 0;
    earlier = earlier > bytes ? earlier - bytes : 0;
    u32 bulk = earlier + bytes >= BULK_BYTES ? MARK_IS_BULK : 0;
    if (known->mark & MARK_HAS_BLOCKED || earlier >= BULK_BYTES ||
        (earlier && unsent_bytes(tcp) > bytes)) {
        u64 age = mark_age(known, now);
        known->mark = (known->mark & ~MARK_HAS_BLOCKED) | bulk;
        if (age < MIN_TCP_DELAY_NS) return;
        report_tcp((u64)tcp, known->inode, now, age, 0);
    }
    known->mark = mark_time(now) | MARK_IS_SENDING | bulk;
}

// For a receive or a close. An idle connection's data left in the tick in which it was sent.
INLINE void mark_answer(struct known_socket *known, struct tcp_sock *tcp, u64 now) {
    u64 age = mark_age(known, now);
    int is_held = known->mark & MARK_IS_SENDING && unsent_bytes(tcp);
    if (age < MIN_TCP_DELAY_NS && is_held) return;
    if (age >= MIN_TCP_DELAY_NS) {
        u32 ticks = is_held ? 0 : ticks_of_silence(tcp, now, known->mark);
        u64 silence = (u64)(ticks + 1) * settings.tick_ns;
        int is_far = BPF_CORE_READ(tcp, rtt_min.s[0].v) >= LONG_RTT_US &&
                     !BPF_CORE_READ((struct sock *)tcp, sk_max_ack_backlog);
        int is_late = is_held || silence + MIN_TCP_DELAY_NS / 2 < age || is_far;
        if ((known->mark & MARK_IS_SENDING && is_late) || BPF_CORE_READ(tcp, rcv_ooopack))
            report_tcp((u64)tcp, known->inode, now, age, ticks);
    }
    known->mark = mark_time(now) | (is_held ? known->mark & (MARK_IS_SENDING | MARK_IS_BULK) : 0);
}
