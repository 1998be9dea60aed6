//! The blocked waits of a trace, one by one, so that two traces of the same seconds can be compared.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::rc::Rc;

use offtrace_format::{
    Dictionary, EventKind, Frame, Item, Nanos, Origin, Reader, SiteId, StackId, Tid,
};
use offtrace_tests::Lab;

/// Two recorders stamp one switch this close together, even if one copies a stack in between.
const SAME_SWITCH: Nanos = Nanos(200_000);

/// Function names, from the root.
#[derive(PartialEq, Eq)]
pub struct Names {
    user: Vec<String>,
    kernel: Vec<String>,
    /// `/proc` leaves out the scheduler's own functions.
    is_from_proc: bool,
}

pub struct Wait {
    tid: Tid,
    start: Nanos,
    pub blocked_ns: u64,
    stack: Option<Rc<Names>>,
    /// With the segment's number.
    site: Option<(u32, SiteId)>,
}

#[derive(Default)]
pub struct Waits {
    pub waits: Vec<Wait>,
    by_thread: HashMap<Tid, Vec<usize>>,
    /// The waits that have both a stack and a site.
    by_site: HashMap<(u32, SiteId), Vec<usize>>,
}

pub fn read(lab: &Lab, file: &str) -> Waits {
    let mut reader = Reader::new(File::open(lab.path(file)).unwrap());
    let (mut all, mut open) = (Waits::default(), HashMap::<Tid, Wait>::new());
    let mut preempted = HashSet::new();
    let (mut segment, mut dictionary, mut named) = (0, Dictionary::default(), HashMap::new());
    while let Some(Item::Chunk(mut chunk)) = reader.read().unwrap() {
        if let Some(header) = &chunk.header {
            (segment, dictionary, named) = (header.segment, Dictionary::default(), HashMap::new());
        }
        dictionary.append(&mut chunk.definitions);
        let mut names =
            |id| named.entry(id).or_insert_with(|| Rc::new(names(&dictionary, id))).clone();
        for event in &chunk.events {
            let (tid, start) = (event.tid, event.time);
            match &event.kind {
                EventKind::SwitchOut(out) if !out.preempted => {
                    let stack = out.sample.and_then(|sample| sample.stack).map(&mut names);
                    let site = out.site.map(|site| (segment, site));
                    preempted.remove(&tid);
                    open.insert(tid, Wait { tid, start, blocked_ns: 0, stack, site });
                }
                EventKind::Probe(probe) if probe.sample.origin == Origin::RESUMED => {
                    // It comes after the wake-up.
                    let last = all.by_thread.get(&tid).and_then(|waits| waits.last());
                    if let Some(&at) = last.filter(|_| !preempted.contains(&tid)) {
                        all.waits[at].stack = probe.sample.stack.map(&mut names);
                    }
                }
                EventKind::SwitchOut(_) => drop(preempted.insert(tid)),
                EventKind::Probe(probe) => {
                    if let Some(wait) = open.get_mut(&tid) {
                        let (old, new) = (wait.stack.take(), probe.sample.stack.map(&mut names));
                        wait.stack = if probe.sample.origin == Origin::COMPLETED {
                            new.or(old)
                        } else {
                            old.or(new)
                        };
                    }
                }
                EventKind::Wakeup(_) | EventKind::SwitchIn => {
                    if let Some(wait) = open.remove(&tid) {
                        all.add(Wait { blocked_ns: (event.time - wait.start).0, ..wait });
                    }
                }
                _ => {}
            }
        }
    }
    all
}

fn names(dictionary: &Dictionary, id: StackId) -> Names {
    let stack = dictionary.stack(id).unwrap();
    let frame = |id| dictionary.frame(id).unwrap();
    let name = |&id: &_| match frame(id) {
        Frame::Code { symbol: Some(symbol), .. } => {
            dictionary.symbol(*symbol).unwrap().name.to_utf8()
        }
        Frame::Code { offset, .. } => format!("{offset:#x}"),
        Frame::Name(name) => name.to_utf8(),
    };
    Names {
        user: stack.user.iter().map(name).collect(),
        kernel: stack
            .kernel
            .iter()
            .map(name)
            .filter(|name| !name.starts_with("perf_trace_"))
            .collect(),
        is_from_proc: stack.kernel.iter().all(|&id| matches!(frame(id), Frame::Name(_))),
    }
}

impl Names {
    fn is(&self, truth: &Self) -> bool {
        let mut true_frames = truth.kernel.iter();
        let is_part = self.kernel.iter().all(|name| true_frames.any(|frame| frame == name));
        self.user == truth.user && (self.kernel == truth.kernel || self.is_from_proc && is_part)
    }
}

impl Waits {
    fn add(&mut self, wait: Wait) {
        self.by_thread.entry(wait.tid).or_default().push(self.waits.len());
        if let (Some(site), Some(_)) = (wait.site, &wait.stack) {
            self.by_site.entry(site).or_default().push(self.waits.len());
        }
        self.waits.push(wait);
    }

    /// The stack that this trace has for another trace's wait.
    pub fn stack_of_same(&self, wait: &Wait) -> Option<&Names> {
        let own = self.by_thread.get(&wait.tid)?;
        let after = own.partition_point(|&at| self.waits[at].start < wait.start);
        let around = own[after.saturating_sub(1)..].iter().take(2).map(|&at| &self.waits[at]);
        let distance = |same: &&Wait| same.start.0.abs_diff(wait.start.0);
        around.min_by_key(distance).filter(|same| distance(same) < SAME_SWITCH.0)?.stack.as_deref()
    }

    /// Whether the wait has a stack of its own, and how much of it gets the true one. One without
    /// is given the stacks of its site's waits of the nearest length, as by `analyze`; without those, it counts as wrong.
    pub fn judge(&self, wait: &Wait, truth: &Names) -> (&'static str, f64) {
        if let Some(stack) = &wait.stack {
            return ("own", f64::from(stack.is(truth)));
        }
        let donors = wait.site.and_then(|site| self.by_site.get(&site)).into_iter().flatten();
        let (mut right, mut all) = (0.0, f64::MIN_POSITIVE);
        let donors = donors.map(|&at| &self.waits[at]);
        let distance =
            |donor: &Wait| (donor.blocked_ns | 1).ilog2().abs_diff((wait.blocked_ns | 1).ilog2());
        let nearest = donors.clone().map(distance).min();
        for donor in donors.filter(|donor| Some(distance(donor)) == nearest) {
            all += donor.blocked_ns as f64;
            right += donor.blocked_ns as f64 * f64::from(donor.stack.as_ref().unwrap().is(truth));
        }
        ("inferred", right / all)
    }
}
