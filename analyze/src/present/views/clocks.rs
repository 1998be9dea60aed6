//! Which recordings are joined by their calls, and how far their clocks are apart.

use offtrace_format::Nanos;

use crate::base::words::counted;
use crate::compute::requests::joins::ClockOffset;
use crate::model::catalog::Catalog;
use crate::present::render::page::{Block, Cell, TableOf};

const MAX_SHOWN: usize = 3;

pub fn blocks(catalog: &Catalog, clocks: &[ClockOffset]) -> Vec<Block> {
    if clocks.is_empty() {
        return Vec::new();
    }
    let host = |at| catalog.recordings[at].header.host.to_utf8();
    let table = TableOf::new("clocks", clocks)
        .data("caller", |clock| host(clock.caller))
        .data("server", |clock| host(clock.server))
        .data("calls", |clock| clock.calls)
        .data("ahead_ns", |clock| Cell::Json((clock.ahead_ns as i64).into()))
        .data("bound_ns", |clock| clock.bound);
    let line = |clock: &ClockOffset| {
        let (apart, side) = (
            Nanos(clock.ahead_ns.unsigned_abs() as u64),
            if clock.ahead_ns < 0 { "behind" } else { "ahead" },
        );
        Block::Line(format!(
            "{} from {} to {}, whose clock is {apart} {side}, give or take {}",
            counted(clock.calls, "call"),
            host(clock.caller),
            host(clock.server),
            clock.bound
        ))
    };
    let more = clocks.len().saturating_sub(MAX_SHOWN);
    let more = (more > 0)
        .then(|| Block::Line(format!("and {}: see --format json", counted(more, "more pair"))));
    let heading = Block::Note("Joined by their TCP sequence numbers:".into());
    [heading]
        .into_iter()
        .chain(clocks.iter().take(MAX_SHOWN).map(line))
        .chain(more)
        .chain([table.finish()])
        .collect()
}
