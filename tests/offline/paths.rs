//! `path`, held against generated graphs of jobs whose longest chain is known.

use offtrace_analyze::{CriticalPath, Format, Query, View};
use offtrace_format::{Event, EventKind, Fork, Nanos, Pid, Tid, Waker};
use offtrace_tests::synthetic::{START, event, fork, sleep, to_segments};
use offtrace_tests::{Lab, number};

use crate::readers::json;

const FIRST_TID: u32 = 100;
/// From a fork or a wake-up to the CPU.
const LATENCY: Nanos = Nanos(20_000);
/// Between two things that one job does to others.
const STEP: Nanos = Nanos(300_000);

/// It is forked by an earlier job, waits for each of some earlier ones in turn, and then works.
struct Job {
    /// The job that ended its last wait, or else its parent, and when.
    released: Option<(usize, Nanos)>,
    /// It is asleep for the first half.
    work: (Nanos, Nanos),
    /// When it can next wake or fork another.
    free: Nanos,
}

#[derive(Default)]
struct Graph {
    jobs: Vec<Job>,
    events: Vec<Event>,
}

impl Graph {
    fn add(&mut self, random: &mut fastrand::Rng) {
        let own = self.jobs.len();
        let tid = FIRST_TID + own as u32;
        let mut released = (own > 0).then(|| random.usize(..own)).map(|it| (it, self.turn(it)));
        let mut now = released.map_or(START, |(_, time)| time);
        self.events.push(match released {
            None => fork(now, tid, "job"),
            Some((parent, _)) => {
                let parent = FIRST_TID + parent as u32;
                let (parent_pid, parent_tid) = (Pid(parent), Tid(parent));
                let fork = Fork { pid: Pid(tid), parent_pid, parent_tid, comm: "job".into() };
                event(now, tid, EventKind::Fork(fork.into()))
            }
        });
        now += LATENCY;
        self.events.push(event(now, tid, EventKind::SwitchIn));
        for _ in 0..random.usize(..=own.min(4)) {
            let other = random.usize(..own);
            if self.jobs[other].free > now + STEP {
                let time = self.turn(other);
                now =
                    self.wait(tid, now + STEP, time, Waker::Thread(Tid(FIRST_TID + other as u32)));
                released = Some((other, time));
            }
        }
        let (start, half) = (now + STEP, Nanos(random.u64(1_000_000..20_000_000)));
        let end = self.wait(tid, start, start + half, Waker::Timer) + half;
        self.jobs.push(Job { released, work: (start, end), free: end });
    }

    fn turn(&mut self, job: usize) -> Nanos {
        self.jobs[job].free += STEP;
        self.jobs[job].free
    }

    /// Returns when the thread runs again.
    fn wait(&mut self, tid: u32, from: Nanos, until: Nanos, waker: Waker) -> Nanos {
        sleep(
            &mut self.events,
            (tid, u32::from(waker == Waker::Timer)),
            (from, until, LATENCY),
            waker,
        )
    }

    /// Each job exits once it has done its last. Returns the end of all.
    fn finish(&mut self) -> Nanos {
        for (job, tid) in self.jobs.iter().zip(FIRST_TID..) {
            self.events.push(event(job.free + STEP, tid, EventKind::Exit));
        }
        self.events.sort_by_key(|event| event.time);
        self.events.last().unwrap().time + STEP
    }

    /// The jobs that held this one up, in the order of time, each with the moment that it took over.
    fn chain(&self, last: usize) -> Vec<(usize, Nanos)> {
        let earlier = |&job: &usize| Some(self.jobs[job].released?.0);
        let since = |job: usize| (job, self.jobs[job].released.map_or(START, |(_, time)| time));
        let mut chain = Vec::from_iter(std::iter::successors(Some(last), earlier).map(since));
        chain.reverse();
        chain
    }
}

#[test]
fn the_path_of_a_job_is_the_chain_of_those_that_released_it_last() {
    let (lab, mut longest_chain) = (Lab::default(), 0);
    for seed in 0..150 {
        let (mut random, mut graph) = (fastrand::Rng::with_seed(seed), Graph::default());
        (0..random.usize(2..40)).for_each(|_| graph.add(&mut random));
        let end = graph.finish();
        lab.write("offcpu.trace", to_segments(&graph.events, end, random.usize(5..300)));

        let last = random.usize(graph.jobs.len() / 2..graph.jobs.len());
        let mut query = Query::new(lab.path("offcpu.trace"));
        query.filter.tids = vec![Tid(FIRST_TID + last as u32)];
        let path = json(&query, View::Path(CriticalPath::default(), Format::Json));
        let (from, until) = (number(&path, "from_ns"), number(&path, "until_ns"));
        assert_eq!(START + Nanos(until), graph.jobs[last].free + STEP, "seed {seed}");

        let (chain, mut now, mut seen) = (graph.chain(last), from, Vec::new());
        for step in path["steps"].as_array().unwrap() {
            assert_eq!(number(step, "start_ns"), now, "seed {seed}");
            let start = START + Nanos(now);
            now += number(step, "duration_ns");
            let turn = chain.partition_point(|&(_, since)| since <= start) - 1;
            let job = chain[turn].0;
            assert_eq!(number(step, "tid"), u64::from(FIRST_TID) + job as u64, "seed {seed}");
            assert!(chain.get(turn + 1).is_none_or(|next| START + Nanos(now) <= next.1));
            if step["part"] == "blocked" {
                let (began, ended) = graph.jobs[job].work;
                assert!(began <= start && START + Nanos(now) < ended, "seed {seed}: {step}");
                assert!(step["stack"].as_str().unwrap().ends_with("wait_1"), "{step}");
            }
            seen.push(job);
        }
        assert_eq!(now, until, "seed {seed}");
        seen.dedup();
        longest_chain = longest_chain.max(seen.len());
    }
    assert!(longest_chain >= 5, "{longest_chain}");
}

#[test]
fn a_moment_between_two_retries_is_part_of_their_stall() {
    let lab = Lab::default();
    lab.take_fixture("server-python.trace", "offcpu.trace");
    let longest = lab.json("longest --reason gil -n 1");
    let (start, tid) = (number(&longest[0], "start_ns"), number(&longest[0], "tid"));
    let stall = |at: u64| {
        let path = lab.json(&format!("path -t {tid} --at {}us", at / 1000));
        (number(&path, "from_ns"), number(&path, "until_ns"))
    };
    let during = stall(start + 1_000_000);
    assert!(during.0 + 5_000_000 < start, "it is not a retry: {longest}");
    assert_eq!(stall(start - 1000), during);
}
