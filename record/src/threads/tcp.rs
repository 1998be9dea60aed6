//! Turns TCP's totals into what each delay added, and finds the listeners that overflow.

use offtrace_format::{EventKind, ListenOverflow, Nanos, TcpDelay};
use rustc_hash::FxHashMap;

use super::connections::Connections;
use super::output::Output;
use crate::base::raw::{CrowdedListener, Stamp};
use crate::base::socket::Address;

const MAX_CONNECTIONS: usize = 1 << 16;
const MAX_LISTENERS: usize = 1024;
/// A dropped SYN is sent again after one second, and then after two.
const OVERFLOW_LIFE: Nanos = Nanos::from_millis(4000);
/// Less is the coarseness of the kernel's clock.
const MIN_HELD: Nanos = Nanos::from_millis(5);

struct Listener {
    drops: u32,
    is_full: bool,
}

#[derive(Default)]
struct Destination {
    /// When a target last had to send it a SYN again.
    retried_at: Option<Nanos>,
    /// What has been kept back, because it concerns no target so far.
    untold: Option<(Nanos, ListenOverflow)>,
}

#[derive(Default)]
pub struct TcpTroubles {
    /// Only of connections that have had a delay, or a past.
    totals: FxHashMap<u64, TcpDelay>,
    listeners: FxHashMap<u64, Listener>,
    destinations: FxHashMap<Address, Destination>,
}

impl TcpTroubles {
    pub fn take_totals(
        &mut self,
        stamp: &Stamp,
        totals: TcpDelay,
        connections: &mut Connections,
        output: &mut Output,
    ) {
        if self.totals.len() >= MAX_CONNECTIONS {
            self.totals.retain(|&inode, _| connections.has(inode));
        }
        let before = match self.totals.len() < MAX_CONNECTIONS {
            true => self.totals.insert(totals.inode, totals.clone()).unwrap_or_default(),
            false => return,
        };
        let Some((user, remote, turn_bytes)) = connections.sender(stamp, totals.inode, output)
        else {
            return;
        };
        let delay = TcpDelay {
            sent_bytes: totals.sent_bytes.saturating_sub(before.sent_bytes).min(turn_bytes),
            retransmits: totals.retransmits.saturating_sub(before.retransmits),
            out_of_order: totals.out_of_order.saturating_sub(before.out_of_order),
            window_limited: (totals.window_limited - before.window_limited)
                .min(stamp.time - totals.since),
            ..totals
        };
        if delay.is_connecting {
            let destination = self.destination(remote);
            destination.retried_at = Some(stamp.time);
            if let Some((_, overflow)) =
                destination.untold.take().filter(|(time, _)| stamp.time - *time <= OVERFLOW_LIFE)
            {
                output.emit(stamp, EventKind::ListenOverflow(overflow.into()));
            }
        }
        let tells = (delay.held_until - delay.since).max(delay.min_rtt) >= MIN_HELD
            || delay.out_of_order > 0;
        if tells && delay.since < stamp.time {
            output.emit(&Stamp { tid: user, ..*stamp }, EventKind::TcpDelay(delay.into()));
        }
    }

    /// A listener drops packets for other reasons too, so only those after a full queue count.
    pub fn take_listener(&mut self, stamp: &Stamp, seen: CrowdedListener, output: &mut Output) {
        if self.listeners.len() >= MAX_LISTENERS {
            self.listeners.clear();
        }
        let listener = self
            .listeners
            .entry(seen.inode)
            .or_insert(Listener { drops: seen.drops, is_full: false });
        let drops = seen.drops.wrapping_sub(std::mem::replace(&mut listener.drops, seen.drops));
        // The next connection, which shows the drops, can come at any time.
        let was_full = std::mem::replace(&mut listener.is_full, seen.is_full);
        if drops == 0 || !(was_full || seen.is_full) {
            return;
        }
        let mut overflow =
            ListenOverflow { address: seen.address.text(), backlog: seen.backlog, drops };
        let destination = self.destination(seen.address);
        if seen.is_target
            || destination.retried_at.is_some_and(|time| stamp.time - time <= OVERFLOW_LIFE)
        {
            return output.emit(stamp, EventKind::ListenOverflow(overflow.into()));
        }
        let recent =
            destination.untold.take().filter(|(time, _)| stamp.time - *time <= OVERFLOW_LIFE);
        overflow.drops = drops.saturating_add(recent.map_or(0, |(_, earlier)| earlier.drops));
        destination.untold = Some((stamp.time, overflow));
    }

    fn destination(&mut self, address: Address) -> &mut Destination {
        if self.destinations.len() >= MAX_LISTENERS {
            self.destinations.clear();
        }
        self.destinations.entry(address).or_default()
    }
}
