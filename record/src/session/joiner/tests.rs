//! Each test reads as records that go in, and the events that they cause.

use std::cell::RefCell;
use std::rc::Rc;

use offtrace_format::{
    Descriptor, EventKind, ModuleKind, Nanos, Object, Origin, Pid, Sample, SiteId, State, Tid,
};

use super::Joiner;
use crate::Unwind;
use crate::base::host::proc::Identity;
use crate::base::host::timed_reader::TimedOut;
use crate::base::raw::{
    Body, Departure, FileId, GlobalTid, MappedFile, Operand, Raw, SiteKey, SiteRequest,
    StackSnapshot, Stamp, SwitchSample,
};
use crate::inspect::code::{Binary, BinaryId, KernelSymbols, Mapping};
use crate::inspect::{Inspector, Need, Question, Request};
use crate::stacks::intern::Interner;
use crate::stacks::unwind::Unwinder;
use crate::threads::scope::{Admit, Scope};

const TARGET: u32 = 10;
const RECORDER: u32 = 5;
const MS: u64 = 1_000_000;

/// What `/proc` shows.
#[derive(Default)]
struct Host {
    mappings: Vec<MappedFile>,
}

impl Inspector for Rc<RefCell<Host>> {
    fn is_live(&self) -> bool {
        true
    }

    fn mappings(&mut self, _: Pid, _: Tid) -> Result<Vec<MappedFile>, TimedOut> {
        Ok(self.borrow().mappings.clone())
    }
}

struct Bench {
    joiner: Joiner,
    host: Rc<RefCell<Host>>,
    time: Nanos,
}

impl Bench {
    /// One process is recorded, with its descendants. It has code from 0x1000 to 0x2000.
    fn new() -> Self {
        let host = Rc::new(RefCell::new(Host::default()));
        let interner =
            Interner::with_kernel(Unwinder::new(Unwind::FramePointers), KernelSymbols::default());
        let scope = Scope::new(Admit::Descendants, Pid(RECORDER));
        let mut joiner = Joiner::new(scope, interner, Box::new(host.clone()));
        joiner.add_existing(
            Tid(TARGET),
            Identity { pid: Pid(TARGET), parent: None, comm: "t".into() },
        );
        let mut bench = Self { joiner, host, time: Nanos::ZERO };
        bench.map(1);
        bench.joiner.output.events.clear();
        bench
    }

    fn stamp(&mut self, id: u32) -> Stamp {
        self.time += Nanos(MS);
        Stamp { time: self.time, pid: Pid(id), tid: Tid(id), ..Stamp::default() }
    }

    fn join(&mut self, id: u32, body: Body) -> Vec<EventKind> {
        let stamp = self.stamp(id);
        self.joiner.join(Raw { stamp, body });
        self.events()
    }

    fn events(&mut self) -> Vec<EventKind> {
        self.joiner.output.events.drain(..).map(|event| event.kind).collect()
    }

    fn map(&mut self, id: u64) {
        let path = format!("lib{id}").as_str().into();
        let binary = Binary::new(BinaryId(id), ModuleKind::File, path, None, Tid(0)).into();
        let mapping = Mapping { start: 0x1000, end: 0x2000, file_offset: 0, binary };
        let stamp = self.stamp(TARGET);
        let raw = self.joiner.keep_mapping(stamp, mapping);
        self.joiner.join(raw);
    }

    /// A whole wait at one site. With `caller`, it is sampled.
    fn wait_on(&mut self, caller: Option<u64>, operand: Operand) -> Vec<EventKind> {
        if let Some(caller) = caller {
            let stack = StackSnapshot { chain: vec![0x1001, caller], ..StackSnapshot::default() };
            self.join(TARGET, Body::Sample(SwitchSample { period: 7, fields: None, stack }.into()));
        }
        let events = self.leave(operand);
        self.join(TARGET, Body::SwitchIn(None));
        events
    }

    fn leave(&mut self, operand: Operand) -> Vec<EventKind> {
        let (site, state, prev) = (Some(SiteKey::exact(1)), State::SLEEPING, GlobalTid(TARGET));
        let departure = Some(Departure { site, operand, state, prev, ..Departure::default() });
        self.join(TARGET, Body::SwitchOut { preempted: false, departure })
    }

    fn wait(&mut self, caller: Option<u64>) -> (Sample, Option<SiteId>) {
        match self.wait_on(caller, Operand::Futex(0x40, None))[..] {
            [EventKind::SwitchOut(out)] => (out.sample.unwrap(), out.site),
            ref other => panic!("{other:?}"),
        }
    }

    fn site_requests(&self) -> Vec<SiteRequest> {
        let of_site = |request: &Request| match request {
            Request::Site(request) => Some(request.clone()),
            _ => None,
        };
        self.joiner.output.requests.iter().filter_map(of_site).collect()
    }

    fn descriptor_requests(&self) -> usize {
        let is_for_one = |of: &&Request| {
            matches!(of, Request::Ask((.., Question::Descriptor(_) | Question::File(_))))
        };
        self.joiner.output.requests.iter().filter(is_for_one).count()
    }
}

fn targets(events: Vec<EventKind>) -> Vec<String> {
    let target = |kind| match kind {
        EventKind::Descriptor(reading) => Some(reading.target.to_utf8()),
        _ => None,
    };
    events.into_iter().filter_map(target).collect()
}

#[test]
fn a_site_lends_its_stack_once_two_samples_agree() {
    let mut bench = Bench::new();
    let (first, site) = bench.wait(Some(0x1100));
    let (early, early_site) = bench.wait(None);
    assert_eq!((early.stack, early.object, early_site), (None, Some(Object::Futex(0x40)), site));
    assert_eq!(bench.site_requests(), [SiteRequest::Resample(SiteKey::exact(1))]);

    assert_eq!(bench.wait(Some(0x1100)).0.period, 1);
    let (lent, site) = bench.wait(None);
    assert!(first.stack.is_some());
    assert_eq!(
        (lent.origin, lent.period, lent.stack, site),
        (Origin::UNCHECKED, 1, first.stack, None)
    );
}

#[test]
fn a_borrowed_stack_is_watched_and_gives_way_to_the_one_seen_at_the_end_of_the_wait() {
    let mut bench = Bench::new();
    let [(lent, _), _] = [0x1100; 2].map(|caller| bench.wait(Some(caller)));
    let mut resume_with = |chain: Option<Vec<u64>>| {
        bench.leave(Operand::None);
        let is_watch = |of: Request| matches!(of, Request::Watch { need: Need::Confirmation, .. });
        assert!(bench.joiner.take_requests().any(is_watch));
        let snapshot =
            chain.map(|chain| StackSnapshot { chain, ..StackSnapshot::default() }.into());
        let events = bench.join(TARGET, Body::Resumed(snapshot));
        bench.join(TARGET, Body::SwitchIn(None));
        match &events[..] {
            [EventKind::Probe(probe)] if probe.sample.origin == Origin::RESUMED => {
                probe.sample.stack
            }
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(resume_with(None), lent.stack);
    assert!(resume_with(Some(vec![0x1001, 0x1200])).is_some_and(|own| Some(own) != lent.stack));
}

#[test]
fn a_site_with_two_stacks_lends_none_and_is_sampled() {
    let mut bench = Bench::new();
    let [(usual, site), _, (other, other_site), _] =
        [0x1100, 0x1100, 0x1200, 0x1100].map(|caller| bench.wait(Some(caller)));
    assert!(
        usual.stack != other.stack && other.period == 7 && site.is_some() && other_site == site
    );
    let (unsampled, own_site) = bench.wait(None);
    assert_eq!((unsampled.stack, unsampled.state, own_site), (None, State::SLEEPING, site));
    let expected = SiteRequest::SampleOften { key: SiteKey::exact(1), is_interpreted: false };
    assert_eq!(bench.site_requests().last(), Some(&expected));
}

#[test]
fn a_site_is_forgotten_when_its_code_may_have_changed() {
    type Change = fn(&mut Bench);
    let changes: [(Change, bool); 4] = [
        (|bench| bench.map(1), false),
        (|bench| bench.map(2), true),
        (|bench| drop(bench.join(TARGET, Body::Comm { name: "new".into(), by_exec: true })), true),
        (|bench| drop(bench.join(0, Body::TasksLost { until: bench.time })), true),
    ];
    for (number, (change, forgets)) in changes.into_iter().enumerate() {
        let mut bench = Bench::new();
        let [(_, site), _] = [0x1100; 2].map(|caller| bench.wait(Some(caller)));
        bench.wait(None);
        change(&mut bench);
        let (sample, new_site) = bench.wait(None);
        assert_eq!(sample.stack.is_none(), forgets, "change {number}");
        assert_ne!(new_site, site);
    }
}

#[test]
fn a_site_keeps_its_stack_in_the_next_segment() {
    let mut bench = Bench::new();
    let [(before, _), _] = [0x1100; 2].map(|caller| bench.wait(Some(caller)));
    let earlier = bench.joiner.begin_segment(bench.time);
    let after = bench.wait(None).0.stack;
    let definitions = &mut bench.joiner.stacks.interner.definitions;
    assert_eq!(after, Some(definitions.carry_over(&earlier, before.stack.unwrap())));
}

#[test]
fn after_a_loss_the_mappings_are_read_again_or_else_kept() {
    let frames_after_loss = |mappings| {
        let mut bench = Bench::new();
        bench.host.borrow_mut().mappings = mappings;
        bench.join(0, Body::TasksLost { until: bench.time });
        let stacks = [0x1100, 0x5100].map(|caller| bench.wait(Some(caller)).0.stack.unwrap());
        stacks.map(|id| bench.joiner.stacks.interner.definitions.stack_by_id(id).user.len())
    };
    let wider = MappedFile {
        start: 0x1000,
        end: 0x6000,
        file_offset: 0,
        inode: 0,
        path: "".into(),
        code_copy: None,
    };
    assert_eq!(frames_after_loss(vec![wider]), [2, 2]);
    // The process has ended meanwhile.
    assert_eq!(frames_after_loss(Vec::new()), [2, 1]);
}

#[test]
fn an_argument_of_an_unknown_call_stays_out_of_the_trace() {
    let mut bench = Bench::new();
    for caller in [None, Some(0x1100), Some(0x1100), None] {
        let events = bench.wait_on(caller, Operand::Unclassified(0x5ec2e7));
        assert!(
            matches!(events[..], [EventKind::SwitchOut(out)] if out.sample.unwrap().object.is_none())
        );
    }
}

#[test]
fn a_pipe_is_named_without_proc_and_stated_again_before_it_changes() {
    let mut bench = Bench::new();
    let mut wait =
        |inode| targets(bench.wait_on(None, Operand::Descriptor(3, FileId::Pipe(inode))));
    assert_eq!(wait(7), ["pipe:[7]"]);
    assert_eq!(wait(7), [""; 0]);
    assert_eq!(wait(8), ["pipe:[7]", "pipe:[8]"]);
    assert_eq!(wait(8), [""; 0]);
    assert_eq!(targets(bench.join(TARGET, Body::Exit)), ["pipe:[8]"]);
    assert_eq!(bench.descriptor_requests(), 0);
}

#[test]
fn a_file_is_looked_up_once_and_its_successor_does_not_get_its_name() {
    let mut bench = Bench::new();
    let file = |inode| Operand::Descriptor(3, FileId::Other { inode, tag: 0 });
    let mut stated = Vec::new();
    for round in 0..100 {
        stated.extend(targets(bench.wait_on(None, file(7))));
        bench.time += Nanos(10 * MS);
        bench.joiner.tick(bench.time);
        if round == 0 {
            let reading = Descriptor { since: bench.time, number: 3, target: "/log".into() };
            stated.extend(targets(bench.join(TARGET, Body::Descriptor(reading.into(), Some(7)))));
        }
    }
    assert_eq!(bench.descriptor_requests(), 1);
    assert!(
        (4..8).contains(&stated.len()) && stated.iter().all(|name| name == "/log"),
        "{stated:?}"
    );
    assert_eq!(targets(bench.wait_on(None, file(8))), ["/log", ""]);
}

#[test]
fn only_descendants_are_recorded_and_the_command_only_from_its_exec() {
    let mut bench = Bench::new();
    let fork = |parent| Body::Fork { parent_pid: Pid(parent), parent_tid: Tid(parent) };
    assert!(matches!(bench.join(11, fork(TARGET))[..], [EventKind::Fork(_)]));
    assert_eq!(bench.join(11, Body::SwitchIn(None)), [EventKind::SwitchIn]);
    assert_eq!((bench.join(21, fork(20)), bench.join(21, Body::SwitchIn(None))), (vec![], vec![]));

    bench.joiner.expect_process(Pid(30));
    assert_eq!(
        (bench.join(30, fork(RECORDER)), bench.join(30, Body::SwitchIn(None))),
        (vec![], vec![])
    );
    let events = bench.join(30, Body::Comm { name: "make".into(), by_exec: true });
    assert!(matches!(events[..], [EventKind::Present(_), EventKind::Exec(_)]));
}
