//! Records why threads wait, on Linux, into an offtrace trace.
//!
//! Data flows one way, and each stage has a module:
//!
//! ```text
//! capture and probe, or import -> order -> join -> unwind -> intern -> output
//! ```
//!
//! ```no_run
//! use offtrace_format::{Nanos, Pid};
//! use offtrace_record::{Control, Options, Target, record};
//!
//! let mut options = Options::new(Target::Processes(vec![Pid(1234)]));
//! options.duration = Some(Nanos::from_millis(2000));
//! let outcome = record(&options, &Control::default())?;
//! println!("{} switches", outcome.totals.switches);
//! # Ok::<(), offtrace_record::Error>(())
//! ```

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the recorder needs Linux on x86-64 or aarch64; `analyze` runs anywhere");

mod anomaly;
mod capture;
mod code;
mod error;
mod host;
mod import;
mod intern;
mod join;
mod options;
mod order;
mod output;
mod probe;
mod raw;
mod session;
mod size;
mod tracepoint;
mod unwind;

pub use error::Error;
pub use import::ImportError;
pub use options::{Counter, Options, Output, Target, Unwind};
pub use session::{Ability, Control, Launched, Notice, Outcome, Totals, check, record};
pub use size::{ByteSize, ParseSizeError};
