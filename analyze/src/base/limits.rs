//! What all inputs together may hold.

use super::error::Error;

pub fn check_threads(count: usize) -> Result<(), Error> {
    check(count, 1 << 20, "threads")
}

pub fn check_names(bytes: usize) -> Result<(), Error> {
    check(bytes >> 20, 128, "MiB of thread names, titles and paths")
}

pub fn check_dictionary(bytes: usize) -> Result<(), Error> {
    check(bytes >> 20, 384, "MiB of distinct stacks and symbols")
}

/// A replay holds all of its waits in memory.
pub fn check_replayed(count: u64) -> Result<(), Error> {
    check(count.try_into().unwrap_or(usize::MAX), 1 << 25, "switches or spans to replay")
}

/// A browser has to hold them all.
pub fn check_for_firefox(waits: u64) -> Result<(), Error> {
    match waits {
        ..=500_000 => Ok(()),
        _ => Err(Error::Usage(format!(
            "{waits} waits are more than the 500,000 that the Firefox Profiler gets; narrow them with --from, --until or --min, or export --to speedscope"
        ))),
    }
}

fn check(count: usize, limit: usize, what: &'static str) -> Result<(), Error> {
    if count > limit { Err(Error::TooLarge { what, limit }) } else { Ok(()) }
}
