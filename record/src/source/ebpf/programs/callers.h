// Checks that a thread has the callers that its site has shown. Two callers with frames of one size
// leave the same registers, and differ only in a return address on the stack.
#pragma once

#include "maps.h"

// Any other result is the first return address that differs, with its lowest bit set.
#define SAME_CALLERS 0
#define CALLERS_UNREADABLE 2

INLINE u16 fingerprint(u64 address) { return address ^ address >> 16; }

INLINE int is_other_caller(u64 result) { return (int)(result & 1); }

// Compares up to `limit` callers. It is a global function, so that the verifier walks its loop only
// once.
__noinline u64 compare_callers(struct site *site, u64 sp, u32 limit) {
    if (!site) return CALLERS_UNREADABLE;
    for (u32 at = 0; at < MAX_RETURNS && at < site->return_count; at++) {
        struct return_slot slot = site->returns[at];
        u64 address;
        // A page that is swapped out tells nothing.
        if (at >= limit || READ_USER(address, sp + slot.word * sizeof address))
            return CALLERS_UNREADABLE;
        if (fingerprint(address) != slot.value) return address | 1;
    }
    return SAME_CALLERS;
}
