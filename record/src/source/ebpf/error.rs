//! Why eBPF cannot be used.

use std::error::Error;
use std::io;

use aya::programs::ProgramError;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it needs root, or CAP_BPF and CAP_PERFMON")]
    Unprivileged,
    #[error("it needs a kernel with CONFIG_DEBUG_INFO_BTF, and /sys mounted")]
    NoBtf,
    #[error("it needs Linux 5.18 or later")]
    OldKernel,
    #[error("it cannot tell interrupts from threads on this kernel")]
    UnknownInterrupts,
    #[error("it cannot follow a version 1 cgroup without a controller")]
    NoController,
    #[error("the kernel refuses it: {0}")]
    Refused(String),
}

impl LoadError {
    /// Keeps the first cause. The errors around it hold the verifier's log, of many lines.
    pub fn refused(error: impl Error + 'static) -> Self {
        let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let cause = chain.last().map(ToString::to_string).unwrap_or_default();
        Self::Refused(cause.lines().next().unwrap_or_default().to_owned())
    }

    /// The verifier says what it objects to just before it counts the instructions.
    pub fn of_program(name: &str, error: ProgramError) -> Self {
        let ProgramError::LoadError { io_error, verifier_log } = &error else {
            return Self::refused(error);
        };
        let log = verifier_log.to_string();
        let is_count = |line: &&str| {
            ["processed ", "verification time", "stack depth"]
                .iter()
                .any(|word| line.starts_with(word))
        };
        let objection = log.lines().rev().find(|line| !line.is_empty() && !is_count(line));
        Self::Refused(format!("{name}: {}", objection.map_or(io_error.to_string(), str::to_owned)))
    }

    pub fn missing(name: &str) -> Self {
        Self::refused(io::Error::other(format!("the object has no `{name}`")))
    }
}
