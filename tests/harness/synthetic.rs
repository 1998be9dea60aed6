//! Traces from a simulated scheduler, which knows exactly where the time went.

use std::collections::BTreeMap;
use std::io::Write;

use offtrace_format::*;

pub const START: Nanos = Nanos(1_000_000_000);
pub const STACK_COUNT: u32 = 4;

/// On CPU, blocked and runnable.
pub type Truth = [u64; 3];

pub struct Simulation {
    pub events: Vec<Event>,
    pub end: Nanos,
    /// In the order in which the threads began.
    pub threads: Vec<(Tid, Truth)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Running = 0,
    Blocked = 1,
    Runnable = 2,
}

pub fn event(time: Nanos, tid: u32, kind: EventKind) -> Event {
    Event { time, cpu: Cpu(tid % 2), tid: Tid(tid), kind }
}

pub fn fork(time: Nanos, tid: u32, comm: &str) -> Event {
    let fork = Fork { pid: Pid(tid), parent_pid: Pid(1), parent_tid: Tid(1), comm: comm.into() };
    event(time, tid, EventKind::Fork(fork.into()))
}

pub fn sample(state: State, stack: u32, period: u32) -> Sample {
    let (origin, stack) = (Origin::TRACEPOINT, Some(StackId(stack)));
    Sample { origin, period, state, raw_state: 0, priority: 120, next: None, stack, object: None }
}

/// Six tids that are forked, sleep, wake each other, are preempted, exit and come again.
pub fn simulate(random: &mut fastrand::Rng, steps: usize) -> Simulation {
    let mut run = Simulation { events: Vec::new(), end: START, threads: Vec::new() };
    let mut live = BTreeMap::<u32, (usize, Doing)>::new();
    for _ in 0..steps {
        // Long enough that no wake-up can be mistaken for an early one.
        let pause = 200_000 + (1 << random.u32(0..24));
        run.end += Nanos(pause);
        live.values().for_each(|&(thread, doing)| run.threads[thread].1[doing as usize] += pause);

        let (time, tid) = (run.end, random.u32(10..16));
        let Some(&(thread, doing)) = live.get(&tid) else {
            live.insert(tid, (run.threads.len(), Doing::Runnable));
            run.events.push(fork(time, tid, &format!("thread-{}", run.threads.len())));
            run.threads.push((Tid(tid), Truth::default()));
            continue;
        };
        let (kind, next) = match doing {
            Doing::Runnable => (EventKind::SwitchIn, Doing::Running),
            Doing::Blocked => {
                let waker = live.iter().find(|(_, of)| of.1 == Doing::Running);
                let waker = waker.map_or(Waker::HardInterrupt, |(&tid, _)| Waker::Thread(Tid(tid)));
                (EventKind::Wakeup(Wakeup { waker, stack: None }), Doing::Runnable)
            }
            Doing::Running if random.u8(..20) == 0 => {
                live.remove(&tid);
                run.events.push(event(time, tid, EventKind::Exit));
                continue;
            }
            Doing::Running => {
                let preempted = random.u8(..4) == 0;
                let state = if preempted { State::RUNNABLE } else { State::SLEEPING };
                let sample = random
                    .bool()
                    .then(|| sample(state, random.u32(..STACK_COUNT), random.u32(1..4)));
                let next = if preempted { Doing::Runnable } else { Doing::Blocked };
                (EventKind::SwitchOut(SwitchOut { preempted, sample }), next)
            }
        };
        live.insert(tid, (thread, next));
        run.events.push(event(time, tid, kind));
    }
    run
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
    let mut writer = Writer::new(Vec::new(), &header("simulated")).unwrap();
    define_stacks(&mut writer, STACK_COUNT, 3);
    for some in events.chunks(100) {
        some.iter().for_each(|event| writer.event(event).unwrap());
        writer.flush(Nanos::ZERO).unwrap();
    }
    writer.close(end).unwrap();
    std::mem::take(writer.sink())
}
