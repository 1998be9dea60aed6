//! Percentiles of any number of lengths, in bounded memory.

use offtrace_format::Nanos;

/// Up to this many lengths, percentiles are exact. Beyond, they are right to three digits.
const MAX_EXACT_LENGTHS: usize = 8192;

#[derive(Default)]
pub struct Lengths {
    exact: Vec<u64>,
    rounded: Option<Box<hdrhistogram::Histogram<u32>>>,
}

impl Lengths {
    #[inline]
    pub fn add(&mut self, length: Nanos) {
        self.exact.push(length.0);
        if self.exact.len() > MAX_EXACT_LENGTHS {
            self.round();
        }
    }

    fn round(&mut self) {
        self.rounded =
            self.rounded.take().or_else(|| hdrhistogram::Histogram::new(3).ok().map(Box::new));
        if let Some(rounded) = &mut self.rounded {
            // It grows as needed, so only a length of centuries is refused.
            self.exact.drain(..).for_each(|length| rounded.record(length).unwrap_or_default());
        }
    }

    /// The 50th and 99th percentile, by nearest rank.
    pub fn percentiles(mut self) -> [Nanos; 2] {
        if self.rounded.is_some() {
            self.round();
        }
        self.exact.sort_unstable();
        [50, 99].map(|percent| match &self.rounded {
            Some(rounded) => Nanos(rounded.value_at_quantile(percent as f64 / 100.0)),
            None => {
                let rank = (self.exact.len() * percent).div_ceil(100);
                Nanos(self.exact.get(rank.saturating_sub(1)).copied().unwrap_or(0))
            }
        })
    }
}
