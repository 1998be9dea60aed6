//! Phrases and checks that several views share.

use std::collections::BTreeSet;

use offtrace_format::{Nanos, Text};

use crate::Error;
use crate::analysis::Analysis;
use crate::classify::ReasonIx;
use crate::index::{StackIx, ThreadIx};
use crate::render::{counted, percent, shortened};
use crate::timeline::{Object, Party};

const MAX_NAMES_LISTED: usize = 8;
const MAX_TARGET_CHARACTERS: usize = 60;

impl Analysis {
    pub fn hosts(&self) -> BTreeSet<&Text> {
        self.census.recordings.values().map(|recording| &recording.header.host).collect()
    }

    pub fn has_many_hosts(&self) -> bool {
        self.hosts().len() > 1
    }

    pub fn is_imported(&self) -> bool {
        self.census.recordings.values().any(|recording| recording.has("imported"))
    }

    pub fn host_of(&self, thread: ThreadIx) -> &Text {
        &self.census.recording_of(thread).header.host
    }

    /// The analyzed time of all recordings, summed.
    pub fn duration(&self) -> Nanos {
        self.census.recordings.values().map(|recording| recording.span().length()).sum()
    }

    /// What was recorded, where, when and for how long.
    pub fn subject(&self) -> String {
        let recordings = &self.census.recordings;
        let (hosts, duration) = (self.hosts(), self.duration());
        match (recordings.values().next(), hosts.first()) {
            (Some(only), Some(host)) if recordings.len() == 1 => {
                let target = only.header.option("target").map(Text::to_utf8).unwrap_or_default();
                let start = wall_clock(only.unix_time(only.span().start), 0);
                format!(
                    "{} on {host}, {duration} from {start}",
                    shortened(&target, MAX_TARGET_CHARACTERS)
                )
            }
            (_, Some(host)) if hosts.len() == 1 => {
                format!("{} on {host}, {duration} in all", counted(recordings.len(), "recording"))
            }
            _ => format!(
                "{} on {} hosts, {duration} in all",
                counted(recordings.len(), "recording"),
                hosts.len()
            ),
        }
    }

    /// Says how far blocked time is told from run-queue time.
    pub fn wakeup_note(&self) -> String {
        let sleeps = self.census.selected().map(|(_, thread)| thread.sleeps);
        let (woken, ended) =
            sleeps.fold((0, 0), |(woken, ended), of| (woken + of.woken, ended + of.ended));
        let was_paused = woken < ended && self.tally.count_of("wakeups_paused_ms") > 0;
        let cause = if was_paused { " Wake-ups were paused in a storm." } else { "" };
        match (woken, ended) {
            (_, 0) => "No blocked wait came to an end.".to_owned(),
            (0, _) => {
                format!("No wake-ups were recorded, so run-queue time counts as blocked.{cause}")
            }
            _ => {
                let part = percent(woken as f64 / ended as f64);
                format!("{part} of blocked waits had a recorded wake-up.{cause}")
            }
        }
    }

    pub fn require_wakeups(&self) -> Result<(), Error> {
        let was_on = self.census.recordings.values().any(|recording| recording.has("wakeups"));
        let cure = match self.is_imported() {
            true => "the trace has no wake-ups; give perf -a -e sched:sched_waking as well",
            false => "the trace has no wake-ups; record as root and without --no-wakeups",
        };
        if was_on || self.tally.wakeups > 0 { Ok(()) } else { Err(Error::NotRecorded(cure)) }
    }

    /// Fails if the filters, and not the trace, are why there is no thread.
    pub fn require_threads(&self) -> Result<(), Error> {
        let filter = &self.sieve.filter;
        let has_window = filter.from.is_some() || filter.until.is_some();
        if self.census.selected().next().is_some()
            || !(self.sieve.has_thread_filters() || has_window)
        {
            return Ok(());
        }
        Err(Error::NoMatch(if self.duration() == Nanos::ZERO && has_window {
            let lengths = self.census.recordings.values().map(|of| of.since_start(of.end));
            let length = lengths.max().unwrap_or_default();
            format!("--from and --until leave nothing: the recording is {length} long")
        } else {
            let names: BTreeSet<&Text> =
                self.census.threads.values().map(|thread| &thread.comm).collect();
            let listed: Vec<_> =
                names.iter().take(MAX_NAMES_LISTED).map(ToString::to_string).collect();
            let more = if names.len() > listed.len() { ", ..." } else { "" };
            let listed = listed.join(", ");
            format!(
                "no thread matches the filters; `analyze threads` lists them all ({listed}{more})"
            )
        }))
    }

    /// Fails if the filters, and not the trace, are why a view has nothing to show.
    pub fn require_match(&self, found_any: bool) -> Result<(), Error> {
        self.require_threads()?;
        if found_any || !(self.sieve.has_wait_filters() || self.sieve.has_thread_filters()) {
            return Ok(());
        }
        let cure = "no wait matches the filters; `analyze top` without them shows what there is";
        Err(Error::NoMatch(cure.into()))
    }

    /// A waker's or preemptor's name, and its tid if it is a thread. `reason` is the waiter's.
    pub fn party(
        &self,
        party: (Party, Option<StackIx>),
        reason: ReasonIx,
    ) -> (String, Option<u32>) {
        let name = match party.0 {
            Party::Thread(at) => self.census.threads[at].comm.to_utf8(),
            Party::Outsider(at) => match self.census.outsider(at).comm.to_utf8() {
                comm if comm.is_empty() => "[unknown thread]".into(),
                comm => comm,
            },
            Party::Invisible => "[outside the PID namespace]".into(),
            Party::HardInterrupt | Party::SoftInterrupt => {
                self.classifier.interrupt(&self.stacks, party, reason).label().into()
            }
        };
        (name, self.party_tid(party.0))
    }

    pub fn party_tid(&self, party: Party) -> Option<u32> {
        match party {
            Party::Thread(at) => Some(self.census.threads[at].tid.0),
            Party::Outsider(at) => Some(self.census.outsider(at).tid.0),
            _ => None,
        }
    }

    /// A waker's name in a second pass, with the last name that the first pass learned.
    pub fn last_name(
        &self,
        known: &Self,
        party: (Party, Option<StackIx>),
        reason: ReasonIx,
    ) -> String {
        let thread =
            if let Party::Thread(at) = party.0 { known.census.threads.get(at) } else { None };
        // After the time filters' end, the passes may have skipped different segments.
        let thread = thread.filter(|thread| Some(thread.tid.0) == self.party_tid(party.0));
        thread.map_or_else(|| self.party(party, reason).0, |thread| thread.comm.to_utf8())
    }

    /// A second pass over a trace that is still being written can meet threads that this has not.
    pub fn is_selected(&self, thread: ThreadIx) -> bool {
        self.census.threads.get(thread).is_some_and(|thread| thread.is_selected)
    }

    pub fn object_name(&self, object: Object) -> String {
        match object {
            Object::Futex(address) => format!("futex {address:#x}"),
            Object::Descriptor(number) => format!("fd {number}"),
            Object::Target(target) => self.census.target(target).to_utf8(),
        }
    }
}

/// In UTC, with so many digits after the seconds.
pub fn wall_clock(unix: Nanos, digits: usize) -> String {
    let time = jiff::Timestamp::from_nanosecond(unix.0.into()).unwrap_or_default();
    format!("{time:.digits$}")
}

/// An offset into the recording, exact enough to be given to `--from`.
pub fn offset_text(offset: Nanos) -> String {
    format!("{}.{:06}s", offset.0 / 1_000_000_000, offset.0 % 1_000_000_000 / 1000)
}
