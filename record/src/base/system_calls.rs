//! The system calls whose first argument says what a thread waits for. eBPF knows a call by its
//! number; perf tells no number, so there a call is known by its kernel frames.

use offtrace_format::Object;

const ENTRY_PREFIXES: [&str; 7] =
    ["__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_", "__sys_", "ksys_", "do_"];

#[cfg(target_arch = "x86_64")]
const EPOLL_WAIT: libc::c_long = libc::SYS_epoll_wait;
#[cfg(target_arch = "aarch64")]
const EPOLL_WAIT: libc::c_long = libc::SYS_epoll_pwait;

/// Calls whose first argument is a descriptor. The argument of any other could be the target's
/// data, which must stay out of the trace.
pub const DESCRIPTOR_CALLS: &[(&str, libc::c_long)] = &[
    ("accept", libc::SYS_accept),
    ("accept4", libc::SYS_accept4),
    ("connect", libc::SYS_connect),
    ("epoll_pwait", libc::SYS_epoll_pwait),
    ("epoll_pwait2", libc::SYS_epoll_pwait2),
    // aarch64 has only `epoll_pwait`, whose worker has this name.
    ("epoll_wait", EPOLL_WAIT),
    ("fallocate", libc::SYS_fallocate),
    ("fcntl", libc::SYS_fcntl),
    ("fdatasync", libc::SYS_fdatasync),
    ("flock", libc::SYS_flock),
    ("fsync", libc::SYS_fsync),
    ("ftruncate", libc::SYS_ftruncate),
    ("getdents64", libc::SYS_getdents64),
    ("ioctl", libc::SYS_ioctl),
    ("pread64", libc::SYS_pread64),
    ("preadv", libc::SYS_preadv),
    ("preadv2", libc::SYS_preadv2),
    ("pwrite64", libc::SYS_pwrite64),
    ("pwritev", libc::SYS_pwritev),
    ("pwritev2", libc::SYS_pwritev2),
    ("read", libc::SYS_read),
    ("readv", libc::SYS_readv),
    ("recvfrom", libc::SYS_recvfrom),
    ("recvmmsg", libc::SYS_recvmmsg),
    ("recvmsg", libc::SYS_recvmsg),
    ("sendmmsg", libc::SYS_sendmmsg),
    ("sendmsg", libc::SYS_sendmsg),
    ("sendto", libc::SYS_sendto),
    ("sync_file_range", libc::SYS_sync_file_range),
    ("syncfs", libc::SYS_syncfs),
    ("write", libc::SYS_write),
    ("writev", libc::SYS_writev),
];

/// What a kernel function says about the stack that it is in, the least important first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    #[default]
    None,
    /// It calls a tracepoint's probes, and is there only while it has several.
    CallsProbes,
    /// It runs an eBPF program. It and its callees are the recorder's doing.
    RunsProgram,
    Unnamed,
    InterruptEntry,
    TakesDescriptor,
    /// It takes a descriptor too.
    LocksFile,
    TakesFutex,
    /// It runs calls on behalf of another call, whose arguments are in the registers.
    Multiplexes,
    LoadsProgram,
}

impl Role {
    pub fn of(name: &[u8]) -> Self {
        let name = str::from_utf8(name).unwrap_or_default();
        let name = name.split('.').next().unwrap_or(name);
        // An entry function that ends in a jump is not on the stack, but its worker is.
        let call = ENTRY_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
        match call {
            Some("futex") => Self::TakesFutex,
            Some("flock" | "fcntl") => Self::LocksFile,
            Some("io_uring_enter" | "io_submit" | "exit") => Self::Multiplexes,
            Some(call) if DESCRIPTOR_CALLS.iter().any(|&(of, _)| of == call) => {
                Self::TakesDescriptor
            }
            _ if name == "task_work_run" || name == "io_wq_worker" => Self::Multiplexes,
            _ if name.starts_with("__traceiter_") => Self::CallsProbes,
            _ if name.starts_with("bpf_trace_run") || name.starts_with("__bpf_trace_") => {
                Self::RunsProgram
            }
            _ if name == "load_elf_binary" => Self::LoadsProgram,
            _ if name.starts_with("asm_") || name.starts_with("el1h_") => Self::InterruptEntry,
            _ => Self::None,
        }
    }

    pub fn object(self, first_argument: u64) -> Option<Object> {
        match self {
            Self::TakesFutex => Some(Object::Futex(first_argument)),
            Self::TakesDescriptor | Self::LocksFile => {
                Some(Object::Descriptor(first_argument as u32))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_calls_give_an_object() {
        let object = |name: &str| Role::of(name.as_bytes()).object(7);
        assert_eq!(object("__arm64_sys_futex"), Some(Object::Futex(7)));
        assert_eq!(object("ksys_read"), Some(Object::Descriptor(7)));
        assert_eq!(object("do_epoll_wait.isra.0"), Some(Object::Descriptor(7)));
        for name in ["__x64_sys_openat", "__x64_sys_futex_waitv", "do_read_fault", "vfs_read"] {
            assert_eq!(object(name), None, "{name}");
        }
    }
}
