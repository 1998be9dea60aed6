//! What several fuzz targets share.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use offtrace_analyze::Query;

#[path = "../harness/wire.rs"]
pub mod wire;

/// A file in memory, and a path that opens it for as long as it lives.
pub fn file_with(bytes: &[u8]) -> (File, PathBuf) {
    let flags = rustix::fs::MemfdFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::memfd_create("input", flags).unwrap());
    file.write_all(bytes).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    (file, path.into())
}

/// A query that finds none of this machine's debug files.
pub fn query(path: PathBuf) -> Query {
    let mut query = Query::new(path);
    query.symbols.sysroot = Some(env!("CARGO_MANIFEST_DIR").into());
    query.symbols.no_debuginfod = true;
    query
}

/// The time model's sum, which must hold whatever a trace says.
pub fn check_sum(query: &Query) {
    for thread in query.threads().into_iter().flat_map(|(threads, _)| threads) {
        let parts = thread.on_cpu + thread.blocked + thread.runnable + thread.unknown;
        assert_eq!(parts, thread.observed, "{thread:?}");
    }
}
