//! Turns a thread's snapshots into stacks, with the code that its process had at the time.

use std::sync::Arc;

use offtrace_format::{Pid, SiteId, StackId, Text};
use rustc_hash::FxHashMap;

use super::sites::CodeChanges;
use super::thread_stacks::ThreadStacks;
use super::unwind::first_compiled_frame;
use crate::base::anomaly::AnomalyKind;
use crate::base::host::clock;
use crate::base::raw::{Region, StackSnapshot, Stamp};
use crate::base::runtime_stack::RuntimeStack;
use crate::inspect::Inspector;
use crate::inspect::code::{AddressSpace, Catalog, Code};
use crate::inspect::runtime::language::Frames;
use crate::inspect::runtimes::Runtimes;
use crate::stacks::intern::{Definitions, Interned, Interner};
use crate::threads::output::Output;
use crate::threads::table::Process;

pub struct StackBuilder {
    pub interner: Interner,
    pub catalog: Catalog,
    pub next_site: SiteId,
    /// Absent where runtimes are not read.
    pub runtimes: Option<Runtimes>,
    /// The capture tells callers apart by their return addresses.
    pub checks_callers: bool,
}

impl StackBuilder {
    pub fn new(interner: Interner) -> Self {
        Self {
            interner,
            catalog: Catalog::default(),
            next_site: SiteId(0),
            runtimes: None,
            checks_callers: false,
        }
    }

    /// Starts the ids afresh, and returns what they stood for.
    pub fn begin_segment<'a>(
        &mut self,
        threads: impl Iterator<Item = &'a mut ThreadStacks>,
    ) -> Definitions {
        let earlier = self.interner.restart();
        let (definitions, mut carried) = (&mut self.interner.definitions, FxHashMap::default());
        let mut carry_over = |id: StackId| {
            *carried.entry(id).or_insert_with(|| definitions.carry_over(&earlier, id))
        };
        for thread in threads {
            thread.sites.begin_segment(&mut carry_over);
            thread.open.stack = thread.open.stack.map(&mut carry_over);
        }
        self.next_site = SiteId(0);
        earlier
    }

    /// Brings what is known of the process's code up to the stamp's time.
    #[inline]
    pub fn refresh_code(
        &mut self,
        stamp: &Stamp,
        process: &mut Process,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) -> CodeChanges {
        self.read_space(stamp, process, inspector, output);
        self.list_runtime(stamp.pid, process);
        if process.space.has_jit_code {
            let was_refused = process.jit.as_ref().is_some_and(|map| map.is_refused);
            inspector.refresh_jit_map(stamp.pid, &mut process.born, &mut process.jit, stamp.time);
            let is_refused = process.jit.as_ref().is_some_and(|map| map.is_refused);
            output
                .anomalies
                .add(AnomalyKind::UnreadableJitMap, (is_refused && !was_refused).into());
        }
        let compiled = process.jit.as_ref().map(|map| map.replaced_until).unwrap_or_default();
        CodeChanges { mapped: process.code_changed_at, compiled }
    }

    #[inline]
    pub fn list_runtime(&self, pid: Pid, process: &mut Process) {
        if let (Some(runtime), Some(runtimes)) = (&process.space.runtimes, &self.runtimes)
            && runtime.has_frames()
            && process.listing.as_ref().is_none_or(|of| !Arc::ptr_eq(&of.runtime, runtime))
        {
            process.listing = Some(runtimes.list(pid, runtime.clone()));
        }
    }

    /// The frames of a running thread in a virtual machine, which lie in the copy of its stack.
    pub fn compiled_stack(
        &self,
        stamp: &Stamp,
        process: &Process,
        snapshot: &StackSnapshot,
        inspector: &mut dyn Inspector,
    ) -> Option<RuntimeStack> {
        let runtime = &process.listing.as_ref()?.runtime;
        let code = Code { space: &process.space, jit: None, time: stamp.time };
        let frame =
            runtime.has(Frames::Anchored).then(|| first_compiled_frame(snapshot, code))??;
        let copy = Region { start: snapshot.registers?.sp, bytes: snapshot.memory.clone() };
        inspector.compiled_stack(stamp, runtime, (Frames::Anchored, vec![frame]), copy)
    }

    /// Has a runtime name the frames of its generated code, which any unwinder can walk.
    pub fn add_linked_frames(
        &self,
        stamp: &Stamp,
        process: &Process,
        snapshot: &mut StackSnapshot,
        inspector: &mut dyn Inspector,
    ) {
        let listing =
            process.listing.as_ref().filter(|listing| listing.runtime.has(Frames::Linked));
        let Some((listing, registers)) = listing.zip(snapshot.registers) else { return };
        let code = Code { space: &process.space, jit: None, time: stamp.time };
        let frames = self.interner.unwinder.unwind(snapshot, code).linked_frames();
        if !frames.is_empty() {
            let copy = Region { start: registers.sp, bytes: snapshot.memory.clone() };
            let found =
                inspector.compiled_stack(stamp, &listing.runtime, (Frames::Linked, frames), copy);
            found
                .into_iter()
                .for_each(|found| snapshot.runtime.get_or_insert_default().merge(found));
        }
    }

    /// `names` stands in for kernel addresses where only names are known.
    pub fn build(
        &mut self,
        stamp: &Stamp,
        process: &Process,
        snapshot: &StackSnapshot,
        names: &[Text],
    ) -> Interned {
        let code = Code { space: &process.space, jit: process.jit.as_deref(), time: stamp.time };
        let seen = self.interner.intern(snapshot, names, Some(code));
        // In an imported recording nothing can be read any more.
        Interned { lack: seen.lack.filter(|_| self.runtimes.is_some()), ..seen }
    }

    /// Reads the process's mappings from `/proc`, unless its records have told them all.
    #[inline]
    pub fn read_space(
        &mut self,
        stamp: &Stamp,
        process: &mut Process,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) {
        if !process.is_space_stale {
            return;
        }
        let Ok(files) = inspector.mappings(stamp.pid, stamp.tid) else {
            return output.anomalies.count(AnomalyKind::ProcTimeout);
        };
        process.is_space_stale = false;
        // For a process that has ended since, what was known before is all that there is.
        if !files.is_empty() {
            let read_by = Stamp { time: clock::now(), ..*stamp };
            let mut space = AddressSpace::default();
            for file in &files {
                space.insert(self.catalog.resolve(file, &read_by));
            }
            process.space = space;
        }
    }
}
