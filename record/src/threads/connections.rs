//! The sockets that the targets use. Each is described in every segment that names it.

use offtrace_format::{EventKind, Nanos, Pid, SocketAction, SocketCall, Tid};

use super::output::Output;
use crate::base::anomaly::AnomalyKind;
use crate::base::dense_map::DenseMap;
use crate::base::raw::{RawSocketCall, SocketDescription, Stamp};
use crate::base::socket::{Address, SocketEnds};
use crate::inspect::{AwaitedSocket, Request};

/// The programs describe a socket again after 4.3 seconds, so one that is idle for longer is dropped.
const IDLE_LIFE: Nanos = Nanos::from_millis(5000);
const SWEEP_PAUSE: Nanos = Nanos::from_millis(1000);
/// A further socket is described whenever the programs do so, and its calls are written as they come.
const MAX_CONNECTIONS: usize = 1 << 17;
/// The end of a TCP stream takes a sequence number too.
const FIN_BYTES: i32 = 1;

#[derive(Default)]
struct Connection {
    description: Option<Box<SocketDescription>>,
    /// The thread that used it last.
    user: Tid,
    used_at: Nanos,
    /// For TCP, the sequence numbers of the next bytes that the trace will show.
    sends_from: Option<u32>,
    receives_from: Option<u32>,
    /// This segment has its description.
    is_stated: bool,
    /// This segment has asked who is at its other end.
    is_peer_sought: bool,
    /// Nothing has happened to it since data arrived.
    has_new_data: bool,
    /// What was sent in a row, until the last receive or until now.
    turn_bytes: u64,
    is_sending: bool,
}

#[derive(Default)]
pub struct Connections {
    by_inode: DenseMap<u64, Connection>,
    /// Socket calls are recorded.
    has_calls: bool,
    next_sweep: Nanos,
}

impl Connections {
    pub fn new(has_calls: bool) -> Self {
        Self { has_calls, ..Self::default() }
    }

    pub fn describe(
        &mut self,
        stamp: &Stamp,
        description: Box<SocketDescription>,
        output: &mut Output,
    ) {
        let Some(connection) = self.entry(description.inode, stamp) else {
            output.anomalies.count(AnomalyKind::UntrackedSocket);
            return output.emit(
                stamp,
                EventKind::Socket(description.ends.describe(description.inode, None).into()),
            );
        };
        match &connection.description {
            Some(known)
                if known.ends == description.ends && known.peer_inode >= description.peer_inode => {
            }
            // A connection that has failed forgets its peer.
            Some(known)
                if known.ends.remote != Address::Unnamed
                    && description.ends.remote == Address::Unnamed => {}
            _ => {
                (connection.description, connection.is_stated, connection.is_peer_sought) =
                    (Some(description), false, false)
            }
        }
    }

    /// The stamp's thread waits for the socket, or has been woken by it.
    #[inline]
    pub fn note_wait(&mut self, stamp: &Stamp, inode: u64, output: &mut Output) {
        let has_calls = self.has_calls;
        let Some(connection) = self.entry(inode, stamp) else { return };
        if !connection.is_stated {
            connection.state(stamp, has_calls, output);
        }
        if !std::mem::replace(&mut connection.is_peer_sought, true) {
            let ends = connection.description.as_ref().map(|of| of.ends.clone());
            if ends.as_ref().is_none_or(SocketEnds::may_be_local) {
                let (pid, tid) = (stamp.pid, stamp.tid);
                output
                    .requests
                    .push(Request::FindPeer(AwaitedSocket { pid, tid, inode, ends }.into()));
            }
        }
    }

    #[inline]
    pub fn note_call(&mut self, stamp: &Stamp, call: RawSocketCall, output: &mut Output) {
        let RawSocketCall { inode, action, sequence } = call;
        let emit = |output: &mut Output, stamp: &Stamp, action| {
            output.emit(stamp, EventKind::SocketCall(SocketCall { inode, action }))
        };
        let Some(connection) = self.entry(inode, stamp) else { return emit(output, stamp, action) };
        let is_arrival = matches!(action, SocketAction::Arrived(_));
        if !is_arrival {
            connection.user = stamp.tid;
            let sent =
                if let SocketAction::Sent(bytes) = action { Some(u64::from(bytes)) } else { None };
            let goes_on = std::mem::replace(&mut connection.is_sending, sent.is_some());
            if let Some(bytes) = sent {
                connection.turn_bytes = bytes + if goes_on { connection.turn_bytes } else { 0 };
            }
        }
        let stamp = &Stamp { tid: connection.user, ..*stamp };
        if !connection.is_stated {
            output
                .anomalies
                .add(AnomalyKind::UndescribedSocket, connection.description.is_none().into());
            connection.state(stamp, true, output);
        }
        // Each arrival at a listener is another connection.
        if std::mem::replace(&mut connection.has_new_data, is_arrival)
            && is_arrival
            && !connection.description.as_ref().is_some_and(|of| of.is_listening)
        {
            return;
        }
        if let Some(skip) = sequence.and_then(|after| connection.advance(action, after)) {
            emit(output, stamp, skip);
        }
        emit(output, stamp, action);
    }

    pub fn has(&self, inode: u64) -> bool {
        self.by_inode.contains_key(&inode)
    }

    /// Has the socket described. Returns its last user, its peer, and the bytes of its last turn.
    pub fn sender(
        &mut self,
        stamp: &Stamp,
        inode: u64,
        output: &mut Output,
    ) -> Option<(Tid, Address, u64)> {
        let connection = self.by_inode.get_mut(&inode)?;
        let remote = connection.description.as_ref()?.ends.remote.clone();
        connection.used_at = stamp.time;
        if !connection.is_stated {
            connection.state(&Stamp { tid: connection.user, ..*stamp }, true, output);
        }
        Some((connection.user, remote, connection.turn_bytes))
    }

    pub fn begin_segment(&mut self) {
        for connection in self.by_inode.values_mut() {
            (connection.is_stated, connection.is_peer_sought) = (false, false);
            (connection.sends_from, connection.receives_from) = (None, None);
        }
    }

    pub fn drop_idle(&mut self, now: Nanos) {
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_PAUSE;
            self.by_inode.retain(|_, connection| connection.used_at + IDLE_LIFE > now);
        }
    }

    /// `None` if there is no room for it.
    #[inline(always)]
    fn entry(&mut self, inode: u64, stamp: &Stamp) -> Option<&mut Connection> {
        if self.by_inode.len() >= MAX_CONNECTIONS && !self.by_inode.contains_key(&inode) {
            return None;
        }
        let new = || Connection { user: stamp.tid, ..Connection::default() };
        let connection = self.by_inode.get_or_insert_with(inode, new);
        connection.used_at = stamp.time;
        Some(connection)
    }
}

impl Connection {
    #[cold]
    fn state(&mut self, stamp: &Stamp, has_calls: bool, output: &mut Output) {
        self.is_stated = true;
        let Some(description) = &mut self.description else { return };
        let (inode, leader) = (description.inode, Pid(stamp.tid.0));
        let of_process =
            Stamp { pid: if stamp.pid == Pid(0) { leader } else { stamp.pid }, ..*stamp };
        output.emit_for_process(
            &of_process,
            EventKind::Socket(description.ends.describe(inode, None).into()),
        );
        let actions = [
            description.is_listening.then_some(SocketAction::Listens),
            description.peer_inode.map(SocketAction::OtherEnd),
            description.early_arrival.take().map(|time| SocketAction::Arrived(stamp.time - time)),
        ];
        for action in actions.into_iter().flatten().filter(|_| has_calls) {
            output.emit(stamp, EventKind::SocketCall(SocketCall { inode, action }));
        }
    }

    /// Returns what the trace must say ahead of a TCP call whose bytes end at `after`.
    #[inline]
    fn advance(&mut self, action: SocketAction, after: u32) -> Option<SocketAction> {
        type Make = fn(u32) -> SocketAction;
        let (next, bytes, starts, unseen): (_, _, Make, Make) = match action {
            SocketAction::Sent(bytes @ 1..) => {
                (&mut self.sends_from, bytes, SocketAction::SendsFrom, SocketAction::UnseenSent)
            }
            SocketAction::Received(bytes @ 1..) => (
                &mut self.receives_from,
                bytes,
                SocketAction::ReceivesFrom,
                SocketAction::UnseenReceived,
            ),
            _ => return None,
        };
        let before = after.wrapping_sub(bytes);
        let Some(expected) = next.replace(after) else { return Some(starts(before)) };
        let gap = before.wrapping_sub(expected);
        (gap.cast_signed() > FIN_BYTES).then(|| unseen(gap))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::socket::Protocol;
    use SocketAction::*;

    /// What the trace gets for these calls on one socket, each with its sequence number.
    fn written(calls: &[(SocketAction, Option<u32>)]) -> Vec<SocketAction> {
        let (mut connections, mut output, stamp) =
            (Connections::new(true), Output::default(), Stamp::default());
        let (local, remote) = (Address::Unnamed, Address::Unnamed);
        let ends = SocketEnds { protocol: Protocol::Tcp, local, remote, is_server: true };
        let description = SocketDescription {
            inode: 7,
            ends,
            is_listening: false,
            peer_inode: None,
            early_arrival: None,
        };
        connections.describe(&stamp, description.into(), &mut output);
        for &(action, sequence) in calls {
            connections.note_call(
                &stamp,
                RawSocketCall { inode: 7, action, sequence },
                &mut output,
            );
        }
        assert!(matches!(output.events[0].kind, EventKind::Socket(_)));
        let action = |event: &offtrace_format::Event| match event.kind {
            EventKind::SocketCall(call) => Some(call.action),
            _ => None,
        };
        output.events.iter().filter_map(action).collect()
    }

    #[test]
    fn bytes_that_no_call_accounts_for_are_marked_also_where_the_numbers_wrap() {
        let calls = [(Sent(10), Some(u32::MAX - 4)), (Sent(10), Some(5)), (Sent(10), Some(115))];
        assert_eq!(
            written(&calls),
            [SendsFrom(u32::MAX - 14), Sent(10), Sent(10), UnseenSent(100), Sent(10)]
        );
    }

    #[test]
    fn the_end_of_a_stream_is_no_gap_and_data_arrives_once_between_two_calls() {
        let arrival = (Arrived(Nanos::ZERO), None);
        let calls = [arrival, arrival, (Received(5), Some(105)), arrival, (Received(5), Some(111))];
        assert_eq!(
            written(&calls),
            [arrival.0, ReceivesFrom(100), Received(5), arrival.0, Received(5)]
        );
    }
}
