//! Where the time of requests or spans goes.

use serde_json::json;

use crate::base::words::share;
use crate::compute::common::analysis::Analysis;
use crate::compute::requests::directory::Directory;
use crate::compute::requests::request::{Breakdown, TimeParts};
use crate::present::render::page::{Block, Cell};

const MAX_SHOWN: usize = 4;
const MIN_SHARE: f64 = 0.03;

/// All of them, the largest first.
pub fn json(analysis: &Analysis, directory: &Directory, parts: &TimeParts) -> Cell {
    let row = |(part, time): (_, offtrace_format::Nanos)| json!({ "name": directory.part_name(analysis, part), "ns": time.0 });
    Cell::Json(parts.ranked().into_iter().map(row).collect())
}

pub fn of_request(analysis: &Analysis, directory: &Directory, request: &Breakdown) -> Vec<Block> {
    let facts = vec![
        ("parts", "", json(analysis, directory, &request.parts)),
        ("inferred", "", request.is_inferred.into()),
    ];
    let text = text(analysis, directory, &request.parts, request.is_inferred);
    vec![Block::Facts(facts), Block::Note(format!("The request's time: {text}."))]
}

/// The largest, with their shares.
pub fn text(
    analysis: &Analysis,
    directory: &Directory,
    parts: &TimeParts,
    is_inferred: bool,
) -> String {
    let total = parts.iter().map(|(_, time)| time).sum();
    let large = parts.ranked().into_iter().take_while(|&(_, time)| share(time, total) >= MIN_SHARE);
    let named = |(part, time)| {
        format!("{:.0}% {}", 100.0 * share(time, total), directory.part_name(analysis, part))
    };
    let text = Vec::from_iter(large.take(MAX_SHOWN).map(named)).join(", ");
    if is_inferred { format!("{text} (inferred)") } else { text }
}
