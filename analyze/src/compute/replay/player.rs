//! Plays the scripts on simulated CPUs, which the threads that want one share evenly.
//!
//! A thread's position is a recorded time, and `now` is the simulated one. Runs end by `service`,
//! the CPU time that each running thread has had, which falls behind `now` while CPUs are short.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use offtrace_format::Nanos;

use super::doubt::{Doubt, Doubts};
use super::script::{Ending, Gate, Pause, Script, Scripts, Stop};
use crate::base::ids::{List, ThreadIx};
use crate::base::interval::Interval;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// What is left of a wait that is shortened, from 0 to 1.
    pub remainder: f64,
    pub cpus: u64,
    /// Those that are taken to be true.
    pub doubts: Doubts,
}

impl Rules {
    /// Of the blocked and the runnable part, where no thread and no clock decides.
    #[inline]
    pub fn lengths(&self, pause: &Pause) -> [Nanos; 2] {
        let left = |time: Nanos, is_shortened| {
            if is_shortened { Nanos((time.0 as f64 * self.remainder) as u64) } else { time }
        };
        let crowded = (pause.runnable().0 / u64::from(u8::MAX)) * u64::from(pause.crowding);
        let delay = pause.runnable() - Nanos(crowded);
        [left(pause.blocked(), pause.is_shortened[0]), left(delay, pause.is_shortened[1])]
    }
}

/// What decided when a thread got past a pause or a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Its own length.
    Length,
    Gate,
    Clock,
    /// What it waited for had come already.
    Nothing,
    /// It is a retry that was not needed, or lies between those. So does the run that follows.
    Skipped,
}

#[derive(Default)]
pub struct Log {
    pub pauses: Vec<Cause>,
    pub stops: Vec<Cause>,
}

pub struct Outcome {
    pub stopwatches: Vec<Nanos>,
    pub logs: List<ThreadIx, Log>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Doing {
    #[default]
    Unborn,
    /// Since this much service, towards this position.
    Running(Nanos, Nanos),
    Paused,
    Held,
    Done,
}

/// It is void if its thread has moved on since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    thread: ThreadIx,
    turn: u32,
}

/// Each ticket is due at a time, a service or a position. The flag says that a gate opens then.
type Queue = BinaryHeap<Reverse<(Nanos, Ticket, bool)>>;

#[derive(Default)]
struct Actor {
    doing: Doing,
    position: Nanos,
    /// The gates up to here are open.
    reached: Nanos,
    turn: u32,
    /// By how much the time of its run is multiplied.
    time_factor: f64,
    /// Those that wait for it to get further.
    watchers: Queue,
    log: Log,
}

struct Player<'a> {
    scripts: &'a Scripts,
    rules: Rules,
    actors: List<ThreadIx, Actor>,
    now: Nanos,
    service: Nanos,
    running: u64,
    timers: Queue,
    runs: Queue,
    opened: Vec<Ticket>,
    stopwatches: Vec<Nanos>,
}

/// `None` if threads are left that wait for each other, which only records that contradict each
/// other can cause.
pub fn play(scripts: &Scripts, rules: Rules) -> Option<Outcome> {
    let actor = |script: &Script| Actor { position: script.life.start, ..Actor::default() };
    let (now, service, running, timers, runs, opened) = Default::default();
    let (actors, stopwatches) = (
        scripts.threads.values().map(actor).collect(),
        vec![Nanos::ZERO; scripts.stopwatches as usize],
    );
    let mut player =
        Player { scripts, rules, actors, now, service, running, timers, runs, opened, stopwatches };
    for (thread, script) in scripts.threads.iter() {
        match script.creator {
            Some(creator) => {
                _ = player.watch(thread, Gate { thread: creator, at: script.life.start })
            }
            None => player.set_timer(thread, script.life.start),
        }
    }
    while let Some((ticket, is_gate)) = player.next_due() {
        if ticket.turn == player.actors[ticket.thread].turn {
            player.resume(ticket.thread, is_gate);
        }
    }
    let is_over = player.actors.values().all(|actor| actor.doing == Doing::Done);
    let logs = player.actors.values_mut().map(|actor| std::mem::take(&mut actor.log)).collect();
    is_over.then_some(Outcome { stopwatches: player.stopwatches, logs })
}

#[inline]
fn scaled(time: Nanos, factor: f64) -> Nanos {
    if factor < 1.0 { Nanos((time.0 as f64 * factor) as u64) } else { time }
}

impl Player<'_> {
    /// Moves the time on to it.
    #[inline]
    fn next_due(&mut self) -> Option<(Ticket, bool)> {
        if let Some(ticket) = self.opened.pop() {
            return Some((ticket, true));
        }
        let (running, cpus) = (self.running, self.rules.cpus);
        let scale = |time: Nanos, over: u64, under: u64| match running > cpus {
            true => Nanos((time.0 as f64 * over as f64 / under as f64) as u64),
            false => time,
        };
        let run_due =
            |of: &Reverse<(Nanos, _, _)>| self.now + scale(of.0.0 - self.service, running, cpus);
        let (run, timer) = (self.runs.peek().map(run_due), self.timers.peek().map(|of| of.0.0));
        match run.filter(|&run| timer.is_none_or(|timer| run <= timer)) {
            Some(time) => {
                let Reverse((service, ticket, is_gate)) = self.runs.pop()?;
                (self.now, self.service) = (time, self.service.max(service));
                Some((ticket, is_gate))
            }
            None => {
                let Reverse((time, ticket, _)) = self.timers.pop()?;
                self.service += scale(time - self.now, cpus, running);
                self.now = self.now.max(time);
                Some((ticket, false))
            }
        }
    }

    #[inline]
    fn resume(&mut self, thread: ThreadIx, is_gate: bool) {
        let (actor, script) = (&mut self.actors[thread], &self.scripts.threads[thread]);
        actor.turn = actor.turn.wrapping_add(1);
        match actor.doing {
            Doing::Running(_, target) => {
                (actor.position, self.running) = (target, self.running - 1)
            }
            Doing::Paused if is_gate => {
                let last = actor.log.pauses.len() - 1;
                actor.log.pauses[last] = Cause::Gate;
                let pause = &script.pauses[last];
                if !matches!(pause.ending, Ending::Retry(_)) {
                    return self.set_timer(thread, self.now + self.rules.lengths(pause)[1]);
                }
                self.skip_retries(thread, pause);
            }
            _ => {}
        }
        self.advance(thread);
    }

    /// Takes a thread as far as it gets without time passing.
    fn advance(&mut self, thread: ThreadIx) {
        let script = &self.scripts.threads[thread];
        loop {
            let Actor { position, ref log, .. } = self.actors[thread];
            let (stop, pause) =
                (script.stops.get(log.stops.len()), script.pauses.get(log.pauses.len()));
            if let Some(&(at, stop)) = stop.filter(|(at, _)| *at <= position) {
                self.reach(thread, at - Nanos(1));
                if self.stop(thread, at, stop) {
                    return;
                }
                continue;
            }
            self.reach(thread, position);
            if let Some(pause) = pause.filter(|pause| pause.start <= position) {
                if self.pause(thread, pause) {
                    return;
                }
                continue;
            }
            let next = [stop.map(|stop| stop.0), pause.map(|pause| pause.start)];
            let end = Some(script.life.end).filter(|&end| end > position);
            return match next.into_iter().flatten().min().or(end) {
                Some(target) => self.run(thread, Interval { start: position, end: target }),
                None => {
                    self.actors[thread].doing = Doing::Done;
                    self.reach(thread, Nanos::MAX);
                }
            };
        }
    }

    #[inline]
    fn run(&mut self, thread: ThreadIx, time: Interval) {
        let (ticket, actor) = (self.ticket(thread), &mut self.actors[thread]);
        (actor.doing, self.running) = (Doing::Running(self.service, time.end), self.running + 1);
        let factor = self.scripts.threads[thread].time_factor(time.start, self.rules.doubts);
        actor.time_factor = factor;
        self.runs.push(Reverse((self.service + scaled(time.length(), factor), ticket, false)));
        while let Some(&Reverse((at, watcher, _))) =
            actor.watchers.peek().filter(|of| of.0.0 < time.end)
        {
            self.runs.push(Reverse((
                self.service + scaled(at - time.start, factor),
                watcher,
                true,
            )));
            actor.watchers.pop();
        }
    }

    /// Returns whether it has to wait.
    #[inline]
    fn stop(&mut self, thread: ThreadIx, at: Nanos, stop: Stop) -> bool {
        let is_held = match stop {
            Stop::Stopwatch(number) => {
                // It can lie in the runnable part of a pause.
                self.stopwatches[number as usize] =
                    self.now - (self.actors[thread].position - at).min(self.last_delay(thread));
                false
            }
            Stop::Hold { need, .. } if !need.applies(self.rules.doubts) => false,
            Stop::Hold { thread: other, until, .. } => {
                self.watch(thread, Gate { thread: other, at: until })
            }
        };
        let actor = &mut self.actors[thread];
        actor.log.stops.push(if is_held { Cause::Gate } else { Cause::Nothing });
        actor.doing = Doing::Held;
        is_held
    }

    fn last_delay(&self, thread: ThreadIx) -> Nanos {
        let played = &self.scripts.threads[thread].pauses[..self.actors[thread].log.pauses.len()];
        played.last().map_or(Nanos::ZERO, |pause| self.rules.lengths(pause)[1])
    }

    /// Returns whether it has to wait.
    #[inline]
    fn pause(&mut self, thread: ThreadIx, pause: &Pause) -> bool {
        let ([blocked, runnable], now) = (self.rules.lengths(pause), self.now);
        let is_shortened = pause.is_shortened[0] && self.rules.remainder < 1.0;
        let gate = self.scripts.threads[thread].gate(pause).filter(|_| !is_shortened);
        let doubts = self.rules.doubts;
        let is_ignored = pause.is_doubtful && doubts.has(Doubt::NeedlessOrder);
        let factor = self.scripts.threads[thread].time_factor(pause.start, doubts);
        let [blocked, runnable] = [blocked, runnable].map(|time| scaled(time, factor));
        // A loop that only polls ends with what it polls for, whatever its rhythm is.
        let is_in_step = self.scripts.threads[thread].step_remainder.is_some();
        let is_on_the_clock = pause.is_on_the_clock && factor > 0.0
            || pause.may_be_on_the_clock && doubts.has(Doubt::Pacing) && !is_in_step;
        self.actors[thread].doing = Doing::Paused;
        // Clocks of different CPUs can put a wake-up just inside its waker's next pause.
        self.reach(thread, pause.ready - Nanos(1));
        let is_shut = gate.is_some_and(|gate| !is_ignored && self.watch(thread, gate));
        let (cause, ready) = match pause.ending {
            Ending::Retry(_) if gate.is_some() && !is_shut => (Cause::Skipped, None),
            Ending::Thread(_) if is_shut => (Cause::Gate, None),
            Ending::Thread(_) if gate.is_some() => (Cause::Nothing, Some(now)),
            _ if is_on_the_clock && pause.ready > now => (Cause::Clock, Some(pause.ready)),
            _ if is_on_the_clock => (Cause::Nothing, Some(now)),
            _ => (Cause::Length, Some(now + blocked)),
        };
        let actor = &mut self.actors[thread];
        actor.log.pauses.push(cause);
        actor.position = actor.position.max(pause.end);
        match ready {
            Some(ready) => self.set_timer(thread, ready + runnable),
            None if cause == Cause::Skipped => self.skip_retries(thread, pause),
            None => {}
        }
        cause != Cause::Skipped
    }

    /// What a thread does between its retries is not done either, unless that may be a span.
    fn skip_retries(&mut self, thread: ThreadIx, retry: &Pause) {
        let (actor, script) = (&mut self.actors[thread], &self.scripts.threads[thread]);
        if let (Ending::Retry(last), false) = (retry.ending, script.has_spans) {
            actor.position = script.pauses[last as usize].start;
            actor.log.pauses.resize(last as usize, Cause::Skipped);
            let stops = script.stops.partition_point(|&(at, _)| at < actor.position);
            actor.log.stops.resize(stops.max(actor.log.stops.len()), Cause::Skipped);
        }
    }

    /// Returns whether the gate is still shut. Then the thread is told when it opens.
    #[inline]
    fn watch(&mut self, thread: ThreadIx, gate: Gate) -> bool {
        let (ticket, other) = (self.ticket(thread), &mut self.actors[gate.thread]);
        match other.doing {
            _ if gate.at <= other.reached => return false,
            Doing::Running(since, target) if gate.at < target => {
                let service = since + scaled(gate.at - other.position, other.time_factor);
                if service <= self.service {
                    return false;
                }
                self.runs.push(Reverse((service, ticket, true)));
            }
            _ => other.watchers.push(Reverse((gate.at, ticket, true))),
        }
        true
    }

    #[inline]
    fn reach(&mut self, thread: ThreadIx, position: Nanos) {
        let actor = &mut self.actors[thread];
        actor.reached = actor.reached.max(position);
        while let Some(&Reverse((_, watcher, _))) =
            actor.watchers.peek().filter(|of| of.0.0 <= position)
        {
            self.opened.push(watcher);
            actor.watchers.pop();
        }
    }

    #[inline]
    fn set_timer(&mut self, thread: ThreadIx, time: Nanos) {
        self.timers.push(Reverse((time, self.ticket(thread), false)));
    }

    #[inline]
    fn ticket(&self, thread: ThreadIx) -> Ticket {
        Ticket { thread, turn: self.actors[thread].turn }
    }
}
