// The maps. None is pinned, so they go when the recorder's descriptors close.
#pragma once

#include "layout.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline
#define ONCE(place) (*(volatile typeof(place) *)&(place))

const volatile struct settings settings = {};

// The recorder maps these into its memory. It sets the sizes that depend on the host.
#define SHARED_ARRAY(name, element, count)                                                         \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_ARRAY);                                                          \
        __uint(map_flags, BPF_F_MMAPABLE);                                                         \
        __uint(key_size, sizeof(u32));                                                             \
        __uint(value_size, sizeof(element));                                                       \
        __uint(max_entries, count);                                                                \
    } name SEC(".maps")

SHARED_ARRAY(shared, struct shared, 1);
SHARED_ARRAY(cpus, struct cpu, 1);
// Each CPU's ring, one after the other. A slot costs no helper call and no lock.
SHARED_ARRAY(events, struct event, 1);
// Each CPU's room for a value that would not fit on a program's stack.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(key_size, sizeof(u32));
    __uint(value_size, sizeof(struct ends));
    __uint(max_entries, 1);
} scratch SEC(".maps");
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(key_size, sizeof(u32));
    __uint(value_size, sizeof(struct near_stack));
    __uint(max_entries, 1);
} near_stacks SEC(".maps");
// A bit for each process or thread that is a target.
SHARED_ARRAY(marks, u64, MAX_TIDS / 64);

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(key_size, sizeof(u64));
    __uint(value_size, sizeof(struct site));
    __uint(max_entries, 1 << 16);
} sites SEC(".maps");

// By inode. A socket may be closed long before the recorder could look it up elsewhere.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(key_size, sizeof(u64));
    __uint(value_size, sizeof(struct ends));
    __uint(max_entries, 1 << 13);
} sockets SEC(".maps");

// Each CPU's perf event that samples the call chain, the registers and the user stack.
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(u32));
    __uint(value_size, sizeof(u32));
} stacks SEC(".maps");

INLINE void *element(void *array, u32 index) { return bpf_map_lookup_elem(array, &index); }

INLINE struct cpu *this_cpu(void) { return element(&cpus, bpf_get_smp_processor_id()); }

INLINE u64 read_word(u64 address) {
    u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof word, (void *)address);
    return word;
}
