//! What the later stages cannot go on without, and so wait for. They read no file themselves.

use std::path::Path;
use std::sync::Arc;

use offtrace_format::{Nanos, Pid, Tid};
use rustc_hash::FxHashMap;

use super::quotas::throttled_time;
use super::runtime::language::{Frames, ProcessRuntimes};
use super::runtime::reader::RuntimeReader;
use crate::base::host::clock;
use crate::base::host::proc::{self, Identity};
use crate::base::host::timed_reader::{Lock, TimedOut, TimedReader};
use crate::base::raw::{MappedFile, Region, Stamp};
use crate::base::runtime_stack::{CompiledFrame, RuntimeStack};
use crate::inspect::code::JitMap;

const MAX_THREADS_TRIED: usize = 4;

/// The defaults are those of a recording whose processes are long gone.
pub trait Inspector {
    fn is_live(&self) -> bool {
        false
    }

    /// For a thread whose creation was not seen.
    fn identify(&mut self, _tid: Tid) -> Option<Identity> {
        None
    }

    /// The executable mappings. None are listed for a process that has ended.
    fn mappings(&mut self, _pid: Pid, _tid: Tid) -> Result<Vec<MappedFile>, TimedOut> {
        Ok(Vec::new())
    }

    /// Walks a virtual machine's frames in `copy`, which is part of the stamp's thread's stack.
    fn compiled_stack(
        &mut self,
        _stamp: &Stamp,
        _runtimes: &Arc<ProcessRuntimes>,
        _frames: (Frames, Vec<CompiledFrame>),
        _copy: Region,
    ) -> Option<RuntimeStack> {
        None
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

/// Asks `/proc` through another thread, and waits for a second at most.
#[derive(Default)]
pub struct ProcInspector {
    reader: TimedReader,
    runtime_readers: FxHashMap<Pid, RuntimeReader>,
}

impl Inspector for ProcInspector {
    fn is_live(&self) -> bool {
        true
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

    fn compiled_stack(
        &mut self,
        stamp: &Stamp,
        runtimes: &Arc<ProcessRuntimes>,
        (kind, frames): (Frames, Vec<CompiledFrame>),
        copy: Region,
    ) -> Option<RuntimeStack> {
        let Stamp { pid, tid, .. } = *stamp;
        let known = self.runtime_readers.remove(&pid);
        if known.is_none() {
            self.runtime_readers.retain(|_, of| Arc::strong_count(&of.runtimes) > 1);
        }
        let mut reader = RuntimeReader::renewed(known, runtimes.clone());
        let read = move || (reader.read_copy(tid, (kind, &frames), copy), reader);
        let (stack, reader) = self.reader.run(Lock::Mmap(pid), read).ok()?;
        self.runtime_readers.insert(pid, reader);
        stack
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
