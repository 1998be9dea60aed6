//! One thread's timeline, as a pure state machine.
//!
//! Every step closes at most one stretch, and the next begins where it ended. So the stretches add
//! up to the thread's observed time, whatever the steps are.

use offtrace_format::{Cpu, Nanos, State};

use super::{Cause, Detail, Span, Wait, Wake};
use crate::index::ThreadIx;

/// A waker can be this far ahead of the switch-out of the thread that it wakes.
const EARLY_WAKE: Nanos = Nanos(100_000);

/// Something that happened to the thread.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    SwitchIn(Cpu),
    SwitchOut {
        preempted: bool,
        detail: Option<Detail>,
    },
    Woken(Wake),
    /// It did something that takes a CPU: an exec, or a sample of running time.
    SeenRunning(Cpu),
    /// `/proc` showed this, in a reading that began at `since`.
    Probed {
        since: Nanos,
        detail: Detail,
    },
    Exit,
    /// Nothing is known from here on: records were lost, or the recording ends.
    Edge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stretch {
    Ran(Span, Option<Cpu>),
    Waited(Wait),
    Unknown(Span, Option<Missing>),
}

/// A switch that must have happened, and that no loss accounts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    SwitchIn,
    SwitchOut,
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    /// No switch has been seen. The next one tells what the thread has been doing.
    Unseen {
        probe: Option<Detail>,
        wake: Option<Wake>,
    },
    Running {
        cpu: Cpu,
        wake: Option<Wake>,
    },
    Waiting(OpenWait),
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct OpenWait {
    /// The time of its switch-out, which may precede the recording's part that was read.
    pub began: Option<Nanos>,
    pub cause: Cause,
    pub detail: Option<Detail>,
    pub wake: Option<Wake>,
    /// A wake-up just before the switch-out. It may have cancelled an earlier sleep instead.
    pub early_wake: Option<Wake>,
}

impl OpenWait {
    pub fn new(began: Option<Nanos>, cause: Cause, detail: Option<Detail>) -> Self {
        Self { began, cause, detail, wake: None, early_wake: None }
    }

    #[inline(always)]
    pub fn after_switch(time: Nanos, preempted: bool, detail: Option<Detail>) -> Self {
        // Before Linux 4.17 there was no flag, and a recording by perf may lack it too.
        let is_runnable = preempted || detail.is_some_and(|detail| detail.state == State::RUNNABLE);
        Self::new(Some(time), if is_runnable { Cause::Preempted } else { Cause::Slept }, detail)
    }
}

#[derive(Debug)]
pub struct Machine {
    thread: ThreadIx,
    since: Nanos,
    phase: Phase,
}

impl Machine {
    pub fn new(thread: ThreadIx, since: Nanos, phase: Phase) -> Self {
        Self { thread, since, phase }
    }

    pub fn cpu(&self) -> Option<Cpu> {
        match self.phase {
            Phase::Running { cpu, .. } => Some(cpu),
            _ => None,
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.phase, Phase::Unknown)
    }

    /// Ends unknown time with what a later segment says about the thread.
    pub fn resume(&mut self, time: Nanos, phase: Phase) -> Stretch {
        self.close(time, Step::Edge, phase)
    }

    #[inline(always)]
    pub fn step(&mut self, time: Nanos, step: Step) -> Option<Stretch> {
        let next = match (step, &mut self.phase) {
            (Step::SwitchIn(cpu), _) => Phase::Running { cpu, wake: None },
            (Step::SwitchOut { preempted, detail }, phase) => {
                let mut wait = OpenWait::after_switch(time, preempted, detail);
                if let Phase::Running { wake, .. } | Phase::Unseen { wake, .. } = phase {
                    wait.early_wake = wake.filter(|wake| time - wake.time <= EARLY_WAKE);
                }
                Phase::Waiting(wait)
            }
            (Step::Exit | Step::Edge, _) => Phase::Unknown,

            (Step::Woken(new), Phase::Running { wake, .. }) => {
                *wake = Some(new);
                return None;
            }
            // Later wake-ups find the thread awake.
            (
                Step::Woken(new),
                Phase::Unseen { wake, .. } | Phase::Waiting(OpenWait { wake, .. }),
            ) => {
                wake.get_or_insert(new);
                return None;
            }
            (Step::Woken(_), Phase::Unknown) => return None,

            (Step::SeenRunning(_), Phase::Running { .. }) => return None,
            (Step::SeenRunning(cpu), _) => Phase::Running { cpu, wake: None },

            (Step::Probed { since, detail }, Phase::Unknown) => {
                let phase = Phase::Unseen { probe: Some(detail), wake: None };
                return Some(self.close(since.max(self.since).min(time), step, phase));
            }
            // A probe that finds it runnable adds nothing to one that found it asleep.
            (Step::Probed { detail, .. }, Phase::Unseen { probe, .. }) => {
                if probe.is_none() || detail.state != State::RUNNABLE {
                    *probe = Some(detail);
                }
                return None;
            }
            (Step::Probed { detail, .. }, Phase::Waiting(wait)) => {
                if wait.cause == Cause::Slept && detail.state != State::RUNNABLE {
                    wait.early_wake = None;
                    wait.detail = Some(match wait.detail {
                        Some(sampled) if sampled.stack.is_some() => sampled,
                        _ => detail,
                    });
                }
                return None;
            }
            (Step::Probed { .. }, Phase::Running { .. }) => return None,
        };
        Some(self.close(time, step, next))
    }

    /// Names the stretch that `step` ends.
    #[inline(always)]
    fn close(&mut self, end: Nanos, step: Step, next: Phase) -> Stretch {
        let span = Span { start: self.since, end: end.max(self.since) };
        self.since = span.end;
        let (is_switch_in, is_edge) =
            (matches!(step, Step::SwitchIn(_)), matches!(step, Step::Edge));
        match std::mem::replace(&mut self.phase, next) {
            Phase::Unknown => Stretch::Unknown(span, None),
            Phase::Running { .. } if is_switch_in => {
                Stretch::Unknown(span, Some(Missing::SwitchOut))
            }
            Phase::Running { cpu, .. } => Stretch::Ran(span, Some(cpu)),
            Phase::Waiting(wait) if is_switch_in || is_edge => self.waited(span, wait, is_edge),
            Phase::Waiting(_) => Stretch::Unknown(span, Some(Missing::SwitchIn)),
            // Only a running thread can switch out, exec or exit.
            Phase::Unseen { probe, .. } if !is_switch_in && !is_edge => match probe {
                Some(probe) if probe.state != State::RUNNABLE => {
                    Stretch::Unknown(span, Some(Missing::SwitchIn))
                }
                _ => Stretch::Ran(span, None),
            },
            Phase::Unseen { probe, wake } => {
                let asleep = probe.filter(|probe| probe.state != State::RUNNABLE);
                let cause = match (asleep, probe, wake) {
                    (None, None, _) if is_edge => return Stretch::Unknown(span, None),
                    // Runnable and never switched: on a CPU, or starved of one from end to end.
                    (None, Some(_), _) if is_edge => return Stretch::Ran(span, None),
                    (None, Some(_), None) => Cause::Queued,
                    _ => Cause::Slept,
                };
                self.waited(span, OpenWait { wake, ..OpenWait::new(None, cause, asleep) }, is_edge)
            }
        }
    }

    #[inline(always)]
    fn waited(&self, Span { start, end }: Span, open: OpenWait, is_cut: bool) -> Stretch {
        // Only a switch-in without a later wake-up proves that the early one was for this wait.
        let wake = open.wake.or(open.early_wake.filter(|_| !is_cut));
        let wake = wake.filter(|_| open.cause == Cause::Slept);
        let ready = match open.cause {
            Cause::Slept => wake.map_or(end, |wake| wake.time.clamp(start, end)),
            Cause::Preempted | Cause::Queued => start,
        };
        let length = open.began.filter(|_| !is_cut).map(|began| end - began);
        Stretch::Waited(Wait {
            thread: self.thread,
            start,
            ready,
            end,
            cause: open.cause,
            detail: open.detail,
            wake,
            length_class: length.map(|length| (length.0 | 1).ilog2() as u8),
            is_cut_at_start: open.began.is_none_or(|began| began < start),
            is_cut_at_end: is_cut,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::Party;

    const IN: Step = Step::SwitchIn(Cpu(0));
    const SLEEP: Step = Step::SwitchOut { preempted: false, detail: None };
    const PREEMPT: Step = Step::SwitchOut { preempted: true, detail: None };
    const TICK: u64 = 60_000;

    /// One character is one tick. The steps are `i`n, `s`leep, `p`reempt, `w`ake, e`x`it, `|` for
    /// an edge, and `S` or `R` for a probe. The result has `#` for running, `-` for blocked, `.`
    /// for runnable and `?` for unknown.
    fn draw(steps: &str) -> String {
        let unseen = Phase::Unseen { probe: None, wake: None };
        let mut machine = Machine::new(ThreadIx::default(), Nanos::ZERO, unseen);
        let mut picture = String::new();
        for (tick, letter) in steps.bytes().enumerate() {
            let time = Nanos(tick as u64 * TICK);
            let state = State(letter);
            let detail = Detail {
                state,
                stack: None,
                period: 1,
                is_probed: true,
                object: None,
                preemptor: None,
            };
            let step = match letter {
                b'i' => IN,
                b's' => SLEEP,
                b'p' => PREEMPT,
                b'w' => Step::Woken(Wake { time, by: Party::Invisible, stack: None }),
                b'x' => Step::Exit,
                b'|' => Step::Edge,
                b'S' | b'R' => Step::Probed { since: time, detail },
                _ => continue,
            };
            let mut paint = |span: Span, with: &str| {
                picture += &with.repeat((span.length().0 / TICK) as usize);
            };
            match machine.step(time, step) {
                Some(Stretch::Ran(span, _)) => paint(span, "#"),
                Some(Stretch::Unknown(span, _)) => paint(span, "?"),
                Some(Stretch::Waited(wait)) => {
                    paint(wait.blocked(), "-");
                    paint(wait.runnable(), ".");
                }
                None => {}
            }
        }
        picture
    }

    #[test]
    fn each_timeline_is_drawn_as_expected() {
        #[rustfmt::skip]
        let cases = [
            ("  s   w  i  p  i x", "a wake-up splits blocked from runnable",
             "##----...###...##"),
            ("  s      i |", "without a wake-up, blocked lasts to the switch-in",
             "##-------##"),
            ("   i  s   |", "waits that cross both edges count",
             "---###----"),
            (" S     |", "a thread that sleeps throughout",
             "-------"),
            (" R     |", "a thread that never leaves its CPU",
             "#######"),
            ("       |", "a thread of which nothing is known",
             "???????"),
            (" R  i  |", "runnable when first seen",
             "....###"),
            ("i ws  i|", "a wake-up that outruns the switch-out",
             "###...#"),
            ("i ws  w i|", "an early wake-up yields to a later one",
             "###---..#"),
            ("i ws    |", "an early wake-up does not turn a hang into run-queue time",
             "###-----"),
            ("i s  |   i x", "a loss ends a wait, and no long one is invented",
             "##---????##"),
            ("i s  |  S   |", "a probe ends unknown time",
             "##---???----"),
            ("i s  s  i  i x", "a missing switch makes its stretch unknown",
             "##???---???##"),
        ];
        for (steps, rule, picture) in cases {
            assert_eq!(draw(steps), picture, "{rule}");
        }
    }
}
