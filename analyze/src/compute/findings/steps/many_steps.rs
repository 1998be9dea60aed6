//! A script spends its time on many short runs of a program, one after another.
//!
//! No single run stands out, and starting a process costs more than its work.

use offtrace_format::Nanos;

use crate::base::words::{grouped, share};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::{names, steps};
use crate::compute::findings::finding::{Finding, Kind, Stall, Words};
use crate::compute::tables::programs::{ProgramRow, programs, time_alive};
use crate::ingest::slice::Actor;

const MIN_RUNS: u64 = 50;
const MAX_MEAN_RUN: Nanos = Nanos::from_millis(100);
/// Against the sum of the runs: they hardly overlap.
const MIN_SERIAL_SHARE: f64 = 0.8;
const MIN_TIME: Nanos = Nanos::from_millis(200);
const MIN_SHARE: f64 = 0.5;
const MAX_NAMED: usize = 3;

fn is_many_small(row: &ProgramRow) -> bool {
    row.runs.count >= MIN_RUNS
        && row.runs.mean() <= Some(MAX_MEAN_RUN)
        && share(row.alive, row.runs.time) >= MIN_SERIAL_SHARE
        // It is there to take time.
        && row.program != "sleep"
}

pub fn detect(analysis: &Analysis) -> Option<Finding> {
    let catalog = analysis.catalog;
    if (catalog.processes.len() as u64) < MIN_RUNS
        || catalog.recordings.len() > 1
        || analysis.filter.selects_waits()
    {
        return None;
    }
    let rows = Vec::from_iter(programs(analysis).into_iter().filter(is_many_small));
    let (main, wall) = (rows.first()?, catalog.duration());
    let time = time_alive(analysis, rows.iter().flat_map(|row| &row.processes));
    if time < MIN_TIME || share(time, wall) < MIN_SHARE {
        return None;
    }
    let run = &catalog.processes[*main.processes.last()?];
    let starters = std::iter::successors(steps::parent(catalog, run), |&at| {
        steps::parent(catalog, &catalog.processes[at])
    });
    let starter = starters.into_iter().find(|&at| catalog.processes[at].life.length() >= time)?;
    let percent = |time| format!("{:.0}%", 100.0 * share(time, wall));
    let others = rows[1..].iter().take(MAX_NAMED - 1).map(|row| {
        format!("`{}` ({} times, {})", row.program, grouped(row.runs.count), percent(row.alive))
    });
    let others = Some(Vec::from_iter(others).join(" and ")).filter(|text| !text.is_empty());
    let words = Words {
        fact: Some(format!(
            "`{}` ran {} times, one after another, for {} of the time",
            main.program,
            grouped(main.runs.count),
            percent(main.alive)
        )),
        cause: format!(
            "{} starts it anew for each item, and a run takes {}{}",
            names::process(catalog, starter),
            main.runs.mean()?,
            others.map(|others| format!(". It does the same with {others}")).unwrap_or_default()
        ),
        advice:
            "run it once for all items, use what the shell has built in, or run several at a time"
                .into(),
        culprit: Some(Actor::Thread(catalog.processes[starter].leader)),
        ..Words::default()
    };
    let thread = catalog.processes[starter].leader;
    let stall = Stall { thread, time: catalog.threads[thread].observed };
    Some(
        Finding { count: main.runs.count, ..Finding::of_stall(Kind::ManySteps, stall, time) }
            .saying(words),
    )
}

#[cfg(test)]
mod tests {
    use crate::drawing::command;

    /// Each run takes two cells, and `at_once` of them begin together.
    fn script(runs: usize, at_once: usize) -> String {
        let run = |number| format!("\ncut  {}##", " ".repeat(1 + 3 * (number / at_once)));
        format!("bash #{}", "ww#".repeat(runs / at_once)) + &String::from_iter((0..runs).map(run))
    }

    #[test]
    fn many_runs_count_if_they_come_one_after_another() {
        command(&script(60, 1))
            .first_is("many-steps", "`cut` ran 60 times, one after another, for 66% of the time");
        command(&script(60, 2)).are_none();
        command(&script(10, 1)).are_none();
    }
}
