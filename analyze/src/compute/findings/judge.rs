//! Decides of each class of stalls whether it is a finding.

use offtrace_format::Nanos;
use rustc_hash::FxHashMap;

use super::class::{Class, ClassKey, Sort};
use super::explain::{explanations, place};
use super::finding::{Detail, Finding, Kind, Origin};
use super::loops::MIN_PLAIN_WAITS;
use super::scan::{Observations, Scanner};
use super::tally::Tally;
use super::throttling::USUAL_PERIOD;
use crate::base::ids::{PoolIx, SignatureIx, ThreadIx};
use crate::base::words::share;
use crate::compute::analysis::Analysis;
use crate::compute::causes::behaviour::Behaviour;
use crate::compute::causes::chain::Root;
use crate::ingest::slice::Actor;
use crate::stacks::classify::reasons::ReasonIx;
use crate::stacks::classify::roles::{Poll, Role};

const MIN_HANG: Nanos = Nanos::from_millis(500);
/// Answers that take this long on average are slow, if there is little else to do.
const SLOW_ANSWER: Nanos = Nanos::from_millis(5);

/// A trouble counts if one stall is this long, or if all take this long and this share of the
/// victims' time.
struct Bar(Nanos, Nanos, f64);

const LOCKS: Bar = Bar(Nanos::from_millis(50), Nanos::from_millis(50), 0.05);
const PAUSES: Bar = Bar(Nanos::from_millis(20), Nanos::from_millis(50), 0.02);
/// Any machine makes a program wait a little for its CPUs and its disks.
const MACHINE: Bar = Bar(Nanos::from_millis(100), Nanos::from_millis(100), 0.1);
const QUEUES: Bar = Bar(Nanos::MAX, Nanos::from_millis(100), 0.2);

pub struct Judge<'a> {
    analysis: &'a Analysis<'a>,
    scanner: &'a Scanner<'a>,
    seen: &'a Observations,
    /// The time that each pool was forced to wait, by reason, and the largest class of that.
    forced: FxHashMap<(PoolIx, ReasonIx), (Nanos, Nanos)>,
    /// How often each pool was woken for work, by the pool that mostly did it.
    fed: FxHashMap<(PoolIx, PoolIx), u64>,
    sizes: FxHashMap<PoolIx, usize>,
}

impl<'a> Judge<'a> {
    pub fn new(analysis: &'a Analysis, scanner: &'a Scanner, seen: &'a Observations) -> Self {
        let (mut forced, mut fed, mut sizes) = Default::default();
        for (&(pool, _), class) in
            seen.classes.iter().filter(|(key, _)| matches!(key.1, Sort::Blocked(_)))
        {
            let (sum, largest) =
                FxHashMap::<_, (Nanos, Nanos)>::entry(&mut forced, (pool, class.reason))
                    .or_default();
            if class.role != Role::Message {
                (*sum, *largest) = (*sum + class.all().time, class.all().time.max(*largest));
            }
        }
        for (&(pool, _), behaviour) in &seen.behaviours {
            if let Some(waker) = behaviour.main_waker() {
                *FxHashMap::entry(&mut fed, (pool, waker)).or_default() += behaviour.woken;
            }
        }
        for (thread, _) in analysis.catalog.threads.iter() {
            *FxHashMap::entry(&mut sizes, scanner.pools.of(thread)).or_default() += 1;
        }
        Self { analysis, scanner, seen, forced, fed, sizes }
    }

    pub fn judge(&self, (pool, sort): ClassKey, class: &Class) -> Option<Finding> {
        match (sort, class.role) {
            (Sort::Delayed, _) => self.delayed(pool, class),
            (Sort::Blocked(_), Role::Exclusion | Role::Forced) => self.forced(pool, class),
            (Sort::Blocked(signature), _) => self.message(pool, signature, class),
            (Sort::Answer(_), _) => self.outliers(class).or_else(|| self.slow_answers(class.all())),
            (Sort::Stuck(signature), _) => self.stuck(pool, signature, class),
            (Sort::InLoop(_), _) => self.in_loop(class.all()),
            (Sort::InServer(_), _) => self.finding(Kind::Stall, class.all()),
            (Sort::BusyLoop, _) => {
                Some(Finding { detail: Detail::Busy, place: None, ..self.in_loop(class.all())? })
            }
        }
    }

    fn delayed(&self, pool: PoolIx, class: &Class) -> Option<Finding> {
        let all = class.all();
        let wanted = |thread: &ThreadIx| self.analysis.catalog.threads[*thread].parts.on_cpu;
        let is_starved = share(all.time, all.time + all.victims.keys().map(wanted).sum()) >= 0.25;
        let tally = self.above(&MACHINE, class, if is_starved { all.time } else { Nanos::ZERO })?;
        let finding = self.finding(Kind::CpuContention, tally)?;
        // A trace that records quotas has been asked already, unless the rival makes no sense.
        let has_rival = finding.cause().is_some_and(|cause| match cause.chain.root {
            Root::Runnable(_, Some(Actor::Thread(rival))) => {
                !self.analysis.catalog.threads[rival].is_niced
            }
            _ => matches!(cause.origin, Origin::OutsideRival(_)),
        });
        let can_tell = self.analysis.catalog.recording_of(finding.longest.thread).has_quotas();
        let is_periodic = self.seen.rhythms.get(&pool).is_some_and(|it| it.is_of_a_quota(all.time));
        if is_periodic && !(can_tell && has_rival) {
            let (kind, detail) = (Kind::Throttled, Detail::Periodic(USUAL_PERIOD));
            return Some(Finding {
                kind,
                detail,
                explanations: Vec::new(),
                ..self.finding(kind, all)?
            });
        }
        Some(finding)
    }

    fn forced(&self, pool: PoolIx, class: &Class) -> Option<Finding> {
        let (kind, bar) = match class.reason {
            ReasonIx::GIL => (Kind::Gil, LOCKS),
            ReasonIx::GC => (Kind::Gc, PAUSES),
            ReasonIx::DISK => (Kind::Disk, MACHINE),
            ReasonIx::MEMORY | ReasonIx::PAGE_FAULT => (Kind::Memory, MACHINE),
            ReasonIx::OTHER => (Kind::Stall, MACHINE),
            _ if class.role == Role::Exclusion => (Kind::Lock, LOCKS),
            _ => (Kind::Stall, LOCKS),
        };
        // One trouble can be spread over many places. Its main ones then speak for it.
        let (own, (sum, largest)) = (class.all().time, self.forced[&(pool, class.reason)]);
        let time = if own == largest || share(own, sum) >= 0.25 { sum } else { own };
        self.finding(kind, self.above(&bar, class, time)?)
    }

    fn message(&self, pool: PoolIx, signature: SignatureIx, class: &Class) -> Option<Finding> {
        let (all, behaviour) = (class.all(), self.seen.behaviours.get(&(pool, signature))?);
        let is_chronic = self.is_chronic(&QUEUES, all, all.time);
        if is_chronic
            && class.reason != ReasonIx::NETWORK
            && behaviour.shares_resources()
            && self.sizes[&pool] >= 3
        {
            return self.finding(Kind::PoolExhausted, all).filter(|it| !self.leads_to_idle(it));
        } else if let Some(workers) = self.saturated_pool(pool, behaviour).filter(|_| is_chronic) {
            let finding = self.finding(Kind::PoolExhausted, all)?;
            // Workers that keep the CPUs busy would gain nothing by being more.
            if matches!(finding.cause()?.origin, Origin::Blocked(..))
                && !self.leads_to_idle(&finding)
            {
                return Some(Finding { detail: Detail::Saturated(workers), ..finding });
            }
        }
        self.outliers(class).filter(|it| {
            behaviour.awaits_answers() && it.cause().is_some() && !self.leads_to_idle(it)
        })
    }

    /// The pool that it feeds and waits for, if that rarely runs out of work.
    fn saturated_pool(&self, pool: PoolIx, behaviour: &Behaviour) -> Option<PoolIx> {
        let workers = behaviour
            .main_waker()
            .filter(|&workers| workers != pool && self.sizes[&workers] >= 2)?;
        let idle_waits =
            self.fed.get(&(workers, pool))?.saturating_sub(2 * self.sizes[&workers] as u64);
        (behaviour.woken >= 5 && idle_waits * 4 < behaviour.woken).then_some(workers)
    }

    /// The few waits that take ten times as long as most in their place.
    fn outliers(&self, class: &Class) -> Option<Finding> {
        let (count, usual) = (class.all().count, class.median_bound());
        let stand_out = |tally: &&Tally| {
            (1..=count / 4).contains(&tally.count)
                && tally.time.0 / tally.count / 10 >= usual.0 * 3 / 4
        };
        let tally =
            class.levels[1..].iter().find(stand_out).filter(|_| count >= MIN_PLAIN_WAITS)?;
        Some(Finding { detail: Detail::Usually(usual), ..self.finding(Kind::Stall, tally)? })
    }

    fn slow_answers(&self, all: &Tally) -> Option<Finding> {
        let is_slow = all.count >= 3 && all.time.0 / all.count >= SLOW_ANSWER.0;
        self.finding(Kind::Stall, all).filter(|it| {
            is_slow && self.is_chronic(&QUEUES, all, all.time) && !self.leads_to_idle(it)
        })
    }

    fn stuck(&self, pool: PoolIx, signature: SignatureIx, class: &Class) -> Option<Finding> {
        let (longest, is_answer) =
            (class.all().longest?, !matches!(class.role, Role::Exclusion | Role::Forced));
        let ended = self
            .seen
            .classes
            .get(&(pool, if is_answer { Sort::Answer } else { Sort::Blocked }(signature)));
        let longest_ended =
            ended.and_then(|it| it.all().longest).map_or(Nanos::ZERO, |it| it.time.length());
        let is_throughout =
            longest.time == self.analysis.catalog.recording_of(longest.thread).analyzed();
        let is_hung = (longest.time.length() >= MIN_HANG || is_throughout)
            && longest.time.length() > longest_ended + longest_ended;
        match is_answer {
            // A client may also wait for news, which nobody owes it.
            true if ended.is_none_or(|it| it.all().count < MIN_PLAIN_WAITS) || !is_hung => None,
            false if !is_hung && ended.is_some() => None,
            false if !is_hung => self.finding(
                if class.role == Role::Exclusion { Kind::Lock } else { Kind::Stall },
                class.all(),
            ),
            _ => self.finding(Kind::Hang, class.all()),
        }
    }

    fn in_loop(&self, all: &Tally) -> Option<Finding> {
        let event_loop = self.scanner.loops.get(&all.longest?.thread)?;
        let is_rare = all.count * MIN_PLAIN_WAITS <= event_loop.polls * all.victims.len() as u64;
        self.finding(Kind::EventLoop, all).filter(|_| event_loop.poll == Poll::Loop || is_rare)
    }

    /// All of a class if `time` is too much for its victims, or else its long stalls.
    fn above<'c>(&self, bar: &Bar, class: &'c Class, time: Nanos) -> Option<&'c Tally> {
        let all = class.all();
        let is_acute = all.longest?.time.length() >= bar.0;
        match self.is_chronic(bar, all, time) {
            true => Some(all),
            false => is_acute.then(|| class.levels.get(1).unwrap_or(all)),
        }
    }

    /// Threads that were barely touched do not water the share down.
    fn is_chronic(&self, bar: &Bar, tally: &Tally, time: Nanos) -> bool {
        let observed = |thread: ThreadIx| self.analysis.catalog.threads[thread].observed.length();
        let wall = Nanos((tally.wall.0 as f64 / share(tally.time, time)) as u64);
        time > Nanos::ZERO
            && wall >= bar.1
            && share(time, tally.ranked_victims().into_iter().map(observed).sum()) >= bar.2
    }

    /// Nobody was working for it: its chain ends at a thread that waits for work itself.
    fn leads_to_idle(&self, finding: &Finding) -> bool {
        finding.cause().is_some_and(|cause| match cause.chain.root {
            Root::Blocked(link, ..) if cause.chain.next.is_some() => {
                let is_serving =
                    link.socket.is_some_and(|it| self.analysis.catalog.sockets.get(it).is_server);
                is_serving
                    || self
                        .scanner
                        .context
                        .traits(link.kind)
                        .is_some_and(|it| it.role == Role::Idle && it.poll.is_none())
            }
            _ => false,
        })
    }

    fn finding(&self, kind: Kind, tally: &Tally) -> Option<Finding> {
        Some(Finding {
            kind,
            cost: tally.wall,
            thread_time: tally.time,
            count: tally.count.max(1),
            longest: tally.longest?,
            victims: tally.ranked_victims(),
            explanations: explanations(self.analysis, self.scanner, tally),
            place: place(tally),
            detail: Detail::None,
        })
    }
}
