//! What is kept of one connection between its socket calls.

use offtrace_format::Nanos;

use super::clocks::Event;
use super::handshake::Handshake;
use super::ledger::Ledger;
use super::sequences::Sequences;
use super::turns::{Side, Turns};
use crate::base::ids::{ServiceIx, ThreadIx};

pub struct Connection {
    pub service: ServiceIx,
    pub side: Side,
    /// A message has a datagram of its own, and several can make one question.
    pub is_udp: bool,
    pub turns: Turns,
    pub handshake: Handshake,
    /// Only followed where there are several recordings.
    pub sequences: Sequences,
    /// The thread that used it last.
    pub thread: ThreadIx,
    /// One of its descriptors was closed. After a fork, another goes on.
    pub was_closed: bool,
    /// How long its last request took.
    pub previous: Option<Nanos>,
    pub work: Option<Box<Work>>,
}

pub enum Work {
    Served(Ledger),
    Called(Call),
}

pub struct Call {
    /// The connect, the first send, or the receive of the answer's last piece.
    pub since: Event,
    /// Where `since` is the connect.
    pub first_send: Option<Box<Event>>,
    pub is_under_way: bool,
    pub took_a_freed_place: bool,
    /// Its thread did not wait for it, but went on to other work.
    pub was_in_loop: bool,
    /// How long its answer has lain in the buffer.
    pub unread: Nanos,
}
