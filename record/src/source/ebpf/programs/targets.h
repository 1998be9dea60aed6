// Tells which tasks are recorded, and what the recorder calls them.
#pragma once

#include "maps.h"

#define MAX_CGROUP_DEPTH 32

// In the recorder's PID namespace. Both are 0 for a task outside it, and for the idle task.
struct ids {
    u32 pid, tid;
};

// `pid` must have been read by a helper: older verifiers allow no such sum with a typed pointer.
INLINE struct upid *upid_at(struct pid *pid, u32 level) {
    u64 first = (u64)pid + bpf_core_field_offset(struct pid, numbers);
    return (struct upid *)(first + level * bpf_core_type_size(struct upid));
}

INLINE u32 local_number(struct shared *state, struct task_struct *task) {
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    if (!pid || BPF_CORE_READ(pid, level) < state->namespace_level) return 0;
    struct upid *upid = upid_at(pid, state->namespace_level);
    return (u64)BPF_CORE_READ(upid, ns) == state->pid_ns ? BPF_CORE_READ(upid, nr) : 0;
}

INLINE struct ids local_ids(struct shared *state, struct task_struct *task) {
    if (!settings.pid_namespace) return (struct ids){task->tgid, task->pid};
    u32 tid = local_number(state, task);
    return (struct ids){tid ? local_number(state, task->group_leader) : 0, tid};
}

INLINE int is_marked(u32 id) {
    u64 *word = element(&marks, id / 64);
    return word && *word >> id % 64 & 1;
}

INLINE void set_mark(u32 id, int is_set) {
    u64 *word = element(&marks, id / 64);
    if (!word) return;
    if (is_set)
        __sync_fetch_and_or(word, 1ULL << id % 64);
    else
        __sync_fetch_and_and(word, ~(1ULL << id % 64));
}

// The cgroup of a task, in the hierarchy of the one that is recorded.
INLINE struct cgroup *cgroup_of(struct task_struct *task) {
    struct css_set *set = task->cgroups;
    if (settings.cgroup_controller < 0) return set->dfl_cgrp;
    u64 first = (u64)set + bpf_core_field_offset(struct css_set, subsys);
    struct cgroup_subsys_state *css = (void *)read_word(first + 8 * settings.cgroup_controller);
    return BPF_CORE_READ(css, cgroup);
}

INLINE int is_in_cgroup(struct shared *state, struct task_struct *task) {
    struct cgroup *cgroup = cgroup_of(task);
    for (int depth = 0; cgroup && depth < MAX_CGROUP_DEPTH; depth++) {
        // A pointer that a helper has read is only a number, which the verifier lets no one follow.
        if (settings.cgroup_controller < 0) {
            if (cgroup->kn->id == state->cgroup_id) return 1;
            cgroup = cgroup->self.parent ? cgroup->self.parent->cgroup : 0;
        } else {
            if (BPF_CORE_READ(cgroup, kn, id) == state->cgroup_id) return 1;
            // A cgroup begins with its own `self`.
            cgroup = (struct cgroup *)BPF_CORE_READ(cgroup, self.parent);
        }
    }
    return 0;
}

INLINE int is_target(struct shared *state, struct task_struct *task, struct ids ids) {
    if (!ids.tid || ids.pid == settings.own_pid) return 0;
    switch (settings.scope) {
    case SCOPE_PROCESSES: return is_marked(ids.pid);
    case SCOPE_THREADS: return is_marked(ids.tid);
    case SCOPE_CGROUP: return is_in_cgroup(state, task);
    default: return 1;
    }
}
