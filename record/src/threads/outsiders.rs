//! Names the threads that are not recorded, but wake or preempt one that is.

use offtrace_format::{EventKind, Nanos, Text, Tid};

use super::output::Output;
use super::table::ThreadTable;
use crate::base::dense_map::DenseMap;
use crate::base::raw::{ShortComm, Stamp};
use crate::inspect::Inspector;

/// An outsider's renaming and exit need not be seen, and a new thread soon renames itself. So a
/// name from `/proc` is trusted for as long as it has held, up to this.
const MAX_NAME_LIFE: Nanos = Nanos::from_millis(1000);

struct Name {
    text: Text,
    since: Nanos,
    last_read: Nanos,
}

/// The name that each was last given.
#[derive(Default)]
pub struct Outsiders(DenseMap<Tid, Name, 256>);

impl Outsiders {
    /// Makes sure that the trace has a name for the stamp's thread. `told` came with the record.
    #[inline]
    pub fn name<S>(
        &mut self,
        stamp: &Stamp,
        told: Option<ShortComm>,
        table: &ThreadTable<S>,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) {
        let holds = |name: &Name| match &told {
            Some(told) => name.text.as_bytes() == told.as_bytes(),
            None if name.text.as_bytes().is_empty() => stamp.time < name.last_read + MAX_NAME_LIFE,
            None => stamp.time < name.last_read + (name.last_read - name.since).min(MAX_NAME_LIFE),
        };
        if !self.0.get(&stamp.tid).is_some_and(holds) && !table.is_named(stamp.tid) {
            self.rename(stamp, told, inspector, output);
        }
    }

    #[cold]
    fn rename(
        &mut self,
        stamp: &Stamp,
        told: Option<ShortComm>,
        inspector: &mut dyn Inspector,
        output: &mut Output,
    ) {
        let text = match told {
            Some(told) => Some(Text::new(told.as_bytes())),
            None => inspector.identify(stamp.tid).map(|identity| identity.comm),
        };
        // This stage runs behind the clock, so the thread may have ended by now.
        let is_recent = |name: &Name| stamp.time < name.last_read + MAX_NAME_LIFE;
        if text.is_none() && self.0.get(&stamp.tid).is_some_and(is_recent) {
            return;
        }
        let text = text.unwrap_or_default();
        let known = self.0.get(&stamp.tid).filter(|known| known.text == text);
        let since = known.map_or(stamp.time, |known| known.since);
        if known.is_none() {
            output.emit(stamp, EventKind::Outsider(text.clone()));
        }
        self.0.insert(stamp.tid, Name { text, since, last_read: stamp.time });
    }
}
