//! Where each version of Ruby 3 keeps the fields that lead to its stacks and its locks.

/// Offsets and sizes in bytes that all versions share.
pub const VM_MAIN_THREAD: u64 = 40;
pub const THREAD_VM: u64 = 32;
pub const CONTEXT_STACK: u64 = 0;
pub const CONTEXT_STACK_WORDS: u64 = 8;
pub const CONTEXT_FRAME: u64 = 16;
pub const CONTEXT_THREAD: u64 = 48;
pub const FRAME_PC: u64 = 0;
pub const FRAME_CODE: u64 = 16;
pub const CODE_BODY: u64 = 16;
pub const BODY_INSTRUCTIONS: u64 = 8;
pub const BODY_PATH: u64 = 64;
pub const BODY_LABEL: u64 = 80;
pub const DATA_TYPE: u64 = 16;
pub const DATA_VALUE: u64 = 32;
pub const MUTEX_NEXT: u64 = 8;

/// Those that differ.
pub struct Layout {
    /// The minor version.
    pub version: u32,
    pub thread_context: u64,
    /// From 3.2, `thread_id` is in a structure that this field points to.
    pub thread_native: Option<u64>,
    pub thread_id: u64,
    pub frame_bytes: u64,
    pub body_lines: u64,
    /// The owner of the global VM lock and its queue, from the head of the list of threads.
    pub lock_owner: u64,
    pub lock_queue: u64,
}

impl Layout {
    pub fn of(version: u32) -> Option<Self> {
        let index = usize::try_from(version.checked_sub(1)?).ok().filter(|&index| index < 4)?;
        let by_version = |offsets: [u64; 4]| offsets[index];
        Some(Self {
            version,
            thread_context: by_version([40, 48, 48, 48]),
            thread_native: (version >= 2).then_some(40),
            thread_id: by_version([80, 8, 16, 16]),
            frame_bytes: by_version([64, 64, 56, 56]),
            body_lines: by_version([120, 112, 112, 112]),
            lock_owner: by_version([32, 72, 72, 72]),
            lock_queue: by_version([80, 80, 88, 88]),
        })
    }
}
