//! Reads a process's arguments, and nothing of its environment.
//!
//! The environment lies right behind the arguments. If a program has overwritten their last zero
//! with a title, the kernel reads on to the next zero, in case the title is longer than they were.

use std::fs::{self, File};
use std::io::Read;

use offtrace_format::Tid;

const MAX_BYTES: u64 = 4096;
/// The places of `arg_start` and `arg_end` in `stat`, counted from the field behind the name.
const BOUNDS_FIELD: usize = 45;

/// It takes the target's mmap lock, and the one that an exec holds.
pub fn read(tid: Tid) -> Option<Vec<Vec<u8>>> {
    let bytes = read_head(tid, "cmdline")?;
    let own = own_part(&bytes, arguments_bytes(tid), || read_head(tid, "environ"));
    Some(own.split(|&byte| byte == 0).map(Vec::from).collect())
}

fn read_head(tid: Tid, file: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = File::open(format!("/proc/{tid}/{file}")).ok()?;
    file.take(MAX_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// The kernel shows zeros to a reader who may not trace the process.
fn arguments_bytes(tid: Tid) -> Option<usize> {
    let stat = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut bounds = after_name.split_whitespace().skip(BOUNDS_FIELD).map(str::parse::<usize>);
    let (start, end) = (bounds.next()?.ok()?, bounds.next()?.ok()?);
    end.checked_sub(start).filter(|&length| length > 0)
}

fn own_part(
    cmdline: &[u8],
    arguments_bytes: Option<usize>,
    environment: impl FnOnce() -> Option<Vec<u8>>,
) -> &[u8] {
    let is_blank = |byte: &u8| matches!(byte, 0 | b' ');
    let text = &cmdline[..cmdline.iter().rposition(|byte| !is_blank(byte)).map_or(0, |at| at + 1)];
    let Some(length) = arguments_bytes else {
        // Any `=` in a title could be that of a variable, whose name follows without a gap.
        let sign = text.iter().position(|&byte| byte == b'=').filter(|_| !text.contains(&0));
        return sign.map_or(text, |at| &text[..text[..at].iter().rposition(is_blank).unwrap_or(0)]);
    };
    let Some(overflow @ 1..) = text.len().checked_sub(length) else { return text };
    // A program that wants the room, as nginx and PostgreSQL do, moves its variables away and
    // clears their place. One zero alone is only the end of the last variable.
    let is_cleared = |area: Vec<u8>| {
        area.get(overflow..).is_some_and(|rest| rest.len() > 1 && rest.iter().all(is_blank))
    };
    if environment().is_some_and(is_cleared) { text } else { &text[..length] }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `memory` holds the arguments, a `|`, and the environment.
    fn read_from(memory: &str) -> String {
        let (arguments, environment) = memory.split_once('|').unwrap();
        let all = [arguments, environment].concat();
        let shown =
            if arguments.ends_with('\0') { arguments } else { all.split('\0').next().unwrap() };
        let own = own_part(shown.as_bytes(), Some(arguments.len()), || Some(environment.into()));
        String::from_utf8(own.to_vec()).unwrap()
    }

    #[test]
    fn a_title_runs_on_only_into_room_that_was_cleared() {
        for (memory, expected) in [
            ("app\0a=b\0|KEY=x\0", "app\0a=b"),
            ("worker|KEY=x\0", "worker"),
            ("worker|KEY=x\0TERM=y\0", "worker"),
            ("worker| 1Y=x\0TERM=y\0", "worker"),
            ("worker| 1cret\0", "worker"),
            ("nginx:| worker\0\0\0\0", "nginx: worker"),
            ("perl: |idle    \0", "perl: idle"),
        ] {
            assert_eq!(read_from(memory), expected, "{memory:?}");
        }
    }

    #[test]
    fn without_the_bounds_a_title_ends_before_what_could_be_a_variable() {
        assert_eq!(own_part(b"pool workerKEY=x\0", None, || None), b"pool");
        assert_eq!(own_part(b"app\0a=b\0", None, || None), b"app\0a=b");
    }

    #[test]
    fn the_own_arguments_are_read_whole() {
        let own = std::env::args_os().map(std::ffi::OsString::into_encoded_bytes);
        let own = Vec::from_iter(own);
        let tid = crate::base::host::proc::own_tid();
        assert_eq!(arguments_bytes(tid), Some(own.iter().map(|word| word.len() + 1).sum()));
        assert_eq!(read(tid), Some(own));
    }
}
