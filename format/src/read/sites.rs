//! Unpacks the optional column that gives switch-outs their sites.

use crate::wire::tags::SITE_COLUMN;
use crate::wire::{tagged, varint};
use crate::{Event, EventKind, Fault, SiteId, SwitchOut};

const MALFORMED: Fault = Fault::Malformed("the column of sites");

/// `events` are those of the `EVENTS` record.
pub fn unpack(mut record: &[u8], events: &[Event]) -> Result<Vec<(usize, SiteId)>, Fault> {
    let mut columns = std::iter::from_fn(|| tagged::take(&mut record));
    let Some((_, mut column)) = columns.find(|&(tag, _)| tag == SITE_COLUMN) else {
        return Ok(Vec::new());
    };
    let mut sites = Vec::new();
    for (position, event) in events.iter().enumerate() {
        if let EventKind::SwitchOut(SwitchOut { sample: Some(_), .. }) = event.kind
            && let Some(number) = varint::take(&mut column).ok_or(MALFORMED)?.checked_sub(1)
        {
            sites.push((position, SiteId(number.try_into().map_err(|_| MALFORMED)?)));
        }
    }
    if column.is_empty() { Ok(sites) } else { Err(MALFORMED) }
}
