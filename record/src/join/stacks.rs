//! Turns a thread's snapshots into stacks, with the code that its process had at the time.

use offtrace_format::{SiteId, StackId, Text};
use rustc_hash::FxHashMap;

use super::output::Output;
use super::sites::{CodeChanges, Sites};
use super::tasks::Process;
use crate::anomaly::AnomalyKind;
use crate::code::{AddressSpace, Catalog, Code};
use crate::host::clock;
use crate::intern::{Definitions, Interned, Interner};
use crate::probe::Inspector;
use crate::raw::{StackSnapshot, Stamp};

pub struct StackBuilder {
    pub interner: Interner,
    pub catalog: Catalog,
    pub next_site: SiteId,
}

impl StackBuilder {
    pub fn new(interner: Interner) -> Self {
        Self { interner, catalog: Catalog::default(), next_site: SiteId(0) }
    }

    /// Starts the ids afresh, and returns what they stood for.
    pub fn begin_segment<'a>(
        &mut self,
        threads: impl Iterator<Item = &'a mut Sites>,
    ) -> Definitions {
        let earlier = self.interner.restart();
        let (definitions, mut carried) = (&mut self.interner.definitions, FxHashMap::default());
        let mut carry_over = |id: StackId| {
            *carried.entry(id).or_insert_with(|| definitions.carry_over(&earlier, id))
        };
        threads.for_each(|sites| sites.begin_segment(&mut carry_over));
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

    /// `names` stands in for kernel addresses where only names are known.
    pub fn build(
        &mut self,
        stamp: &Stamp,
        process: &Process,
        snapshot: &StackSnapshot,
        names: &[Text],
    ) -> Interned {
        let code = Code { space: &process.space, jit: process.jit.as_deref(), time: stamp.time };
        self.interner.intern(snapshot, names, Some(code))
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
