//! What a trace can say.
//!
//! A released struct never gains a field: a new fact gets a new record, column or event kind.

mod causes;
mod dictionary;
mod event;
mod header;
mod ids;
mod markers;
mod text;
mod time;

pub use causes::{Holder, LockName, Rival, Socket, Throttled};
pub use dictionary::{CodeRange, Dictionary, Frame, Module, ModuleKind, Stack, Symbol};
pub use event::*;
pub use header::{Anomaly, Header, RecordingId};
pub use ids::{Cpu, FrameId, IdList, ModuleId, ParseIdError, Pid, SiteId, StackId, SymbolId, Tid};
pub use markers::{Mark, MarksLost, Trigger, TriggerKind};
pub use text::{Text, printable};
pub use time::{Nanos, ParseTimeError};
