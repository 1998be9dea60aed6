//! Reads processes and threads from `/proc`. Names there are bytes, not always UTF-8.

use std::fs;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use offtrace_format::{Nanos, Pid, State, Text, Tid};

use crate::base::raw::{InnerTid, MappedFile};

/// The inode number of the initial PID namespace, fixed in the kernel.
const INITIAL_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
/// An epoll descriptor goes on to list all that it watches.
const FDINFO_HEAD_BYTES: usize = 128;

pub fn own_pid() -> Pid {
    Pid(std::process::id())
}

pub fn is_own_namespace() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*own_pid().to_string())
}

pub fn own_tid() -> Tid {
    Tid(rustix::thread::gettid().as_raw_pid().unsigned_abs())
}

/// The inode number of the recorder's PID namespace, unless that is the initial one.
pub fn pid_namespace() -> Option<u32> {
    // Without the file, the kernel has no PID namespaces.
    let inode = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    (inode != INITIAL_PID_NAMESPACE).then_some(inode as u32)
}

/// Who a living thread is.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub pid: Pid,
    pub parent: Option<Pid>,
    pub comm: Text,
}

pub fn identify(tid: Tid) -> Option<Identity> {
    let Status { pid, parent, .. } = status(tid).filter(|status| !status.has_exited())?;
    Some(Identity { pid, parent, comm: comm(tid).unwrap_or_default() })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub pid: Pid,
    /// The pid in the process's own namespace.
    pub own_pid: Pid,
    /// `None` unless that namespace is below the recorder's.
    pub inner_tid: Option<InnerTid>,
    pub parent: Option<Pid>,
    /// The uid that its files get.
    pub uid: u32,
    pub state: State,
    pub session: Option<Pid>,
    pub tracer: Option<Tid>,
    pub thread_count: u32,
    /// A bit for each signal that has a handler, the lowest for number 1.
    pub caught_signals: u64,
    /// How often it has left a CPU.
    pub switches: u64,
}

impl Status {
    pub fn has_exited(&self) -> bool {
        matches!(self.state, State(b'Z' | b'X'))
    }
}

/// Reads `status`, which takes none of the target's sleeping locks, unlike `stat`.
pub fn status(tid: Tid) -> Option<Status> {
    let bytes = fs::read(format!("/proc/{tid}/task/{tid}/status")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let field = |name| text.split('\n').find_map(|line| line.strip_prefix(name)).map(str::trim);
    let last = |name| field(name)?.split_whitespace().next_back();
    let number = |name| field(name)?.parse::<u64>().ok();
    Some(Status {
        pid: field("Tgid:")?.parse().ok()?,
        own_pid: last("NStgid:")
            .and_then(|pid| pid.parse().ok())
            .or(field("Tgid:")?.parse().ok())?,
        inner_tid: field("NSpid:")
            .and_then(|ids| ids.split_whitespace().skip(1).last()?.parse().ok())
            .map(InnerTid),
        uid: last("Uid:")?.parse().ok()?,
        parent: field("PPid:")?.parse().ok(),
        state: State(field("State:")?.bytes().next()?),
        session: field("NSsid:").and_then(|ids| ids.split_whitespace().next()?.parse().ok()),
        tracer: number("TracerPid:").filter(|&tid| tid != 0).map(|tid| Tid(tid as u32)),
        thread_count: number("Threads:").unwrap_or(1) as u32,
        caught_signals: field("SigCgt:")
            .and_then(|mask| u64::from_str_radix(mask, 16).ok())
            .unwrap_or(0),
        switches: ["voluntary_ctxt_switches:", "nonvoluntary_ctxt_switches:"]
            .into_iter()
            .filter_map(number)
            .sum(),
    })
}

/// When the process began. It takes the lock that an exec holds.
pub fn start_time(pid: Pid) -> Option<Nanos> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let ticks: u64 = after_name.split_whitespace().nth(19)?.parse().ok()?;
    let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second().max(1);
    Some(super::clock::instant_of_uptime(Nanos(ticks.saturating_mul(tick_ns))))
}

pub fn network_namespace(tid: Tid) -> String {
    format!("/proc/{tid}/ns/net")
}

pub fn exists(tid: Tid) -> bool {
    let answer = rustix::process::Pid::from_raw(tid.0.cast_signed())
        .map(|tid| rustix::process::getpgid(Some(tid)));
    !matches!(answer, None | Some(Err(rustix::io::Errno::SRCH)))
}

/// The thread's cgroup in the hierarchy that perf events follow.
pub fn cgroup(tid: Tid) -> Option<Text> {
    cgroup_for(tid, b"perf_event")
}

/// The thread's cgroup in the version 1 hierarchy with this controller, or else in the unified one.
pub fn cgroup_for(tid: Tid, controller: &[u8]) -> Option<Text> {
    let bytes = fs::read(format!("/proc/{tid}/task/{tid}/cgroup")).ok()?;
    let path_in = |wanted: &[u8]| {
        bytes.split(|&byte| byte == b'\n').find_map(|line| {
            let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
            let (controllers, path) = (fields.next()?, fields.next()?);
            controllers.split(|&byte| byte == b',').any(|name| name == wanted).then_some(path)
        })
    };
    // The unified hierarchy lists no controller.
    path_in(controller).or_else(|| path_in(b"")).map(Text::new)
}

/// The inode number of a descriptor's file. Unlike `stat`, this asks no file system, which could hang.
pub fn inode(tid: Tid, number: u32) -> Option<u64> {
    descriptor_detail(tid, number, "ino:")
}

/// The id that `mountinfo` has for the mount of a descriptor's file.
pub fn mount_id(tid: Tid, number: u32) -> Option<u64> {
    descriptor_detail(tid, number, "mnt_id:")
}

fn descriptor_detail(tid: Tid, number: u32, key: &str) -> Option<u64> {
    let mut details = [0; FDINFO_HEAD_BYTES];
    let file = fs::File::open(format!("/proc/{tid}/fdinfo/{number}"));
    let length = file.and_then(|mut file| file.read(&mut details)).unwrap_or(0);
    let details = String::from_utf8_lossy(&details[..length]);
    details.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
}

/// Fills `buffer` from the target's memory, as far as that is mapped. It takes the target's mmap lock.
pub fn read_memory(tid: Tid, address: u64, buffer: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote =
        libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), ..local };
    // SAFETY: the kernel writes at most `iov_len` bytes into `buffer`, which outlives the call. The
    // remote address is only ever dereferenced in the target.
    let read = unsafe { libc::process_vm_readv(tid.0.cast_signed(), &local, 1, &remote, 1, 0) };
    usize::try_from(read).unwrap_or(0)
}

pub fn comm(tid: Tid) -> Option<Text> {
    let bytes = fs::read(format!("/proc/{tid}/task/{tid}/comm")).ok()?;
    Some(Text::new(bytes.strip_suffix(b"\n").unwrap_or(&bytes)))
}

/// The kernel function that the thread sleeps in, or nothing.
pub fn wait_channel(tid: Tid) -> String {
    let name = fs::read_to_string(format!("/proc/{tid}/task/{tid}/wchan")).unwrap_or_default();
    name.split('.').next().filter(|&name| name != "0").unwrap_or_default().to_owned()
}

/// A path, or a name such as `pipe:[4021]`.
pub fn descriptor_target(tid: Tid, number: u32) -> Option<Vec<u8>> {
    Some(
        fs::read_link(format!("/proc/{tid}/fd/{number}"))
            .ok()?
            .into_os_string()
            .into_encoded_bytes(),
    )
}

pub fn descriptors(pid: Pid) -> impl Iterator<Item = u32> {
    numbered_entries(&format!("/proc/{pid}/fd"))
}

pub fn processes() -> Vec<Pid> {
    numbered_entries("/proc").map(Pid).collect()
}

pub fn threads(pid: Pid) -> Vec<Tid> {
    numbered_entries(&format!("/proc/{pid}/task")).map(Tid).collect()
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The executable mappings of the thread's process. It takes the target's mmap lock.
pub fn executable_mappings(tid: Tid) -> Vec<MappedFile> {
    executable_among(&fs::read(format!("/proc/{tid}/maps")).unwrap_or_default())
}

/// A loader that wants huge pages replaces a file's code with a copy. That shows as memory
/// without a lasting file, between two parts of one file.
fn executable_among(maps: &[u8]) -> Vec<MappedFile> {
    let all: Vec<_> = parse_mappings(maps).collect();
    let (mut executable, mut file_start) = (Vec::<MappedFile>::new(), None::<&MappedFile>);
    // The entries since the last part of the file that `file_start` begins.
    let mut inside_from = 0;
    for (mapping, rights) in &all {
        let is_lasting = mapping.inode != 0 && !mapping.path.as_bytes().ends_with(b" (deleted)");
        let same_file =
            file_start.filter(|first| (first.inode, &first.path) == (mapping.inode, &mapping.path));
        if let Some(first) = same_file.filter(|_| mapping.file_offset != 0) {
            for copy in &mut executable[inside_from..] {
                *copy = MappedFile { code_copy: Some(copy.start..copy.end), ..first.clone() };
            }
        } else if is_lasting {
            file_start = Some(mapping).filter(|first| first.file_offset == 0);
        }
        executable.extend(rights.contains('x').then(|| mapping.clone()));
        if is_lasting {
            inside_from = executable.len();
        }
    }
    executable
}

/// The extent of each mapping that can hold a stack, in order. It takes the target's mmap lock.
pub fn writable_ranges(tid: Tid) -> Vec<Range<u64>> {
    let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    let writable = parse_mappings(&maps).filter(|(_, rights)| rights.contains('w'));
    writable.map(|(mapping, _)| mapping.start..mapping.end).collect()
}

fn parse_range(field: &[u8]) -> Option<Range<u64>> {
    let (start, end) = str::from_utf8(field).ok()?.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

/// Each with its rights, such as `r-xp`.
fn parse_mappings(maps: &[u8]) -> impl Iterator<Item = (MappedFile, &str)> {
    maps.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut next = || str::from_utf8(fields.next()?).ok();
        let (range, rights, offset, _device, inode) = (next()?, next()?, next()?, next()?, next()?);
        let Range { start, end } = parse_range(range.as_bytes())?;
        let (file_offset, inode) = (u64::from_str_radix(offset, 16).ok()?, inode.parse().ok()?);
        let path = Text::new(fields.next().unwrap_or_default().trim_ascii_start());
        Some((MappedFile { start, end, file_offset, inode, path, code_copy: None }, rights))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes() {
        let line = b"7f00-7f80 r-xp 00026000 fe:00 131      /opt/my app/\xff.so (deleted)";
        let expected = MappedFile {
            start: 0x7f00,
            end: 0x7f80,
            file_offset: 0x26000,
            inode: 131,
            path: Text::new(b"/opt/my app/\xff.so (deleted)"),
            code_copy: None,
        };
        assert_eq!(executable_among(line), [expected]);
        assert_eq!(executable_among(b"7f00-7f80 rw-p 00000000 00:00 0 "), []);
    }

    #[test]
    fn only_code_between_two_parts_of_a_file_is_a_copy_of_its_code() {
        let copies = |last: &str| {
            let maps = format!("10-20 r--p 0 0:0 7 /a\n20-30 r-xp 0 0:0 0 \n30-40 r--p {last}");
            Vec::from_iter(executable_among(maps.as_bytes()).into_iter().map(|of| of.code_copy))
        };
        assert_eq!(copies("20 0:0 7 /a"), [Some(0x20..0x30)]);
        assert_eq!(copies("0 0:0 7 /a"), [None]);
        assert_eq!(copies("20 0:0 8 /b"), [None]);
    }
}
