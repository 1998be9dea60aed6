//! Reads the state and stack of a thread that may have been asleep for days.

use std::fs;

use offtrace_format::{Pid, State, Text, Tid};

use crate::host::patience::{Lock, Patience, TimedOut};
use crate::host::{clock, proc};
use crate::raw::{Body, Capture, Probed, Registers};

const MAX_STACK_BYTES: usize = 256 << 10;
const STEP_BYTES: usize = 16 << 10;

/// Returns as much as can be had without hanging: the state, then the kernel stack, then the rest.
pub fn read(
    pid: Pid,
    tid: Tid,
    user_stack: bool,
    patience: &mut Patience,
    mut timed_out: impl FnMut(TimedOut),
) -> Option<Body> {
    let since = clock::now();
    let status = match proc::status(tid) {
        Some(status) if status.pid == pid && !status.has_exited() => status,
        // Out of descriptors, or `hidepid`: being unreadable is not being gone.
        None if proc::exists(tid) => return None,
        _ => return Some(Body::Gone { since }),
    };
    let mut probed =
        Probed { since, state: status.state, kernel_names: Vec::new(), stack: Capture::default() };
    if status.state != State::RUNNABLE {
        // The registers first: reading them waits until the thread is off its CPU.
        let read = patience.run(Lock::Exec(pid), move || (registers(tid), kernel_names(tid)));
        (probed.stack.registers, probed.kernel_names) =
            read.map_err(&mut timed_out).unwrap_or_default();
    }
    if let Some(Registers { sp, .. }) = probed.stack.registers.filter(|_| user_stack) {
        let memory = patience.run(Lock::Mmap(pid), move || stack_memory(tid, sp));
        probed.stack.memory = memory.map_err(&mut timed_out).unwrap_or_default();
    }
    Some(Body::Probed(Box::new(probed)))
}

fn registers(tid: Tid) -> Option<Registers> {
    parse_registers(&fs::read_to_string(format!("/proc/{tid}/task/{tid}/syscall")).ok()?)
}

/// `NUMBER ARGUMENT*6 SP PC` in a system call, `-1 SP PC` in a fault, and else `running`.
fn parse_registers(line: &str) -> Option<Registers> {
    let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let values: Vec<u64> = line.split_whitespace().skip(1).map(hex).collect::<Option<_>>()?;
    let (arguments, &[sp, ip]) = values.split_last_chunk()?;
    let first_argument = arguments.first().copied();
    // A kernel thread shows zeros.
    (ip != 0).then_some(Registers { ip, sp, fp: None, link: None, first_argument })
}

fn kernel_names(tid: Tid) -> Vec<Text> {
    let stack = fs::read_to_string(format!("/proc/{tid}/task/{tid}/stack")).unwrap_or_default();
    // `[<0>] do_nanosleep+0x5e/0x140`
    let name = |line: &str| Some(Text::from(line.split_once("] ")?.1.split_once('+')?.0));
    stack.lines().filter_map(name).collect()
}

/// Reads upward from `sp` until the stack's mapping ends. It takes the target's mmap lock.
fn stack_memory(tid: Tid, sp: u64) -> Vec<u8> {
    let mut memory = Vec::new();
    let mut step = [0_u8; STEP_BYTES];
    while memory.len() < MAX_STACK_BYTES {
        let local = libc::iovec { iov_base: step.as_mut_ptr().cast(), iov_len: step.len() };
        let address = (sp as usize).wrapping_add(memory.len());
        let remote = libc::iovec { iov_base: std::ptr::without_provenance_mut(address), ..local };
        // SAFETY: the kernel writes at most `iov_len` bytes into `step`, which outlives the call.
        // The remote address is only ever dereferenced in the target.
        let read = unsafe { libc::process_vm_readv(tid.0.cast_signed(), &local, 1, &remote, 1, 0) };
        let read = usize::try_from(read).unwrap_or(0);
        memory.extend_from_slice(&step[..read]);
        if read < STEP_BYTES {
            break;
        }
    }
    memory
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_system_call_has_an_argument() {
        let parsed = |line| parse_registers(line).map(|r| (r.first_argument, r.sp, r.ip));
        let in_call = "202 0x5000 0x80 0x0 0x0 0x0 0x0 0x7ffc10 0x401a\n";
        assert_eq!(parsed(in_call), Some((Some(0x5000), 0x7ffc10, 0x401a)));
        assert_eq!(parsed("-1 0x7ffc10 0x401a\n"), Some((None, 0x7ffc10, 0x401a)));
        assert_eq!(parsed("running\n"), None);
        assert_eq!(parsed("0 0x0 0x0 0x0 0x0 0x0 0x0 0x0 0x0\n"), None);
    }
}
