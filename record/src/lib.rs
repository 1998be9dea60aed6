//! Records why threads wait, on Linux, into an offtrace trace.
//!
//! Data flows one way, and each stage has a module:
//!
//! ```text
//! source -> inspect -> threads -> stacks -> sink
//! ```
//!
//! This attaches to a process for two seconds, and prints each thread's waits. It needs root. It
//! takes the waits that began and ended in that time; `offtrace-analyze` also accounts for those
//! that cross an edge, and for lost events.
//!
//! ```
//! use std::collections::BTreeMap;
//!
//! use offtrace_format::{EventKind, Item, Nanos, Pid, Reader, Tid};
//! use offtrace_record::{Control, Options, Output, Target, record};
//!
//! # if offtrace_record::check().iter().any(|it| it.is_essential && it.problem.is_some()) {
//! #     assert!(std::env::var_os("CI").is_none(), "CI must not skip this example");
//! #     return Ok(());
//! # }
//! # let script = "for i in $(seq 25); do sleep 0.1; done";
//! # let mut target = std::process::Command::new("sh").args(["-c", script]).spawn()?;
//! # let (pid, folder) = (Pid(target.id()), tempfile::tempdir()?);
//! # let path = folder.path().join("offcpu.trace");
//! let mut options = Options::new(Target::Processes(vec![pid]));
//! options.duration = Some("2s".parse()?);
//! options.output = Output::File(path.clone());
//! record(&options, &Control::default())?;
//!
//! let (mut left_at, mut waits) = (BTreeMap::new(), BTreeMap::<Tid, Vec<Nanos>>::new());
//! let mut reader = Reader::new(std::fs::File::open(path)?);
//! while let Some(Item::Chunk(chunk)) = reader.read()? {
//!     for event in chunk.events {
//!         match event.kind {
//!             EventKind::SwitchOut(_) => drop(left_at.insert(event.tid, event.time)),
//!             EventKind::SwitchIn => {
//!                 let wait = left_at.remove(&event.tid).map(|since| event.time - since);
//!                 waits.entry(event.tid).or_default().extend(wait);
//!             }
//!             EventKind::Loss(_) => left_at.clear(),
//!             _ => {}
//!         }
//!     }
//! }
//! for (tid, waits) in &waits {
//!     let Some(longest) = waits.iter().max() else { continue };
//!     let total: Nanos = waits.iter().copied().sum();
//!     let mean = Nanos(total.0 / waits.len() as u64);
//!     println!("{tid}: {} waits, {total} in all, mean {mean}, longest {longest}", waits.len());
//! }
//! # assert!(waits[&pid.leader()].iter().copied().sum::<Nanos>() > Nanos::from_millis(1000));
//! # target.wait()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the recorder needs Linux on x86-64 or aarch64; `analyze` runs anywhere");

mod base;
#[cfg(fuzzing)]
pub mod fuzzing;
mod inspect;
mod session;
mod sink;
mod source;
mod stacks;
mod threads;

pub use base::control::{Control, Notice, Totals};
pub use base::error::{Error, ImportError};
pub use base::host::containers::{PodError, pod_cgroup};
pub use base::label::{Label, ParseLabelError};
pub use base::options::{Capture, CommandLines, Counter, Options, Output, Target, Unwind};
pub use base::size::{ByteSize, ParseSizeError};
pub use base::span::{ParseSpanError, Span};
pub use base::trigger::{ParseTriggerError, Trigger};
pub use session::{Ability, Launched, Outcome, check, record};
