//! Reads one ring, and tells exactly when records were lost.

use std::sync::Arc;

use offtrace_format::{Loss, Nanos};

use super::attach::Attached;
use super::backlog::Backlog;
use super::drain::Window;
use super::governor::{Governor, Traffic};
use super::parse::{Parsed, Parser};
use super::rings::RingReader;
use crate::anomaly::Oddity;
use crate::host::clock;
use crate::raw::{Batch, Body, Counts, Raw, Stamp};

/// A ring with less room than this is taken to have overflowed.
const FULL_MARGIN_BYTES: usize = 128;

pub struct Intake {
    pub parser: Parser,
    pub backlog: Backlog,
    pub window: Arc<Window>,
}

impl Intake {
    fn wants(&self, body: &Body) -> bool {
        matches!(body, Body::Fork { .. } | Body::Exit | Body::Comm { .. }) || self.window.is_open()
    }

    fn pass_on(&self, raw: Raw, batch: &mut Batch) {
        self.backlog.add(raw.weight_bytes());
        batch.records.push(raw);
    }
}

pub struct RingState {
    pub reader: RingReader,
    /// The ring is known to be whole up to here.
    whole_until: Nanos,
    /// What the kernel's `LOST` records have told so far.
    lost_told: u64,
    /// The stretch of the coming `LOST` record has been reported already.
    overflow_reported: bool,
    /// The last reading of a group of counters, unless one was lost since.
    counts: Option<Counts>,
}

impl RingState {
    pub fn new(reader: RingReader) -> Self {
        Self {
            reader,
            whole_until: clock::now(),
            lost_told: 0,
            overflow_reported: false,
            counts: None,
        }
    }

    /// Reads the records up to `now`. Later ones wait, so a busy ring cannot starve the others.
    pub fn drain(
        &mut self,
        intake: &Intake,
        governor: Option<&Governor>,
        now: Nanos,
        traffic: &mut Traffic,
        batch: &mut Batch,
    ) {
        let Some(mut records) = self.reader.sampler.iter().map(|iter| iter.into_cow()) else {
            return;
        };
        let place = (self.reader.cpu, self.reader.lane);
        let (mut read_bytes, mut dropped) = (0, 0);
        while let Some(record) = records.lending_next() {
            let bytes = record.as_raw().as_bytes();
            read_bytes += bytes.len();
            let keep_copy = intake.backlog.has_room_for_stack_copies();
            let Some((stamp, parsed)) = intake.parser.parse(bytes, place, keep_copy) else {
                batch.oddities.count(Oddity::MalformedRecord);
                continue;
            };
            traffic.switches += u32::from(matches!(parsed, Parsed::Record(Body::SwitchOut { .. })));
            traffic.wakeups += u32::from(matches!(parsed, Parsed::Record(Body::Waking { .. })));
            match parsed {
                Parsed::Lost { count } => {
                    self.lost_told += count;
                    let known = std::mem::take(&mut self.overflow_reported);
                    let since = if known { stamp.time } else { self.whole_until };
                    self.report_loss(since, stamp.time, count, intake, batch);
                    (read_bytes, self.counts) = (0, None);
                }
                // Once a record is dropped, so is the rest of the round: that makes it one loss.
                _ if dropped > 0 || !intake.backlog.has_room() => {
                    (dropped, self.counts) = (dropped + 1, None)
                }
                Parsed::Mapping(file) => {
                    intake.backlog.add(file.weight_bytes());
                    batch.mappings.push((stamp, file));
                }
                Parsed::Record(mut body) if intake.wants(&body) => {
                    match &mut body {
                        Body::Sample(sample) => {
                            sample.period =
                                governor.map_or(1, |governor| governor.period_at(stamp.time));
                            if intake.parser.has_stack_copy && !keep_copy {
                                batch.oddities.count(Oddity::StackCopyDropped);
                            }
                        }
                        Body::Counts(counts) => {
                            let before = self.counts.replace(**counts).unwrap_or(**counts);
                            **counts = counts.since(&before);
                        }
                        _ => {}
                    }
                    intake.pass_on(Raw { stamp, body }, batch);
                }
                Parsed::Record(_) | Parsed::Unneeded => {}
            }
            if dropped == 0 {
                self.whole_until = stamp.time;
            }
            if stamp.time > now {
                break;
            }
        }
        // The kernel tells of a loss only ahead of the next record that fits, which on a quiet CPU
        // comes long after the other rings' records were released.
        let overflowed = read_bytes + FULL_MARGIN_BYTES >= self.reader.size_bytes;
        if overflowed || dropped > 0 {
            self.overflow_reported |= overflowed;
            let until = clock::now();
            self.report_loss(self.whole_until, until, dropped, intake, batch);
            self.whole_until = until;
        }
    }

    /// Counts the records whose `LOST` record never came, on kernels that can tell.
    pub fn report_final_loss(
        &self,
        events: &[Attached],
        end: Nanos,
        intake: &Intake,
        batch: &mut Batch,
    ) {
        let own =
            events.iter().filter(|of| (of.cpu, of.lane) == (self.reader.cpu, self.reader.lane));
        let lost: u64 = own.filter_map(|of| of.event.stat().ok()?.lost_records).sum();
        if lost > self.lost_told {
            let since = if self.overflow_reported { end } else { self.whole_until.min(end) };
            self.report_loss(since, end, lost - self.lost_told, intake, batch);
        }
    }

    fn report_loss(
        &self,
        since: Nanos,
        until: Nanos,
        count: u64,
        intake: &Intake,
        batch: &mut Batch,
    ) {
        // A count that arrives after the end still belongs to the recording.
        let time = if count > 0 { since.min(intake.window.end()) } else { since };
        let (cpu, ring) = (self.reader.cpu, self.reader.lane.ring());
        // A batch that is held back would otherwise gain a loss in every round.
        let losses = batch.records.iter_mut().rev().map_while(|raw| match &mut raw.body {
            Body::Loss(loss) => Some((raw.stamp.cpu, loss)),
            _ => None,
        });
        let mut own =
            losses.filter(|(of, loss)| (*of, loss.ring) == (cpu, ring) && loss.until >= time);
        match own.next() {
            Some((_, loss)) => {
                (loss.until, loss.count) = (loss.until.max(until), loss.count + count)
            }
            None => {
                let stamp = Stamp { time, cpu, ..Stamp::default() };
                intake.pass_on(Raw { stamp, body: Body::Loss(Loss { ring, until, count }) }, batch);
            }
        }
    }
}
