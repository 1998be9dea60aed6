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
#define ENOSYS 38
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

struct inode {
    u16 i_mode;
    unsigned long i_ino;
};

struct qstr {
    u64 hash_len;
};

struct dentry {
    struct qstr d_name;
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
    u8 bytes[16];
};

struct sock_common {
    u32 skc_daddr, skc_rcv_saddr;
    u16 skc_dport, skc_num, skc_family;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};

struct sock {
    struct sock_common __sk_common;
    u16 sk_protocol;
    u32 sk_max_ack_backlog;
};

struct socket {
    struct sock *sk;
};

struct sockaddr_un {
    char sun_path[108];
};

struct unix_address {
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

struct task_struct {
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
