//! One thread's timeline, as a pure state machine.
//!
//! Every step closes at most one slice, and the next begins where it ended. So the slices add
//! up to the thread's observed time, whatever the steps are.

use offtrace_format::{Cpu, Nanos, State};

use super::slice::{
    Actor, Cause, CpuNumber, Evidence, IdMap, Missing, Object, Run, Site, Slice, Unknown, Wait,
};
use crate::base::ids::{StackIx, ThreadIx};
use crate::base::interval::Interval;

/// A waker can be this far ahead of the switch-out of the thread that it wakes.
const EARLY_WAKE: Nanos = Nanos(100_000);
/// From this length on, a wait whose callers were not checked counts as inferred.
const LONG_WAIT: Nanos = Nanos::from_millis(10);

/// Something that happened to the thread.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    SwitchIn(Cpu),
    SwitchOut {
        cpu: Cpu,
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
    /// It had this stack when it got its CPU back.
    Resumed(Option<StackIx>),
    /// A CPU quota has held it back since this time.
    Throttled(Nanos),
    Exit,
    /// Nothing is known from here on: records were lost, or the recording ends.
    Edge,
}

impl Step {
    /// After it, a machine is in the same state whatever came before.
    pub fn forgets_the_past(&self) -> bool {
        matches!(self, Self::SwitchIn(_) | Self::Exit | Self::Edge)
    }

    pub fn translate(&mut self, ids: &IdMap) {
        match self {
            Self::SwitchOut { detail: Some(detail), .. } | Self::Probed { detail, .. } => {
                detail.translate(ids);
            }
            Self::Woken(wake) => wake.translate(ids),
            Self::Resumed(stack) => *stack = ids.stack(*stack),
            _ => {}
        }
    }
}

/// What a sample or `/proc` told about a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detail {
    pub state: State,
    pub stack: Option<StackIx>,
    /// One switch in so many was sampled.
    pub period: u8,
    pub site: Option<Site>,
    pub evidence: Evidence,
    /// Its stack replaces the one that the switch had.
    pub is_completed: bool,
    /// Its stack is its site's, and could be another caller's.
    pub is_unchecked: bool,
    pub object: Option<Object>,
    /// Who took the CPU from a preempted thread.
    pub preemptor: Option<Actor>,
}

impl Detail {
    /// What a switch told, with the stack from `/proc` if it had none or that has more.
    pub fn or_probed(self, probe: Self) -> Self {
        match self.stack {
            Some(_) if probe.is_completed => Self {
                stack: probe.stack,
                evidence: probe.evidence,
                period: 1,
                is_unchecked: false,
                ..self
            },
            Some(_) => self,
            None => Self { site: self.site, object: self.object.or(probe.object), ..probe },
        }
    }

    /// Only long waits get a stack this way, so they say nothing about the others at their site.
    fn resumed_with(self, stack: Option<StackIx>) -> Self {
        let evidence = if stack == self.stack { self.evidence } else { Evidence::Probed };
        Self { stack, evidence, period: 1, is_unchecked: false, ..self }
    }

    fn translate(&mut self, ids: &IdMap) {
        self.stack = ids.stack(self.stack);
        self.site = self.site.and(Some(Site::UNKNOWN));
        self.preemptor = self.preemptor.map(|actor| ids.actor(actor));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake {
    pub time: Nanos,
    pub by: Actor,
    pub stack: Option<StackIx>,
}

impl Wake {
    fn translate(&mut self, ids: &IdMap) {
        (self.by, self.stack) = (ids.actor(self.by), ids.stack(self.stack));
    }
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

impl Phase {
    pub fn translate(&mut self, ids: &IdMap) {
        let (detail, wakes) = match self {
            Self::Unseen { probe, wake } => (probe.as_mut(), [wake.as_mut(), None]),
            Self::Running { wake, .. } => (None, [wake.as_mut(), None]),
            Self::Waiting(OpenWait { detail, wake, early_wake, .. }) => {
                (detail.as_mut(), [wake.as_mut(), early_wake.as_mut()])
            }
            Self::Unknown => return,
        };
        detail.into_iter().for_each(|detail| detail.translate(ids));
        wakes.into_iter().flatten().for_each(|wake| wake.translate(ids));
    }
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
    pub throttled: Nanos,
    pub freeze: Freeze,
}

/// The version 1 freezer turns a sleep from `S` into `D` without waking the thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Freeze {
    since: Option<Nanos>,
    past: Nanos,
}

impl Freeze {
    pub fn observe(&mut self, time: Nanos, switch: Option<Detail>, probed: State) {
        if switch.is_some_and(|of| of.state == State::SLEEPING) && probed == State::UNINTERRUPTIBLE
        {
            self.since.get_or_insert(time);
        } else {
            *self = Self { since: None, past: self.length_at(time) };
        }
    }

    #[inline(always)]
    fn length_at(&self, time: Nanos) -> Nanos {
        self.past + self.since.map_or(Nanos::ZERO, |since| time - since)
    }
}

impl OpenWait {
    pub fn new(began: Option<Nanos>, cause: Cause, detail: Option<Detail>) -> Self {
        let (throttled, freeze) = Default::default();
        Self { began, cause, detail, wake: None, early_wake: None, throttled, freeze }
    }

    #[inline(always)]
    pub fn after_switch(time: Nanos, preempted: bool, detail: Option<Detail>) -> Self {
        // Before Linux 4.17 there was no flag, and a recording by perf may lack it too.
        let is_runnable = preempted || detail.is_some_and(|detail| detail.state == State::RUNNABLE);
        Self::new(Some(time), if is_runnable { Cause::Preempted } else { Cause::Slept }, detail)
    }
}

#[derive(Clone, Debug)]
pub struct Machine {
    thread: ThreadIx,
    since: Nanos,
    phase: Phase,
}

impl Machine {
    pub fn new(thread: ThreadIx, since: Nanos, phase: Phase) -> Self {
        Self { thread, since, phase }
    }

    #[inline]
    pub fn thread(&self) -> ThreadIx {
        self.thread
    }

    pub fn translate(&mut self, ids: &IdMap) {
        self.thread = ids.thread(self.thread);
        self.phase.translate(ids);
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
    pub fn resume(&mut self, time: Nanos, phase: Phase) -> Slice {
        self.close(time, Step::Edge, phase)
    }

    #[inline(always)]
    pub fn step(&mut self, time: Nanos, step: Step) -> Option<Slice> {
        let next = match (step, &mut self.phase) {
            (Step::SwitchIn(cpu), _) => Phase::Running { cpu, wake: None },
            (Step::SwitchOut { preempted, detail, .. }, phase) => {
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
                    wait.freeze.observe(time, wait.detail, detail.state);
                    wait.detail =
                        Some(wait.detail.map_or(detail, |sampled| sampled.or_probed(detail)));
                }
                return None;
            }
            (Step::Probed { .. }, Phase::Running { .. }) => return None,

            (Step::Throttled(since), Phase::Waiting(wait)) => {
                wait.throttled += time - since;
                return None;
            }
            (Step::Resumed(stack), Phase::Waiting(wait)) => {
                wait.detail = wait.detail.map(|detail| detail.resumed_with(stack));
                return None;
            }
            (Step::Throttled(_) | Step::Resumed(_), _) => return None,
        };
        Some(self.close(time, step, next))
    }

    /// Names the slice that `step` ends.
    #[inline(always)]
    fn close(&mut self, end: Nanos, step: Step, next: Phase) -> Slice {
        let (thread, time) =
            (self.thread, Interval { start: self.since, end: end.max(self.since) });
        self.since = time.end;
        let unknown = |missing| Slice::Unknown(Unknown { thread, time }, missing);
        let ran = |cpu| Slice::Run(Run { thread, time, cpu });
        let (is_switch_in, is_edge) =
            (matches!(step, Step::SwitchIn(_)), matches!(step, Step::Edge));
        match std::mem::replace(&mut self.phase, next) {
            Phase::Unknown => unknown(None),
            Phase::Running { .. } if is_switch_in => unknown(Some(Missing::SwitchOut)),
            Phase::Running { cpu, .. } => ran(Some(cpu)),
            Phase::Waiting(wait) if is_switch_in || is_edge => self.waited(time, wait, step),
            Phase::Waiting(_) => unknown(Some(Missing::SwitchIn)),
            // Only a running thread can switch out, exec or exit.
            Phase::Unseen { probe, .. } if !is_switch_in && !is_edge => match probe {
                Some(probe) if probe.state != State::RUNNABLE => unknown(Some(Missing::SwitchIn)),
                _ => ran(if let Step::SwitchOut { cpu, .. } = step { Some(cpu) } else { None }),
            },
            Phase::Unseen { probe, wake } => {
                let asleep = probe.filter(|probe| probe.state != State::RUNNABLE);
                let cause = match (asleep, probe, wake) {
                    (None, None, _) if is_edge => return unknown(None),
                    // Runnable and never switched: on a CPU, or starved of one from end to end.
                    (None, Some(_), _) if is_edge => return ran(None),
                    (None, Some(_), None) => Cause::Queued,
                    _ => Cause::Slept,
                };
                self.waited(time, OpenWait { wake, ..OpenWait::new(None, cause, asleep) }, step)
            }
        }
    }

    #[inline(always)]
    fn waited(&self, Interval { start, end }: Interval, open: OpenWait, step: Step) -> Slice {
        let is_cut = matches!(step, Step::Edge);
        // Only a switch-in without a later wake-up proves that the early one was for this wait.
        let wake = open.wake.or(open.early_wake.filter(|_| !is_cut));
        let wake = wake.filter(|_| open.cause == Cause::Slept);
        let ready = match open.cause {
            Cause::Slept => wake.map_or(end, |wake| wake.time.clamp(start, end)),
            Cause::Preempted | Cause::Queued => start,
        };
        let frozen = open.freeze.length_at(ready);
        let (state, actor) = match (open.cause, open.detail) {
            (Cause::Slept, _) if frozen + frozen > ready - start => {
                (State(b'T'), wake.map(|wake| wake.by))
            }
            (Cause::Slept, detail) => {
                (detail.map_or(State::UNKNOWN, |detail| detail.state), wake.map(|wake| wake.by))
            }
            (_, detail) => (State::RUNNABLE, detail.and_then(|detail| detail.preemptor)),
        };
        Slice::Wait(Wait {
            start,
            ready,
            end,
            thread: self.thread,
            cause: open.cause,
            state,
            stack: open.detail.and_then(|detail| detail.stack),
            object: open.detail.and_then(|detail| detail.object),
            evidence: match open.detail {
                Some(of) if of.is_unchecked && end - open.began.unwrap_or(start) >= LONG_WAIT => {
                    Evidence::Estimated
                }
                detail => detail.map_or(Evidence::None, |detail| detail.evidence),
            },
            period: open.detail.map_or(1, |detail| detail.period),
            site: open.detail.and_then(|detail| detail.site),
            actor,
            waker_stack: wake.and_then(|wake| wake.stack),
            cpu: if let Step::SwitchIn(cpu) = step { CpuNumber::new(cpu) } else { None },
            is_throttled: open.throttled + open.throttled > end - ready,
            is_cut_at_start: open.began.is_none_or(|began| began < start),
            is_cut_at_end: is_cut,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::ids::Position;

    const IN: Step = Step::SwitchIn(Cpu(0));
    const SLEEP: Step = Step::SwitchOut { cpu: Cpu(0), preempted: false, detail: None };
    const PREEMPT: Step = Step::SwitchOut { cpu: Cpu(0), preempted: true, detail: None };
    const TICK: u64 = 60_000;

    /// One character is one tick. The steps are `i`n, `s`leep, `p`reempt, `w`ake, e`x`it, `|` for
    /// an edge, and `S` or `R` for a probe. The result has `#` for running, `-` for blocked, `.`
    /// for runnable and `?` for unknown.
    fn draw(steps: &str) -> String {
        let unseen = Phase::Unseen { probe: None, wake: None };
        let mut machine = Machine::new(ThreadIx::new(0), Nanos::ZERO, unseen);
        let mut picture = String::new();
        for (tick, letter) in steps.bytes().enumerate() {
            let time = Nanos(tick as u64 * TICK);
            let state = State(letter);
            let detail = Detail {
                state,
                stack: None,
                period: 1,
                site: None,
                evidence: Evidence::Probed,
                is_completed: false,
                is_unchecked: false,
                object: None,
                preemptor: None,
            };
            let step = match letter {
                b'i' => IN,
                b's' => SLEEP,
                b'p' => PREEMPT,
                b'w' => Step::Woken(Wake { time, by: Actor::Invisible, stack: None }),
                b'x' => Step::Exit,
                b'|' => Step::Edge,
                b'S' | b'R' => Step::Probed { since: time, detail },
                _ => continue,
            };
            let mut paint = |time: Interval, with: &str| {
                picture += &with.repeat((time.length().0 / TICK) as usize);
            };
            match machine.step(time, step) {
                Some(Slice::Run(run)) => paint(run.time, "#"),
                Some(Slice::Unknown(unknown, _)) => paint(unknown.time, "?"),
                Some(Slice::Wait(wait)) => {
                    paint(wait.blocked(), "-");
                    paint(wait.runnable(), ".");
                }
                None => {}
            }
        }
        picture
    }

    #[test]
    fn a_long_wait_with_a_borrowed_stack_is_inferred_until_its_own_is_seen() {
        let [lent, own] = [1, 2].map(|number| Some(StackIx::new(number)));
        let outcome = |millis, resumed: Option<Option<StackIx>>| {
            let detail = Detail {
                state: State::SLEEPING,
                stack: lent,
                period: 1,
                site: None,
                evidence: Evidence::Sampled,
                is_completed: false,
                is_unchecked: true,
                object: None,
                preemptor: None,
            };
            let waiting = Phase::Waiting(OpenWait::after_switch(Nanos::ZERO, false, Some(detail)));
            let (mut machine, end) =
                (Machine::new(ThreadIx::new(0), Nanos::ZERO, waiting), Nanos::from_millis(millis));
            resumed.and_then(|stack| machine.step(end, Step::Resumed(stack)));
            let Some(Slice::Wait(wait)) = machine.step(end, IN) else { panic!("it has waited") };
            (wait.stack, wait.evidence)
        };
        assert_eq!(outcome(9, None), (lent, Evidence::Sampled));
        assert_eq!(outcome(10, None), (lent, Evidence::Estimated));
        assert_eq!(outcome(10, Some(lent)), (lent, Evidence::Sampled));
        assert_eq!(outcome(10, Some(own)), (own, Evidence::Probed));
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
            ("i s  s  i  i x", "a missing switch makes its slice unknown",
             "##???---???##"),
        ];
        for (steps, rule, picture) in cases {
            assert_eq!(draw(steps), picture, "{rule}");
        }
    }
}
