//! Traces from a simulated scheduler, which knows exactly where the time went.

use std::collections::BTreeMap;
use std::io::Write;

use offtrace_format::*;

use crate::segments::SegmentWriter;

pub const START: Nanos = Nanos(1_000_000_000);
pub const STACK_COUNT: u32 = 4;

pub struct Simulation {
    pub events: Vec<Event>,
    pub end: Nanos,
    /// In the order in which the threads began.
    pub threads: Vec<SimulatedThread>,
}

pub struct SimulatedThread {
    pub tid: Tid,
    /// Its last one.
    pub name: String,
    /// They tile its life.
    pub spells: Vec<Spell>,
}

#[derive(Clone, Copy, Debug)]
pub struct Spell {
    pub start: Nanos,
    pub end: Nanos,
    pub doing: Doing,
    /// Where it blocked, whether or not that was sampled.
    pub stack: u32,
    /// Who ended it, if it is blocked: a thread by its position, or else an interrupt.
    pub waker: Option<Option<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doing {
    Running = 0,
    Blocked = 1,
    Runnable = 2,
}

impl SimulatedThread {
    /// On CPU, blocked and runnable, between two times.
    pub fn truth(&self, from: Nanos, until: Nanos) -> [u64; 3] {
        let mut times = [0; 3];
        for spell in &self.spells {
            times[spell.doing as usize] += (spell.end.min(until) - spell.start.max(from)).0;
        }
        times
    }
}

pub fn event(time: Nanos, tid: u32, kind: EventKind) -> Event {
    Event { time, cpu: Cpu(tid % 2), tid: Tid(tid), kind }
}

pub fn fork(time: Nanos, tid: u32, comm: &str) -> Event {
    let fork = Fork { pid: Pid(tid), parent_pid: Pid(1), parent_tid: Tid(1), comm: comm.into() };
    event(time, tid, EventKind::Fork(fork.into()))
}

/// Returns when the thread runs again, which is `latency` after its wake-up.
pub fn sleep(
    events: &mut Vec<Event>,
    (tid, stack): (u32, u32),
    (from, until, latency): (Nanos, Nanos, Nanos),
    waker: Waker,
) -> Nanos {
    let sample = Some(sample(State::SLEEPING, stack, 1));
    events.extend([
        event(from, tid, EventKind::SwitchOut(SwitchOut { preempted: false, sample, site: None })),
        event(until, tid, EventKind::Wakeup(Wakeup { waker, stack: None })),
        event(until + latency, tid, EventKind::SwitchIn),
    ]);
    until + latency
}

pub fn sample(state: State, stack: u32, period: u32) -> Sample {
    let (origin, stack) = (Origin::TRACEPOINT, Some(StackId(stack)));
    Sample { origin, period, state, raw_state: 0, priority: 120, next: None, stack, object: None }
}

/// Six tids that are forked, sleep, wake each other, are preempted, change their names, exit and
/// come again. Half of the switches are sampled, and each thread's last name is its own.
pub fn simulate(random: &mut fastrand::Rng, steps: usize) -> Simulation {
    simulate_with(random, steps, false)
}

pub fn simulate_with(random: &mut fastrand::Rng, steps: usize, samples_all: bool) -> Simulation {
    let mut run = Simulation { events: Vec::new(), end: START, threads: Vec::new() };
    let mut live = BTreeMap::<u32, usize>::new();
    for _ in 0..steps {
        // Long enough that no wake-up can be mistaken for an early one.
        run.end += Nanos(200_000 + (1 << random.u32(0..24)));
        live.values()
            .for_each(|&thread| run.threads[thread].spells.last_mut().unwrap().end = run.end);

        let (time, tid, stack) = (run.end, random.u32(10..16), random.u32(..STACK_COUNT));
        let spell = |doing| Spell { start: time, end: time, doing, stack, waker: None };
        let Some(&position) = live.get(&tid) else {
            let name = format!("thread-{}", run.threads.len());
            live.insert(tid, run.threads.len());
            run.events.push(fork(time, tid, &name));
            run.threads.push(SimulatedThread {
                tid: Tid(tid),
                name,
                spells: vec![spell(Doing::Runnable)],
            });
            continue;
        };
        let doing = |thread: usize| run.threads[thread].spells.last().unwrap().doing;
        let running =
            Vec::from_iter(live.iter().filter(|&(_, &thread)| doing(thread) == Doing::Running));
        let (waker, doing) = (random.choice(running), doing(position));
        let thread = &mut run.threads[position];
        let (kind, next) = match doing {
            Doing::Runnable => (EventKind::SwitchIn, Some(Doing::Running)),
            Doing::Blocked => {
                thread.spells.last_mut().unwrap().waker = Some(waker.map(|(_, &thread)| thread));
                let waker = waker.map_or(Waker::HardInterrupt, |(&tid, _)| Waker::Thread(Tid(tid)));
                (EventKind::Wakeup(Wakeup { waker, stack: None }), Some(Doing::Runnable))
            }
            Doing::Running if random.u8(..20) == 0 => {
                live.remove(&tid);
                (EventKind::Exit, None)
            }
            Doing::Running if random.u8(..20) == 0 => {
                thread.name.push('\'');
                (EventKind::Comm(Text::new(&thread.name)), None)
            }
            Doing::Running => {
                let preempted = random.u8(..4) == 0;
                let state = if preempted { State::RUNNABLE } else { State::SLEEPING };
                let sample =
                    (samples_all || random.bool()).then(|| sample(state, stack, random.u32(1..4)));
                let next = if preempted { Doing::Runnable } else { Doing::Blocked };
                (EventKind::SwitchOut(SwitchOut { preempted, sample, site: None }), Some(next))
            }
        };
        thread.spells.extend(next.map(spell));
        run.events.push(event(time, tid, kind));
    }
    run
}

impl Simulation {
    /// Drops the switches and wake-ups among so many events from `first` on, as a full ring does.
    /// Returns the times of the last good event before them, and of the first after.
    pub fn lose(&mut self, first: usize, count: usize) -> (Nanos, Nanos) {
        let (since, until) = (self.events[first - 1].time, self.events[first + count].time);
        let is_kept = |kind: &EventKind| {
            !matches!(kind, EventKind::SwitchIn | EventKind::SwitchOut(_) | EventKind::Wakeup(_))
        };
        self.events.retain(|of| of.time <= since || of.time >= until || is_kept(&of.kind));
        let loss = EventKind::Loss(Loss { ring: Ring::Timeline, until, count: count as u64 });
        let after = self.events.partition_point(|of| of.time <= since);
        self.events.splice(after..after, [0, 1].map(|cpu| event(since, cpu, loss.clone())));
        (since, until)
    }
}

pub fn header(host: &str) -> Header {
    let mut id = [0; 16];
    id.iter_mut().zip(host.bytes()).for_each(|(byte, letter)| *byte = letter);
    Header { recording: RecordingId(id), start: START, host: host.into(), ..Header::default() }
}

/// Defines stack N as `main;caller_N;...;wait_N`, with `depth` frames.
pub fn define_stacks(writer: &mut Writer<impl Write>, count: u32, depth: usize) {
    let main = writer.frame(&Frame::Name("main".into())).unwrap();
    for stack in 0..count {
        let [caller, wait] = ["caller", "wait"]
            .map(|name| writer.frame(&Frame::Name(Text::new(format!("{name}_{stack}")))).unwrap());
        let user = [vec![main], vec![caller; depth - 2], vec![wait]].concat();
        writer.stack(&Stack { user, ..Stack::default() }).unwrap();
    }
}

/// The events must be in time order.
pub fn to_trace(events: &[Event], end: Nanos) -> Vec<u8> {
    to_segments(events, end, usize::MAX)
}

/// The same, with a new segment after so many events.
pub fn to_segments(events: &[Event], end: Nanos, segment_events: usize) -> Vec<u8> {
    to_recording(header("simulated"), events, end, segment_events)
}

pub fn to_recording(
    header: Header,
    events: &[Event],
    end: Nanos,
    segment_events: usize,
) -> Vec<u8> {
    let define = |writer: &mut Writer<Vec<u8>>| define_stacks(writer, STACK_COUNT, 3);
    let mut writer = SegmentWriter::new(Vec::new(), header, define);
    for (position, event) in events.iter().enumerate() {
        if position > 0 && position % segment_events == 0 {
            writer.cut(Nanos(events[position - 1].time.0.midpoint(event.time.0)));
        } else if position > 0 && position % 100 == 0 {
            writer.flush();
        }
        writer.event(event);
    }
    std::mem::take(writer.close(end))
}
