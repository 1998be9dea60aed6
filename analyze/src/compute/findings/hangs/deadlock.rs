//! Threads that wait for each other through any mix of locks, pipes, joins and children, and those
//! that queue behind them.
//!
//! Any of a wait's parties can end it, and any thread of a process that is not idle. So a deadlock
//! is what remains once all that could get on, and all that wait for those, are taken away.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use offtrace_format::Relation;
use rustc_hash::FxHashMap;

use super::story::Story;
use crate::base::ids::{ProcessIx, ThreadIx};
use crate::base::interval::Interval;
use crate::base::words::counted;
use crate::compute::causes::dependencies::Party;
use crate::compute::causes::standstill::{MIN_STUCK, Standstill};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::names;
use crate::compute::findings::finding::{Detail, Finding, Kind, Stall, Words};
use crate::ingest::slice::Actor;
use crate::model::catalog::Catalog;

const MAX_TOLD: usize = 6;
const MAX_NAMED_VICTIMS: usize = 3;

/// The threads of a standstill by their positions, and after them the processes.
struct Graph {
    /// Empty for one that can get on, or of which that is not known.
    edges: Vec<Vec<usize>>,
}

impl Graph {
    fn of(catalog: &Catalog, standstill: &Standstill) -> Self {
        let (waiters, mut processes) = (&standstill.waiters, IndexSet::<ProcessIx>::new());
        let mut edges = Vec::from_iter(waiters.values().map(|waiter| {
            let dependency = waiter
                .dependency
                .as_ref()
                .filter(|of| waiter.is_stuck && of.is_exclusive && of.is_complete);
            let vertex = |party: &Party| match party.actor {
                _ if party.is_gone => None,
                Actor::Thread(leader) if party.is_process => {
                    Some(waiters.len() + processes.insert_full(catalog.threads[leader].process).0)
                }
                actor
                    if party.is_process
                        && waiters.get(&actor)?.sighting.as_ref()?.thread_count > 1 =>
                {
                    None
                }
                actor => waiters.get_index_of(&actor),
            };
            dependency
                .and_then(|of| of.parties.iter().map(vertex).collect::<Option<Vec<_>>>())
                .unwrap_or_default()
        }));
        edges.resize(waiters.len() + processes.len(), Vec::new());
        for (position, (&actor, _)) in
            waiters.iter().enumerate().filter(|(_, (_, waiter))| !waiter.is_idle)
        {
            if let Actor::Thread(thread) = actor
                && let Some(process) = processes.get_index_of(&catalog.threads[thread].process)
            {
                edges[waiters.len() + process].push(position);
            }
        }
        Self { edges }
    }

    /// Leaves edges only to those that can never get on.
    fn release(mut self) -> Self {
        let mut waiting_for = vec![Vec::new(); self.edges.len()];
        for (vertex, edges) in self.edges.iter().enumerate() {
            edges.iter().for_each(|&other| waiting_for[other].push(vertex));
        }
        let mut free =
            Vec::from_iter((0..self.edges.len()).filter(|&vertex| self.edges[vertex].is_empty()));
        while let Some(vertex) = free.pop() {
            let released = std::mem::take(&mut waiting_for[vertex]).into_iter();
            free.extend(
                released.filter(|&waiter| !std::mem::take(&mut self.edges[waiter]).is_empty()),
            );
        }
        self
    }

    /// Each cycle, with the vertices that lead into it. A process's own end of a pipe comes last.
    fn cycles(&self, own_process: impl Fn(usize, usize) -> bool) -> Vec<(Vec<usize>, Vec<usize>)> {
        let next = |vertex: usize| {
            self.edges[vertex].iter().copied().min_by_key(|&other| own_process(vertex, other))
        };
        let (mut cycles, mut cycle_of) =
            (Vec::<(Vec<usize>, Vec<usize>)>::new(), FxHashMap::<usize, usize>::default());
        for first in (0..self.edges.len()).filter(|&vertex| !self.edges[vertex].is_empty()) {
            let (mut trail, mut vertex) = (IndexSet::<usize>::new(), first);
            while !cycle_of.contains_key(&vertex) && trail.insert(vertex) {
                vertex = next(vertex).unwrap_or(vertex);
            }
            let (trail, start) =
                (Vec::from_iter(trail.iter().copied()), trail.get_index_of(&vertex));
            cycles.extend(start.map(|start| (trail[start..].to_vec(), Vec::new())));
            let cycle = cycle_of.get(&vertex).copied().unwrap_or(cycles.len() - 1);
            cycles[cycle].1.extend(&trail[..start.unwrap_or(trail.len())]);
            cycle_of.extend(trail.into_iter().map(|vertex| (vertex, cycle)));
        }
        cycles
    }
}

/// One for each cycle, however many standstills show it.
pub fn detect(analysis: &Analysis, standstills: &[Standstill]) -> Vec<Finding> {
    let mut found = BTreeMap::<ThreadIx, Finding>::new();
    for standstill in standstills {
        let graph = Graph::of(analysis.catalog, standstill).release();
        let actors = |vertices: Vec<usize>| {
            Vec::from_iter(
                vertices.into_iter().filter_map(|at| Some(*standstill.waiters.get_index(at)?.0)),
            )
        };
        for (members, behind) in graph.cycles(|vertex, other| {
            other >= standstill.waiters.len() && graph.edges[other].binary_search(&vertex).is_ok()
        }) {
            if let Some(new) =
                finding(Story { analysis, standstill }, actors(members), &actors(behind))
                && found.get(&new.longest.thread).is_none_or(|known| known.cost < new.cost)
            {
                found.insert(new.longest.thread, new);
            }
        }
    }
    found.into_values().collect()
}

fn finding(story: Story, mut members: Vec<Actor>, behind: &[Actor]) -> Option<Finding> {
    let first = (0..members.len()).min_by_key(|&at| members[at])?;
    members.rotate_left(first);
    let recorded =
        |actor: &Actor| if let Actor::Thread(thread) = *actor { Some(thread) } else { None };
    let victims = Vec::from_iter(members.iter().chain(behind).filter_map(recorded));
    let stuck = members
        .iter()
        .chain(behind.iter().filter(|_| recorded(&members[0]).is_none()))
        .filter(|actor| recorded(actor).is_some());
    let waiters = Vec::from_iter(stuck.map(|&actor| story.waiter(actor)));
    let time = waiters.iter().map(|waiter| waiter.time).reduce(Interval::within)?;
    let is_selected = victims.iter().any(|&thread| story.analysis.selection.has_thread(thread));
    if time.length() < MIN_STUCK || !is_selected || !waiters.iter().any(|waiter| waiter.never_ends)
    {
        return None;
    }
    let (stall, words) =
        (Stall { thread: *victims.first()?, time }, words(story, &members, behind, time)?);
    let place = story.waiter(Actor::Thread(stall.thread)).link;
    Some(Finding {
        victims,
        place,
        detail: Detail::Cycle(members, words.into()),
        ..Finding::of_stall(Kind::Deadlock, stall, time.length())
    })
}

fn words(story: Story, members: &[Actor], behind: &[Actor], time: Interval) -> Option<Words> {
    let dependencies: Vec<_> = members
        .iter()
        .map(|&actor| story.waiter(actor).dependency.as_ref())
        .collect::<Option<_>>()?;
    let is_of_locks = dependencies.iter().all(|of| of.relation.is_lock());
    let lock = |at: usize| story.lock(members[at], dependencies[at]);
    let told = |(at, &actor): (usize, &Actor)| match members.len() {
        count if is_of_locks && count > 1 && lock(at) != lock((at + count - 1) % count) => {
            let name = names::actor(story.analysis, actor);
            format!(
                "{name} holds {} and wants {}{}",
                lock((at + count - 1) % count),
                lock(at),
                story.place(actor)
            )
        }
        _ => format!("{} {}", story.name(actor), story.doing(actor)),
    };
    let mut sentences = Vec::from_iter(members.iter().enumerate().take(MAX_TOLD).map(told));
    sentences.extend((members.len() > MAX_TOLD).then(|| {
        format!("So it goes on through {}", counted(members.len() - MAX_TOLD, "more thread"))
    }));
    let mut queued =
        Vec::from_iter(behind.iter().take(MAX_NAMED_VICTIMS).map(|&actor| story.name(actor)));
    queued.extend(
        (behind.len() > MAX_NAMED_VICTIMS)
            .then(|| counted(behind.len() - MAX_NAMED_VICTIMS, "more thread")),
    );
    let queued = if queued.is_empty() {
        String::new()
    } else {
        format!("; queued behind them: {}", queued.join(", "))
    };
    let who = if members.len() == 1 {
        "a thread waits for itself".into()
    } else {
        format!("{} wait for each other", counted(members.len(), "thread"))
    };
    let easiest = dependencies
        .iter()
        .min_by_key(|of| matches!(of.relation, Relation::CHILD | Relation::JOIN))?;
    Some(Words {
        fact: Some(format!("Deadlock for at least {}: {who}{queued}", time.length())),
        cause: sentences.join(". "),
        advice: match members.len() {
            1 if is_of_locks => "do not take that lock again while holding it",
            _ if is_of_locks => "take those locks in the same order everywhere",
            _ => Story::advice(easiest),
        }
        .into(),
        ..Words::default()
    })
}

#[cfg(test)]
mod tests {
    use crate::drawing::slow_findings;

    #[test]
    fn a_cycle_may_pass_a_child_a_pipe_and_a_lock() {
        slow_findings(
            "parent  ##wwwwwwww  child writer
             writer  ###PPPPPPP  pipe-room reader
             reader  ####LLLLLL  file-lock parent
             other   #####LLLLL  file-lock parent",
        )
        .first_is(
            "deadlock",
            "at least 600ms: 3 threads wait for each other; queued behind them: other (pid 13)",
        )
        .are_only(1);
    }

    #[test]
    fn one_party_that_can_get_on_breaks_the_cycle() {
        slow_findings(
            "parent  ##wwwwwwww  child reader
             reader  ###ppppppp  pipe-data parent feeder
             feeder  #s#s#s#s#s",
        )
        .are_none();
    }

    #[test]
    fn a_cycle_may_have_any_length() {
        let line = |number: usize| format!("t{number}x ##LLLLLL mutex t{}x\n", (number + 1) % 500);
        slow_findings(&String::from_iter((0..500).map(line)))
            .first_is("deadlock", "500 threads")
            .are_only(1);
    }
}
