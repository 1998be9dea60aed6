//! Decodes machine code, as far as it tells where a function is entered and left.

#[cfg(any(test, target_arch = "aarch64"))]
mod aarch64;
mod flow;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::{decode, mentions};
pub use flow::{Flow, Instruction};
#[cfg(target_arch = "x86_64")]
pub use x86_64::{decode, mentions};
