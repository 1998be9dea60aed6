// Holds what is costly to a rate. A budget is the time up to which it is spent.
#pragma once

#include "maps.h"

#define US 1000ULL
#define MS (1000 * US)
// A burst of this much of a second's allowance is not limited.
#define RATE_BURST_NS (100 * MS)

// Spends from a budget, and returns how far that is overdrawn.
INLINE u64 spend(u64 *budget, u64 now, u64 cost, u64 max_debt) {
    u64 debt = (*budget > now ? *budget - now : 0) + cost;
    if (debt > max_debt) debt = max_debt;
    *budget = now + debt;
    return debt;
}

// Spends unless the budget is overdrawn by more than `burst`.
INLINE int try_spend(u64 *budget, u64 now, u64 cost, u64 burst) {
    if (*budget > now + burst) return 0;
    *budget = (*budget > now ? *budget : now) + cost;
    return 1;
}
