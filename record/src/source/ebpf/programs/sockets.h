// Keeps track of the targets' sockets, and describes each to the recorder when it is first used.
#pragma once

#include "maps.h"
#include "tcp_marks.h"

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

// Whether it listens, or was accepted.
INLINE int is_server(struct sock *sock, u16 family, u16 protocol) {
    if (family == AF_UNIX) {
        if (!bpf_core_type_exists(struct unix_sock)) return 0;
        struct unix_sock *own = (void *)sock, *peer = (void *)BPF_CORE_READ(own, peer);
        // An accepted socket shares the name of its listener. Few clients have one at all.
        return BPF_CORE_READ(own, addr, refcnt.refs.counter) >
               BPF_CORE_READ(peer, addr, refcnt.refs.counter);
    }
    // An accepted socket inherits the backlog of its listener, but that can be 0.
    if (BPF_CORE_READ(sock, sk_max_ack_backlog)) return 1;
    if (protocol != IPPROTO_TCP) return 0;
    // TCP has no multicast, and keeps there the interface that a connection came in on.
    struct inet_sock *inet = (void *)sock;
    return BPF_CORE_READ(sock, __sk_common.skc_state) == TCP_LISTEN ||
           BPF_CORE_READ(inet, mc_index) ||
           (bpf_core_field_exists(inet->pinet6) && BPF_CORE_READ(inet, pinet6, mcast_oif));
}

INLINE u32 read_inode(struct sock *sock) {
    return BPF_CORE_READ(sock, sk_socket, file, f_inode, i_ino);
}

INLINE int is_followed_family(u16 family) {
    return family == AF_INET || family == AF_INET6 || family == AF_UNIX;
}

INLINE int is_followed_protocol(u16 family, u16 protocol) {
    return family == AF_UNIX || protocol == IPPROTO_TCP || protocol == IPPROTO_UDP ||
           protocol == IPPROTO_MPTCP;
}

// A UDP socket can be connected to one peer after another. The inode spreads the moments at which
// descriptions expire.
INLINE u32 version_of(u32 inode, u32 peer_address, u16 peer_port, u64 now) {
    u64 age = (now + inode * 0x9e3779b9U) >> DESCRIPTION_LIFE_BITS;
    return mix(age, (u64)peer_port << 32 | peer_address) | 1;
}

#define VERSION(READ, common, inode, now)                                                          \
    version_of(inode,                                                                              \
               READ(common, skc_family) == AF_INET6 &&                                             \
                       bpf_core_field_exists((common)->skc_v6_daddr)                               \
                   ? READ(common, skc_v6_daddr.in6_u.u6_addr32[3])                                 \
                   : READ(common, skc_daddr),                                                      \
               READ(common, skc_dport), now)
#define READ_DIRECTLY(pointer, field) ((pointer)->field)

INLINE void fill_ends(struct description *description, struct sock *sock) {
    struct sock_common *common = (void *)sock;
    // Unlike `skc_num`, it outlasts the connection.
    description->local.number =
        __builtin_bswap16(BPF_CORE_READ((struct inet_sock *)sock, inet_sport));
    description->remote.number = __builtin_bswap16(BPF_CORE_READ(common, skc_dport));
    if (description->family == AF_INET) {
        bpf_core_read(description->local.name, sizeof(u32), &common->skc_rcv_saddr);
        bpf_core_read(description->remote.name, sizeof(u32), &common->skc_daddr);
    } else if (description->family == AF_INET6 && bpf_core_field_exists(common->skc_v6_daddr)) {
        bpf_core_read(description->local.name, 4 * sizeof(u32), &common->skc_v6_rcv_saddr);
        bpf_core_read(description->remote.name, 4 * sizeof(u32), &common->skc_v6_daddr);
    } else if (description->family == AF_UNIX && bpf_core_type_exists(struct unix_sock)) {
        struct sock *peer = BPF_CORE_READ((struct unix_sock *)sock, peer);
        read_path(&description->local, sock);
        read_path(&description->remote, peer);
        description->peer_inode = read_inode(peer);
    } else {
        description->family = 0;
    }
}

// Nothing is told of a socket while its ring is full, so its next use tries again. It is a global
// function, so that the verifier walks it once for each program.
__noinline int describe_socket(u64 address, u32 inode, u32 tid, u32 version, u64 now) {
    struct sock *sock = (void *)address;
    struct known_socket *known = element(&sockets, inode % SOCKET_SLOTS);
    if (!known) return 0;
    *known = (struct known_socket){inode, tid, .mark = known->inode == inode ? known->mark : 0};
    struct description *description = bpf_ringbuf_reserve(&descriptions, sizeof *description, 0);
    if (!description) return 0;
    known->version = version;
    description->time = now;
    description->inode = inode;
    description->tid = tid;
    description->peer_inode = 0;
    description->family = BPF_CORE_READ(sock, __sk_common.skc_family);
    description->protocol = BPF_CORE_READ(sock, sk_protocol);
    description->is_server = is_server(sock, description->family, description->protocol);
    description->is_listening = BPF_CORE_READ(sock, __sk_common.skc_state) == TCP_LISTEN;
    fill_ends(description, sock);

    u64 cookie = BPF_CORE_READ(sock, __sk_common.skc_cookie.counter);
    struct unaccepted_socket *early = element(&unaccepted, cookie % UNACCEPTED_SLOTS);
    description->early_arrival = 0;
    if (cookie && early && early->cookie == cookie) {
        description->early_arrival = early->first_arrival;
        early->cookie = 0;
    }
    int is_tcp = description->family != AF_UNIX && description->protocol == IPPROTO_TCP;
    bpf_ringbuf_submit(description, BPF_RB_NO_WAKEUP);
    if (is_tcp && !known->mark) mark_first_use(known, (void *)sock, now);
    return 0;
}

INLINE int needs_description(u32 inode, u32 version) {
    struct known_socket *known = element(&sockets, inode % SOCKET_SLOTS);
    return known && (known->inode != inode || known->version != version);
}

INLINE struct file *open_file(struct task_struct *task, u32 number) {
    struct fdtable *table = task->files->fdt;
    if (number >= table->max_fds) return 0;
    return (struct file *)read_word((u64)(BPF_CORE_READ(table, fd) + number));
}

// The file is a socket's. Returns whether that is of a kind that is followed.
__noinline int use_socket_file(u64 address, u32 inode, u32 tid, u64 now) {
    struct socket *socket = BPF_CORE_READ((struct file *)address, private_data);
    struct sock *sock = BPF_CORE_READ(socket, sk);
    struct sock_common *common = (void *)sock;
    u16 family = BPF_CORE_READ(common, skc_family);
    if (!is_followed_family(family)) return 0;
    if (family != AF_UNIX && !is_followed_protocol(family, BPF_CORE_READ(sock, sk_protocol)))
        return 0;
    u32 version = VERSION(BPF_CORE_READ, common, inode, now);
    if (needs_description(inode, version)) describe_socket((u64)sock, inode, tid, version, now);
    return 1;
}

// Only a TCP socket that is in use has a mark.
INLINE struct known_socket *marked_socket(u32 inode) {
    struct known_socket *known = element(&sockets, inode % SOCKET_SLOTS);
    return known && known->inode == inode && known->mark ? known : 0;
}

// The running thread is about to wait for the socket.
__noinline int wait_on_socket_file(u64 address, u32 inode, u32 tid, u64 now) {
    use_socket_file(address, inode, tid, now);
    struct known_socket *known = marked_socket(inode);
    if (!known) return 0;
    struct socket *socket = BPF_CORE_READ((struct file *)address, private_data);
    mark_wait(known, (void *)BPF_CORE_READ(socket, sk), now);
    return 0;
}

// Returns its inode, or 0 if the file is no socket.
INLINE u32 socket_inode(struct file *file) {
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    return (BPF_CORE_READ(inode, i_mode) & S_IFMT) == S_IFSOCK ? BPF_CORE_READ(inode, i_ino) : 0;
}

INLINE u32 awaited_socket(struct file *file, struct event *event) {
    u32 inode = socket_inode(file);
    if (inode) use_socket_file((u64)file, inode, event->tid, event->time);
    return inode;
}

// A wake-up so soon after an arrival, and under its socket's lock, is that arrival's doing.
#define MAX_ARRIVAL_TO_WAKEUP_NS 20000

// Which socket ends the `epoll` that the event's thread waits in.
INLINE u32 ready_socket(struct cpu *cpu, struct task_struct *task, u32 epoll, struct event *event) {
    u32 arrived = cpu->arrival_inode;
    cpu->arrival_inode = 0;
    if (arrived && event->time - cpu->arrival_time < MAX_ARRIVAL_TO_WAKEUP_NS &&
        (u8)read_word(cpu->arrival_lock))
        return arrived;
    // A file joins the end of the ready list just before it wakes the thread.
    struct file *file = open_file(task, epoll);
    struct eventpoll *set = BPF_CORE_READ(file, private_data);
    u64 last = (u64)BPF_CORE_READ(set, rdllist.prev);
    if (last == (u64)set + bpf_core_field_offset(struct eventpoll, rdllist)) return 0;
    u64 item = last - bpf_core_field_offset(struct epitem, rdllink);
    return awaited_socket((void *)read_word(item + bpf_core_field_offset(struct epitem, ffd)),
                          event);
}

// Clients wait like this for an answer that has a timeout. `array` is the running task's.
INLINE u32 polled_socket(struct task_struct *task, u64 array, u32 count, struct event *event) {
    u32 number;
    if (count != 1 || READ_USER(number, array)) return 0;
    struct file *file = open_file(task, number);
    u32 inode = socket_inode(file);
    if (inode) wait_on_socket_file((u64)file, inode, event->tid, event->time);
    return inode;
}
