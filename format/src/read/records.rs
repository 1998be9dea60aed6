//! Decodes the records of one decompressed chunk.

use super::columns::{self, TakeBatch};
use super::{Chunk, Failure};
use crate::wire::envelope::Envelope;
use crate::wire::limits::MAX_CHUNK_EVENTS;
use crate::wire::references::Defined;
use crate::wire::tags::record;
use crate::wire::{payload, tagged};
use crate::{Fault, Header};

pub fn decode(
    envelope: &Envelope,
    mut plain: &[u8],
    defined: &mut Defined,
    mut take: TakeBatch,
) -> Result<Chunk, Failure> {
    let mut chunk = Chunk {
        format_version: envelope.version,
        start: envelope.start,
        end: envelope.end,
        ..Chunk::default()
    };
    let (mut count, mut has_events) = (0, false);
    while !plain.is_empty() {
        let (tag, bytes) = tagged::take(&mut plain).ok_or(Fault::Malformed("a record"))?;
        count += 1;
        if count > MAX_CHUNK_EVENTS {
            return Err(Fault::TooLarge("the number of records in a chunk").into());
        }
        let definitions = &mut chunk.definitions;
        match tag {
            record::HEADER if count == 1 => chunk.header = Some(payload::decode(bytes)?),
            record::EVENTS if !has_events => {
                has_events = columns::unpack(bytes, &mut chunk, defined, &mut take)?;
            }
            record::HEADER | record::EVENTS => {
                return Err(Fault::Malformed("the order of records").into());
            }
            record::MODULE => {
                defined.module(bytes.len())?;
                definitions.modules.push(payload::decode(bytes)?);
            }
            record::SYMBOL => {
                let symbol = payload::decode(bytes)?;
                defined.symbol(&symbol, bytes.len())?;
                definitions.symbols.push(symbol);
            }
            record::FRAME => {
                let frame = payload::decode(bytes)?;
                defined.frame(&frame, bytes.len())?;
                definitions.frames.push(frame);
            }
            record::STACK => {
                let stack = payload::decode(bytes)?;
                defined.stack(&stack, bytes.len())?;
                definitions.stacks.push(stack);
            }
            record::ANOMALY => chunk.anomalies.push(payload::decode(bytes)?),
            record::END => chunk.closes_trace = true,
            _ => super::skip_unknown("record", tag)?,
        }
    }

    let stated = chunk.header.as_ref().map(|header: &Header| (header.segment, header.start));
    let expected = (envelope.sequence == 0).then_some((envelope.segment, envelope.start));
    if stated != expected || chunk.start > chunk.end {
        return Err(Fault::Malformed("a chunk's envelope").into());
    }
    Ok(chunk)
}
