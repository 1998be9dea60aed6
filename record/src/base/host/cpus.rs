//! Which CPUs are online.

use std::io;

use offtrace_format::Cpu;

/// Numbers can have gaps, so a count is not enough.
pub fn online() -> io::Result<Vec<Cpu>> {
    let listed = std::fs::read_to_string("/sys/devices/system/cpu/online").ok();
    match listed.as_deref().and_then(parse_list) {
        Some(cpus) => Ok(cpus),
        // A container may have no sysfs.
        None => Ok(parse_stat(&std::fs::read_to_string("/proc/stat")?)),
    }
}

/// Those that are online, or can be brought online without being plugged in.
pub fn present() -> Option<Vec<Cpu>> {
    parse_list(&std::fs::read_to_string("/sys/devices/system/cpu/present").ok()?)
}

fn parse_list(list: &str) -> Option<Vec<Cpu>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse().ok()?..=last.parse().ok()?).map(Cpu));
    }
    Some(cpus)
}

fn parse_stat(stat: &str) -> Vec<Cpu> {
    let number = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
    stat.lines().filter_map(number).map(Cpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_in_the_numbers_are_kept() {
        assert_eq!(parse_list("0-1,4,6-7\n").unwrap(), [0, 1, 4, 6, 7].map(Cpu));
        assert_eq!(parse_stat("cpu  1 2\ncpu0 1 2\ncpu3 1 2\nintr 5\n"), [0, 3].map(Cpu));
    }
}
