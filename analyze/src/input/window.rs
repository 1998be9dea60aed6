//! Puts `--from` and `--until` on each recording's own clock.

use offtrace_format::{Header, Nanos};

use crate::Filter;

#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    from: Option<Nanos>,
    until: Option<Nanos>,
    /// The wall clock at the first recording's start.
    origin_unix: Option<Nanos>,
}

impl Window {
    pub fn new(filter: &Filter) -> Self {
        Self {
            from: filter.from.filter(|&from| from > Nanos::ZERO),
            until: filter.until,
            origin_unix: None,
        }
    }

    /// The same, but open at its end.
    pub fn without_end(self) -> Self {
        Self { until: None, ..self }
    }

    /// Monotonic clocks differ between hosts and boots, so later recordings go by the wall clock.
    /// `first` is the first header that was read of a recording.
    pub fn of(&mut self, first: &Header) -> (Nanos, Nanos) {
        let origin_unix = *self.origin_unix.get_or_insert(first.start_unix);
        let on_own_clock = |offset| origin_unix + offset + first.start - first.start_unix;
        (self.from.map_or(Nanos::ZERO, on_own_clock), self.until.map_or(Nanos::MAX, on_own_clock))
    }
}
