//! Makes up for what a kernel stack from `/proc` leaves out.
//!
//! It has none of the scheduler's functions, and the kernel counts every sleeping lock among them.
//! So it ends in the caller of `mutex_lock` or `down_write`, and only the state D tells more.

use crate::patterns::Patterns;
use crate::reasons::ReasonIx;
use crate::text::StackText;

/// Functions that take a lock, and in which nothing else sleeps without a frame of its own. A static
/// one may be inlined, so its callers are here too.
#[rustfmt::skip]
static LOCK_TAKERS: Patterns = Patterns::new(&[
    r"(\w*_)?i?lock(_\w+)? <leaf>",
    // An open file's position, and an inode.
    r"_*fdget_pos <leaf>|\w+_llseek <leaf>|seq_(read_iter|lseek) <leaf>|_*do_dentry_open <leaf>",
    r"(generic|shmem|ext4|btrfs|f2fs|ovl)_(file_|buffered_|dio_|do_)?write(_iter)? <leaf>",
    r"(ext4_(file|dio)_read_iter|fuse_(file|cache|direct)_write_iter|nfs_start_io_\w+) <leaf>",
    r"(shmem|ext4|btrfs|ovl)_fallocate <leaf>|ext4_(map_blocks|da_map_blocks|da_get_block_prep|truncate) <leaf>",
    r"(do_truncate|do_f?truncate|chmod_common|chown_common|vfs_(utimes|setxattr|removexattr)) <leaf>",
    // A directory.
    r"(iterate_dir|lookup_slow|walk_component|link_path_walk|path_lookupat|open_last_lookups|lookup_open|path_openat) <leaf>",
    r"(filename_(create|unlinkat|rmdir|renameat2)|do_(unlinkat|rmdir|renameat2)|_*start_(dirop|renaming|creating|removing)\w*) <leaf>",
    r"vfs_(unlink|rmdir|link|rename) <leaf>|kernfs_(dop_revalidate|iop_\w+|fop_\w+|seq_start|add_one) <leaf>",
    // An address space, and the lists of those that map a file.
    r"(vm_mmap_pgoff|_*vm_munmap|do_mprotect_pkey|do_madvise|do_mremap|do_mlock|vm_brk_flags) <leaf>",
    r"\w+_sys_(brk|mremap|madvise|mincore|munlock|mlockall|munlockall) <leaf>",
    r"(dup_mmap|dup_mm|exit_mm|exit_mmap|exec_mmap|mm_access|_*access_remote_vm|m_start|show_smaps_rollup) <leaf>",
    r"(get_mmap_lock_carefully|anon_vma_(fork|clone)|unlink_(anon_vmas|file_vma\w*)|vma_(link\w*|prepare)) <leaf>",
    // Mounts, cgroups and network devices.
    r"(grab_super|iterate_supers|deactivate_super|copy_mnt_ns|do_lock_mount|path_umount) <leaf>",
    r"(proc_cgroup_show|cgroup_procs_write_start|cgroup_(can|css_set)_fork|rtnetlink_rcv_msg|rtnl_dumpit) <leaf>",
]);

/// These sleep in the state S. Since Linux 6.1 the version 1 freezer does not wake such a thread to
/// freeze it: it changes the state, to one that `/proc` shows as D.
#[rustfmt::skip]
static FREEZABLE: Patterns = Patterns::new(&[
    r"(hrtimer_nanosleep\w*|\w*do_sigtimedwait|\w+_sys_rt_sigtimedwait|unix_stream_data_wait|_*do_wait) <leaf>",
    r"(futex_do_wait|futex_wait_queue|futex_wait_multiple|_*futex_wait) <leaf>",
]);

/// The reason in the state D, where it is not the one that the rules gave.
pub fn when_uninterruptible(stack: &impl StackText, by_rules: ReasonIx) -> Option<ReasonIx> {
    let text = stack.lacks_scheduler().then(|| stack.kernel())?;
    if FREEZABLE.is_match(&text) {
        return Some(ReasonIx::STOPPED);
    }
    (by_rules == ReasonIx::OTHER && LOCK_TAKERS.is_match(&text)).then_some(ReasonIx::LOCK)
}
