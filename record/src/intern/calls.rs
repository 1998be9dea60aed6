//! Tells from kernel frames which system call a thread is in. No register keeps its number.

use offtrace_format::Object;

const ENTRY_PREFIXES: [&str; 7] =
    ["__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_", "__sys_", "ksys_", "do_"];

/// Calls whose first argument is a descriptor. The argument of any other could be the target's
/// data, which must stay out of the trace.
const DESCRIPTOR_CALLS: &[&str] = &[
    "accept",
    "accept4",
    "connect",
    "epoll_pwait",
    "epoll_pwait2",
    "epoll_wait",
    "fallocate",
    "fcntl",
    "fdatasync",
    "flock",
    "fsync",
    "ftruncate",
    "getdents64",
    "ioctl",
    "pread64",
    "preadv",
    "preadv2",
    "pwrite64",
    "pwritev",
    "pwritev2",
    "read",
    "readv",
    "recvfrom",
    "recvmmsg",
    "recvmsg",
    "sendmmsg",
    "sendmsg",
    "sendto",
    "sync_file_range",
    "syncfs",
    "write",
    "writev",
];

/// What a kernel function says about the stack that it is in, the least telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    None,
    Unnamed,
    InterruptEntry,
    TakesDescriptor,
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
            Some("io_uring_enter" | "io_submit" | "exit") => Self::Multiplexes,
            Some(call) if DESCRIPTOR_CALLS.contains(&call) => Self::TakesDescriptor,
            _ if name == "task_work_run" || name == "io_wq_worker" => Self::Multiplexes,
            _ if name == "load_elf_binary" => Self::LoadsProgram,
            _ if name.starts_with("asm_") || name.starts_with("el1h_") => Self::InterruptEntry,
            _ => Self::None,
        }
    }

    pub fn object(self, first_argument: u64) -> Option<Object> {
        match self {
            Self::TakesFutex => Some(Object::Futex(first_argument)),
            Self::TakesDescriptor => Some(Object::Descriptor(first_argument as u32)),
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
