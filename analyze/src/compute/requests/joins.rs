//! Matches the calls in one recording with the requests that another has served, and compares their clocks.
//!
//! Addresses say nothing across hosts: NAT changes them, and private ones repeat. So only equal TCP
//! sequence numbers join.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use offtrace_format::Nanos;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::request::Request;
use super::sequences::TurnId;
use super::turns::{MAX_RETURN_DELAY, Side};
use crate::base::ids::{RecordingIx, ServiceIx, ThreadIx};
use crate::base::interval::Interval;
use crate::model::catalog::Catalog;

/// Past this, half of them are dropped. Both ends drop the same, because the choice goes by the id.
const MAX_TURNS: usize = 1 << 18;
/// A slow one is so many times likelier to be kept.
const SLOW: Nanos = Nanos::from_millis(10);
const SLOW_PREFERENCE: u64 = 64;
/// A called address stands for a service if that has served so much of the time of its calls.
const MIN_SERVED_SHARE: f64 = 0.25;

/// A request as one of its ends has seen it, on that end's clock.
#[derive(Clone, Copy, Debug)]
pub struct TurnEnd {
    pub service: ServiceIx,
    pub thread: ThreadIx,
    pub time: Interval,
}

impl TurnEnd {
    pub fn of(request: &Request) -> Self {
        Self { service: request.service, thread: request.thread, time: request.time }
    }
}

#[derive(Clone, Copy)]
pub struct JoinedCall {
    pub call: TurnEnd,
    pub served: TurnEnd,
}

impl JoinedCall {
    /// What is added to the server's times to get the caller's lies between these two.
    pub fn offsets_ns(&self) -> [i128; 2] {
        let between = |own: Nanos, other: Nanos| i128::from(own.0) - i128::from(other.0);
        let ends = [
            between(self.call.time.start, self.served.time.start),
            between(self.call.time.end, self.served.time.end),
        ];
        [ends[0].min(ends[1]), ends[0].max(ends[1])]
    }
}

/// How the clocks of two recordings lie to each other.
pub struct ClockOffset {
    pub caller: RecordingIx,
    pub server: RecordingIx,
    pub calls: u64,
    /// How far the server's wall clock is ahead.
    pub ahead_ns: i128,
    pub bound: Nanos,
}

#[derive(Default)]
pub struct Joins {
    turns: FxHashMap<TurnId, [Option<TurnEnd>; 2]>,
    halvings: u32,
}

impl Joins {
    pub fn add(&mut self, request: &Request) {
        let (Some(id), end) = (request.turn_id, TurnEnd::of(request)) else { return };
        if Self::is_kept(id, &end, self.halvings) {
            self.turns.entry(id).or_default()[usize::from(request.side == Side::Served)]
                .get_or_insert(end);
        }
        while self.turns.len() > MAX_TURNS {
            self.halvings += 1;
            self.turns.retain(|&id, ends| {
                ends.iter().flatten().any(|end| Self::is_kept(id, end, self.halvings))
            });
        }
    }

    fn is_kept(id: TurnId, end: &TurnEnd, halvings: u32) -> bool {
        let lot = FxBuildHasher.hash_one(id)
            / if end.time.length() >= SLOW { SLOW_PREFERENCE } else { 1 };
        lot.leading_zeros() >= halvings
    }

    /// In time order for each caller. Within one recording, wake-ups lead from the one to the other.
    pub fn calls(&self, catalog: &Catalog) -> Vec<JoinedCall> {
        let recording = |end: &TurnEnd| catalog.process_of(end.thread).recording;
        let joined = self
            .turns
            .values()
            .filter_map(|&[call, served]| Some(JoinedCall { call: call?, served: served? }));
        let mut joined =
            Vec::from_iter(joined.filter(|it| recording(&it.call) != recording(&it.served)));
        joined.sort_unstable_by_key(|it| (it.call.thread, it.call.time.start, it.served.thread));
        joined
    }

    /// For each called service, the one that has answered for most of the time.
    pub fn servers(&self) -> BTreeMap<ServiceIx, ServiceIx> {
        let mut times = BTreeMap::<ServiceIx, BTreeMap<Option<ServiceIx>, Nanos>>::new();
        for (call, served) in
            self.turns.values().filter_map(|&[call, served]| Some((call?, served)))
        {
            *times
                .entry(call.service)
                .or_default()
                .entry(served.map(|end| end.service))
                .or_default() += call.time.length();
        }
        let main = |(called, servers): (ServiceIx, BTreeMap<Option<ServiceIx>, Nanos>)| {
            let all: Nanos = servers.values().copied().sum();
            let (server, time) = servers
                .into_iter()
                .filter_map(|(server, time)| Some((server?, time)))
                .max_by_key(|&(_, time)| time)?;
            (time.0 as f64 >= MIN_SERVED_SHARE * all.0 as f64).then_some((called, server))
        };
        times.into_iter().filter_map(main).collect()
    }

    /// Each call bounds an offset from both sides. The quarter that do so most closely give it.
    pub fn clocks(&self, catalog: &Catalog) -> Vec<ClockOffset> {
        let mut ranges = BTreeMap::<_, Vec<[i128; 2]>>::new();
        for joined in self.calls(catalog) {
            let [caller, server] =
                [joined.call, joined.served].map(|end| catalog.process_of(end.thread).recording);
            ranges.entry((caller, server)).or_default().push(joined.offsets_ns());
        }
        let wall_lead = |at: RecordingIx| {
            i128::from(catalog.recordings[at].header.start_unix.0)
                - i128::from(catalog.recordings[at].header.start.0)
        };
        let offset = |((caller, server), mut all): (_, Vec<[i128; 2]>)| {
            let calls = all.len() as u64;
            all.sort_unstable_by_key(|[low, high]| high - low);
            all.truncate(all.len().div_ceil(4));
            all.sort_unstable_by_key(|[low, high]| low + high);
            let middle = all[all.len() / 2].iter().sum::<i128>() / 2;
            let bound = all.iter().flatten().map(|end| end.abs_diff(middle)).max().unwrap_or(0);
            ClockOffset {
                caller,
                server,
                calls,
                ahead_ns: wall_lead(server) - wall_lead(caller) - middle,
                bound: Nanos(bound.try_into().unwrap_or(u64::MAX)) + MAX_RETURN_DELAY,
            }
        };
        ranges.into_iter().map(offset).collect()
    }
}
