//! What a trace can say.

mod blockers;
mod causes;
mod dictionary;
mod event;
mod header;
mod ids;
mod markers;
mod network;
mod resources;
mod socket_call;
mod tasks;
mod text;
mod time;

pub use blockers::{Blockers, Party, Relation, Sender, Sighting, Signal};
pub use causes::{Holder, LockName, Rival, Socket, Throttled};
pub use dictionary::{CodeRange, Dictionary, Frame, Module, ModuleKind, Stack, Symbol};
pub use event::*;
pub use header::{Anomaly, Header, RecordingId};
pub use ids::{Cpu, FrameId, IdList, ModuleId, ParseIdError, Pid, SiteId, StackId, SymbolId, Tid};
pub use markers::{Mark, MarksLost, Trigger, TriggerKind};
pub use network::{ListenOverflow, TcpDelay};
pub use resources::{
    Container, DiskLoad, DiskUser, FileDevice, HostLoad, IoLimit, KernelLock, MemoryLimit,
};
pub use socket_call::{SocketAction, SocketCall};
pub use tasks::{TaskGroup, Tasks};
pub use text::{Text, printable};
pub use time::{Nanos, ParseTimeError};
