// Checks that a thread has the callers that its site has shown. Two callers with frames of one size
// leave the same registers, and differ only in a return address on the stack.
#pragma once

#include "maps.h"

// Returns the first return address that differs, with its lowest bit set, or else 0. It is a global
// function, so that the verifier walks its loop only once.
__noinline u64 other_caller(struct site *site, u64 sp) {
    struct near_stack *near = element(&near_stacks, 0);
    if (!site || !near) return 0;
    u64 near_words = site->near_words;
    // A page that is swapped out tells nothing.
    if (bpf_probe_read_user(near->words, near_words * sizeof(u64), (void *)sp)) return 0;
    for (int at = 0; at < MAX_RETURNS && at < site->return_count; at++) {
        struct return_slot slot = site->returns[at];
        u64 address = near->words[(u8)slot.word];
        if (slot.word >= near_words &&
            bpf_probe_read_user(&address, sizeof address, (u64 *)sp + slot.word))
            return 0;
        if ((u16)address != slot.value) return address | 1;
    }
    return 0;
}
