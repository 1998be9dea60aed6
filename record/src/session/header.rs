//! Describes the host and the settings for the trace's header.

use std::os::unix::ffi::OsStrExt;

use offtrace_format::{Header, Nanos, RecordingId, Text};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::base::host::clock;
use crate::base::masking;
use crate::sink::WRITER;
use crate::source::{Coverage, SocketCalls};
use crate::threads::counts::COUNTER_INTERVAL;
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
    let socket_calls = match coverage.socket_calls {
        SocketCalls::All => "yes",
        SocketCalls::Transfers => "transfers",
        SocketCalls::NotWanted => "no",
        SocketCalls::NeedEbpf => "need_ebpf",
        SocketCalls::NeedNewerKernel => "need_kernel",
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
        ("on_cpu", coverage.on_cpu_hz.map_or("no".into(), number)),
        ("socket_calls", socket_calls.into()),
        ("cmdline", options.command_lines.name().into()),
    ];
    let counters = coverage
        .counters
        .is_any()
        .then(|| ("counter_interval", Text::new(COUNTER_INTERVAL.to_string())));
    let missing_hooks =
        (coverage.capture == Capture::Ebpf).then(|| match &coverage.missing_hooks[..] {
            [] => ("missing_hooks", "none".into()),
            names => ("missing_hooks", Text::new(names.join(","))),
        });
    let flight = options.flight_recorder.map(|span| ("flight_ns", Text::new(span.0.to_string())));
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
            .chain(flight)
            .chain(missing_hooks)
            .chain(labels(options))
            .chain(options.spans.iter().map(|span| ("span", Text::new(span.to_string()))))
            .map(|(name, value)| (name.into(), value))
            .collect(),
        tracepoints: coverage.formats.clone(),
    }
}

pub fn labels(options: &Options) -> impl Iterator<Item = (&'static str, Text)> {
    options.labels.iter().map(|label| ("label", Text::new(label.to_string())))
}

fn target(options: &Options) -> Text {
    fn list(what: &str, ids: &[impl ToString]) -> Text {
        let ids: Vec<String> = ids.iter().map(ToString::to_string).collect();
        Text::new(format!("{what} {}", ids.join(",")))
    }
    match &options.target {
        Target::Command => {
            let vector = Vec::from_iter(options.command.iter().map(|word| word.as_bytes()));
            masking::stored(&vector, options.command_lines)
        }
        Target::Processes(pids) => list("pid", pids),
        Target::Threads(tids) => list("tid", tids),
        Target::Cgroup(name) => Text::new([b"cgroup ", name.as_os_str().as_bytes()].concat()),
        Target::PerfData(path) => crate::base::host::path_text(path),
        Target::All => "all processes".into(),
    }
}
