//! `why`, held against a slow and obvious walk over what a simulated scheduler did.

use std::collections::BTreeMap;

use offtrace_analyze::{Format, Moment, Query, View};
use offtrace_format::{Nanos, Tid};
use offtrace_tests::generate::{Detail, generate};
use offtrace_tests::synthetic::{Doing, START, Simulation, simulate_with, to_segments};
use offtrace_tests::{Lab, assert_near, number, rows, sum};
use serde_json::Value;

use crate::readers::{json, text};

/// The steps from a wait to the head of its chain, each as `why` describes it.
type Chain = Vec<String>;

/// Follows the wakers from one thread at one instant.
fn chain_at(run: &Simulation, mut thread: usize, time: Nanos) -> Chain {
    let mut chain = Chain::new();
    loop {
        let (name, spells) = (&run.threads[thread].name, &run.threads[thread].spells);
        let spell = spells.iter().find(|spell| spell.start <= time && time < spell.end);
        let Some(blocked) = spell.filter(|spell| spell.doing == Doing::Blocked) else {
            let head = match spell.map(|spell| spell.doing) {
                None => "not started yet",
                Some(Doing::Running) => "on CPU",
                Some(_) => "waiting for a CPU",
            };
            return [chain, vec![format!("{name} {head}")]].concat();
        };
        chain.push(format!("{name} wait_{}", blocked.stack));
        match blocked.waker {
            Some(Some(waker)) => thread = waker,
            Some(None) => return [chain, vec!["interrupt".into()]].concat(),
            None => return [chain, vec!["not woken by the end".into()]].concat(),
        }
    }
}

/// Nothing changes between two events, so one instant stands for each such stretch.
fn all_chains(run: &Simulation, query: &Query) -> BTreeMap<Chain, u64> {
    let offset = |edge: &Option<Moment>, otherwise| match edge {
        Some(Moment::SinceStart(offset)) => *offset,
        _ => otherwise,
    };
    let (from, until) =
        (offset(&query.filter.from, Nanos::ZERO), offset(&query.filter.until, Nanos::MAX));
    let mut chains = BTreeMap::new();
    for pair in run.events.windows(2) {
        let length = pair[1].time.min(START + until) - pair[0].time.max(START + from);
        for (position, thread) in run.threads.iter().enumerate().filter(|_| length > Nanos::ZERO) {
            let spell =
                thread.spells.iter().find(|of| of.start <= pair[0].time && pair[0].time < of.end);
            let is_selected =
                query.filter.tids.is_empty() || query.filter.tids.contains(&thread.tid);
            if is_selected && spell.is_some_and(|spell| spell.doing != Doing::Running) {
                *chains.entry(chain_at(run, position, pair[0].time)).or_default() += length.0;
            }
        }
    }
    chains
}

fn step(row: &Value, activity: &str) -> String {
    let what = row["frames"].as_array().unwrap().last().unwrap_or(&row[activity]).as_str().unwrap();
    row["comm"].as_str().map_or(what.to_owned(), |comm| format!("{comm} {what}"))
}

#[test]
fn each_instant_goes_to_the_head_of_its_chain() {
    let (lab, mut longest_chain, mut branches) = (Lab::default(), 0, 0);
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let run = simulate_with(&mut random, 300, true);
        lab.write("offcpu.trace", to_segments(&run.events, run.end, random.usize(2..400)));
        let mut query = Query::new(lab.path("offcpu.trace"));
        query.filter.from =
            random.bool().then(|| Moment::SinceStart(Nanos(random.u64(..50_000_000))));
        query.filter.until =
            random.bool().then(|| Moment::SinceStart(Nanos(random.u64(100_000_000..200_000_000))));
        query.filter.tids =
            if random.bool() { vec![Tid(10), Tid(11), Tid(12)] } else { Vec::new() };
        let (chains, why) = (all_chains(&run, &query), json(&query, View::Why(Format::Json)));
        longest_chain = chains.keys().map(Vec::len).fold(longest_chain, usize::max);

        let mut heads = BTreeMap::<String, u64>::new();
        for (chain, time) in &chains {
            let is_bare = !chain.last().unwrap().starts_with("thread");
            *heads
                .entry(chain[chain.len() - 1 - usize::from(is_bare)..].join(": "))
                .or_default() += time;
        }
        let found = why["heads"].as_array().unwrap().iter().map(|row| {
            let head = format!(": {}", row["head"].as_str().unwrap());
            let is_blocked = row["frames"][0].is_string();
            (step(row, "head") + if is_blocked { &head } else { "" }, number(row, "time_ns"))
        });
        assert_eq!(BTreeMap::from_iter(found), heads, "seed {seed}");

        let mut path = Chain::new();
        for row in why["tree"].as_array().unwrap().iter().filter(|row| row["activity"].is_string())
        {
            path.truncate(number(row, "depth") as usize);
            path.push(step(row, "activity"));
            let through = chains.iter().filter(|(chain, _)| chain.starts_with(&path));
            assert_eq!(
                number(row, "time_ns"),
                through.map(|(_, time)| time).sum::<u64>(),
                "seed {seed}: {path:?}"
            );
            assert_eq!(row["exact"], true);
            branches += 1;
        }
    }
    assert!(longest_chain >= 5 && branches > 600, "{longest_chain}, {branches}");
}

#[test]
fn a_crowd_behind_a_busy_thread_has_exact_heads_and_a_tree_that_is_close() {
    let lab = Lab::default();
    generate(&lab.path("offcpu.trace"), 100_000, Detail::Crowd);
    let mut query = Query::new(lab.path("offcpu.trace"));
    query.filter.comm = Some("^waiter-7$".parse().unwrap());
    query.filter.focus = Some("^wait_0$".parse().unwrap());
    let alone = json(&query, View::Why(Format::Json));
    query.filter.comm = None;
    let all = json(&query, View::Why(Format::Json));
    assert_eq!(
        sum(&all["heads"], "time_ns"),
        sum(&lab.json("top -n 0 --focus ^wait_0$"), "total_ns")
    );
    assert!(text(&query, View::Why(Format::Table)).contains("come from sampled"));

    // Alone, its chains are few enough to be walked whole.
    let branch = |why: &Value| {
        let tree = why["tree"].as_array().unwrap();
        let own = tree.iter().skip_while(|row| row["comm"] != "waiter-7");
        let root = number(own.clone().next().unwrap(), "time_ns");
        let blocked =
            own.clone().find(|row| row["depth"] == 1 && row["frames"][0].is_string()).unwrap();
        (root, number(blocked, "time_ns"), blocked["exact"] == true)
    };
    let ((root, exact, is_exact), (same_root, sampled, is_also_exact)) =
        (branch(&alone), branch(&all));
    assert_eq!((root, is_exact, is_also_exact), (same_root, true, false));
    assert_near(sampled, exact, 10.0);
}

#[test]
fn a_convoy_is_followed_to_its_head_and_its_hops_are_folded() {
    let lab = Lab::default();
    generate(&lab.path("offcpu.trace"), 400_000, Detail::Convoy);
    let why = lab.json("why --state S");
    // One clerk has the lock for a third of the time, and is on its way to a CPU for the rest.
    let share = |head| rows(&why["heads"], "head", head)[0]["share"].as_f64().unwrap();
    assert!(
        (share("on CPU") - 1.0 / 3.0).abs() < 0.01
            && (share("waiting for a CPU") - 2.0 / 3.0).abs() < 0.01,
        "{why:#}"
    );
    let depths = why["tree"].as_array().unwrap().iter().map(|row| number(row, "depth"));
    assert!(matches!(depths.max(), Some(0 | 1)), "{why:#}");
}
