//! The host's lack of memory, and the CPU time that its hypervisor steals.

use std::fs;

use offtrace_format::{HostLoad, Nanos};

use super::counters::{Growth, page_bytes, sum};

/// Less than one part in so many is the noise of any virtual machine.
const MIN_STOLEN_FRACTION: u64 = 10;

#[derive(Default)]
pub struct HostCounters(Growth<(), 6>);

impl HostCounters {
    /// `None` while it lacks nothing.
    pub fn read(&mut self) -> Option<HostLoad> {
        self.0.begin_round();
        let counters = parse(
            &fs::read_to_string("/proc/stat").ok()?,
            &fs::read_to_string("/proc/vmstat").ok()?,
        )?;
        let (since, [worked, stolen, scanned, refaulted, swapped_in, compactions]) =
            self.0.of((), counters)?;
        let of_ticks =
            |ticks| Nanos(ticks * 1_000_000_000 / rustix::param::clock_ticks_per_second().max(1));
        let lacks = scanned + swapped_in + compactions > 0
            || stolen * MIN_STOLEN_FRACTION > worked + stolen;
        lacks.then(|| HostLoad {
            since,
            cpu_time: of_ticks(worked),
            stolen: of_ticks(stolen),
            scanned_bytes: scanned * page_bytes(),
            refaulted_bytes: refaulted * page_bytes(),
            swapped_in_bytes: swapped_in * page_bytes(),
            compactions,
        })
    }
}

/// The two scans leave out those that a cgroup's limit causes.
fn parse(stat: &str, vmstat: &str) -> Option<[u64; 6]> {
    let ticks = Vec::from_iter(
        stat.lines().next()?.split_whitespace().skip(1).map_while(|word| word.parse::<u64>().ok()),
    );
    let &[user, nice, system, _, _, hard, soft, stolen] = ticks.first_chunk()?;
    let named = |names: &[&str]| sum(vmstat, |name| names.contains(&name));
    Some([
        user + nice + system + hard + soft,
        stolen,
        named(&["pgscan_kswapd", "pgscan_direct"]),
        named(&["workingset_refault", "workingset_refault_file"]),
        named(&["pswpin"]),
        named(&["compact_stall"]),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_is_no_work_and_a_throttled_scan_is_no_scan() {
        let vmstat = "pgscan_direct 5\npgscan_direct_throttle 9\npgscan_kswapd 2\npswpin 3\n";
        assert_eq!(
            parse("cpu  1 2 3 400 50 6 7 80 0 0\ncpu0 1", vmstat),
            Some([19, 80, 7, 0, 3, 0])
        );
    }
}
