//! Names the threads that are not recorded, but wake or preempt one that is.

use offtrace_format::{EventKind, Nanos, Text, Tid};
use rustc_hash::FxHashMap;

use super::output::Output;
use super::tasks::Tasks;
use crate::probe::Inspector;
use crate::raw::{ShortComm, Stamp};

/// How long a name from `/proc` is trusted. An outsider's renaming and exit need not be seen.
const NAME_LIFE: Nanos = Nanos::from_millis(1000);

/// The name that each was last given, and when.
#[derive(Default)]
pub struct Outsiders(FxHashMap<Tid, (Text, Nanos)>);

impl Outsiders {
    /// Makes sure that the trace has a name for the stamp's thread. `told` came with the record.
    #[inline]
    pub fn name(
        &mut self,
        stamp: &Stamp,
        told: Option<ShortComm>,
        tasks: &Tasks,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) {
        let holds = |(name, since): &(Text, Nanos)| match &told {
            Some(told) => name.as_bytes() == told.as_bytes(),
            None => stamp.time < *since + NAME_LIFE,
        };
        if tasks.is_named(stamp.tid) || self.0.get(&stamp.tid).is_some_and(holds) {
            return;
        }
        let name = match told {
            Some(told) => Text::new(told.as_bytes()),
            None => inspector.identify(stamp.tid).unwrap_or_default().comm,
        };
        let before = self.0.insert(stamp.tid, (name.clone(), stamp.time));
        if before.is_none_or(|(before, _)| before != name) {
            output.emit(stamp, EventKind::Outsider(name));
        }
    }
}
