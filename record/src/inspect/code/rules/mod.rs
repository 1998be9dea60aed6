//! How a frame leads to its caller: by the binary's tables, or else by its machine code.

mod frame_rule;
#[cfg(target_arch = "x86_64")]
mod inference;
mod unwind_table;

pub use frame_rule::{Cursor, Rule, Step};
#[cfg(target_arch = "x86_64")]
pub use inference::infer;
pub use unwind_table::{FrameSection, UnwindTable};

/// `rt_sigreturn`, as C libraries, Go and the vDSO write it.
#[cfg(target_arch = "x86_64")]
const SIGNAL_RETURNS: [&[u8]; 2] =
    [&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05], &[0xb8, 15, 0, 0, 0, 0x0f, 0x05]];
#[cfg(target_arch = "aarch64")]
const SIGNAL_RETURNS: [&[u8]; 1] = [&[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4]];

/// Whether a signal handler returns to this code. Not every library marks it in a table.
pub fn is_signal_return(code: [u8; 9]) -> bool {
    SIGNAL_RETURNS.iter().any(|known| code.starts_with(known))
}
