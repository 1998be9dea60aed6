//! Large traces, in the shapes that are hard for an analyzer.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use offtrace_format::*;

use crate::segments::SegmentWriter;
use crate::synthetic::{START, define_stacks, event, fork, header, sample};

const STACKS: u32 = 1000;
/// The recorder's limits on a segment.
const SEGMENT_EVENTS: u64 = 4 << 20;
const SEGMENT_TIME: Nanos = Nanos::from_millis(30_000);
const SPARSE_PERIOD: u32 = 61;
const PACE_NS: u64 = 2250;

/// The kinds of trace. In those with many threads, the threads grow with the switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// A busy server, in which 64 threads hand work round on two CPUs. Every switch has its sample
    /// and its wake-up.
    Full,
    /// The same under the rate limit: few samples, and no wake-ups.
    Storm,
    /// The same as `Full`, spread over an hour.
    Hour,
    /// Threads of different names wait all along for one that plays ping-pong with another.
    Crowd,
    /// Threads queue for one lock, and each wakes the next.
    Convoy,
    /// Short processes, one after the other.
    Churn,
}

struct Generator<D> {
    writer: SegmentWriter<File, D>,
    random: fastrand::Rng,
    now: Nanos,
    /// The mean time between two events.
    pace_ns: u64,
    segment_start: Nanos,
    segment_events: u64,
    /// The sockets that the segment has described.
    described: HashSet<u64>,
}

/// Requests that pass through a chain of servers. At the last, one in 50 takes 200 ms.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub requests: u32,
    /// To the first server, from clients that are not recorded.
    pub connections: u32,
    pub servers: u32,
}

fn generator(path: &Path, pace_ns: u64) -> Generator<impl Fn(&mut Writer<File>)> {
    let header = Header { options: vec![("wakeups".into(), "yes".into())], ..header("generated") };
    let define = |writer: &mut Writer<File>| define_stacks(writer, STACKS, 25);
    Generator {
        writer: SegmentWriter::new(File::create(path).unwrap(), header, define),
        random: fastrand::Rng::with_seed(1),
        now: START,
        pace_ns,
        segment_start: START,
        segment_events: 0,
        described: HashSet::new(),
    }
}

pub fn generate_requests(path: &Path, traffic: Traffic) {
    let mut generator = generator(path, PACE_NS);
    generator.serve(traffic);
    generator.writer.close(generator.now);
}

pub fn generate(path: &Path, switches: u64, detail: Detail) {
    let pace_ns = if detail == Detail::Hour { 3_600_000_000_000 / (3 * switches) } else { PACE_NS };
    let mut generator = generator(path, pace_ns);
    match detail {
        Detail::Full | Detail::Storm | Detail::Hour => {
            generator.server(switches, detail != Detail::Storm)
        }
        Detail::Crowd => generator.crowd(switches),
        Detail::Convoy => generator.convoy(switches),
        Detail::Churn => generator.churn(switches),
    }
    generator.writer.close(generator.now);
}

/// One for so many switches, in the shapes with many.
pub fn thread_count(switches: u64) -> u32 {
    (switches / 2000).max(2) as u32
}

impl<D: Fn(&mut Writer<File>)> Generator<D> {
    fn server(&mut self, switches: u64, is_full: bool) {
        const THREADS: u32 = 64;
        for thread in 0..THREADS {
            let (comm, last) = (Text::new(format!("pool-{}", thread % 4)), LastSeen::Nothing);
            let present = Present {
                pid: Pid(100),
                parent: None,
                first_seen: START,
                comm,
                last,
                wakeup: None,
                probe: None,
            };
            self.writer.event(&event(START, 100 + thread, EventKind::Present(present.into())));
        }
        let mut running = [0, 1];
        for switch in 0..switches {
            // Even threads have CPU 0, and odd ones CPU 1.
            let cpu = self.random.usize(..2);
            let (leaving, next) =
                (running[cpu], (running[cpu] + 2 * self.random.u32(1..THREADS / 2)) % THREADS);
            let stack = (leaving * 15 + self.random.u32(..16)) % STACKS;
            if is_full {
                self.hand_over(100 + leaving, stack, 100 + next);
            } else {
                let is_sampled = switch % u64::from(SPARSE_PERIOD) == 0;
                let sample = is_sampled.then(|| sample(State::SLEEPING, stack, SPARSE_PERIOD));
                self.put(
                    100 + leaving,
                    EventKind::SwitchOut(SwitchOut { preempted: false, sample, site: None }),
                );
                self.put(100 + next, EventKind::SwitchIn);
            }
            running[cpu] = next;
        }
    }

    /// The waiters sleep in stack 0, `main` in 1 and `echo` in 2.
    fn crowd(&mut self, switches: u64) {
        let waiters = 200..200 + thread_count(switches);
        self.start(100, "main");
        self.start(101, "echo");
        self.sleep(101, 2);
        for tid in waiters.clone() {
            self.start(tid, &format!("waiter-{}", tid % 50));
            self.sleep(tid, 0);
        }
        for _ in 0..switches / 2 {
            self.hand_over(100, 1, 101);
            self.hand_over(101, 2, 100);
        }
        for tid in waiters {
            self.wake(tid, 100);
            self.put(tid, EventKind::SwitchIn);
            self.put(tid, EventKind::Exit);
        }
    }

    fn convoy(&mut self, switches: u64) {
        let count = thread_count(switches);
        for thread in (0..count).rev() {
            self.start(100 + thread, "clerk");
            if thread > 0 {
                self.sleep(100 + thread, 0);
            }
        }
        for turn in (0..count).cycle().take(switches as usize) {
            self.hand_over(100 + turn, 0, 100 + (turn + 1) % count);
        }
    }

    fn churn(&mut self, switches: u64) {
        self.start(100, "make");
        for job in 0..switches as u32 / 100 {
            let tid = 200 + job % 30_000;
            self.start(tid, "cc");
            self.sleep(100, 0);
            for _ in 0..99 {
                let stack = self.random.u32(1..10);
                self.sleep(tid, stack);
                self.put(
                    tid,
                    EventKind::Wakeup(Wakeup { waker: Waker::HardInterrupt, stack: None }),
                );
                self.put(tid, EventKind::SwitchIn);
            }
            self.wake(100, tid);
            self.put(tid, EventKind::Exit);
            self.put(100, EventKind::SwitchIn);
        }
    }

    /// The servers wait for requests in stack 0 and for answers in 1. The last is slow in 2.
    fn serve(&mut self, Traffic { requests, connections, servers }: Traffic) {
        let tids = 100..100 + servers;
        let last = tids.end - 1;
        for tid in tids.clone() {
            self.start(tid, &format!("server-{tid}"));
            self.sleep(tid, 0);
        }
        for request in 0..requests {
            let client = tids.end + request % connections;
            let caller = |tid| if tid == tids.start { client } else { tid - 1 };
            for tid in tids.clone() {
                let waker = Waker::Thread(Tid(tid - 1));
                let waker = if tid == tids.start { Waker::SoftInterrupt } else { waker };
                self.receive(tid, (caller(tid), tid), waker);
                if tid < last {
                    self.socket_call(tid, (tid, tid + 1), SocketAction::Sent(100));
                    self.sleep(tid, 1);
                }
            }
            if request % 50 == 0 {
                self.sleep(last, 2);
                self.now += Nanos::from_millis(200);
                self.put(last, EventKind::Wakeup(Wakeup { waker: Waker::Timer, stack: None }));
                self.put(last, EventKind::SwitchIn);
            }
            for tid in tids.clone().rev() {
                if tid < last {
                    self.receive(tid, (tid, tid + 1), Waker::Thread(Tid(tid + 1)));
                }
                self.socket_call(tid, (caller(tid), tid), SocketAction::Sent(100));
                self.sleep(tid, 0);
            }
        }
    }

    fn receive(&mut self, tid: u32, ends: (u32, u32), waker: Waker) {
        self.socket_call(tid, ends, SocketAction::Arrived(Nanos::ZERO));
        self.put(tid, EventKind::Wakeup(Wakeup { waker, stack: None }));
        self.put(tid, EventKind::SwitchIn);
        self.socket_call(tid, ends, SocketAction::Received(100));
    }

    /// On `tid`'s end of the connection from one process to another.
    fn socket_call(&mut self, tid: u32, (client, server): (u32, u32), action: SocketAction) {
        let is_server = tid == server;
        let inode = 2 * u64::from(client) + u64::from(is_server);
        self.cut_if_due();
        if self.described.insert(inode) {
            let address = |pid: u32| std::net::Ipv4Addr::from_bits(10 << 24 | pid);
            let mut ends =
                [format!("{}:40000", address(client)), format!("{}:80", address(server))];
            ends.rotate_left(is_server.into());
            let [local, remote] = ends.map(Text::new);
            let peer = (!is_server).then(|| (Pid(server), Text::new(format!("server-{server}"))));
            let socket = Socket { inode, protocol: "tcp".into(), local, remote, is_server, peer };
            self.writer.event(&event(self.now, tid, EventKind::Socket(socket.into())));
        }
        self.put(tid, EventKind::SocketCall(SocketCall { inode, action }));
    }

    fn start(&mut self, tid: u32, comm: &str) {
        self.put(tid, fork(START, tid, comm).kind);
        self.put(tid, EventKind::SwitchIn);
    }

    fn hand_over(&mut self, from: u32, stack: u32, to: u32) {
        self.wake(to, from);
        self.sleep(from, stack);
        self.put(to, EventKind::SwitchIn);
    }

    fn wake(&mut self, tid: u32, waker: u32) {
        self.put(tid, EventKind::Wakeup(Wakeup { waker: Waker::Thread(Tid(waker)), stack: None }));
    }

    fn sleep(&mut self, tid: u32, stack: u32) {
        let sample = Some(sample(State::SLEEPING, stack, 1));
        self.put(tid, EventKind::SwitchOut(SwitchOut { preempted: false, sample, site: None }));
    }

    fn cut_if_due(&mut self) {
        if self.segment_events >= SEGMENT_EVENTS || self.now >= self.segment_start + SEGMENT_TIME {
            self.writer.cut(self.now);
            (self.segment_start, self.segment_events) = (self.now, 0);
            self.described.clear();
        }
    }

    fn put(&mut self, tid: u32, kind: EventKind) {
        self.cut_if_due();
        self.now += Nanos(self.random.u64(self.pace_ns * 2 / 9..self.pace_ns * 16 / 9));
        self.segment_events += 1;
        self.writer.event(&event(self.now, tid, kind));
    }
}

/// So many waits, each under its own random stack of `depth` frames.
pub fn deep_stacks(count: u32, depth: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut writer = Writer::new(Vec::new(), &header("generated")).unwrap();
    let steps: Vec<FrameId> = (0..8)
        .map(|step| writer.frame(&Frame::Name(Text::new(format!("Step<{step}>::run")))).unwrap())
        .collect();
    writer.event(&fork(START, 100, "deep")).unwrap();
    for wait in 0..count {
        let user = (0..depth).map(|_| steps[random.usize(..8)]).collect();
        let stack = writer.stack(&Stack { user, ..Stack::default() }).unwrap();
        let sample = Some(sample(State::SLEEPING, stack.0, 1));
        for kind in [
            EventKind::SwitchIn,
            EventKind::SwitchOut(SwitchOut { preempted: false, sample, site: None }),
        ] {
            writer.event(&event(START + Nanos::from_millis(wait.into()), 100, kind)).unwrap();
        }
    }
    writer.close(START + Nanos::from_millis(count.into())).unwrap();
    std::mem::take(writer.sink())
}
