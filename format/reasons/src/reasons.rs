//! The reasons for waiting, and what an interrupt can be for.

/// A reason within one analysis. The user's own follow the built-in ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReasonIx(pub usize);

macro_rules! built_in {
    ($($position:literal $constant:ident $name:literal,)*) => {
        impl ReasonIx {
            $(#[doc = concat!("`", $name, "`")] pub const $constant: Self = Self($position);)*
        }

        /// The names of the built-in reasons, by their positions.
        pub const BUILT_IN: &[&str] = &[$($name),*];
    };
}

built_in! {
    0 LOCK "lock",
    1 CONDITION "condition",
    2 DISK "disk",
    3 NETWORK "network",
    4 PIPE "pipe",
    5 POLL "poll",
    6 SLEEP "sleep",
    7 CHILD "child",
    8 PAGE_FAULT "page-fault",
    9 MEMORY "memory",
    10 STOPPED "stopped",
    11 CPU "cpu",
    12 IDLE "idle",
    13 OTHER "other",
    14 THROTTLED "throttled",
    15 GIL "gil",
    16 GC "gc",
}

/// What an interrupt was for, as far as can be told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interrupt {
    /// A timer ran out.
    Timer,
    /// A disk has finished.
    Disk,
    /// A packet came.
    Network,
    /// Some other soft interrupt.
    Soft,
    /// Some other hardware interrupt.
    Hard,
}

impl Interrupt {
    /// For one without a stack: by what the wait that it ended can have been waiting for.
    pub fn ending(reason: ReasonIx, is_soft: bool) -> Self {
        match (reason, is_soft) {
            (ReasonIx::SLEEP, _) => Self::Timer,
            (ReasonIx::LOCK | ReasonIx::CONDITION | ReasonIx::GIL | ReasonIx::GC, false) => {
                Self::Timer
            }
            (ReasonIx::DISK | ReasonIx::PAGE_FAULT, _) => Self::Disk,
            (ReasonIx::NETWORK, true) => Self::Network,
            (_, true) => Self::Soft,
            (_, false) => Self::Hard,
        }
    }

    /// How it is shown as a waker.
    pub fn label(self) -> &'static str {
        match self {
            Self::Timer => "[timer]",
            Self::Disk => "[disk]",
            Self::Network => "[network]",
            Self::Soft => "[soft interrupt]",
            Self::Hard => "[interrupt]",
        }
    }
}
