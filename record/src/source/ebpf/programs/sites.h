// Decides whether a wait gets a stack, has its callers checked, or needs neither.
#pragma once

#include "budgets.h"
#include "callers.h"

// Of the most stacks that a CPU may take, checks get this fraction, and mixed sites the other.
#define CHECK_SHARE 200
#define MIXED_SHARE 20
#define SHARE_BURST_NS (2500 * MS)
#define MAX_DEBT_NS (120000 * MS)
// A site goes without a stack for at most this long for each one that it has shown.
#define TRUST_NS (1000 * MS)
#define MAX_PERIOD (1 << 20)
// The shares of a mixed site's stacks need samples in step with its waits.
#define MAX_MIXED_PERIOD 64
// The recorder trusts a site once so many stacks agree.
#define FIRST_SAMPLES 2
// A site is split by its callers at most so often in a row.
#define MAX_SPLITS 3
// While its targets' switches keep this mean distance, a CPU checks all callers of every wait.
#define QUIET_SWITCH_INTERVAL_NS (1 * MS)
// Where a busy CPU cannot leave the check until the wait is over, it checks so many callers.
#define FEW_CALLERS 16
// A site that has passed so many checks goes, on average, so many waits without one.
#define MAX_CREDIT 64
#define CREDIT_BITS 0xff

INLINE u32 *trusted_entry(struct thread *thread, u64 key) {
    return &thread->trusted[key >> 1 & (TRUSTED_SITES - 1)];
}

INLINE u32 trusted_tag(u64 key) { return key >> 32 & ~CREDIT_BITS; }

INLINE int use_credit(struct thread *thread, u64 key) {
    u32 *entry = trusted_entry(thread, key);
    if ((*entry & ~CREDIT_BITS) != trusted_tag(key) || !(*entry & CREDIT_BITS)) return 0;
    --*entry;
    return 1;
}

// The credit is random, because a fixed one falls into step with a loop in the target.
INLINE void grant_credit(struct thread *thread, struct site *site, u64 key) {
    u8 kind = site->flags & (SITE_IS_MIXED | SITE_IS_UNWOUND | SITE_IS_SHARED);
    if (kind != SITE_IS_UNWOUND) return;
    if (site->passed_checks < MAX_CREDIT) site->passed_checks++;
    u32 credit = bpf_get_prandom_u32() % (2 * site->passed_checks);
    *trusted_entry(thread, key) = trusted_tag(key) | credit;
    site->waits += credit;
}

// Holds what draws on `budget` to the largest rate of stacks.
INLINE int may_sample(u64 *budget, u64 now) {
    return try_spend(budget, now, settings.stack_interval_ns, RATE_BURST_NS);
}

// The deeper a CPU is in debt, the longer each of its sites goes between two stacks. So frequent
// sites give way first, and a rare one keeps a stack for every wait. The number of waits to pass
// over is random, because a fixed one falls into step with a loop in the target.
// Returns whether more debt would slow the site down.
INLINE int schedule_next_sample(struct site *site, u64 now, u64 debt) {
    u64 pause = debt > SHARE_BURST_NS ? (debt - SHARE_BURST_NS) / 4 : 0;
    site->samples++;
    if (pause > site->samples * TRUST_NS) pause = site->samples * TRUST_NS;
    u64 period = site->waits * pause / (now - site->sampled_at + 1);
    if (period > 8ULL * site->waits) period = 8ULL * site->waits;
    u64 max_period = site->flags & SITE_IS_MIXED ? MAX_MIXED_PERIOD : MAX_PERIOD;
    if (period > max_period) period = max_period;
    site->due = period > 1 ? 1 + bpf_get_prandom_u32() % (2 * period - 1) : 1;
    site->deadline = now + 4 * pause;
    site->sampled_at = now;
    site->waits = 0;
    return period < max_period;
}

// Returns the wait's site, or null if that is new. A wait with other callers than the site has
// shown goes to another site, which is named after the first caller that differs.
INLINE struct site *find_site(struct event *event, u64 sp, u32 limit) {
    u64 key = event->site;
    struct site *site = bpf_map_lookup_elem(&sites, &key);
    for (int split = 0; split < MAX_SPLITS && site && site->flags & SITE_IS_UNWOUND; split++) {
        u64 result =
            compare_callers(site, sp, site->flags & SITE_IS_INTERPRETED ? FEW_CALLERS : limit);
        if (result == SAME_CALLERS && site->flags & SITE_IS_WHOLE)
            event->flags |= FLAG_CALLERS_CHECKED;
        if (!is_other_caller(result)) break;
        site->flags |= SITE_IS_SHARED;
        event->site = key = mix(key, result) & ~SITE_IS_DIFFUSE;
        site = bpf_map_lookup_elem(&sites, &key);
    }
    return site;
}

// Until the recorder has said where all of a site's callers lie, only a stack tells them apart.
INLINE int is_novice(struct site *site, struct cpu *cpu, u64 now) {
    u8 settled =
        SITE_IS_WHOLE | SITE_IS_INTERPRETED | (settings.has_resume_hook ? SITE_IS_UNWOUND : 0);
    return !(site->flags & settled) &&
           try_spend(&cpu->novice_budget, now, MIXED_SHARE * settings.stack_interval_ns,
                     SHARE_BURST_NS);
}

// Returns how many waits of its site a stack of this one would stand for, or 0 to take none.
INLINE u32 sampling_period(struct shared *state, struct cpu *cpu, struct thread *thread,
                           struct event *event, u64 sp) {
    if (!settings.stack_interval_ns) return 1;
    u64 now = event->time, first_key = event->site;
    u64 load = spend(&cpu->switch_budget, now, state->switch_interval_ns, 2 * RATE_BURST_NS);
    int is_busy =
        spend(&cpu->quiet_budget, now, QUIET_SWITCH_INTERVAL_NS, 2 * RATE_BURST_NS) > RATE_BURST_NS;
    if (is_busy && use_credit(thread, first_key)) return 0;

    struct site *site =
        find_site(event, sp, is_busy && !settings.has_resume_hook ? FEW_CALLERS : MAX_RETURNS);
    if (!site) {
        u64 key = event->site;
        struct site *fresh = element(&new_sites, key & SITE_IS_DIFFUSE);
        if (!fresh) return 0;
        fresh->flags = key & SITE_IS_DIFFUSE ? SITE_IS_MIXED : 0;
        bpf_map_update_elem(&sites, &key, fresh, BPF_NOEXIST);
        site = bpf_map_lookup_elem(&sites, &key);
        if (!site) return 0;
    }
    u32 waits = ++site->waits;
    int is_mixed = site->flags & SITE_IS_MIXED;
    int is_needed = site->samples < FIRST_SAMPLES ||
                    (load <= RATE_BURST_NS && (is_mixed || is_novice(site, cpu, now)));
    if (!is_needed && waits < site->due && now < site->deadline) {
        if (is_busy && settings.has_resume_hook && event->site == first_key)
            grant_credit(thread, site, first_key);
        return 0;
    }
    if (!may_sample(&cpu->stack_budget, now)) return 0;

    int is_check = !is_mixed || event->flags & FLAG_PREEMPTED;
    u64 *budget = is_check ? &cpu->check_budget : &cpu->mixed_budget;
    u64 cost = (is_check ? CHECK_SHARE : MIXED_SHARE) * settings.stack_interval_ns;
    u64 debt = !is_needed && *budget > now ? *budget - now : 0;
    // A site that can give way no further would run up a debt that only the rare ones pay.
    if (schedule_next_sample(site, now, debt) && !is_needed) spend(budget, now, cost, MAX_DEBT_NS);
    return waits;
}
