//! Chooses the segments that a window of time needs.
//!
//! Those are the ones that it overlaps, and a few later ones: a thread goes by its last name, and a
//! wait that crosses the window's end is woken after it. The segments' openings tell which.

use std::ops::ControlFlow;

use offtrace_format::{EventKind, LastSeen, Nanos, Present};

use super::index::{RecordingIndex, SegmentEntry};
use crate::base::error::Error;
use crate::base::interval::Interval;

/// What a segment is read for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Window,
    /// It lies after the window, and a thread of the window has its last name in it.
    LastNames,
    /// The same, or a wait that crosses the window's end is woken in it.
    LateWakers,
}

/// The threads of the window that are still alive at a later opening, and those still blocked.
/// Both only ever fall, so equal numbers mean the same threads.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Pending {
    alive: usize,
    blocked: usize,
}

struct LookAhead<'a> {
    segments: &'a [SegmentEntry],
    until: Nanos,
    wants_wakers: bool,
}

/// In time order.
pub fn segments_for(
    recording: &RecordingIndex,
    window: Interval,
    wants_wakers: bool,
) -> Result<Vec<(&SegmentEntry, Purpose)>, Error> {
    let (segments, recorded) = (&recording.segments, recording.interval());
    if window.start > recorded.end || window.end <= recorded.start {
        return Ok(Vec::new());
    }
    let first = segments.partition_point(|of| of.extent.start <= window.start).saturating_sub(1);
    let (inside, later) =
        segments.split_at(segments.partition_point(|of| of.extent.start < window.end));
    let mut plan: Vec<_> = inside.iter().skip(first).map(|of| (of, Purpose::Window)).collect();
    if let Some(last) = later.len().checked_sub(1) {
        let ahead = LookAhead { segments: later, until: window.end, wants_wakers };
        let (at_first, at_last) = (ahead.pending(0)?, ahead.pending(last)?);
        ahead.bisect((0, at_first), (last, at_last), &mut plan)?;
        plan.push((&later[last], purpose(at_last, Some(Pending::default()))));
    }
    Ok(plan)
}

/// The thread went to sleep before `time`, and nothing has woken it yet.
pub fn is_blocked_since(present: &Present, time: Nanos) -> bool {
    let is_asleep = match present.last {
        LastSeen::SwitchOut(since, switch) => since < time && !switch.preempted,
        last => last == LastSeen::Nothing && present.first_seen < time,
    };
    is_asleep && present.wakeup.is_none()
}

fn purpose(before: Option<Pending>, after: Option<Pending>) -> Purpose {
    let blocked = |pending: Option<Pending>| pending.map_or(0, |pending| pending.blocked);
    if blocked(before) > blocked(after) { Purpose::LateWakers } else { Purpose::LastNames }
}

impl<'a> LookAhead<'a> {
    /// Adds the segments from `low` up to `high` in which something that was pending ends.
    fn bisect(
        &self,
        low: (usize, Option<Pending>),
        high: (usize, Option<Pending>),
        plan: &mut Vec<(&'a SegmentEntry, Purpose)>,
    ) -> Result<(), Error> {
        if low.0 == high.0 || low.1.is_some() && low.1 == high.1 {
            return Ok(());
        } else if low.0 + 1 == high.0 {
            plan.push((&self.segments[low.0], purpose(low.1, high.1)));
            return Ok(());
        }
        let middle = low.0.midpoint(high.0);
        let middle = (middle, self.pending(middle)?);
        self.bisect(low, middle, plan)?;
        self.bisect(middle, high, plan)
    }

    /// `None` if the opening is damaged.
    fn pending(&self, position: usize) -> Result<Option<Pending>, Error> {
        let (SegmentEntry { file, extent }, mut pending) =
            (&self.segments[position], Pending::default());
        let damage = file.read_segment(&extent.bytes, |chunk| {
            for event in chunk.events.iter().take_while(|event| event.time <= extent.start) {
                if let EventKind::Present(present) = &event.kind {
                    pending.alive += usize::from(present.first_seen < self.until);
                    pending.blocked +=
                        usize::from(self.wants_wakers && is_blocked_since(present, self.until));
                }
            }
            if chunk.end > extent.start {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        Ok(damage.is_none().then_some(pending))
    }
}
