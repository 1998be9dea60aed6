//! What the join has decided about each thread id, for the thread that drains the rings.
//!
//! CPU-wide perf events see the whole host. With this, an outsider's stack is never copied out of
//! its ring, and its switches go no further.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use offtrace_format::Tid;

/// The kernel's `PID_MAX_LIMIT`.
const MAX_TIDS: usize = 1 << 22;
const TIDS_IN_WORD: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Open = 0,
    Target = 1,
    Outsider = 2,
}

/// Two bits for each id. Clones share them. The default one remembers nothing.
#[derive(Clone, Default)]
pub struct Verdicts(Arc<[AtomicU64]>);

impl Verdicts {
    pub fn new() -> Self {
        Self((0..MAX_TIDS / TIDS_IN_WORD).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    pub fn is(&self, tid: Tid, verdict: Verdict) -> bool {
        let bits = self.place(tid).map(|(word, shift)| word.load(Ordering::Relaxed) >> shift & 3);
        bits.unwrap_or(0) == verdict as u64
    }

    pub fn set(&self, tid: Tid, verdict: Verdict) {
        if let Some((word, shift)) = self.place(tid) {
            word.fetch_and(!(3 << shift), Ordering::Relaxed);
            word.fetch_or((verdict as u64) << shift, Ordering::Relaxed);
        }
    }

    /// After a loss, an id may have passed to a target unseen.
    pub fn forget_outsiders(&self) {
        const TARGET_BITS: u64 = u64::MAX / 3;
        for word in self.0.iter().filter(|word| word.load(Ordering::Relaxed) & !TARGET_BITS != 0) {
            word.fetch_and(TARGET_BITS, Ordering::Relaxed);
        }
    }

    #[inline]
    fn place(&self, Tid(tid): Tid) -> Option<(&AtomicU64, usize)> {
        Some((self.0.get(tid as usize / TIDS_IN_WORD)?, tid as usize % TIDS_IN_WORD * 2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_reopens_only_the_outsiders() {
        let verdicts = Verdicts::new();
        verdicts.set(Tid(31), Verdict::Target);
        verdicts.set(Tid(31), Verdict::Outsider);
        verdicts.set(Tid(30), Verdict::Target);
        assert!(verdicts.is(Tid(31), Verdict::Outsider) && verdicts.is(Tid(32), Verdict::Open));
        verdicts.forget_outsiders();
        assert!(verdicts.is(Tid(31), Verdict::Open) && verdicts.is(Tid(30), Verdict::Target));
    }
}
