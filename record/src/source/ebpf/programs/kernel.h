// The kernel's structures, as far as the programs read them. The loader finds each field's real
// place in the kernel's BTF. A suffix after three underscores marks one architecture's variant.
#pragma once

typedef unsigned char __u8, u8;
typedef unsigned short __u16, u16, __be16;
typedef unsigned int __u32, u32, __be32, __wsum;
typedef unsigned long long __u64, u64;
typedef short s16;
typedef int __s32, s32;
typedef long long __s64, s64;

#define BPF_MAP_TYPE_ARRAY 2
#define BPF_MAP_TYPE_PERF_EVENT_ARRAY 4
#define BPF_MAP_TYPE_PERCPU_ARRAY 6
#define BPF_MAP_TYPE_LRU_HASH 9
#define BPF_MAP_TYPE_RINGBUF 27
#define BPF_RB_NO_WAKEUP 1
#define BPF_NOEXIST 1
#define BPF_F_MMAPABLE (1 << 10)
#define BPF_F_CURRENT_CPU 0xffffffffULL

#define TASK_INTERRUPTIBLE 0x1
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define PF_EXITING 0x4
#define PF_IO_WORKER 0x10
#define PF_KTHREAD 0x200000
#define SOFTIRQ_OFFSET 0x100
#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define S_IFIFO 0010000
#define AF_UNIX 1
#define AF_INET 2
#define AF_INET6 10
#define IPPROTO_TCP 6
#define IPPROTO_UDP 17
#define IPPROTO_MPTCP 262
#define TCP_SYN_SENT 2
#define TCP_LISTEN 10
#define TCP_CHRONO_RWND_LIMITED 2
#define TCP_NAGLE_OFF_OR_CORK 3
#define LCB_F_SPIN 1
#define LCB_F_READ_OR_WRITE 6
#define LCB_F_RT 8
#define LCB_F_PERCPU 16
#define LCB_F_MUTEX 32
#define OWNER_FLAGS 7
#define RWSEM_READER_OWNED 1
#define MSG_PEEK 2
#define MSG_ERRQUEUE 0x2000
#define SIGHUP 1
#define SIGINT 2
#define SIGQUIT 3
#define SIGKILL 9
#define SIGTERM 15
#define SIGCHLD 17
#define SIGCONT 18
#define SIGURG 23
#define SIGWINCH 28
#define MAX_SIGNAL 64
#define SEND_SIG_PRIV 1
#define SI_USER 0
#define SI_QUEUE (-1)
#define SI_TKILL (-6)
#define TRACE_SIGNAL_IGNORED 1
#define SIGNAL_GROUP_EXIT 4
#define EINTR 4
#define EAGAIN 11
#define ENOSYS 38
#define EINPROGRESS 115
#define ERESTARTSYS 512
#define ARM64_PSR_MODE32 0x10

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct kernfs_node {
    const char *name;
    u64 id;
};

struct cgroup;
struct cgroup_root;

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
    struct cgroup_root *root;
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
};

struct super_block {
    u32 s_dev;
};

struct rw_semaphore {
    struct {
        long counter;
    } owner;
};

struct inode;

struct address_space {
    struct inode *host;
};

struct hlist_node {
    struct hlist_node *next;
};

struct hlist_head {
    struct hlist_node *first;
};

struct inode {
    struct rw_semaphore i_rwsem;
    struct address_space i_data;
    struct hlist_head i_dentry;
    struct super_block *i_sb;
    u16 i_mode;
    unsigned long i_ino;
};

struct qstr {
    u64 hash_len;
    const unsigned char *name;
};

struct dentry {
    struct qstr d_name;
    struct dentry *d_parent;
    struct inode *d_inode;
    struct hlist_node d_alias;
};

struct dentry___with_union {
    union {
        struct hlist_node d_alias;
    } d_u;
};

struct path {
    struct dentry *dentry;
};

struct file {
    void *private_data;
    struct inode *f_inode;
    struct path f_path;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct list_head {
    struct list_head *next, *prev;
};

struct eventpoll {
    struct list_head rdllist;
};

// The key has had two types, and both begin with the file.
struct epitem {
    struct list_head rdllink;
    struct {
        struct file *file;
    } ffd;
};

struct in6_addr {
    union {
        u32 u6_addr32[4];
    } in6_u;
};

typedef struct {
    s64 counter;
} atomic64_t;

typedef struct {
    int counter;
} atomic_t;

struct sock_common {
    u32 skc_daddr, skc_rcv_saddr;
    u16 skc_dport, skc_num, skc_family;
    u8 skc_state;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
    atomic64_t skc_cookie;
};

struct sk_buff_head {
    u32 qlen;
};

struct socket;
struct socket_wq;

struct sock {
    struct sock_common __sk_common;
    u16 sk_protocol;
    u32 sk_ack_backlog, sk_max_ack_backlog;
    atomic_t sk_drops;
    struct sk_buff_head sk_receive_queue;
    struct socket *sk_socket;
    struct socket_wq *sk_wq;
    unsigned long sk_ino;
};

struct minmax_sample {
    u32 v;
};

struct minmax {
    struct minmax_sample s[3];
};

struct tcp_sock {
    u32 write_seq, copied_seq, snd_nxt, snd_una, srtt_us, lsndtime, total_retrans, rcv_ooopack;
    u32 chrono_start, chrono_stat[3];
    u8 chrono_type : 2, nonagle : 4;
    u64 bytes_acked, delivered_mstamp;
    struct minmax rtt_min;
};

struct request_sock;

struct request_sock_queue {
    struct request_sock *rskq_accept_tail;
};

struct inet_connection_sock {
    struct request_sock_queue icsk_accept_queue;
};

struct ipv6_pinfo {
    int mcast_oif;
};

struct inet_sock {
    struct ipv6_pinfo *pinet6;
    int mc_index;
    u16 inet_sport;
};

struct socket {
    struct sock *sk;
    struct file *file;
};

struct sockaddr_un {
    char sun_path[108];
};

typedef struct refcount_struct {
    atomic_t refs;
} refcount_t;

struct unix_address {
    refcount_t refcnt;
    int len;
    struct sockaddr_un name[0];
};

struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};

struct hrtimer {
    s64 _softexpires;
};

struct cfs_bandwidth {
    s64 period;
    u64 quota;
    struct hrtimer period_timer, slack_timer;
    struct list_head throttled_cfs_rq;
};

struct task_group {
    struct cgroup_subsys_state css;
    struct task_group *parent;
    struct cfs_bandwidth cfs_bandwidth;
};

struct rq {
    u64 clock;
    int cpu;
};

struct cfs_rq {
    struct rq *rq;
    struct task_group *tg;
    u64 throttled_clock;
    struct list_head throttled_list;
};

struct sched_entity {
    struct cfs_rq *cfs_rq;
};

struct thread_info___arm64 {
    u64 preempt_count;
};

struct signal_struct {
    atomic_t live;
    int group_exit_code;
    unsigned int flags;
};

struct sigaction {
    void *sa_handler;
};

struct k_sigaction {
    struct sigaction sa;
};

struct sighand_struct {
    struct k_sigaction action[MAX_SIGNAL];
};

struct mm_struct {
    unsigned long arg_start, arg_end;
    struct rw_semaphore mmap_lock;
};

struct task_struct {
    struct signal_struct *signal;
    struct sighand_struct *sighand;
    struct mm_struct *mm;
    struct task_struct *real_parent;
    int exit_code;
    unsigned int __state;
    void *stack;
    unsigned int flags;
    int prio;
    struct sched_entity se;
    struct task_group *sched_task_group;
    int pid;
    int tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    u64 start_time;
    u64 self_exec_id;
    char comm[16];
    struct files_struct *files;
    struct css_set *cgroups;
};

struct pt_regs___x86 {
    unsigned long ax, di, si, dx, r10, orig_ax, ip, sp;
};

struct pt_regs___arm64 {
    u64 regs[31], sp, pc, pstate, orig_x0;
    s32 syscallno;
};

#pragma clang attribute pop
