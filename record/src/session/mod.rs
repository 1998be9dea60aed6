//! Sets the stages up for one recording and runs them.

mod check;
mod feed;
mod follow;
mod header;
mod jit;
mod launch;

use std::sync::mpsc::channel;

use crate::backlog::Backlog;
use crate::capture::{Coverage, Outlets, Selection, Tracer, probes};
use crate::code::KernelSymbols;
use crate::host::account::Account;
use crate::host::{clock, memory, privilege, proc};
use crate::intern::Interner;
use crate::join::{Admit, Joiner, Scope};
use crate::output::{Destination, Segments, Store};
use crate::pipeline::{Pipeline, Prelude};
use crate::probe::{Prober, ProcInspector, SocketProber};
use crate::runtimes::Runtimes;
use crate::unwind::Unwinder;
use crate::verdicts::Verdicts;
use crate::watch::Watcher;
use crate::{ByteSize, Capture, Control, Error, Notice, Options, Target, Totals};
pub use check::{Ability, check};
use feed::Feed;
use follow::Follower;
pub use launch::Launched;
use launch::Launcher;

/// The address space that the threads' stacks, the kernel's types, the rings and the backlog take.
const LEAST_MEMORY: ByteSize = ByteSize(160 << 20);

/// A finished recording.
#[derive(Debug)]
#[non_exhaustive]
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
        return Ok(Outcome {
            totals: crate::import::import(path, options, control)?,
            command: None,
        });
    } else if !proc::is_own_namespace() {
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
    let breakpoints = probes::resolve(options, selection.as_ref(), account.as_ref(), &mut notices)?;
    let (backlog, verdicts, (sender, batches)) = (Backlog::default(), Verdicts::new(), channel());
    let runtimes = Runtimes::default();
    let outlets = Outlets {
        runtimes: runtimes.clone(),
        batches: sender.clone(),
        backlog: backlog.clone(),
        verdicts: verdicts.clone(),
        control: control.clone(),
    };
    let mut tracer = Tracer::open(options, selection.as_ref(), outlets, &mut notices)?;
    let (store, staged) = Store::open(options)?;
    let watcher = Watcher::new(options, store.last_dump())?;
    let interner = interner(options, &mut notices);
    let noted = tracer.take_sockets();
    let noted = Box::new(move |inode| noted.as_ref()?.get(inode));
    let sockets = SocketProber::spawn(noted, backlog.clone(), sender.clone()).map_err(no_thread)?;
    let prober = Prober::spawn(options, cgroup.clone(), runtimes.clone(), backlog.clone(), sender)
        .map_err(no_thread)?;
    let launcher = Launcher::prepare(options, account, descriptor_limit, tracer.window().clone())
        .map_err(no_thread)?;
    tracer.attach(selection.as_ref(), launcher.as_ref().map(|of| of.tid), &mut notices)?;

    let scope = scope(options, &tracer.coverage, verdicts);
    let mut joiner = Joiner::new(scope, interner, Box::new(ProcInspector::new(prober, sockets)));
    joiner.stacks.runtimes = (options.unwind != crate::Unwind::None).then_some(runtimes);
    joiner.marks = tracer.mark(breakpoints)?;
    joiner.count(tracer.coverage.counters.clone());
    let existing = selection.as_ref().map(Selection::recorded_tasks).unwrap_or_default();
    let _jit_maps = options.jit.then(|| jit::DotnetMaps::enable(&existing, &mut notices));
    for task in existing {
        proc::identify(task.tid).into_iter().for_each(|found| joiner.add_existing(task.tid, found));
    }
    control.notify(notices);
    let mut follower =
        Follower { options, control, tracer, feed: Feed::new(batches, backlog), cgroup };
    let mut prelude = Prelude::new(joiner);
    follower.warm_up(&mut prelude);

    let start = clock::now();
    if let Some(duration) = options.duration {
        follower.tracer.window().close_at(start + duration);
    }
    let header = header::describe(options, &follower.tracer.coverage, start);
    let mut segments = Segments::begin(store, header, options)
        .map_err(|error| Destination::refused(&options.output, error))?;
    let command = launcher.map(Launcher::launch).transpose()?;
    if let (Target::Command, Some(command)) = (&options.target, &command) {
        prelude.joiner.expect_process(command.pid());
    }
    staged.put_in_place()?;
    segments.store().prune();
    let mut pipeline = Pipeline::new(prelude, segments, start);
    pipeline.watcher = watcher;
    Ok(Outcome { totals: follower.run(pipeline)?, command })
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
    scope.has_global_ids = !scope.is_filtered && proc::pid_namespace().is_some();
    scope.events_outlast_setuid =
        coverage.sees_all_tasks || matches!(options.target, Target::Cgroup(_));
    // The programs pass on nothing that the drain could leave out.
    if !scope.is_filtered {
        scope.verdicts = verdicts;
    }
    scope
}
