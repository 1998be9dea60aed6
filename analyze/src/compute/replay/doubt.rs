//! What a trace cannot prove about a program, although a prediction depends on it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// A thread did not need what happened to be ready before it went on.
    NeedlessOrder,
    /// Workers take their jobs from one list, so one that is done early takes over others' jobs.
    SharedJobs,
    /// A loop only passes the time until another thread is done.
    Polling,
    /// Work that never overlapped holds a lock, or one of a few slots, that nobody had to wait for.
    UnseenLock,
    /// A wait ends at a time that is fixed, however early it begins.
    Pacing,
}

impl Doubt {
    pub const OPTIMISTIC: [Self; 3] = [Self::NeedlessOrder, Self::SharedJobs, Self::Polling];
    pub const PESSIMISTIC: [Self; 2] = [Self::UnseenLock, Self::Pacing];
}

/// A set of doubts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Doubts(u8);

impl Doubts {
    #[inline]
    pub fn has(self, doubt: Doubt) -> bool {
        self.0 & 1 << doubt as u8 != 0
    }

    pub fn insert(&mut self, doubt: Doubt) {
        self.0 |= 1 << doubt as u8;
    }
}

impl FromIterator<Doubt> for Doubts {
    fn from_iter<I: IntoIterator<Item = Doubt>>(doubts: I) -> Self {
        let mut set = Self::default();
        doubts.into_iter().for_each(|doubt| set.insert(doubt));
        set
    }
}
