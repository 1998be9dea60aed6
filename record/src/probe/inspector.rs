//! All that the join learns from outside its records. It reads no file itself.

use std::path::Path;
use std::sync::Arc;

use offtrace_format::{Nanos, Pid, Socket, Tid};

use super::prober::{Prober, Request};
use super::quotas::throttled_time;
use super::sockets::SocketProber;
use crate::code::JitMap;
use crate::host::clock;
use crate::host::proc::{self, Identity};
use crate::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::raw::MappedFile;

const MAX_THREADS_TRIED: usize = 4;

/// The defaults are those of a recording whose processes are long gone.
pub trait Inspector {
    fn is_live(&self) -> bool {
        false
    }

    /// The answer arrives later, as a record.
    fn request(&mut self, _pid: Pid, _tid: Tid, _request: Request) {}

    fn send_requests(&mut self) {}

    fn has_open_requests(&self) -> bool {
        false
    }

    /// Returns what is known of a socket at once. The rest arrives later, as a record.
    fn look_up_socket(&mut self, _pid: Pid, _tid: Tid, _inode: u64) -> Option<Socket> {
        None
    }

    /// For a thread whose creation was not seen.
    fn identify(&mut self, _tid: Tid) -> Option<Identity> {
        None
    }

    /// The executable mappings. None are listed for a process that has ended.
    fn mappings(&mut self, _pid: Pid, _tid: Tid) -> Result<Vec<MappedFile>, TimedOut> {
        Ok(Vec::new())
    }

    /// When the cgroups in these folders were read, and how long each had been throttled by then.
    fn throttled_times(&mut self, _folders: Vec<Arc<Path>>) -> Option<(Nanos, Vec<Option<Nanos>>)> {
        None
    }

    /// Brings `map` up to `time`. `born` is when the process last began a program, if known.
    fn refresh_jit_map(
        &mut self,
        _pid: Pid,
        _born: &mut Option<Nanos>,
        _map: &mut Option<Box<JitMap>>,
        _time: Nanos,
    ) {
    }
}

/// Asks `/proc`, through other threads. What cannot come later is awaited for a second at most.
pub struct ProcInspector {
    prober: Prober,
    sockets: SocketProber,
    reader: TimedReader,
}

impl ProcInspector {
    pub fn new(prober: Prober, sockets: SocketProber) -> Self {
        Self { prober, sockets, reader: TimedReader::default() }
    }
}

impl Inspector for ProcInspector {
    fn is_live(&self) -> bool {
        true
    }

    fn request(&mut self, pid: Pid, tid: Tid, request: Request) {
        self.prober.request(pid, tid, request);
    }

    fn send_requests(&mut self) {
        self.prober.send_requests();
    }

    fn has_open_requests(&self) -> bool {
        self.prober.has_open_requests() || self.sockets.has_open_requests()
    }

    fn look_up_socket(&mut self, pid: Pid, tid: Tid, inode: u64) -> Option<Socket> {
        self.sockets.look_up(pid, tid, inode)
    }

    fn identify(&mut self, tid: Tid) -> Option<Identity> {
        self.reader.run(Lock::Brief, move || proc::identify(tid)).ok()?
    }

    fn mappings(&mut self, pid: Pid, tid: Tid) -> Result<Vec<MappedFile>, TimedOut> {
        self.reader.run(Lock::Mmap(pid), move || {
            // A thread that has ended shows none, although its process lives.
            let others = std::iter::once(pid).flat_map(proc::threads).take(MAX_THREADS_TRIED);
            let mut lists = std::iter::once(tid).chain(others).map(proc::executable_mappings);
            lists.find(|files| !files.is_empty()).unwrap_or_default()
        })
    }

    fn throttled_times(&mut self, folders: Vec<Arc<Path>>) -> Option<(Nanos, Vec<Option<Nanos>>)> {
        let read = move || (clock::now(), folders.iter().map(|of| throttled_time(of)).collect());
        self.reader.run(Lock::Brief, read).ok()
    }

    fn refresh_jit_map(
        &mut self,
        pid: Pid,
        born: &mut Option<Nanos>,
        map: &mut Option<Box<JitMap>>,
        time: Nanos,
    ) {
        let born = *born.get_or_insert_with(|| {
            let start = self.reader.run(Lock::Exec(pid), move || proc::start_time(pid));
            start.ok().flatten().unwrap_or_default()
        });
        let map = map.get_or_insert_with(|| {
            let lineage = self.reader.run(Lock::Exec(pid), move || JitMap::lineage(pid));
            JitMap::of_lineage(&lineage.unwrap_or_default()).into()
        });
        map.refresh(pid, born, time);
    }
}
