//! Each test is one thread's timeline, and the stalls that it fires.

use offtrace_format::{
    Cpu, Event, EventKind, Fork, Frame, Loss, Mark, MarksLost, Nanos, Origin, Pid, Ring, Sample,
    Socket, SocketAction, SocketCall, Stack, State, SwitchOut, Tid, Waker, Wakeup,
};

use super::Watcher;
use crate::stacks::intern::Definitions;
use crate::{Options, Target};

const QUEUE: &str = "work pthread_cond_wait | do_futex";
const ANSWER: &str = "work handle pthread_cond_wait | do_futex";
const ACCEPT: &str = "work accept | inet_csk_accept";
const LOCK: &str = "work handle pthread_mutex_lock | do_futex";
const TICK: &str = "work nanosleep | do_nanosleep";
const NAP: &str = "work handle nanosleep | do_nanosleep";
const PEER: Waker = Waker::Thread(Tid(2));

struct Timeline {
    watcher: Watcher,
    definitions: Definitions,
    now: Nanos,
    /// When each stall began, in milliseconds.
    fired: Vec<u64>,
}

impl Timeline {
    fn new(trigger: &str, change: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::new(Target::All);
        (options.flight_recorder, options.cooldown) = (Some(Nanos::from_millis(800)), Nanos::ZERO);
        options.triggers.push(trigger.parse().unwrap());
        change(&mut options);
        let watcher = Watcher::new(&options, None).unwrap().unwrap();
        let mut timeline = Self {
            watcher,
            definitions: Definitions::default(),
            now: Nanos::ZERO,
            fired: Vec::new(),
        };
        let fork = Fork { pid: Pid(1), parent_pid: Pid(0), parent_tid: Tid(0), comm: "t".into() };
        timeline.event(EventKind::Fork(fork.into())).event(EventKind::SwitchIn);
        timeline
    }

    fn of_waits() -> Self {
        Self::new("wait=200ms", |_| ())
    }

    fn event(&mut self, kind: EventKind) -> &mut Self {
        let event = Event { time: self.now, cpu: Cpu(0), tid: Tid(1), kind };
        let fired = self.watcher.observe(&event, &self.definitions);
        self.note(fired)
    }

    fn note(&mut self, fired: Option<Event>) -> &mut Self {
        if let Some(EventKind::Trigger(trigger)) = fired.map(|event| event.kind) {
            self.fired.push(trigger.since.0 / 1_000_000);
        }
        self
    }

    fn pass(&mut self, millis: u64) -> &mut Self {
        for _ in 0..millis {
            self.now += Nanos::from_millis(1);
            let fired = self.watcher.tick(self.now);
            self.note(fired);
            self.watcher.take_due(self.now, false);
        }
        self
    }

    fn block(&mut self, frames: &str) -> &mut Self {
        let (user, kernel) = frames.split_once(" | ").unwrap();
        let [user, kernel] = [user, kernel].map(|names| {
            names.split(' ').map(|name| self.definitions.frame(Frame::Name(name.into()))).collect()
        });
        let stack = Some(self.definitions.stack(&Stack { user, kernel, truncated: false }));
        let (origin, state, (raw_state, priority, next, object)) =
            (Origin::TRACEPOINT, State::SLEEPING, Default::default());
        let sample =
            Some(Sample { origin, period: 1, state, raw_state, priority, next, stack, object });
        self.event(EventKind::SwitchOut(SwitchOut { preempted: false, sample, site: None }))
    }

    fn waits(&mut self, count: usize, frames: &str, millis: u64, waker: Waker) -> &mut Self {
        for _ in 0..count {
            self.block(frames).pass(millis).event(EventKind::Wakeup(Wakeup { waker, stack: None }));
            self.event(EventKind::SwitchIn);
        }
        self
    }

    fn call(&mut self, action: SocketAction) -> &mut Self {
        let (protocol, local, remote) = ("tcp".into(), "[::1]:80".into(), "[::1]:9".into());
        self.event(EventKind::Socket(
            Socket { inode: 7, protocol, local, remote, is_server: true, peer: None }.into(),
        ));
        self.event(EventKind::SocketCall(SocketCall { inode: 7, action }))
    }

    fn request(&mut self, queued_ms: u64, work_ms: u64) -> &mut Self {
        self.call(SocketAction::Arrived(Nanos::from_millis(queued_ms)))
            .call(SocketAction::Received(80));
        self.pass(work_ms).call(SocketAction::Sent(80))
    }

    fn mark(&mut self, is_end: bool) -> &mut Self {
        self.event(EventKind::Mark(Mark { span: 0, is_end }))
    }
}

#[test]
fn a_pool_that_runs_out_of_work_is_idle_and_one_that_waits_for_an_answer_is_not() {
    let mut timeline = Timeline::of_waits();
    for _ in 0..10 {
        timeline.waits(1, QUEUE, 5, PEER).waits(1, ANSWER, 5, PEER);
    }
    timeline.waits(1, QUEUE, 900, PEER).block(ANSWER).pass(5000);
    assert_eq!(timeline.fired, [1000]);
}

#[test]
fn a_first_sleep_in_a_job_fires_when_the_thread_is_back_and_housekeeping_never_does() {
    let mut timeline = Timeline::of_waits();
    timeline.waits(1, QUEUE, 10, PEER).waits(1, NAP, 300, Waker::Timer);
    assert_eq!(timeline.fired, []);
    assert_eq!(timeline.block(QUEUE).fired, [10]);

    let mut timeline = Timeline::of_waits();
    timeline.waits(1, QUEUE, 10, PEER);
    (0..5).for_each(|_| _ = timeline.waits(1, TICK, 1000, Waker::Timer).pass(1));
    assert_eq!(timeline.fired, []);
}

#[test]
fn a_rare_sleep_among_ticks_fires_unless_it_is_most_of_the_time() {
    for (ticks, fired) in [(50, &[500, 1300][..]), (10, &[])] {
        let mut timeline = Timeline::of_waits();
        for _ in 0..2 {
            timeline.waits(ticks, TICK, 10, Waker::Timer).waits(1, NAP, 300, Waker::Timer);
        }
        assert_eq!(timeline.block(TICK).fired, fired);
    }
}

#[test]
fn timed_retries_are_one_stall_unless_the_thread_works_between_them() {
    for (work_ms, fired) in [(0, &[10][..]), (1, &[])] {
        let mut timeline = Timeline::of_waits();
        timeline.waits(1, ACCEPT, 10, PEER);
        (0..100).for_each(|_| _ = timeline.waits(1, NAP, 10, Waker::Timer).pass(work_ms));
        assert_eq!(timeline.fired, fired);
    }
}

#[test]
fn one_slow_run_amid_retries_does_not_hide_their_stall() {
    for (run_ms, fired) in [(2, &[10][..]), (6, &[])] {
        let mut timeline = Timeline::of_waits();
        timeline.waits(1, ACCEPT, 10, PEER).waits(15, NAP, 10, Waker::Timer).pass(run_ms);
        assert_eq!(timeline.waits(15, NAP, 10, Waker::Timer).block(ACCEPT).fired, fired);
    }
}

#[test]
fn a_stall_in_the_cooldown_fires_only_if_it_outlasts_that() {
    let mut timeline = Timeline::new("wait=200ms", |of| of.cooldown = Nanos::from_millis(2000));
    timeline.waits(2, LOCK, 500, PEER).block(LOCK).pass(1100);
    assert_eq!(timeline.fired, [0]);
    let skipped = timeline.watcher.take_skipped().unwrap();
    assert!(skipped.contains("no dump is written: thread 1 (t) waited at least"), "{skipped}");
    assert_eq!(timeline.pass(1).watcher.take_skipped(), None);
    assert_eq!(timeline.pass(9000).fired, [0, 1000]);
}

#[test]
fn what_may_have_ended_unseen_does_not_fire() {
    let until = Nanos::from_millis(20);
    let mut timeline = Timeline::of_waits();
    timeline.block(LOCK).pass(10).event(EventKind::Loss(Loss {
        ring: Ring::Timeline,
        until,
        count: 1,
    }));
    assert_eq!(timeline.pass(1000).fired, []);

    let marked = || Timeline::new("span=200ms", |of| of.spans.push("a=b,c".parse().unwrap()));
    let lost = EventKind::MarksLost(MarksLost { until, count: 1 });
    assert_eq!(marked().mark(false).pass(10).event(lost).pass(1000).fired, []);
    let mut abandoned = marked();
    abandoned.waits(3, QUEUE, 1, PEER).mark(false).pass(10).waits(1, QUEUE, 1000, PEER);
    assert_eq!(abandoned.mark(false).pass(10).mark(true).pass(1000).fired, []);
    assert_eq!(marked().pass(7).mark(false).block(ANSWER).pass(1000).fired, [7]);
}

#[test]
fn a_busy_period_begins_when_work_arrives() {
    let mut timeline = Timeline::new("span=200ms", |_| ());
    timeline.pass(500).waits(1, ACCEPT, 500, PEER).pass(150).waits(1, ACCEPT, 500, PEER);
    timeline.pass(100).waits(1, LOCK, 60, PEER).pass(60).block(ACCEPT).pass(500);
    assert_eq!(timeline.fired, [1650]);
}

#[test]
fn a_request_counts_from_its_arrival_and_a_busy_server_is_no_stall() {
    let mut timeline = Timeline::new("span=200ms", |_| ());
    timeline.waits(1, ACCEPT, 100, PEER);
    (0..90).for_each(|_| _ = timeline.request(0, 10));
    assert_eq!(timeline.fired, []);
    assert_eq!(timeline.request(150, 60).block(ACCEPT).pass(500).fired, [850]);
}

#[test]
fn a_request_fires_without_its_answer_but_a_message_that_needs_none_does_not() {
    for (wait, fired) in [(LOCK, &[10][..]), (ACCEPT, &[])] {
        let mut timeline = Timeline::new("span=200ms", |_| ());
        timeline.request(0, 10).call(SocketAction::Received(80)).block(wait).pass(1000);
        assert_eq!(timeline.fired, fired);
    }
}

#[test]
fn a_stream_of_messages_is_no_request_and_the_pieces_of_an_upload_are_one() {
    for (bytes, fired) in [(80, &[][..]), (4096, &[0])] {
        let mut timeline = Timeline::new("span=200ms", |_| ());
        for _ in 0..100 {
            timeline.call(SocketAction::Arrived(Nanos::ZERO)).call(SocketAction::Received(bytes));
            timeline.pass(1).waits(1, ACCEPT, 4, PEER);
        }
        assert_eq!(timeline.fired, []);
        assert_eq!(timeline.call(SocketAction::Sent(80)).fired, fired);
    }
}

#[test]
fn a_gap_after_an_answer_is_idle_wherever_it_is_spent() {
    let mut timeline = Timeline::of_waits();
    for _ in 0..10 {
        timeline.waits(1, QUEUE, 5, PEER).request(0, 1).waits(1, ANSWER, 5, PEER);
    }
    timeline.waits(1, QUEUE, 5, PEER).request(0, 1).block(ANSWER).pass(5000);
    assert_eq!(timeline.fired, []);
}
