//! Reads where a blocked thread entered the kernel, and with which arguments.

use offtrace_format::Tid;

use crate::base::raw::Registers;

/// The arguments can be the target's data, and must stay out of the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

/// It waits until the thread is off its CPU, and takes the lock that an exec holds.
pub fn read(tid: Tid) -> Option<(Registers, Option<SystemCall>)> {
    parse(&std::fs::read_to_string(format!("/proc/{tid}/task/{tid}/syscall")).ok()?)
}

/// `NUMBER ARGUMENT*6 SP PC` in a system call, `-1 SP PC` in a fault, and else `running`.
fn parse(line: &str) -> Option<(Registers, Option<SystemCall>)> {
    let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let mut fields = line.split_whitespace();
    let number = fields.next()?.parse().ok()?;
    let values: Vec<u64> = fields.map(hex).collect::<Option<_>>()?;
    let (arguments, &[sp, ip]) = values.split_last_chunk()?;
    let first_argument = arguments.first().copied();
    // 32-bit programs number their calls differently, and their stacks lie below 4 GiB.
    let call = arguments.try_into().ok().filter(|_| sp > u32::MAX.into());
    let call = call.map(|arguments| SystemCall { number, arguments });
    // A kernel thread shows zeros.
    (ip != 0).then_some((Registers { ip, sp, fp: None, link: None, first_argument }, call))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_system_call_has_an_argument() {
        let parsed = |line| parse(line).map(|(r, _)| (r.first_argument, r.sp, r.ip));
        let in_call = "202 0x5000 0x80 0x0 0x0 0x0 0x0 0x7ffc10 0x401a\n";
        assert_eq!(parsed(in_call), Some((Some(0x5000), 0x7ffc10, 0x401a)));
        assert_eq!(parsed("-1 0x7ffc10 0x401a\n"), Some((None, 0x7ffc10, 0x401a)));
        assert_eq!(parsed("running\n"), None);
        assert_eq!(parsed("0 0x0 0x0 0x0 0x0 0x0 0x0 0x0 0x0\n"), None);
    }
}
