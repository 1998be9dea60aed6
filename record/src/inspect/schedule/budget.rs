//! The one budget that all readings of waits draw on.
//!
//! Each kind of reading has a price: the mean distance that such readings would keep if there were
//! no others. The less a kind is needed, the sooner a debt stops it.

use offtrace_format::Nanos;

#[derive(Clone, Copy)]
pub struct Tariff {
    price: Nanos,
    max_debt: Nanos,
}

const fn tariff(price_us: u64, max_debt_ms: u64) -> Tariff {
    Tariff { price: Nanos(price_us * 1000), max_debt: Nanos::from_millis(max_debt_ms) }
}

/// The stack of a short wait, which stands for the others at its site.
pub const SAMPLE: Tariff = tariff(20_000, 4000);
/// The holder of a lock that has been read in this wait before.
pub const HOLDER_AGAIN: Tariff = tariff(5000, 4000);
/// What may have changed without a record, such as a thread's quota.
pub const RECHECK: Tariff = tariff(10_000, 4000);
/// Whether a long wait has the stack that its site has lent it.
pub const CONFIRMATION: Tariff = tariff(5000, 5000);
/// The part of a stack that its copy had no room for.
pub const DEEP_STACK: Tariff = tariff(25_000, 5000);
pub const FIRST_HOLDER: Tariff = tariff(5000, 6000);
pub const MISSING_STACK: Tariff = tariff(500, 6000);
/// An interpreter's stack in a long wait, or while it runs.
pub const RUNTIME_STACK: Tariff = tariff(2000, 60_000);

/// Up to this debt, nothing is slowed down.
const FREE_DEBT: Nanos = Nanos::from_millis(1000);

#[derive(Default)]
pub struct Budget {
    spent_until: Nanos,
}

impl Budget {
    /// Returns whether the reading may be made.
    pub fn spend(&mut self, tariff: Tariff, now: Nanos) -> bool {
        let debt = self.spent_until - now;
        if debt < tariff.max_debt {
            self.spent_until = now + debt + tariff.price;
        }
        debt < tariff.max_debt
    }

    /// How long a site goes between two samples. It grows with the debt, so frequent sites give way
    /// first.
    pub fn sample_pause(&self, now: Nanos) -> Nanos {
        let excess = self.spent_until - now - FREE_DEBT;
        excess + excess
    }

    /// How much older a wait must be to have its interpreter's stack read. Once all other readings
    /// have stopped, the shorter waits give way.
    pub fn runtime_delay(&self, now: Nanos) -> Nanos {
        self.spent_until - now - MISSING_STACK.max_debt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_cannot_use_up_what_a_missing_stack_needs() {
        let (mut budget, now) = (Budget::default(), Nanos::from_millis(1));
        let mut granted = |tariff| (0..10_000).take_while(|_| budget.spend(tariff, now)).count();
        assert_eq!([SAMPLE, MISSING_STACK, SAMPLE].map(&mut granted), [200, 4000, 0]);
        assert!(budget.spend(SAMPLE, now + Nanos::from_millis(2001)));
    }
}
