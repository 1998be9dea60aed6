// Writes a note for each call on the targets' sockets, and for the data that arrives on them. The
// bytes themselves are never read.
#pragma once

#include "registers.h"
#include "ring.h"
#include "sockets.h"
#include "tcp_troubles.h"

// It is 0 until a connection is accepted.
INLINE u32 inode_of(struct sock *sock) {
    if (bpf_core_field_exists(sock->sk_ino)) return sock->sk_ino;
    return sock->sk_socket->file->f_inode->i_ino;
}

INLINE int is_followed(struct sock *sock) {
    u16 family = sock->__sk_common.skc_family;
    return family == AF_UNIX ||
           (is_followed_family(family) && is_followed_protocol(family, sock->sk_protocol));
}

// The socket is the tracepoint's first argument. A global function takes only its address as a
// number, which the verifier sees in what a helper has read.
INLINE void keep_argument_described(u64 *context, u32 inode, u32 tid, u64 now) {
    struct sock_common *common = &((struct sock *)context[0])->__sk_common;
    u32 version = VERSION(READ_DIRECTLY, common, inode, now);
    if (needs_description(inode, version))
        describe_socket(read_word((u64)context), inode, tid, version, now);
}

// A call that found nothing to do, or that a signal cut short, has not touched the connection.
INLINE int had_no_effect(s64 result) {
    return result == -EAGAIN || result == -EINTR || result <= -ERESTARTSYS;
}

INLINE void read_sequence(struct note *note, struct tcp_sock *tcp) {
    note->has_sequence = 1;
    note->sequence =
        note->kind == NOTE_SENT ? BPF_CORE_READ(tcp, write_seq) : BPF_CORE_READ(tcp, copied_seq);
}

INLINE int note_transfer(u64 *context, enum note_kind kind) {
    s32 result = context[1];
    if (had_no_effect(result)) return 0;
    struct ids ids = running_target(bpf_get_current_task_btf());
    struct sock *sock = (void *)context[0];
    if (!ids.tid || !is_followed(sock)) return 0;
    struct note note = {bpf_ktime_get_ns(), ids.pid, ids.tid, inode_of(sock), result, .kind = kind};
    if (!note.inode) return 0;
    struct sock_common *common = &sock->__sk_common;
    keep_argument_described(context, note.inode, ids.tid, note.time);
    if (result < 0)
        note.kind = NOTE_FAILED, note.value = -result;
    else if (common->skc_family != AF_UNIX && sock->sk_protocol == IPPROTO_TCP)
        read_sequence(&note, (void *)sock);
    write_own_note(note);
    struct known_socket *known = marked_socket(note.inode);
    if (known && note.kind == NOTE_SENT)
        mark_send(known, (void *)read_word((u64)context), result, note.time);
    else if (known)
        mark_answer(known, (void *)read_word((u64)context), note.time);
    return 0;
}

// `sendfile`, `splice` and io_uring pass here too.
SEC("tp_btf/sock_send_length")
int sock_send_length(u64 *context) { return note_transfer(context, NOTE_SENT); }

SEC("tp_btf/sock_recv_length")
int sock_recv_length(u64 *context) {
    return context[2] & (MSG_PEEK | MSG_ERRQUEUE) ? 0 : note_transfer(context, NOTE_RECEIVED);
}

// Nothing tells yet whose it will be. Its time is kept for the description.
INLINE void note_early_arrival(struct sock *sock) {
    u64 cookie = bpf_get_socket_cookie(sock);
    struct unaccepted_socket *early = element(&unaccepted, cookie % UNACCEPTED_SLOTS);
    if (early && early->cookie != cookie)
        *early = (struct unaccepted_socket){cookie, bpf_ktime_get_ns()};
}

// Only data that finds the queue empty is noted, and each connection that reaches a listener.
SEC("tp_btf/sk_data_ready")
int sk_data_ready(u64 *context) {
    struct sock *sock = (void *)context[0];
    u32 number = bpf_get_smp_processor_id();
    struct cpu *cpu = element(&cpus, number);
    if (!cpu) return 0;
    cpu->arrival_inode = 0;
    struct sock_common *common = &sock->__sk_common;
    if (sock->sk_receive_queue.qlen > 1 && common->skc_state != TCP_LISTEN) return 0;
    u32 inode = inode_of(sock);
    if (!inode) {
        if (is_followed(sock)) note_early_arrival(sock);
        return 0;
    }
    if (common->skc_state == TCP_LISTEN && common->skc_family != AF_UNIX &&
        sock->sk_protocol == IPPROTO_TCP &&
        (sock->sk_ack_backlog > sock->sk_max_ack_backlog || sock->sk_drops.counter))
        report_listener(read_word((u64)context), inode);
    struct known_socket *known = element(&sockets, inode % SOCKET_SLOTS);
    if (!known || known->inode != inode || !is_followed(sock)) return 0;
    u64 now = bpf_ktime_get_ns();
    u32 tid = known->tid;
    keep_argument_described(context, inode, tid, now);
    write_note(cpu, number, (struct note){now, .tid = tid, .inode = inode, .kind = NOTE_ARRIVED});
    cpu->arrival_time = now;
    // A wait queue begins with its lock.
    cpu->arrival_lock = (u64)sock->sk_wq;
    cpu->arrival_inode = inode;
    return 0;
}

// No tracepoint of the network stack tells of the remaining calls, so those of the system calls are
// used. A program that returns 0 there would hide the event from every user of perf.
#define PASS_EVENT_ON 1

struct system_call {
    u64 common, number;
    // The first argument at the entry, and the result at the exit.
    s64 value;
};

INLINE int note_call(u32 descriptor, enum note_kind kind, u32 value) {
    struct task_struct *current = bpf_get_current_task_btf();
    struct ids ids = running_target(current);
    if (!ids.tid) return PASS_EVENT_ON;
    struct file *file = open_file(current, descriptor);
    u32 inode = socket_inode(file);
    if (!inode) return PASS_EVENT_ON;
    struct note note = {bpf_ktime_get_ns(), ids.pid, ids.tid, inode, value, .kind = kind};
    struct known_socket *known = element(&sockets, inode % SOCKET_SLOTS);
    // The version does not show a Unix socket's new peer.
    if (kind == NOTE_CONNECTED && known && known->inode == inode) known->version = 0;
    if (!use_socket_file((u64)file, inode, ids.tid, note.time)) return PASS_EVENT_ON;
    if (kind == NOTE_CLOSED && known && known->inode == inode && known->mark & MARK_IS_SENDING) {
        struct socket *socket = BPF_CORE_READ(file, private_data);
        mark_answer(known, (void *)BPF_CORE_READ(socket, sk), note.time);
    }
    if (kind == NOTE_RECEIVED) {
        struct socket *socket = BPF_CORE_READ(file, private_data);
        struct sock *sock = BPF_CORE_READ(socket, sk);
        if (BPF_CORE_READ(sock, sk_protocol) == IPPROTO_TCP) read_sequence(&note, (void *)sock);
    }
    write_own_note(note);
    return PASS_EVENT_ON;
}

INLINE u32 first_argument(void) { return user_registers(bpf_get_current_task_btf()).argument; }

SEC("tracepoint/accept")
int accept_returns(struct system_call *call) {
    return call->value < 0 ? PASS_EVENT_ON : note_call(call->value, NOTE_ACCEPTED, 0);
}

SEC("tracepoint/connect")
int connect_returns(struct system_call *call) {
    return note_call(first_argument(), NOTE_CONNECTED, -call->value);
}

SEC("tracepoint/close")
int close_begins(struct system_call *call) { return note_call(call->value, NOTE_CLOSED, 0); }

// What is spliced out of a socket passes `sock_recv_length` by.
SEC("tracepoint/splice")
int splice_returns(struct system_call *call) {
    if (call->value < 0) return PASS_EVENT_ON;
    return note_call(first_argument(), NOTE_RECEIVED, call->value);
}
