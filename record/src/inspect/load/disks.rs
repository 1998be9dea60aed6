//! What the disks do while a target waits for one.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;

use offtrace_format::{DiskLoad, Nanos, Text};

use super::counters::Growth;
use super::disk_users::DiskUsers;

const SECTOR_BYTES: u64 = 512;
/// Those whose requests took longest.
const MAX_DISKS: usize = 8;

#[derive(Default)]
pub struct Disks {
    growth: Growth<Text, 4>,
    users: DiskUsers,
}

impl Disks {
    /// Unless it `is_needed`, it only forgets.
    pub fn read(&mut self, is_needed: bool) -> Vec<DiskLoad> {
        self.growth.begin_round();
        let text = is_needed
            .then(|| fs::read_to_string("/proc/diskstats").ok())
            .flatten()
            .unwrap_or_default();
        let load = |(name, counters): (&str, [u64; 4])| {
            let (since, [requests, sectors, request_ms, busy_ms]) =
                self.growth.of(name.into(), counters)?;
            let (request_time, busy) =
                (Nanos::from_millis(request_ms), Nanos::from_millis(busy_ms));
            let is_whole = || Path::new("/sys/block").join(name).exists();
            let (device, bytes) = (name.into(), sectors * SECTOR_BYTES);
            (requests + busy_ms > 0 && is_whole()).then_some(DiskLoad {
                since,
                device,
                requests,
                bytes,
                request_time,
                busy,
                top_user: None,
            })
        };
        let mut loads = Vec::from_iter(text.lines().filter_map(parse).filter_map(load));
        loads.sort_by_key(|load| Reverse(load.request_time.max(load.busy)));
        loads.truncate(MAX_DISKS);
        self.users.name(&mut loads);
        loads
    }
}

/// The requests, their sectors, their milliseconds, and the milliseconds with any.
fn parse(line: &str) -> Option<(&str, [u64; 4])> {
    let mut words = line.split_whitespace().skip(2);
    let (name, numbers) =
        (words.next()?, Vec::from_iter(words.map_while(|word| word.parse::<u64>().ok())));
    let &[reads, _, read, read_ms, writes, _, written, write_ms, _, busy_ms] =
        numbers.first_chunk()?;
    // An empty flush counts as a write too.
    Some((name, [reads + writes, read + written, read_ms + write_ms, busy_ms]))
}
