//! `report`: the other views on one page, with a flame graph and a timeline.

use std::cmp::Reverse;
use std::io::Write;

use indexmap::IndexSet;
use offtrace_format::{Nanos, printable};
use serde_json::{Value, json};

use super::summary::Summary;
use super::warnings::Quality;
use super::{By, Line, Outcome, Weight, histogram, longest, processes, threads, top, why};
use crate::aggregate::{COLUMNS, Category, Histogram, Lanes, Longest, ThreadTable};
use crate::analysis::{Analysis, Collector};
use crate::classify::ReasonIx;
use crate::index::{List, ThreadIx};
use crate::input::Repeatable;
use crate::render::flamegraph::{Side, colour};
use crate::render::html::{self, Content};
use crate::render::{Block, counted, shortened};
use crate::symbolize::Label;
use crate::{Error, Query};

/// Together these keep the page under 10 MB.
const MAX_ROWS: usize = 50;
const MAX_THREAD_ROWS: usize = 500;
const MAX_LANES: usize = 100;
const MAX_CATEGORIES_IN_COLUMN: usize = 5;
const MAX_BOXES: usize = 20_000;
const MAX_BOX_NAME_BYTES_IN_ALL: usize = 2 << 20;
const MAX_NAME_CHARACTERS: usize = 200;

pub fn write(query: &Query, weight: Weight, out: &mut dyn Write) -> Result<Outcome, Error> {
    let repeatable = Repeatable::new(query)?;
    let (mut summary, mut longest) = (Summary::new(), Longest::new(MAX_ROWS, None));
    let (mut table, mut histogram) = (ThreadTable::default(), Histogram::default());
    let more: [&mut dyn Collector; 3] = [&mut longest, &mut table, &mut histogram];
    let mut collectors: Vec<_> = summary.collectors().into_iter().chain(more).collect();
    let analysis = Analysis::run(&repeatable.query, &mut collectors)?;
    analysis.require_match(summary.profile.waits().next().is_some())?;
    let mut outcome = analysis.outcome(&Quality::of(&analysis, &summary.profile));
    outcome.warnings.extend(analysis.weight_warning(weight));

    let timed = if weight == Weight::Count { Weight::OffCpu } else { weight };
    let flame = flame(analysis.lines(&summary.profile, timed, false), timed);
    let data =
        json!({ "flame": flame, "timeline": timeline(&repeatable.query, &analysis, &summary)? });
    // The first line of the summary is the page's title.
    let overview = summary.page(&analysis, &outcome).split_off(1);
    let top = |by| Content::Page(top::page(&analysis, &summary.profile, by, weight, MAX_ROWS));
    let mut chains = why::page(&analysis, &summary.why);
    chains.splice(1..1, why::unsampled_warning(&analysis).as_deref().map(Block::warning));
    let sections = [
        ("Summary", Content::Page(overview)),
        ("Flame graph", Content::Flame),
        ("Timeline", Content::Timeline),
        ("Why", Content::Page(chains)),
        ("Stacks", top(By::Stack)),
        ("Functions", top(By::Function)),
        ("Longest waits", Content::Page(longest::page(&analysis, &mut longest))),
        ("Threads", Content::Page(threads::page(&analysis, &table, MAX_THREAD_ROWS))),
        ("Processes", Content::Page(processes::page(&analysis, &table, MAX_THREAD_ROWS))),
        ("Histogram", Content::Page(histogram::page(&analysis, &histogram))),
    ];
    html::write(&analysis.subject(), &sections, &data, out)?;
    Ok(outcome)
}

struct FlameBox<'a> {
    depth: usize,
    start: u64,
    time: u64,
    label: &'a Label,
    side: Side,
}

/// The widest boxes, each as its depth, start, time and name, and each after its caller.
fn flame(mut lines: Vec<Line>, weight: Weight) -> Value {
    fn keys(line: &Line) -> impl Iterator<Item = (bool, &str)> {
        line.labels
            .iter()
            .enumerate()
            .map(|(depth, label)| (depth > 0 && line.is_running, &*label.text))
    }
    lines.sort_unstable_by(|a, b| keys(a).cmp(keys(b)));
    let all = Label::marker(&format!("all {}", weight.noun()));
    let mut boxes =
        vec![FlameBox { depth: 0, start: 0, time: 0, label: &all, side: Side::Waiting }];
    let (mut open, mut previous) = (vec![0], None::<&Line>);
    for line in &lines {
        let shared = previous.map_or(0, |previous| {
            keys(previous).zip(keys(line)).take_while(|(a, b)| a == b).count()
        });
        open.truncate(shared + 1);
        for (label, side) in line.sided_labels().skip(shared) {
            open.push(boxes.len());
            boxes.push(FlameBox {
                depth: open.len() - 1,
                start: boxes[0].time,
                time: 0,
                label,
                side,
            });
        }
        open.iter().for_each(|&at| boxes[at].time = boxes[at].time.saturating_add(line.weight));
        previous = Some(line);
    }

    let mut widest: Vec<usize> = (0..boxes.len()).filter(|&at| boxes[at].time > 0).collect();
    widest.sort_by_key(|&at| Reverse(boxes[at].time));
    let (mut names, mut name_bytes) = (IndexSet::new(), 0);
    let mut kept = Vec::new();
    for at in widest.into_iter().take(MAX_BOXES) {
        let FlameBox { depth, start, time, label, side } = boxes[at];
        let name = shortened(&printable(&label.text), MAX_NAME_CHARACTERS);
        let bytes = name.len() + 5 * name.matches(['<', '"', '\\']).count();
        let (name, is_new) = names.insert_full((name, colour(label, side).to_string()));
        kept.push((at, json!([depth, start, time, name])));
        name_bytes += if is_new { bytes } else { 0 };
        if name_bytes > MAX_BOX_NAME_BYTES_IN_ALL {
            break;
        }
    }
    kept.sort_unstable_by_key(|&(at, _)| at);
    json!({ "names": Vec::from_iter(names), "boxes": Vec::from_iter(kept.into_iter().map(|(_, flame_box)| flame_box)) })
}

fn timeline(query: &Query, known: &Analysis, summary: &Summary) -> Result<Value, Error> {
    // A thread that is parked shows nothing, however long it waits.
    let mut waits = List::<ThreadIx, u64>::default();
    for entry in summary
        .profile
        .waits()
        .filter(|of| known.reason(of.kind.stack, of.kind.state) != ReasonIx::IDLE)
    {
        *waits.entry(entry.thread) += entry.sums.whole.count;
    }
    let mut threads: Vec<ThreadIx> = known.census.selected().map(|(at, _)| at).collect();
    let count = threads.len();
    threads.sort_by_key(|&at| {
        Reverse((waits.get(at).copied().unwrap_or(0), known.census.threads[at].parts.on_cpu))
    });
    threads.truncate(MAX_LANES);
    threads.sort_by_key(|&at| (known.census.threads[at].process, at));

    let mut lanes = Lanes::new(known, &threads);
    Analysis::run(query, &mut [&mut lanes])?;
    let own = ["running", "lost", "no stack"];
    let column = |times: &Vec<(Category, Nanos)>| {
        let mut times = times.clone();
        times.sort_unstable_by_key(|&(_, time)| Reverse(time));
        times.truncate(MAX_CATEGORIES_IN_COLUMN);
        times.sort_unstable();
        let pair = |(category, time): (Category, Nanos)| {
            let position = match category {
                Category::Running => 0,
                Category::Lost => 1,
                Category::NoStack => 2,
                Category::Waiting(reason) => own.len() + reason.0,
            };
            [position, (1000.0 * time.0 as f64 / lanes.step.0 as f64).round() as usize]
        };
        times.into_iter().map(pair).filter(|&[_, share]| share > 0).flatten().collect::<Vec<_>>()
    };
    let lane = |at: &ThreadIx| {
        let thread = &known.census.threads[*at];
        let host = if known.has_many_hosts() {
            format!("{}: ", known.host_of(*at))
        } else {
            String::new()
        };
        let name =
            shortened(&format!("{host}{} ({})", thread.comm, thread.tid), MAX_NAME_CHARACTERS);
        json!([
            name,
            Vec::from_iter(
                lanes.lanes.get(at).into_iter().flat_map(|lane| &lane.columns).map(column)
            )
        ])
    };
    let shown = match threads.len() < count {
        true => format!("The {} most active of {}.", threads.len(), counted(count, "thread")),
        false => format!("{}.", counted(count, "thread")),
    };
    let first = known.census.recordings.values().next();
    Ok(json!({
        "categories": Vec::from_iter(own.into_iter().chain(known.classifier.names().iter().map(|name| &**name))),
        "threads": Vec::from_iter(threads.iter().map(lane)),
        "columns": COLUMNS,
        "start": first.map_or(0, |of| of.since_start(of.span().start).0),
        "step": lanes.step.0,
        "note": format!("{shown} Each column is {} wide, and shows how that time was shared.", lanes.step),
    }))
}
