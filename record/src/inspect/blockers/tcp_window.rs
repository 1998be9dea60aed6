//! Tells whether a TCP sender waits for its peer to read.

use std::fs::File;
use std::io::{BufRead, BufReader};

use offtrace_format::Tid;

/// The kernel's number for the timer that probes a closed window.
const PROBE_TIMER: &str = "04:";

pub fn is_closed(tid: Tid, inode: u64) -> bool {
    let inode = inode.to_string();
    let files = ["tcp", "tcp6"]
        .into_iter()
        .filter_map(|name| File::open(format!("/proc/{tid}/net/{name}")).ok());
    let mut lines = files.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
    let own = lines.find(|line| line.split_whitespace().nth(9) == Some(&inode));
    own.is_some_and(|line| {
        line.split_whitespace().nth(5).is_some_and(|timer| timer.starts_with(PROBE_TIMER))
    })
}
