//! Names each socket once in a segment.

use offtrace_format::EventKind;

use super::output::Output;
use super::tasks::Process;
use crate::probe::Inspector;
use crate::raw::Stamp;

const MAX_SOCKETS_OF_PROCESS: usize = 1 << 16;

#[inline]
pub fn name(
    stamp: &Stamp,
    inode: u64,
    process: &mut Process,
    inspector: &mut dyn Inspector,
    output: &mut Output,
) {
    if process.sockets.len() >= MAX_SOCKETS_OF_PROCESS {
        process.sockets.clear();
    }
    if process.sockets.insert(inode)
        && let Some(socket) = inspector.look_up_socket(stamp.pid, stamp.tid, inode)
    {
        output.emit_for_process(stamp, EventKind::Socket(socket.into()));
    }
}
