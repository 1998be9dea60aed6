//! The collectors, which sum findings up. Each holds a thread's part until the thread has settled,
//! because the filters on threads go by their last names.

mod lanes;
mod lengths;
mod longest;
mod profile;
mod threads;
pub mod why;

pub use lanes::{COLUMNS, Category, Lanes};
pub use lengths::{Buckets, Histogram};
pub use longest::Longest;
pub use profile::{Entry, Grouping, Profile};
pub use threads::{Count, ThreadTable};
