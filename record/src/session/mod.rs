//! Sets the stages up for one recording and runs them.

mod check;
mod drain;
mod feed;
mod follow;
mod header;
mod import;
mod jit;
mod joiner;
mod launch;
mod pipeline;

use std::sync::mpsc::channel;

use crate::base::host::account::Account;
use crate::base::host::{clock, memory, privilege, proc};
use crate::inspect::code::KernelSymbols;
use crate::inspect::runtimes::Runtimes;
use crate::inspect::{ProcInspector, Scheduler, SchedulerSettings, breakpoints, open_sockets};
use crate::sink::triggers::Watcher;
use crate::sink::{Destination, Segments, Store};
use crate::source::backlog::Backlog;
use crate::source::verdicts::Verdicts;
use crate::source::{Coverage, Selection, SocketCalls, Tracer};
use crate::stacks::intern::Interner;
use crate::stacks::unwind::Unwinder;
use crate::threads::scope::{Admit, Scope};
use crate::{ByteSize, Capture, Control, Error, Notice, Options, Target, Totals};
pub use check::{Ability, check};
use drain::Drain;
use feed::Feed;
use follow::Follower;
use joiner::Joiner;
pub use launch::Launched;
use launch::Launcher;
use pipeline::{Pipeline, Stages};

/// The address space that the threads' stacks, the kernel's types, the rings and the backlog take.
const LEAST_MEMORY: ByteSize = ByteSize(160 << 20);

/// A finished recording.
#[derive(Debug)]
pub struct Outcome {
    /// What the trace holds.
    pub totals: Totals,
    /// The command, if there was one.
    pub command: Option<Launched>,
}

/// Records until the duration is over, the command or the targets end, or `control` stops it.
///
/// It raises this process's soft limit on descriptors to the hard one.
pub fn record(options: &Options, control: &Control) -> Result<Outcome, Error> {
    options.check()?;
    if let Target::PerfData(path) = &options.target {
        return Ok(Outcome { totals: import::import(path, options, control)?, command: None });
    }
    // A signal makes the kernel give up what it is doing, such as verifying a program. So once a
    // stop is asked for, a failure of the set-up says nothing about the host.
    let Begun { follower, pipeline, command, jit_maps: _jit_maps } =
        begin(options, control).map_err(|error| unless_stopped(control).err().unwrap_or(error))?;
    Ok(Outcome { totals: follower.run(pipeline, command.as_ref())?, command })
}

/// A recording whose file is in place and whose command runs.
struct Begun<'a> {
    follower: Follower<'a>,
    pipeline: Pipeline,
    command: Option<Launched>,
    jit_maps: Option<jit::DotnetMaps>,
}

fn unless_stopped(control: &Control) -> Result<(), Error> {
    if control.is_stopped() { Err(Error::Stopped) } else { Ok(()) }
}

fn begin<'a>(options: &'a Options, control: &'a Control) -> Result<Begun<'a>, Error> {
    if !proc::is_own_namespace() {
        return Err(Error::ForeignProc);
    }
    if let Some(limit) = memory::limit_bytes().map(ByteSize).filter(|&limit| limit < LEAST_MEMORY) {
        return Err(Error::LowMemory { limit, needed: LEAST_MEMORY });
    }
    let no_thread = |source| Error::from_kernel("start a thread", source);
    let selection = Selection::resolve(options)?;
    let cgroup = selection.as_ref().and_then(Selection::cgroup);
    let account =
        |user: &String| Account::find(user).ok_or_else(|| Error::NoSuchUser(user.as_str().into()));
    let account = options.user.as_ref().map(account).transpose()?;
    let descriptor_limit = privilege::raise_descriptor_limit();

    let mut notices = Vec::new();
    let breakpoints =
        breakpoints::resolve(options, selection.as_ref(), account.as_ref(), &mut notices)?;
    let (backlog, verdicts, (sender, batches)) = (Backlog::default(), Verdicts::new(), channel());
    let runtimes = Runtimes::default();
    let (mut tracer, source) =
        Tracer::open(options, selection.as_ref(), backlog.clone(), verdicts.clone(), &mut notices)?;
    let settings = SchedulerSettings {
        cgroup: cgroup.clone(),
        runtimes: runtimes.clone(),
        verdicts: verdicts.clone(),
        backlog: backlog.clone(),
        answers: sender.clone(),
        has_global_ids: has_global_ids(&tracer.coverage),
        checks_resumed_waits: tracer.coverage.checks_resumed_waits,
    };
    let (scheduler, requests) = Scheduler::start(options, settings).map_err(no_thread)?;
    let drain = Drain::spawn(source, scheduler, tracer.window.clone(), control.clone(), sender)
        .map_err(no_thread)?;
    unless_stopped(control)?;
    let (mut store, staged) = Store::open(options)?;
    store.send_notices_to(control);
    let watcher = Watcher::new(options, store.last_dump())?;
    let interner = interner(options, &mut notices);
    memory::return_freed();
    let launcher = Launcher::prepare(
        options,
        account,
        descriptor_limit,
        tracer.window.clone(),
        control.clone(),
    )
    .map_err(no_thread)?;
    tracer.attach(selection.as_ref(), launcher.as_ref().map(|of| of.tid), &mut notices)?;

    if let (Some(selection), true) = (&selection, has_socket_calls(&tracer.coverage)) {
        open_sockets(selection.processes())
            .for_each(|(inode, pid)| tracer.follow_socket(inode, pid.leader()));
    }

    let scope = scope(options, &tracer.coverage, verdicts);
    let mut joiner = Joiner::new(scope, interner, Box::new(ProcInspector::default()));
    joiner.stacks.runtimes = (options.unwind != crate::Unwind::None).then_some(runtimes);
    joiner.marks = tracer.mark(breakpoints)?;
    joiner.count(tracer.coverage.counters.clone());
    let existing = selection.as_ref().map(Selection::recorded_tasks).unwrap_or_default();
    let jit_maps = options.jit.then(|| jit::DotnetMaps::enable(&existing, &mut notices));
    for task in existing {
        proc::identify(task.tid).into_iter().for_each(|found| joiner.add_existing(task.tid, found));
    }
    unless_stopped(control)?;
    control.notify(notices);
    let feed = Feed::new(batches, backlog);
    let mut follower = Follower { options, control, _drain: drain, tracer, requests, feed, cgroup };
    let mut stages = Stages::new(joiner);
    follower.warm_up(&mut stages);
    unless_stopped(control)?;

    let start = clock::now();
    if let Some(duration) = options.duration {
        follower.tracer.window.close_at(start + duration);
    }
    let header = header::describe(options, &follower.tracer.coverage, start);
    let mut segments = Segments::begin(store, header, options)
        .map_err(|error| Destination::refused(&options.output, error))?;
    let command = launcher.map(Launcher::launch).transpose()?;
    if let (Target::Command, Some(command)) = (&options.target, &command) {
        stages.joiner.expect_process(command.pid());
    }
    staged.put_in_place()?;
    segments.store().prune();
    let mut pipeline = Pipeline::new(stages, segments, start);
    pipeline.watcher = watcher;
    Ok(Begun { follower, pipeline, command, jit_maps })
}

fn has_global_ids(coverage: &Coverage) -> bool {
    coverage.capture != Capture::Ebpf && proc::pid_namespace().is_some()
}

fn has_socket_calls(coverage: &Coverage) -> bool {
    matches!(coverage.socket_calls, SocketCalls::All | SocketCalls::Transfers)
}

fn interner(options: &Options, notices: &mut Vec<Notice>) -> Interner {
    let interner = Interner::new(Unwinder::new(options.unwind));
    if KernelSymbols::are_visible() {
        interner.load_kernel_symbols();
    } else {
        notices.push(Notice::NoKernelSymbols);
    }
    interner
}

fn scope(options: &Options, coverage: &Coverage, verdicts: Verdicts) -> Scope {
    let admit = match options.target {
        Target::All => Admit::Everything,
        Target::Threads(_) => Admit::Nothing,
        Target::Cgroup(_) if coverage.sees_all_tasks => Admit::Descendants,
        Target::Cgroup(_) => Admit::Everything,
        _ if !options.children => Admit::Threads,
        _ if coverage.sees_all_tasks => Admit::Descendants,
        _ => Admit::Everything,
    };
    let mut scope = Scope::new(admit, proc::own_pid());
    scope.is_filtered = coverage.capture == Capture::Ebpf;
    scope.has_global_ids = has_global_ids(coverage);
    scope.has_socket_calls = has_socket_calls(coverage);
    scope.is_cgroup = matches!(options.target, Target::Cgroup(_));
    scope.events_outlast_setuid =
        coverage.sees_all_tasks || matches!(options.target, Target::Cgroup(_));
    // The programs pass on nothing that the drain could leave out.
    if !scope.is_filtered {
        scope.verdicts = verdicts;
    }
    scope
}
