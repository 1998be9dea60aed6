// The maps. None is pinned, so they go when the recorder's descriptors close.
#pragma once

#include "layout.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline
#define ONCE(place) (*(volatile typeof(place) *)&(place))
// Reads a target's memory into a local variable, and never into a map. With
// CONFIG_HARDENED_USERCOPY, a copy into vmalloc memory takes a spinlock on Linux 5.19 to 6.3.9,
// which can freeze the host. `build` checks this.
#define READ_USER(variable, address)                                                               \
    bpf_probe_read_user(&(variable), sizeof(variable), (void *)(address))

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
SHARED_ARRAY(notes, struct note, 1);

// A mappable array begins on a page, so no element straddles two cache lines.
SHARED_ARRAY(threads, struct thread, THREAD_SLOTS);
SHARED_ARRAY(sockets, struct known_socket, SOCKET_SLOTS);
SHARED_ARRAY(unaccepted, struct unaccepted_socket, UNACCEPTED_SLOTS);
// A bit for each process or thread that is a target.
SHARED_ARRAY(marks, u64, MAX_TIDS / 64);

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(key_size, sizeof(u64));
    __uint(value_size, sizeof(struct site));
    __uint(max_entries, 3 << 14);
} sites SEC(".maps");

// What a new site is copied from, which would take up much of a program's stack.
SHARED_ARRAY(new_sites, struct site, 2);

// A socket may be closed long before the recorder could look it up elsewhere.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} descriptions SEC(".maps");

// The same goes for a short process and its command line.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 19);
} command_lines SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 18);
} rarities SEC(".maps");

// Each CPU's perf event that samples the call chain, the registers and the user stack.
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(u32));
    __uint(value_size, sizeof(u32));
} stacks SEC(".maps");

INLINE void *element(void *array, u32 index) { return bpf_map_lookup_elem(array, &index); }

INLINE struct cpu *this_cpu(void) { return element(&cpus, bpf_get_smp_processor_id()); }

INLINE u64 mix(u64 hash, u64 value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

INLINE u64 read_word(u64 address) {
    u64 word = 0;
    bpf_probe_read_kernel(&word, sizeof word, (void *)address);
    return word;
}
