//! Reads a CPU's ring of notes: socket calls, and all else that is told with interrupts on.

use std::sync::atomic::Ordering;

use offtrace_format::{Cpu, ExitStatus, Nanos, Pid, Sender, Signal, SocketAction, Tid};

use super::layout::{NoteSlot, note};
use crate::base::raw::{Body, LockedFile, RawSocketCall, Stamp};

/// The note at this position since the start, unless a program has yet to finish it.
#[inline(always)]
pub fn read(ring: &[NoteSlot], position: u64, cpu: Cpu) -> Option<(Stamp, Body)> {
    let [time, ids, subject, last] = &ring[position as usize & (ring.len() - 1)];
    let last = last.load(Ordering::Acquire);
    let [.., kind, has_sequence, _, lap] = last.to_le_bytes();
    if lap != ((position >> ring.len().trailing_zeros()) + 1) as u8 {
        return None;
    }
    let [time, ids, subject] = [time, ids, subject].map(|word| word.load(Ordering::Relaxed));
    let stamp =
        Stamp { time: Nanos(time), cpu, pid: Pid(ids as u32), tid: Tid((ids >> 32) as u32) };
    let (inode, value) = (subject as u32, (subject >> 32) as u32);
    let action = match kind {
        note::SENT => SocketAction::Sent(value),
        note::RECEIVED => SocketAction::Received(value),
        note::ARRIVED => SocketAction::Arrived(Nanos::ZERO),
        note::ACCEPTED => SocketAction::Accepted,
        note::CONNECTED => SocketAction::Connected(value),
        note::CLOSED => SocketAction::Closed,
        note::FAILED => SocketAction::Failed(value),
        note::SWITCH_IN => return Some((stamp, Body::SwitchIn(None))),
        note::ENDING | note::OOM_KILL | note::LOCK_REFUSED => {
            return Some((stamp, rare_note(kind, subject, last as u32)));
        }
        _ => return Some((stamp, Body::Resumed(None))),
    };
    let sequence = (has_sequence != 0).then_some(last as u32);
    Some((stamp, Body::SocketCall(RawSocketCall { inode: inode.into(), action, sequence })))
}

#[cold]
fn rare_note(kind: u8, subject: u64, sequence: u32) -> Body {
    const MINOR_BITS: u32 = 20;
    match kind {
        note::ENDING => Body::Ending(match (subject >> 32).to_le_bytes() {
            [signal, ..] if signal & 0x7f != 0 => ExitStatus::Signal(signal & 0x7f),
            [_, code, ..] => ExitStatus::Code(code),
        }),
        note::OOM_KILL => {
            Body::Signal(Signal { number: Signal::KILL, sender: Sender::OomKiller }.into())
        }
        _ => Body::LockRefused(LockedFile {
            inode: subject,
            device: (sequence >> MINOR_BITS, sequence % (1 << MINOR_BITS)),
        }),
    }
}
