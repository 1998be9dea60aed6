//! Finds what is behind one CPU's wake-ups in interrupts, from the clues around them in its ring.

use offtrace_format::{Nanos, Waker};

use crate::base::raw::{Body, GlobalTid, RawWaker, Stamp};
use crate::source::tracepoint::Clue;

/// A timeout wakes its thread at once, or finds it awake. A later wake-up is something else.
const MAX_TIMEOUT_DELAY: Nanos = Nanos(500_000);

#[derive(Default)]
pub struct Wakers {
    timeout: Option<(Nanos, Clue)>,
    /// The task whose packet has not been received yet.
    sender: Option<Stamp>,
    /// Wake-ups in a soft interrupt on the sender. Only its end tells what it was doing.
    held: Vec<(Stamp, GlobalTid)>,
}

impl Wakers {
    #[inline]
    pub fn clue(&mut self, stamp: &Stamp, clue: Clue, mut push: impl FnMut(Stamp, Body)) {
        self.timeout = None;
        match clue {
            Clue::Timeout | Clue::WheelTimeout => self.timeout = Some((stamp.time, clue)),
            Clue::Refill => push(*stamp, Body::Refill),
            Clue::Sent => {
                self.forget(push);
                self.sender = Some(*stamp);
            }
            Clue::OtherWork => self.release(Waker::SoftInterrupt, push),
            Clue::Received => {
                self.release_as_sent(push);
                self.sender = None;
            }
        }
    }

    /// The stamp names the running task.
    #[inline]
    pub fn wakeup(
        &mut self,
        stamp: Stamp,
        (wakee, waker): (GlobalTid, RawWaker),
        mut push: impl FnMut(Stamp, Body),
    ) {
        let may_be_by_packet = waker == RawWaker::Known(Waker::SoftInterrupt)
            && self.sender.is_some_and(|sender| sender.tid == stamp.tid);
        // A high-resolution timer that interrupts the sender is done before the packet goes on.
        let is_timeout = self.timeout.take().is_some_and(|(at, clue)| {
            stamp.time < at + MAX_TIMEOUT_DELAY && (clue == Clue::WheelTimeout || !may_be_by_packet)
        });
        match waker {
            RawWaker::Known(Waker::HardInterrupt | Waker::SoftInterrupt) if is_timeout => {
                push(stamp, waking(wakee, RawWaker::Known(Waker::Timer)));
            }
            _ if may_be_by_packet => self.held.push((stamp, wakee)),
            _ => push(stamp, waking(wakee, waker)),
        }
    }

    /// After a switch or a loss, the clues so far say nothing.
    #[inline]
    pub fn forget(&mut self, push: impl FnMut(Stamp, Body)) {
        self.release(Waker::SoftInterrupt, push);
        (self.sender, self.timeout) = (None, None);
    }

    /// Also for the end of a round: in the next, the wake-ups would be late.
    pub fn release_as_sent(&mut self, push: impl FnMut(Stamp, Body)) {
        let sender = self.sender.filter(Stamp::is_visible);
        self.release(sender.map_or(Waker::Invisible, |sender| Waker::Thread(sender.tid)), push);
    }

    #[inline]
    fn release(&mut self, waker: Waker, mut push: impl FnMut(Stamp, Body)) {
        for (stamp, wakee) in self.held.drain(..) {
            push(stamp, waking(wakee, RawWaker::Known(waker)));
        }
    }
}

fn waking(wakee: GlobalTid, waker: RawWaker) -> Body {
    Body::Waking { wakee, waker, name: None, stack: None }
}

#[cfg(test)]
mod tests {
    use offtrace_format::Tid;

    use super::*;
    use Clue::*;

    const SENDER: Waker = Waker::Thread(Tid(7));
    const SOFT: Waker = Waker::SoftInterrupt;
    /// A wake-up in a soft interrupt.
    const WAKE: Option<Clue> = None;

    /// The steps are `pause` apart, and all on one task.
    fn wakers(pause: u64, steps: &[Option<Clue>]) -> Vec<Waker> {
        let (mut wakers, mut found) = (Wakers::default(), Vec::new());
        for (at, step) in (0..).zip(steps) {
            let stamp = Stamp { time: Nanos(at * pause), tid: Tid(7), ..Stamp::default() };
            let push = |_, body| match body {
                Body::Waking { waker: RawWaker::Known(waker), .. } => found.push(waker),
                other => panic!("{other:?}"),
            };
            match *step {
                Some(clue) => wakers.clue(&stamp, clue, push),
                None => wakers.wakeup(stamp, (GlobalTid(1), RawWaker::Known(SOFT)), push),
            }
        }
        found
    }

    #[test]
    fn a_sender_gets_only_the_wakeups_of_the_run_that_receives_its_packet() {
        let steps = [WAKE, Some(Sent), WAKE, Some(OtherWork), WAKE, Some(Received), WAKE];
        assert_eq!(wakers(1, &steps), [SOFT, SOFT, SENDER, SOFT]);
    }

    #[test]
    fn a_timeout_explains_one_wakeup_that_follows_at_once() {
        let steps = [Some(Sent), Some(WheelTimeout), WAKE, WAKE, Some(Received)];
        assert_eq!(wakers(1, &steps), [Waker::Timer, SENDER]);
        assert_eq!(wakers(1_000_000, &[Some(Timeout), WAKE]), [SOFT]);
    }

    #[test]
    fn a_timer_that_found_its_thread_awake_does_not_take_a_packets_wakeup() {
        assert_eq!(wakers(1, &[Some(Sent), Some(Timeout), WAKE, Some(Received)]), [SENDER]);
    }
}
