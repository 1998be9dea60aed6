//! Runs eBPF programs at the tracepoints of single system calls, which only perf can reach.

use std::fs::File;
use std::io;

use offtrace_format::Cpu;
use perf_event_open::config::{self, Opts, Proc};
use perf_event_open::count::Counter;
use perf_event_open::event::tp::Tracepoint;

use crate::base::host::tracefs::Tracefs;

/// Dropping it detaches the programs.
#[derive(Default)]
pub struct SystemCallHooks(Vec<Counter>);

impl SystemCallHooks {
    /// `tracepoint` is a name such as `sys_exit_accept`. The program runs on every CPU, although its
    /// event is on one and is never enabled.
    pub fn attach(
        &mut self,
        tracefs: &Tracefs,
        tracepoint: &str,
        program: &File,
        cpu: Cpu,
    ) -> io::Result<()> {
        let id = tracefs.id(&format!("syscalls/{tracepoint}"))?;
        let event =
            Counter::new(Tracepoint { id }, (Proc::ALL, config::Cpu(cpu.0)), Opts::default())?;
        event.attach_bpf(program)?;
        self.0.push(event);
        Ok(())
    }
}

/// The kernel waits for a grace period at each, so they are closed side by side.
impl Drop for SystemCallHooks {
    fn drop(&mut self) {
        std::thread::scope(|scope| {
            for event in self.0.drain(..) {
                let _ = std::thread::Builder::new()
                    .stack_size(64 << 10)
                    .spawn_scoped(scope, move || drop(event));
            }
        });
    }
}
