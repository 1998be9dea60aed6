//! A finding in words: who suffered at what cost, why, and what to try.

use indexmap::IndexMap;
use offtrace_format::Nanos;

use super::advice;
use super::cause::object;
use crate::base::ids::{PoolIx, ThreadIx};
use crate::base::words::{counted, grouped};
use crate::compute::causes::chain::{Chain, Link, Root};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::objects::peer_name;
use crate::compute::common::places::running_place;
use crate::compute::common::pods;
use crate::compute::common::pools::Pools;
use crate::compute::findings::finding::{
    Detail, Explanation, Finding, Kind, Origin, SlowRequestFacts,
};
use crate::compute::why::step::Head;
use crate::ingest::clues::Quota;
use crate::ingest::slice::{Actor, Object};
use crate::model::sockets::is_client;
use crate::present::naming;
use crate::present::phrases::goes_on;
use crate::stacks::classify::reasons::ReasonIx;

const MAX_NAMED: usize = 3;
/// A cause of at least this share is stated without one.
const NEARLY_ALL: f64 = 0.9;

struct Sentence<'a> {
    analysis: &'a Analysis<'a>,
    pools: &'a Pools,
    finding: &'a Finding,
}

/// The fact, the cause and the advice.
pub fn lines(analysis: &Analysis, pools: &Pools, finding: &Finding) -> [String; 3] {
    worded_lines(analysis, pools, finding).unwrap_or_else(|| {
        let sentence = Sentence { analysis, pools, finding };
        [sentence.fact(""), sentence.cause(), advice::of(analysis, finding).into()]
            .map(|line| line + ".")
    })
}

/// Those of a finding that its detector has put into words.
fn worded_lines(analysis: &Analysis, pools: &Pools, finding: &Finding) -> Option<[String; 3]> {
    let worded_fact = || finding.words()?.fact.clone();
    let sentence = Sentence { analysis, pools, finding };
    let plain_fact = || finding.last_step.as_ref().map(|_| sentence.fact(&sentence.why()));
    let fact = finding.requests.as_deref().map(fact).or_else(worded_fact).or_else(plain_fact)?;
    let own_cause = |finding: &Finding| {
        let why = || Sentence { analysis, pools, finding }.why();
        let worded = finding.words().filter(|words| !words.cause.is_empty());
        let worded = worded
            .map(|words| words.cause.clone() + &words.adds_chain.then(why).unwrap_or_default());
        let sentences = Vec::from_iter(
            worded.into_iter().chain(finding.last_step.as_ref().map(|step| step.cause.clone())),
        );
        (!sentences.is_empty()).then(|| sentences.join(". ") + ".")
    };
    let calls = Vec::from_iter(std::iter::successors(Some(finding), |caller| {
        caller.words()?.in_callee.as_ref()
    }));
    let mut cause = own_cause(finding)?;
    // Of a long chain of calls, the first and the last are told.
    let resumed = calls.len().saturating_sub(2).max(1);
    for (depth, callee) in calls.iter().enumerate().skip(resumed) {
        let lead = if depth == resumed && depth > 1 {
            "Further down the chain of calls"
        } else {
            "In that service"
        };
        let text = own_cause(callee)?;
        let (first, rest) = text.split_at(text.chars().next().map_or(0, char::len_utf8));
        cause += &format!(" {lead}, {}{rest}", first.to_lowercase());
    }
    let last = calls.last()?;
    let advice = last
        .last_step
        .as_ref()
        .and_then(|step| step.advice.clone())
        .or_else(|| Some(last.words()?.advice.clone()));
    Some([fact + ".", cause, advice.unwrap_or_else(|| advice::of(analysis, last).into()) + "."])
}

fn fact(facts: &SlowRequestFacts) -> String {
    let SlowRequestFacts { count, all_count, unanswered, median, share, ref doing, .. } = *facts;
    let (program, address) = (facts.program.to_utf8(), facts.address.to_utf8());
    let port =
        address.rsplit_once(':').map(|(_, port)| port).filter(|port| port.parse::<u16>().is_ok());
    let service =
        port.map_or(format!("{program} on {address}"), |port| format!("{program} on port {port}"));
    let service = service
        + &facts
            .host
            .as_ref()
            .map(|host| format!(" of host {}", host.to_utf8()))
            .unwrap_or_default();
    let which = match count {
        _ if count == all_count && count > 1 => {
            format!("All {} requests to {service} are slow: median", grouped(count))
        }
        1 => format!("1 of {} to {service} is slow:", counted(all_count, "request")),
        _ => format!(
            "{} of {} requests to {service} are slow: median",
            grouped(count),
            grouped(all_count)
        ),
    };
    let unanswered = if unanswered > 0 {
        format!("; {} got no answer", grouped(unanswered))
    } else {
        String::new()
    };
    format!("{which} {median}, {:.0}% of it {doing}{unanswered}", share * 100.0)
}

pub fn of(analysis: &Analysis, pools: &Pools, finding: &Finding) -> String {
    let [fact, cause, advice] = lines(analysis, pools, finding);
    format!("{fact} Cause: {cause} Try: {advice}")
}

impl Sentence<'_> {
    /// `why` follows the trouble itself.
    fn fact(&self, why: &str) -> String {
        let worst = self.pools.of(self.finding.longest.thread);
        let (own, others) =
            self.finding.victims.iter().partition::<Vec<_>, _>(|&&at| self.pools.of(at) == worst);
        let text = self.trouble(&self.threads(&own), why);
        if others.is_empty() {
            text
        } else {
            format!("{text}; also held up: {}", self.threads(&others))
        }
    }

    /// As a sentence of its own.
    fn cause(&self) -> String {
        let why = self.why();
        let leads = [
            (", because its holder ", "Its holder "),
            (", because ", ""),
            (", held by ", "It was held by "),
            (", behind ", "It waited behind "),
            (", for ", "It waited for "),
            (", with no one cause", "No single cause accounts for a quarter of that time"),
            ("; the ", "The "),
            ("; without ", "Without "),
            ("; ", ""),
        ];
        let told =
            leads.iter().find_map(|(lead, own)| Some(format!("{own}{}", why.strip_prefix(lead)?)));
        match (self.finding.kind, &self.finding.detail) {
            (_, Detail::Quota(_) | Detail::Periodic(_)) => "Its cgroup used up its CPU quota, and the kernel stopped it until the next period".into(),
            (_, Detail::Busy) => "One long handler, or more work than one thread can do".into(),
            (Kind::CpuContention, _) if self.analysis.model.counts.may_lack_quotas() => {
                "Busy CPUs, or a quota that the recorder's container hides; record with --capture ebpf, or from the host, to tell".into()
            }
            (Kind::Disk, _) => "The call blocks until the device has finished".into(),
            (Kind::Memory, _) => "Its pages were not in memory when it needed them".into(),
            _ => told.unwrap_or("Its own call blocked, and no recorded thread ended the wait".into()),
        }
    }

    fn trouble(&self, who: &str, why: &str) -> String {
        let Finding { detail, place, .. } = self.finding;
        let kind = &self
            .finding
            .last_step
            .as_ref()
            .and_then(|step| step.former_kind)
            .unwrap_or(self.finding.kind);
        let amount = self.amount();
        let at = place.map(|link| naming::place(self.analysis, link.kind)).unwrap_or_default();
        let reason = place.map(|link| self.analysis.reason(link.kind));
        let named = || {
            place.filter(|link| self.is_named(link)).and_then(|link| object(self.analysis, link))
        };
        let on = || named().map(|name| format!(" on {name}")).unwrap_or_default();
        match (kind, detail) {
            (_, Detail::Quota(quota)) => {
                format!("{who} lost {amount} to throttling by {}", quota_text(self.analysis, quota))
            }
            (_, Detail::Periodic(period)) => format!(
                "{who} waited {amount} for a CPU, until the same point in every {period}, so probably \
                 throttled by a cgroup's quota; the trace cannot name it, but cpu.stat can"
            ),
            (_, Detail::Busy) => {
                format!("The event loop of {who} ran for {amount} without waiting for events")
            }
            (_, Detail::Span) if place.is_some() => {
                format!("A span of {who} took {amount}, and waited longest{at}{why}")
            }
            (_, Detail::Span) => format!("A span of {who} took {amount}{why}"),
            (_, &Detail::Saturated(pool)) => {
                format!(
                    "{who} waited {amount}{at} while all of {} were busy{why}",
                    self.pools.name(pool)
                )
            }
            (Kind::PoolExhausted, _) => {
                format!("{who} waited {amount}{at} for a free entry of a pool that they share{why}")
            }
            (Kind::CpuContention, _) if self.analysis.model.counts.may_lack_quotas() => {
                format!("{who} waited {amount} on the run queue")
            }
            (Kind::CpuContention, _) => {
                format!("{who} waited {amount} on the run queue for a CPU{why}")
            }
            (Kind::EventLoop, _) => {
                format!("The event loop of {who} was blocked for {amount}{at}{why}")
            }
            (Kind::Gil, _) => format!("{who} waited {amount} for the GIL{why}"),
            (Kind::Gc, _) => format!("{who} waited {amount} for garbage collection{at}{why}"),
            (Kind::Lock, _) => {
                format!("{who} waited {amount} for {}{at}{why}", named().unwrap_or("a lock".into()))
            }
            (Kind::Disk, _) => format!("{who} waited {amount} for the disk{}{at}", on()),
            (Kind::Memory, _) if reason == Some(ReasonIx::PAGE_FAULT) => {
                format!("{who} waited {amount} for page faults{at}{why}")
            }
            (Kind::Memory, _) => {
                format!("{who} waited {amount} for memory to be reclaimed or swapped in{at}")
            }
            (Kind::Hang, _) => {
                let what = match reason {
                    Some(ReasonIx::STOPPED) => ", stopped or frozen,".into(),
                    Some(ReasonIx::LOCK) => format!(" on {}", named().unwrap_or("a lock".into())),
                    Some(ReasonIx::GIL) => " on the GIL".into(),
                    _ => on(),
                };
                format!("{who} hung{what} for at least {}{at}{why}", self.finding.cost)
            }
            _ if reason == Some(ReasonIx::STOPPED) => {
                format!("{who} spent {amount} stopped or frozen{why}")
            }
            (_, Detail::Usually(usual)) => {
                format!("{who} stalled for {amount}{at}, where most waits are under {usual}{why}")
            }
            _ => format!("{who} waited {amount}{at}{why}"),
        }
    }

    fn amount(&self) -> String {
        let Finding { cost, thread_time, count, longest, .. } = *self.finding;
        let over_threads =
            (thread_time.0 / 6 > cost.0 / 5).then(|| format!(", {thread_time} over all threads"));
        match count {
            1 if goes_on(self.analysis.catalog, longest.thread, longest.time) => {
                format!("at least {cost}")
            }
            1 => cost.to_string(),
            _ => format!(
                "{cost} ({} times, up to {}{})",
                grouped(count),
                longest.time.length(),
                over_threads.unwrap_or_default()
            ),
        }
    }

    fn why(&self) -> String {
        let Some(cause) = self.finding.cause() else {
            return match self.finding.explanations.first().filter(|it| it.origin != Origin::Unknown)
            {
                Some(_) => ", with no one cause".into(),
                None if self.analysis.model.counts.wakeups == 0 => {
                    "; without wake-ups the trace cannot tell why".into()
                }
                None => "; the trace cannot tell why".into(),
            };
        };
        let share = |of: &Explanation| format!(" ({:.0}% of the time)", of.share * 100.0);
        let Some(clause) = self.clause(cause) else { return String::new() };
        let mut text = format!("{}{clause}", self.lead(&cause.chain));
        if cause.share < NEARLY_ALL {
            text += &share(cause);
            let second = self
                .finding
                .explanations
                .get(1)
                .filter(|it| it.share >= 0.2 && it.origin != Origin::Unknown);
            text.extend(
                second.and_then(|it| Some(format!(" or {}{}", self.clause(it)?, share(it)))),
            );
        }
        let chain = &cause.chain;
        let has_holder = chain.next.is_some() || matches!(chain.root, Root::Blocked(_, _, Some(_)));
        if self.is_on_a_lock(chain) && has_holder && !chain.is_seen {
            text += "; the holder is inferred from wake-ups";
        }
        text
    }

    fn is_on_a_lock(&self, chain: &Chain) -> bool {
        let reason = chain.first.map(|link| self.analysis.reason(link.kind));
        matches!(reason, Some(ReasonIx::LOCK | ReasonIx::GIL))
    }

    /// The words between the trouble and the head of its chain.
    fn lead(&self, chain: &Chain) -> String {
        let is_lock = self.is_on_a_lock(chain);
        let through = match chain
            .next_wait
            .filter(|_| self.finding.requests.is_some())
            .map(|kind| self.analysis.reason(kind))
        {
            Some(ReasonIx::PIPE) => " while that was blocked on a pipe",
            Some(ReasonIx::NETWORK) => " while that waited on a socket",
            Some(ReasonIx::CHILD) => " while that waited for a child process",
            _ => "",
        };
        match (chain.next, &chain.root) {
            (Some(next), _) if is_lock && head(chain) == Some(next) => {
                ", because its holder ".into()
            }
            (Some(next), _) if is_lock => {
                format!(", held by {}{through}, because ", self.thread(next))
            }
            (Some(next), _) if head(chain) != Some(next) => {
                format!(", behind {}{through}, because ", self.thread(next))
            }
            (None, &Root::Blocked(_, _, Some(_))) if is_lock => ", because its holder was ".into(),
            (None, Root::Blocked(_, Head::StillWaiting, _)) if is_lock => "; ".into(),
            (None, Root::Runnable(_, None)) => "; ".into(),
            (None, Root::Blocked(..)) => ", for ".into(),
            _ => ", because ".into(),
        }
    }

    /// `None` where the victim's own wait says all there is.
    fn clause(&self, explanation: &Explanation) -> Option<String> {
        let (analysis, Explanation { chain, origin, .. }) = (self.analysis, explanation);
        let actor_name = |actor| match actor {
            Actor::Thread(thread) if explanation.is_of_pool => {
                self.pools.name(self.pools.of(thread)).to_string()
            }
            _ => naming::actor(analysis, actor),
        };
        let culprit = |thread| actor_name(Actor::Thread(thread));
        let rival = |actor| match actor {
            Actor::Thread(rival)
                if self.pools.of(rival) == self.pools.of(self.finding.longest.thread) =>
            {
                format!("other {} threads", self.pools.name(self.pools.of(rival)))
            }
            _ => actor_name(actor),
        };
        Some(match (&chain.root, chain.next) {
            (&Root::Running(thread, seen_in), _) => {
                let place =
                    seen_in.and_then(|kind| kind.stack).map(|stack| running_place(analysis, stack));
                format!("{} was running{}", culprit(thread), place.unwrap_or_default())
            }
            (&Root::Runnable(_, Some(actor)), None) => {
                format!("{} was using the CPU", rival(actor))
            }
            (Root::Runnable(_, None), None) => {
                "the trace does not show what was using the CPU".into()
            }
            (&Root::Runnable(link, actor), Some(_)) => {
                let behind = actor.map(|actor| format!(" behind {}", actor_name(actor)));
                format!(
                    "{} was waiting for a CPU{}",
                    if actor.is_some() { self.thread(link.thread) } else { culprit(link.thread) },
                    behind.unwrap_or_default()
                )
            }
            (Root::Throttled(link, quota), _) => {
                format!("{} was throttled by {}", culprit(link.thread), quota_text(analysis, quota))
            }
            (Root::Blocked(..), None) if matches!(origin, Origin::Stuck(_)) => {
                "the lock names no owner, so the trace cannot tell who holds it".into()
            }
            (&Root::Blocked(link, Head::Timer, actor), None) if self.asks_a_server(link) => {
                format!("{}, which did not answer before a timeout", self.far_end(link, actor)?)
            }
            (&Root::Blocked(link, _, actor), None) => self.far_end(link, actor)?,
            (&Root::Blocked(link, head, actor), Some(_)) => {
                let doing = match (self.far_end(link, actor), head, analysis.reason(link.kind)) {
                    (Some(far_end), ..) => format!("waiting for {far_end}"),
                    (_, _, ReasonIx::SLEEP) => "asleep".into(),
                    (_, _, ReasonIx::STOPPED) => "stopped".into(),
                    (_, Head::Disk, _) => "waiting for the disk".into(),
                    (_, Head::Memory, _) => "waiting for memory".into(),
                    (_, Head::Network, _) => "waiting for the network".into(),
                    (_, Head::Timer, _) => "waiting for a timeout".into(),
                    _ => "blocked".into(),
                };
                format!(
                    "{} was {doing}{}",
                    culprit(link.thread),
                    naming::place(analysis, link.kind)
                )
            }
            (Root::Cycle(links), _) => {
                format!("{} was in a deadlock", self.thread(links[0].thread))
            }
            (Root::Unknown, _) => return None,
        })
    }

    /// What a wait was for, outside the recording.
    fn far_end(&self, link: Link, actor: Option<Actor>) -> Option<String> {
        let peer =
            link.socket.map(|socket| peer_name(self.analysis.catalog, link.thread, socket).0);
        peer.or_else(|| Some(naming::actor(self.analysis, actor?)))
    }

    fn asks_a_server(&self, link: Link) -> bool {
        link.socket.is_some_and(|socket| is_client(self.analysis.catalog.sockets.get(socket)))
    }

    /// An address or a descriptor's number tells a reader nothing.
    fn is_named(&self, link: &Link) -> bool {
        let catalog = self.analysis.catalog;
        match link.object {
            Some(Object::Futex(address)) => {
                catalog.lock_name(catalog.threads[link.thread].process, address).is_some()
            }
            Some(Object::Target(target)) => catalog.target(target).as_bytes().starts_with(b"/"),
            _ => false,
        }
    }

    fn thread(&self, thread: ThreadIx) -> String {
        naming::thread(self.analysis, thread)
    }

    /// Each pool is named once.
    fn threads(&self, threads: &[ThreadIx]) -> String {
        let mut pools = IndexMap::<PoolIx, (ThreadIx, usize)>::new();
        threads.iter().for_each(|&at| pools.entry(self.pools.of(at)).or_insert((at, 0)).1 += 1);
        let name = |(&pool, &(first, count)): (&PoolIx, &(ThreadIx, usize))| match count {
            1 => self.thread(first),
            _ => format!("{} × {}", grouped(count as u64), self.pools.name(pool)),
        };
        let mut names = Vec::from_iter(pools.iter().take(MAX_NAMED).map(name));
        let more: usize = pools.values().skip(MAX_NAMED).map(|&(_, count)| count).sum();
        names.extend((more > 0).then(|| counted(more, "more thread")));
        names.join(", ")
    }
}

fn head(chain: &Chain) -> Option<ThreadIx> {
    match chain.root {
        Root::Running(thread, _) => Some(thread),
        Root::Runnable(link, _) | Root::Throttled(link, _) | Root::Blocked(link, ..) => {
            Some(link.thread)
        }
        Root::Cycle(_) | Root::Unknown => None,
    }
}

fn quota_text(analysis: &Analysis, &Quota { ref cgroup, allowance, period }: &Quota) -> String {
    let whole = |time: Nanos| time.to_string().replace(".00", "").replace(".0m", "m");
    format!(
        "the CPU quota of {}, {} in every {}",
        pods::cgroup_name(analysis.catalog, cgroup),
        whole(allowance),
        whole(period)
    )
}
