//! Puts `--from` and `--until` on each recording's own clock.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use offtrace_format::{Header, Nanos};

use crate::base::error::Error;
use crate::base::interval::Interval;
use crate::query::moment::Moment;
use crate::query::options::Filter;
use crate::query::wall_clock::WallClock;

/// Monotonic clocks differ between hosts and boots, so the edges are kept by the wall clock.
#[derive(Clone, Debug, Default)]
pub struct Window {
    pub from_unix: Option<Nanos>,
    until_unix: Option<Nanos>,
    /// The zone that a moment without one was taken in.
    pub assumed_zone: Option<String>,
}

impl Window {
    /// `origin_unix` is the first input's start, and `recorded_unix` covers all inputs.
    pub fn new(
        filter: &Filter,
        origin_unix: Nanos,
        recorded_unix: Interval,
    ) -> Result<Self, Error> {
        let edges = [&filter.from, &filter.until];
        let clocks = edges.map(|edge| match edge {
            Some(Moment::WallClock(clock)) => Some(clock),
            _ => None,
        });
        let [from_offset, until_offset] = edges.map(|edge| match edge {
            Some(Moment::SinceStart(offset)) => Some(*offset),
            _ => None,
        });
        let lacks_zone = clocks.iter().flatten().any(|clock| !clock.has_zone());
        // Our own outputs are in UTC, and logs are often in the local zone.
        let zones = [TimeZone::UTC].into_iter().chain(lacks_zone.then(TimeZone::system));
        let read = |zone| (clocks.map(|clock| nearest(clock?, &zone, recorded_unix)), zone);
        let miss = |moments: &[Option<Nanos>; 2]| {
            moments.iter().flatten().map(|&moment| distance(moment, recorded_unix)).sum::<Nanos>()
        };
        let best = zones.map(read).min_by_key(|(moments, _)| miss(moments));
        let ([from, until], zone) = best.unwrap_or(([None; 2], TimeZone::UTC));

        let after_start = from_offset.filter(|&from| from > Nanos::ZERO);
        let from_unix = from.or(after_start.map(|from| origin_unix + from));
        let until_unix = until.or(until_offset.map(|until| origin_unix + until));
        let is_reversed = from_unix.zip(until_unix).is_some_and(|(from, until)| from >= until);
        if is_reversed || until_offset == Some(Nanos::ZERO) {
            return Err(Error::Usage("--until must be later than --from".into()));
        }
        let assumed_zone = lacks_zone.then(|| zone_name(&zone, origin_unix));
        Ok(Self { from_unix, until_unix, assumed_zone })
    }

    /// `first` is the first header of a recording.
    pub fn of(&self, first: &Header) -> Interval {
        let on_own_clock = |unix| unix + first.start - first.start_unix;
        Interval {
            start: self.from_unix.map_or(Nanos::ZERO, on_own_clock),
            end: self.until_unix.map_or(Nanos::MAX, on_own_clock),
        }
    }
}

fn nearest(clock: &WallClock, zone: &TimeZone, recorded: Interval) -> Option<Nanos> {
    let readings = clock.readings(timestamp(recorded.start), zone).into_iter();
    let unix = |moment: Timestamp| Nanos(moment.as_nanosecond().clamp(0, u64::MAX.into()) as u64);
    readings.map(unix).min_by_key(|&moment| distance(moment, recorded))
}

fn distance(moment: Nanos, recorded: Interval) -> Nanos {
    (recorded.start - moment) + (moment - recorded.end)
}

fn timestamp(unix: Nanos) -> Timestamp {
    Timestamp::from_nanosecond(unix.0.into()).unwrap_or_default()
}

fn zone_name(zone: &TimeZone, unix: Nanos) -> String {
    match timestamp(unix).to_zoned(zone.clone()) {
        moment if moment.offset().is_zero() => "UTC".into(),
        moment => format!("the local zone ({})", moment.strftime("%Z, %:z")),
    }
}
