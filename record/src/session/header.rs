//! Describes the host and the settings for the trace's header.

use std::os::unix::ffi::OsStrExt;

use offtrace_format::{Header, Nanos, RecordingId, Text};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::capture::Coverage;
use crate::host::clock;
use crate::join::COUNTER_INTERVAL;
use crate::output::WRITER;
use crate::{Capture, Options, Target, Unwind};

pub fn describe(options: &Options, coverage: &Coverage, start: Nanos) -> Header {
    let system = rustix::system::uname();
    let start_unix = clock::unix_time_at(start);
    // Early in boot there is no randomness yet. The time is nearly as unique.
    let mut recording =
        (u128::from(start_unix.0) << 32 | u128::from(std::process::id())).to_be_bytes();
    let _ = getrandom(&mut recording, GetRandomFlags::NONBLOCK);

    let yes_or_no = |yes| Text::from(if yes { "yes" } else { "no" });
    let number = |number: u32| Text::new(number.to_string());
    let unwind = match options.unwind {
        Unwind::Dwarf => "dwarf",
        Unwind::FramePointers => "fp",
        Unwind::None => "none",
    };
    let settings = [
        ("target", target(options)),
        ("capture", if coverage.capture == Capture::Ebpf { "ebpf" } else { "perf" }.into()),
        ("children", yes_or_no(options.children)),
        ("event", if coverage.has_tracepoint { "sched_switch" } else { "context-switches" }.into()),
        ("cpu_wide", yes_or_no(coverage.sees_all_switches)),
        ("unwind", unwind.into()),
        ("stack_size", Text::new(options.stack_size.to_string())),
        ("buffer_size", Text::new(coverage.stack_ring_size.to_string())),
        ("wakeups", yes_or_no(coverage.has_wakeups)),
        ("waker_stacks", yes_or_no(coverage.has_wakeups && options.waker_stacks)),
        ("max_stack_rate", options.max_stack_rate.map_or("unlimited".into(), number)),
        ("on_cpu", options.on_cpu_hz.map_or("no".into(), number)),
        ("cmdline", yes_or_no(options.command_lines)),
    ];
    let counters = coverage
        .counters
        .is_any()
        .then(|| ("counter_interval", Text::new(COUNTER_INTERVAL.to_string())));
    Header {
        recording: RecordingId(recording),
        segment: 0,
        start,
        start_unix,
        host: Text::new(system.nodename().to_bytes()),
        arch: Text::new(system.machine().to_bytes()),
        kernel: Text::new(system.release().to_bytes()),
        cpus: coverage.cpus.len() as u32,
        writer: WRITER.into(),
        options: settings
            .into_iter()
            .chain(counters)
            .chain(options.spans.iter().map(|span| ("span", Text::new(span.to_string()))))
            .map(|(name, value)| (name.into(), value))
            .collect(),
        tracepoints: coverage.formats.clone(),
    }
}

fn target(options: &Options) -> Text {
    fn list(what: &str, ids: &[impl ToString]) -> Text {
        let ids: Vec<String> = ids.iter().map(ToString::to_string).collect();
        Text::new(format!("{what} {}", ids.join(",")))
    }
    match &options.target {
        Target::Command => {
            let count = if options.command_lines { usize::MAX } else { 1 };
            let words: Vec<&[u8]> =
                options.command.iter().take(count).map(|word| word.as_bytes()).collect();
            Text::new(words.join(&b' '))
        }
        Target::Processes(pids) => list("pid", pids),
        Target::Threads(tids) => list("tid", tids),
        Target::Cgroup(name) => Text::new([b"cgroup ", name.as_os_str().as_bytes()].concat()),
        Target::PerfData(path) => crate::host::path_text(path),
        Target::All => "all processes".into(),
    }
}
