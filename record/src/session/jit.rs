//! Makes runtimes write `/tmp/perf-PID.map`, which names their JIT code.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use offtrace_format::Pid;
use rustix::net::sockopt::socket_peercred;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};

use crate::Notice;
use crate::base::host::proc;
use crate::inspect::code::open_in_root;
use crate::source::Task;

const NODE_SWITCHES: &str = " --perf-basic-prof --interpreted-frames-native-stack";
/// The map alone, without the much larger jitdump file.
const DOTNET_MAP_ONLY: u32 = 3;

const IPC_MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
const IPC_HEADER_BYTES: usize = 20;
const ENABLE_PERF_MAP: [u8; 2] = [0x04, 0x05];
const DISABLE_PERF_MAP: [u8; 2] = [0x04, 0x06];
const REPLY_OK: [u8; 2] = [0xff, 0x00];
/// The runtime answers once it has written every method that exists.
const TIMEOUT: Duration = Duration::from_secs(5);

/// For a command that is launched.
pub fn environment() -> [(&'static str, OsString); 3] {
    let mut node_options = env::var_os("NODE_OPTIONS").unwrap_or_default();
    node_options.push(NODE_SWITCHES);
    let dotnet = env::var_os("DOTNET_PerfMapEnabled").filter(|value| value == "1");
    [
        ("NODE_OPTIONS", node_options),
        ("DOTNET_PerfMapEnabled", dotnet.unwrap_or_else(|| DOTNET_MAP_ONLY.to_string().into())),
        ("PYTHONPERFSUPPORT", "1".into()),
    ]
}

/// The running .NET processes whose map was turned on. Dropping it turns them off again.
pub struct DotnetMaps(Vec<Pid>);

impl DotnetMaps {
    pub fn enable(tasks: &[Task], notices: &mut Vec<Notice>) -> Self {
        // The runtime's threads have names such as `.NET Finalizer`.
        let is_dotnet = |task: &&Task| {
            proc::comm(task.tid).is_some_and(|comm| comm.as_bytes().starts_with(b".NET "))
        };
        let mut pids: Vec<Pid> = tasks.iter().filter(is_dotnet).map(|task| task.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        // One that writes its map already is left as it is.
        pids.retain(|&pid| !writes_map(pid));
        pids.retain(|&pid| {
            let result = command(pid, ENABLE_PERF_MAP, &DOTNET_MAP_ONLY.to_le_bytes());
            result.map_err(|cause| notices.push(Notice::NoJitMap(pid, cause.to_string()))).is_ok()
        });
        Self(pids)
    }
}

impl Drop for DotnetMaps {
    fn drop(&mut self) {
        // A process that has ended needs nothing more.
        self.0.iter().for_each(|&pid| drop(command(pid, DISABLE_PERF_MAP, &[])));
    }
}

fn writes_map(pid: Pid) -> bool {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let name = proc::status(pid.leader()).map(|status| format!("perf-{}.map", status.own_pid));
    let mut targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    name.is_some_and(|name| targets.any(|target| target.ends_with(&name)))
}

fn command(pid: Pid, code: [u8; 2], payload: &[u8]) -> io::Result<()> {
    let mut socket = diagnostic_socket(pid)
        .ok_or_else(|| io::Error::other("it has no diagnostic socket in its TMPDIR or in /tmp"))?;
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.set_write_timeout(Some(TIMEOUT))?;
    let size = ((IPC_HEADER_BYTES + payload.len()) as u16).to_le_bytes();
    socket.write_all(&[&IPC_MAGIC[..], &size, &code, &[0, 0], payload].concat())?;
    let mut reply = [0; IPC_HEADER_BYTES];
    socket.read_exact(&mut reply)?;
    if reply[16..18] == REPLY_OK { Ok(()) } else { Err(io::Error::other("the runtime refused")) }
}

/// The target controls the name, so nothing is sent unless the target itself listens there.
fn diagnostic_socket(pid: Pid) -> Option<UnixStream> {
    let prefix = format!("dotnet-diagnostic-{}-", proc::status(pid.leader())?.own_pid);
    let root = format!("/proc/{pid}/root");
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let own = environment
        .split(|&byte| byte == 0)
        .find_map(|entry| str::from_utf8(entry.strip_prefix(b"TMPDIR=/")?).ok());
    let folder = own.unwrap_or("tmp");
    let names = fs::read_dir(format!("{root}/{folder}"))
        .ok()?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    names.filter(|name| name.starts_with(&prefix)).find_map(|name| {
        let handle: File = open_in_root(&root, format!("{folder}/{name}").as_ref())?;
        let address = SocketAddrUnix::new(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()?;
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
        connect(&socket, &address).ok()?;
        let peer = socket_peercred(&socket).ok()?.pid.as_raw_pid();
        (peer.unsigned_abs() == pid.0).then(|| socket.into())
    })
}
