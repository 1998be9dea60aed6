//! Tells from a blocked thread's system call what it waits for.

use offtrace_format::{Pid, Tid};

use super::open_files::DescriptorInfo;
use crate::base::host::proc;
use crate::inspect::system_call::SystemCall;

const MAX_POLLED: usize = 16;
const MAX_SELECTED: usize = 1024;
const MAX_PATH_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Any child, or the one with this id in the caller's PID namespace.
    Child(Option<Pid>),
    /// It takes a signal too, and so maybe `SIGCHLD`.
    Signal,
    Transfer(u32, Direction),
    /// With whether nothing but these descriptors can end it.
    Poll(Vec<(u32, Direction)>, bool),
    /// The descriptors of a small `epoll` set.
    Epoll(Vec<(u32, Direction)>),
    FifoOpen(Vec<u8>, Direction),
    FileLock,
    Futex,
    Other,
}

/// `function` is the one that it sleeps in. It takes the target's mmap lock.
pub fn awaited(tid: Tid, call: &SystemCall, function: &str) -> Awaited {
    use Direction::{Read, Write};
    let [first, second, third, fourth, fifth, sixth] = call.arguments;
    let transfer = |number: u64, direction| Awaited::Transfer(number as u32, direction);
    let child = |id: u64| Awaited::Child((id as i32 > 0).then_some(Pid(id as u32)));
    match call.number {
        libc::SYS_futex => Awaited::Futex,
        libc::SYS_wait4 => child(first),
        libc::SYS_waitid => child(if first as u32 == libc::P_PID { second } else { 0 }),
        libc::SYS_flock | libc::SYS_fcntl => Awaited::FileLock,
        libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => {
            transfer(first, Read)
        }
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendfile => transfer(first, Write),
        libc::SYS_splice if function.contains("writable") || function.contains("for_space") => {
            transfer(third, Write)
        }
        libc::SYS_splice => transfer(first, Read),
        libc::SYS_openat if matches!(function, "wait_for_partner" | "fifo_open" | "pipe_wait") => {
            let direction =
                if third as i32 & libc::O_ACCMODE == libc::O_RDONLY { Read } else { Write };
            let mut path = vec![0; MAX_PATH_BYTES];
            proc::read_memory(tid, second, &mut path);
            path.truncate(path.iter().position(|&byte| byte == 0).unwrap_or(0));
            Awaited::FifoOpen(path, direction)
        }
        libc::SYS_ppoll => poll(polled(tid, first, second), third == 0 && fourth == 0),
        libc::SYS_pselect6 => poll(selected(tid, first, [second, third]), fifth == 0 && sixth == 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_poll => poll(polled(tid, first, second), (third as i32) < 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_select => poll(selected(tid, first, [second, third]), fifth == 0),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => Awaited::Signal,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_epoll_wait => epoll(tid, first),
        libc::SYS_epoll_pwait => epoll(tid, first),
        libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => Awaited::Signal,
        _ => Awaited::Other,
    }
}

fn poll(descriptors: Option<Vec<(u32, Direction)>>, is_endless: bool) -> Awaited {
    descriptors
        .filter(|all| all.len() <= MAX_POLLED)
        .map_or(Awaited::Signal, |all| Awaited::Poll(all, is_endless))
}

fn epoll(tid: Tid, number: u64) -> Awaited {
    let watched = DescriptorInfo::read(tid, number as u32).map(|info| info.watched);
    let direction = |(number, events)| {
        (number, if events & libc::EPOLLIN == 0 { Direction::Write } else { Direction::Read })
    };
    let small = watched.filter(|all| all.len() <= MAX_POLLED);
    small.map_or(Awaited::Signal, |all| Awaited::Epoll(all.into_iter().map(direction).collect()))
}

fn polled(tid: Tid, array: u64, count: u64) -> Option<Vec<(u32, Direction)>> {
    let mut entries =
        vec![[0; 8]; Some(count as u32 as usize).filter(|&count| count <= MAX_POLLED)?];
    let bytes = entries.as_flattened_mut();
    (proc::read_memory(tid, array, bytes) == bytes.len()).then_some(())?;
    let entry = |entry: [u8; 8]| {
        let entry = u64::from_le_bytes(entry);
        let direction = if (entry >> 32) as i16 & libc::POLLOUT == 0 {
            Direction::Read
        } else {
            Direction::Write
        };
        // A negative one is left out.
        (entry as i32 >= 0).then_some((entry as u32, direction))
    };
    Some(entries.into_iter().filter_map(entry).collect())
}

fn selected(tid: Tid, count: u64, sets: [u64; 2]) -> Option<Vec<(u32, Direction)>> {
    let (count, mut found) =
        (Some(count as u32 as usize).filter(|&count| count <= MAX_SELECTED)?, Vec::new());
    for (set, direction) in
        sets.into_iter().zip([Direction::Read, Direction::Write]).filter(|&(set, _)| set != 0)
    {
        let mut bits = vec![0_u8; count.div_ceil(8)];
        (proc::read_memory(tid, set, &mut bits) == bits.len()).then_some(())?;
        let numbers = (0..count).filter(|number| bits[number / 8] >> (number % 8) & 1 == 1);
        found.extend(numbers.map(|number| (number as u32, direction)));
    }
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_has_its_descriptors_and_a_timeout_is_noticed() {
        let entry = |fd, events| libc::pollfd { fd, events, revents: 0 };
        let array = [entry(3, libc::POLLIN), entry(-1, libc::POLLIN), entry(5, libc::POLLOUT)];
        let with_timeout = |timeout| {
            let call = SystemCall {
                number: libc::SYS_ppoll,
                arguments: [array.as_ptr() as u64, 3, timeout, 0, 0, 0],
            };
            awaited(proc::own_tid(), &call, "")
        };
        let descriptors = vec![(3, Direction::Read), (5, Direction::Write)];
        assert_eq!(with_timeout(0), Awaited::Poll(descriptors.clone(), true));
        assert_eq!(with_timeout(0x1000), Awaited::Poll(descriptors, false));
    }
}
