//! Finds out which tracepoints this host lets the recorder use.

use std::io;
use std::time::Duration;

use offtrace_format::{State, Text};
use perf_event_open::config::{Cpu, Opts, Proc, SampleOn};
use perf_event_open::count::Counter;
use perf_event_open::event::tp::Tracepoint;
use perf_event_open::sample::record::Record;

use crate::base::host::kallsyms;
use crate::base::host::tracefs::Tracefs;
use crate::source::tracepoint::{
    ClueLayout, ClueSource, FormatError, SwitchLayout, TimerFunctions, WakingLayout,
};
use crate::{Notice, Options};

#[derive(Clone, Debug, Default)]
pub struct Tracepoints {
    /// Without it, stacks come from the software event `context-switches`.
    pub switch: Option<SwitchLayout>,
    pub waking: Option<WakingLayout>,
    /// In groups, each of which is opened whole or not at all.
    pub clues: Vec<Vec<ClueLayout>>,
    /// The text that the layouts were parsed from, by tracepoint.
    pub formats: Vec<(Text, Text)>,
}

impl Tracepoints {
    pub fn discover(options: &Options, notices: &mut Vec<Notice>) -> Self {
        let mut found = Self::default();
        let opened = Tracefs::open().and_then(|tracefs| {
            let layout = found.load(&tracefs, "sched_switch", SwitchLayout::parse)?;
            Ok((calibrate(layout)?, tracefs))
        });
        let (layout, tracefs) = match opened {
            Ok(opened) => opened,
            Err(cause) => {
                notices.push(Notice::NoTracepoints(cause.to_string()));
                return found;
            }
        };
        found.switch = Some(layout);
        if options.wakeups {
            match found.load(&tracefs, "sched_waking", WakingLayout::parse) {
                Ok(layout) => found.waking = Some(layout),
                Err(cause) => notices.push(Notice::NoWakeups(cause.to_string())),
            }
        }
        let functions = TimerFunctions::new(kallsyms::addresses_of(TimerFunctions::NAMES));
        let layout = |source: ClueSource| {
            let text = tracefs.format(source.name).ok()?;
            source.layout(&text).ok()
        };
        let groups = ClueSource::groups(functions, found.waking.is_some()).into_iter();
        found.clues = groups.filter_map(|group| group.into_iter().map(layout).collect()).collect();
        found
    }

    fn load<Layout>(
        &mut self,
        tracefs: &Tracefs,
        name: &str,
        parse: fn(&str) -> Result<Layout, FormatError>,
    ) -> io::Result<Layout> {
        let text = tracefs.format(&format!("sched/{name}"))?;
        self.formats.push((name.into(), text.as_str().into()));
        parse(&text).map_err(io::Error::other)
    }
}

/// Linux 4.18 and early 4.19 report every state one bit too high, and vendors fixed that at
/// different times. So on 4.x the recorder watches itself sleep.
fn calibrate(layout: SwitchLayout) -> io::Result<SwitchLayout> {
    let is_suspect = rustix::system::uname().release().to_bytes().starts_with(b"4.");
    Ok(if is_suspect && states_are_shifted(&layout)? {
        layout.with_shifted_states()
    } else {
        layout
    })
}

fn states_are_shifted(layout: &SwitchLayout) -> io::Result<bool> {
    let mut opts = Opts { sample_on: SampleOn::Count(1), ..Opts::default() };
    opts.sample_format.raw = true;
    let event = Counter::new(Tracepoint { id: layout.id }, (Proc::CURRENT, Cpu::ALL), opts)?;
    let ring = event.sampler(0)?;
    event.enable()?;
    for _ in 0..3 {
        std::thread::sleep(Duration::from_millis(1));
    }
    event.disable()?;
    let states = ring.iter().into_iter().flatten().filter_map(|(_, record)| match record {
        Record::Sample(sample) => Some(layout.decode(sample.raw.as_ref()?)?.state),
        _ => None,
    });
    Ok(states.filter(|&state| state == State::UNINTERRUPTIBLE).count() >= 3)
}
