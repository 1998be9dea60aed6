//! Reads what the programs tell only when something is slow: of TCP, listeners and the kernel's locks.

use std::net::{IpAddr, SocketAddr};

use aya::maps::{MapData, RingBuf};
use offtrace_format::{KernelLock, Nanos, Pid, TcpDelay, Text, Tid};

use super::layout::{self, ListenerReport, LockReport, Rarity, TcpReport, lock_class, rarity};
use crate::CommandLines;
use crate::base::c_string::until_nul;
use crate::base::host::clock;
use crate::base::masking;
use crate::base::raw::{Body, ContendedLock, CrowdedListener, ShortComm, Stamp};
use crate::base::socket::Address;
use crate::source::collector::Collector;

pub struct RarityRing {
    pub ring: RingBuf<MapData>,
    pub policy: CommandLines,
}

impl RarityRing {
    /// While there is no room they stay in the ring.
    pub fn drain(&mut self, collector: &mut Collector) {
        while collector.has_room()
            && let Some(bytes) = self.ring.next()
        {
            let Some(Rarity { time, kind, pid, tid, .. }) = layout::read(&bytes) else { continue };
            let stamp =
                Stamp { time: Nanos(time), pid: Pid(pid), tid: Tid(tid), ..Stamp::default() };
            let body = match kind {
                rarity::TCP => layout::read(&bytes).map(|report| tcp(stamp.time, &report)),
                rarity::LISTENER => layout::read(&bytes).map(|report| listener(&report)),
                _ => layout::read(&bytes).map(|report| lock(&report, self.policy)),
            };
            body.into_iter().for_each(|body| collector.push(stamp, body));
        }
    }
}

fn tcp(now: Nanos, report: &TcpReport) -> Body {
    let (since, tick) = (now - Nanos(report.marked_ns_ago), clock::tick());
    let of_ticks = |ticks: u32| Nanos(u64::from(ticks) * tick.0);
    let totals = TcpDelay {
        inode: report.inode.into(),
        since,
        held_until: since.max(now - of_ticks(report.since_last_sent)),
        sent_bytes: report.bytes_sent,
        retransmits: report.retransmits,
        out_of_order: report.out_of_order,
        window_limited: of_ticks(report.window_limited),
        // It has every bit set until a round trip has been measured.
        min_rtt: Nanos(u64::from(report.min_rtt_us.cast_signed().max(0).unsigned_abs()) * 1000),
        is_connecting: report.is_connecting != 0,
        has_nagle: report.has_nagle != 0,
    };
    Body::TcpTotals(totals.into())
}

fn listener(report: &ListenerReport) -> Body {
    let [a, b, c, d, ..] = report.address;
    let is_v6 = i32::from(report.family) == libc::AF_INET6;
    let ip = if is_v6 { IpAddr::from(report.address) } else { IpAddr::from([a, b, c, d]) };
    let listener = CrowdedListener {
        inode: report.inode.into(),
        address: Address::inet(SocketAddr::new(ip, report.port)),
        backlog: report.backlog,
        drops: report.drops,
        is_full: report.is_full != 0,
        is_target: report.is_target != 0,
    };
    Body::CrowdedListener(listener.into())
}

fn lock(report: &LockReport, policy: CommandLines) -> Body {
    let (name, folder) = (until_nul(&report.name), until_nul(&report.folder));
    let lock = match report.class {
        lock_class::ADDRESS_SPACE => KernelLock::AddressSpace,
        lock_class::INODE if folder.is_empty() || folder == b"/" => {
            KernelLock::Inode(masking::stored_path(name, policy))
        }
        lock_class::INODE => {
            KernelLock::Inode(masking::stored_path(&[folder, name].join(&b'/'), policy))
        }
        // Without a symbol, the kernel has written the address.
        _ => KernelLock::Other(if name.starts_with(b"0x") {
            Text::default()
        } else {
            Text::new(name)
        }),
    };
    let holder =
        (report.holder_tid != 0).then_some((Tid(report.holder_tid), ShortComm(report.holder_name)));
    Body::ContendedLock(ContendedLock { lock, holder }.into())
}
