// Writes into a CPU's two rings.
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

INLINE void name_other(struct event *event, struct task_struct *task) {
    u64 *name = (u64 *)task->comm;
    // Otherwise the loader would fit the reads to the size of the field's type.
    barrier_var(name);
    event->detail[0] = name[0];
    event->detail[1] = name[1];
}

INLINE void commit(struct cpu *cpu) {
    barrier();
    // x86-64 keeps stores in order by itself.
    if (settings.is_arm64)
        __sync_lock_test_and_set(&cpu->head, cpu->head + 1);
    else
        ONCE(cpu->head) = cpu->head + 1;
}

// Programs that cut in between the look at the tail and the claim of a slot still find room.
#define NOTE_RING_MARGIN 16
#define NOTE_SLOTS (1U << settings.note_ring_bits)

// A slot is claimed in one step, and the recorder reads no further than the last one that is whole.
INLINE void write_note(struct cpu *cpu, u32 number, struct note note) {
    if (cpu->note_head - ONCE(cpu->note_tail) >= NOTE_SLOTS - NOTE_RING_MARGIN) {
        cpu->notes_dropped++;
        return;
    }
    u64 position = __sync_fetch_and_add(&cpu->note_head, 1);
    u32 index = number * NOTE_SLOTS + (position & (NOTE_SLOTS - 1));
    struct note *slot = element(&notes, index);
    if (!slot) return;
    note.lap = (position >> settings.note_ring_bits) + 1;
    u64 *to = (u64 *)slot, *from = (u64 *)&note;
    to[0] = from[0], to[1] = from[1], to[2] = from[2];
    barrier();
    if (settings.is_arm64)
        __sync_lock_test_and_set(&to[3], from[3]);
    else
        ONCE(to[3]) = from[3];
}

// Both are 0 unless the running thread is a target.
INLINE struct ids running_target(struct task_struct *current) {
    struct shared *state = running_state();
    if (!state) return (struct ids){};
    struct ids ids = local_ids(state, current);
    return is_target(state, current, ids) ? ids : (struct ids){};
}

INLINE void write_own_note(struct note note) {
    u32 number = bpf_get_smp_processor_id();
    struct cpu *cpu = element(&cpus, number);
    if (!cpu) return;
    cpu->arrival_inode = 0;
    write_note(cpu, number, note);
}
