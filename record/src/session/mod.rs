//! Sets the stages up for one recording and runs them.

mod check;
mod control;
mod follow;
mod header;
mod jit;
mod launch;
mod pipeline;

use std::sync::mpsc::channel;

use crate::capture::{Attacher, Backlog, Drain, EventFactory, Groups, Rings, Selection, Sources};
use crate::code::KernelSymbols;
use crate::host::account::Account;
use crate::host::{cpus, privilege, proc};
use crate::intern::Interner;
use crate::join::{Admit, Joiner};
use crate::output::{Destination, Segments, Store};
use crate::probe::Prober;
use crate::unwind::Unwinder;
use crate::{Error, Options, Target};
pub use check::{Ability, check};
pub use control::{Control, Notice, Totals};
use follow::Follower;
pub use header::WRITER;
pub use launch::Launched;
use launch::Launcher;
pub use pipeline::Pipeline;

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
    let no_thread = |source| Error::from_kernel("start a thread", source);
    let selection = Selection::resolve(options)?;
    let account =
        |user: &String| Account::find(user).ok_or_else(|| Error::NoSuchUser(user.as_str().into()));
    let account = options.user.as_ref().map(account).transpose()?;
    let descriptor_limit = privilege::raise_descriptor_limit();
    let mut notices = Vec::new();
    let factory = EventFactory::new(options, Sources::discover(options, &mut notices))
        .map_err(|source| Error::from_kernel("open a perf event", source))?;
    let (store, staged) = Store::open(options)?;

    let interner = Interner::new(Unwinder::new(options.unwind));
    if KernelSymbols::are_visible() {
        interner.load_kernel_symbols();
    } else {
        notices.push(Notice::NoKernelSymbols);
    }

    let cpus = cpus::online().map_err(|source| Error::from_kernel("list the CPUs", source))?;
    let groups = Groups::of(&options.counters, &mut notices);
    let (rings, readers) =
        Rings::map(&factory, &cpus, &groups.lanes(), options.buffer_size, &mut notices)?;
    let (sender, batches) = channel();
    let backlog = Backlog::default();
    let drain = Drain::spawn(
        readers,
        (factory.parser(), options.max_stack_rate),
        backlog.clone(),
        control.clone(),
        sender.clone(),
    )
    .map_err(no_thread)?;
    let cgroup = selection.as_ref().and_then(Selection::cgroup);
    let prober =
        Prober::spawn(options, cgroup.clone(), backlog.clone(), sender).map_err(no_thread)?;
    let launcher = Launcher::prepare(options, account, descriptor_limit, drain.window.clone())
        .map_err(no_thread)?;

    let mut attacher = Attacher::new(&factory, &rings, &cpus);
    match (&selection, &launcher) {
        (Some(selection), _) => attacher.attach(selection, &mut notices)?,
        (None, Some(launcher)) => attacher.prepare_launch(launcher.tid)?,
        (None, None) => {}
    }
    let mut joiner = Joiner::new(admission(options, attacher.is_cpu_wide), interner, prober);
    joiner.events_outlast_setuid = attacher.is_cpu_wide || cgroup.is_some();
    let existing = selection.as_ref().map(Selection::recorded_tasks).unwrap_or_default();
    let _jit_maps = options.jit.then(|| jit::DotnetMaps::enable(&existing, &mut notices));
    joiner.add_existing(&existing);
    let _counters = groups
        .open(&factory, &rings, &cpus)
        .map_err(|source| Error::from_kernel("open the counters", source))?;
    let setup = header::Setup {
        cpu_count: cpus.len(),
        stack_ring_size: rings.stack_ring_size,
        has_wakeups: attacher.add_wakeups(&mut notices),
        is_cpu_wide: attacher.is_cpu_wide,
        has_tracepoint: factory.sources.switch.is_some(),
        has_counters: groups.is_any(),
        formats: factory.sources.formats.clone(),
    };
    joiner.count(groups);
    drain.hand_over(attacher.into_events());
    control.notify(notices);

    let start = drain.window.open();
    if let Some(duration) = options.duration {
        drain.window.close_at(start + duration);
    }
    let mut segments = Segments::begin(store, header::describe(options, setup, start), options)
        .map_err(|error| Destination::refused(&options.output, error))?;
    let command = launcher.map(Launcher::launch).transpose()?;
    if let (Target::Command, Some(command)) = (&options.target, &command) {
        joiner.expect_process(command.pid());
    }
    staged.put_in_place()?;
    segments.store().prune();

    let follower = Follower { options, control, window: &drain.window, backlog, cpus, cgroup };
    let totals = follower.run(Pipeline::new(joiner, segments, start), &batches)?;
    Ok(Outcome { totals, command })
}

fn admission(options: &Options, is_cpu_wide: bool) -> Admit {
    match options.target {
        Target::All => Admit::Everything,
        Target::Threads(_) => Admit::Nothing,
        Target::Cgroup(_) if is_cpu_wide => Admit::Descendants,
        Target::Cgroup(_) => Admit::Everything,
        _ if !options.children => Admit::Threads,
        _ if is_cpu_wide => Admit::Descendants,
        _ => Admit::Everything,
    }
}
