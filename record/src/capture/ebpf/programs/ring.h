// Writes events into a CPU's ring.
#pragma once

#include "targets.h"

INLINE struct shared *running_state(void) {
    struct shared *state = element(&shared, 0);
    return state && state->is_on ? state : 0;
}

// Returns a cleared slot of this CPU's ring. Every caller runs with interrupts off.
INLINE struct event *reserve(struct cpu *cpu, u32 number, enum event_kind kind, struct ids ids,
                             u64 now) {
    u64 head = cpu->head;
    if (head - ONCE(cpu->tail) >= settings.ring_slots) {
        cpu->dropped++;
        return 0;
    }
    u32 slot = number * settings.ring_slots + (head & (settings.ring_slots - 1));
    struct event *event = element(&events, slot);
    if (!event) return 0;
    *event = (struct event){.pid = ids.pid, .tid = ids.tid, .dropped = cpu->dropped, .kind = kind};
    event->time = now;
    return event;
}

INLINE void commit(struct cpu *cpu) {
    barrier();
    // x86-64 keeps stores in order by itself.
    if (settings.is_arm64)
        __sync_lock_test_and_set(&cpu->head, cpu->head + 1);
    else
        ONCE(cpu->head) = cpu->head + 1;
}
