//! Sorts TCP's delays by their causes, and sums them for each peer.

use std::collections::BTreeMap;

use offtrace_format::{Nanos, TcpDelay, Text};

use crate::base::ids::{RecordingIx, SocketIx};
use crate::base::interval::Interval;
use crate::compute::common::selection::Selection;
use crate::compute::findings::finding::Stall;
use crate::model::catalog::Catalog;
use crate::model::segment::Segment;

const SEGMENT_BYTES: u64 = 1448;
/// A transfer that loses fewer than one segment in so many only probes for its bandwidth.
const SEGMENTS_PER_LOSS: u64 = 50;
/// More than the first congestion window.
const MIN_BULK_BYTES: u64 = 16 << 10;
/// Slow start takes a round trip for each doubling.
const MAX_ROUND_TRIPS: u64 = 6;
/// Linux delays an ACK for 40 to 200 ms.
const DELAYED_ACK: std::ops::RangeInclusive<Nanos> =
    Nanos::from_millis(25)..=Nanos::from_millis(250);
/// A packet that is missing for less is only out of order.
const MIN_RECOVERY: Nanos = Nanos::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TcpCause {
    UnansweredSyn,
    Loss,
    InboundLoss,
    ClosedWindow,
    Nagle,
    Bandwidth,
    RoundTrip,
}

/// With the time that it explains. A server's silence between requests is no delay.
fn cause(delay: &TcpDelay, end: Nanos, is_client: bool) -> Option<(TcpCause, Nanos)> {
    let (held, whole) = (delay.held_until - delay.since, end - delay.since);
    let round_trips = Nanos(delay.min_rtt.0.saturating_mul(MAX_ROUND_TRIPS));
    let is_lossy =
        u64::from(delay.retransmits) * SEGMENTS_PER_LOSS > delay.sent_bytes / SEGMENT_BYTES;
    Some(match () {
        _ if delay.is_connecting => (TcpCause::UnansweredSyn, held),
        _ if delay.window_limited.0 > held.0 / 2 && held > round_trips => {
            (TcpCause::ClosedWindow, held)
        }
        _ if is_lossy => (TcpCause::Loss, held),
        _ if delay.out_of_order > 0 && is_client && whole - held >= MIN_RECOVERY => {
            (TcpCause::InboundLoss, whole)
        }
        _ if held <= round_trips => {
            let last_trip =
                if is_client && delay.held_until < end { delay.min_rtt } else { Nanos::ZERO };
            (TcpCause::RoundTrip, whole.min(held + last_trip))
        }
        _ if delay.sent_bytes >= MIN_BULK_BYTES => (TcpCause::Bandwidth, held),
        _ if delay.has_nagle && DELAYED_ACK.contains(&held) => (TcpCause::Nagle, held),
        _ => return None,
    })
}

/// A server that is called, or the clients of one that is recorded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Peer {
    pub recording: RecordingIx,
    /// The server's.
    pub address: Text,
    pub is_called: bool,
}

#[derive(Clone)]
pub struct TcpSums {
    pub count: u64,
    pub time: Nanos,
    pub sent_bytes: u64,
    pub retransmits: u64,
    pub out_of_order: u64,
    pub min_rtt: Nanos,
    pub longest: Stall,
    pub socket: SocketIx,
}

impl TcpSums {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.time += other.time;
        self.sent_bytes = self.sent_bytes.saturating_add(other.sent_bytes);
        self.retransmits += other.retransmits;
        self.out_of_order += other.out_of_order;
        self.min_rtt = self.min_rtt.min(other.min_rtt);
        if other.longest.time.length() > self.longest.time.length() {
            (self.longest, self.socket) = (other.longest, other.socket);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Overflow {
    pub backlog: u32,
    pub drops: u64,
}

#[derive(Default)]
pub struct TcpTroubles {
    pub delays: BTreeMap<Peer, BTreeMap<TcpCause, TcpSums>>,
    /// By the listener's recording and address.
    pub overflows: BTreeMap<(RecordingIx, Text), Overflow>,
}

impl TcpTroubles {
    pub fn of(segment: &Segment, catalog: &Catalog, selection: &Selection) -> Self {
        let (mut all, recording) = (Self::default(), segment.recording);
        for clue in segment.clues.tcp_delays.iter().filter(|clue| selection.has_thread(clue.thread))
        {
            let delay = &clue.fact;
            let Some(at) = catalog.sockets.find(recording, delay.inode, Some(clue.time)) else {
                continue;
            };
            let socket = catalog.sockets.get(at);
            let Some((cause, length)) = cause(delay, clue.time, !socket.is_server) else {
                continue;
            };
            let time =
                Interval { start: delay.since, end: delay.since + length }.within(segment.window);
            let address = if socket.is_server { &socket.local } else { &socket.remote }.clone();
            let sums = TcpSums {
                count: 1,
                time: time.length(),
                sent_bytes: delay.sent_bytes,
                retransmits: delay.retransmits.into(),
                out_of_order: delay.out_of_order.into(),
                min_rtt: delay.min_rtt,
                longest: Stall { thread: clue.thread, time },
                socket: at,
            };
            if !time.is_empty() {
                all.add(Peer { recording, address, is_called: !socket.is_server }, cause, sums);
            }
        }
        for (_, seen) in segment
            .clues
            .loads
            .listen_overflows
            .iter()
            .filter(|(time, _)| segment.window.contains(*time))
        {
            all.add_overflow(
                (recording, seen.address.clone()),
                Overflow { backlog: seen.backlog, drops: seen.drops.into() },
            );
        }
        all
    }

    fn add(&mut self, peer: Peer, cause: TcpCause, sums: TcpSums) {
        self.delays
            .entry(peer)
            .or_default()
            .entry(cause)
            .and_modify(|known| known.add(sums.clone()))
            .or_insert(sums);
    }

    fn add_overflow(&mut self, listener: (RecordingIx, Text), more: Overflow) {
        let known = self.overflows.entry(listener).or_default();
        *known = Overflow { drops: known.drops + more.drops, ..more };
    }

    pub fn merge(&mut self, other: Self) {
        for (peer, causes) in other.delays {
            causes.into_iter().for_each(|(cause, sums)| self.add(peer.clone(), cause, sums));
        }
        other.overflows.into_iter().for_each(|(listener, more)| self.add_overflow(listener, more));
    }

    /// The cause with the most time.
    pub fn main(&self, peer: &Peer) -> Option<(TcpCause, &TcpSums)> {
        self.delays
            .get(peer)?
            .iter()
            .map(|(&cause, sums)| (cause, sums))
            .max_by_key(|(_, sums)| sums.time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_delay_has_one_cause_and_a_slow_peer_has_none() {
        let ms = Nanos::from_millis;
        let held = |millis| TcpDelay {
            held_until: ms(millis),
            sent_bytes: 100,
            min_rtt: Nanos(50_000),
            ..TcpDelay::default()
        };
        let bulk = TcpDelay { sent_bytes: 1 << 20, ..held(290) };
        for (delay, expected) in [
            (
                TcpDelay { retransmits: 1, has_nagle: true, ..held(200) },
                Some((TcpCause::Loss, 200)),
            ),
            (TcpDelay { has_nagle: true, ..held(40) }, Some((TcpCause::Nagle, 40))),
            (held(40), None),
            (TcpDelay { retransmits: 2, ..bulk.clone() }, Some((TcpCause::Bandwidth, 290))),
            (TcpDelay { retransmits: 60, ..bulk.clone() }, Some((TcpCause::Loss, 290))),
            (
                TcpDelay { window_limited: ms(280), ..bulk.clone() },
                Some((TcpCause::ClosedWindow, 290)),
            ),
            (TcpDelay { min_rtt: ms(80), ..bulk }, Some((TcpCause::RoundTrip, 300))),
            (TcpDelay { min_rtt: ms(80), ..held(0) }, Some((TcpCause::RoundTrip, 80))),
        ] {
            assert_eq!(
                cause(&delay, ms(300), true),
                expected.map(|(cause, millis)| (cause, ms(millis))),
                "{delay:?}"
            );
        }
    }
}
