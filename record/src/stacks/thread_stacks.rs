//! What this stage keeps for each thread, in the table of threads.

use offtrace_format::{Nanos, StackId};

use super::sites::Sites;
use crate::base::raw::{Registers, SiteKey};
use crate::base::runtime_stack::RuntimeStack;
use crate::threads::table::ThreadTable;

pub type Threads = ThreadTable<ThreadStacks>;

#[derive(Default)]
pub struct ThreadStacks {
    pub sites: Sites,
    pub open: OpenWait,
    /// The interpreted functions of its sample of this time, which is about to follow.
    pub sampled_in: Option<(Nanos, Box<RuntimeStack>)>,
}

/// What is known of the wait that a thread is in.
#[derive(Clone, Copy, Default)]
pub struct OpenWait {
    pub site: Option<SiteKey>,
    pub stack: Option<StackId>,
    /// The stack is the site's, and nothing has shown that it is this wait's too.
    pub is_unchecked: bool,
    /// From a sample, which has more of them than `/proc`.
    pub registers: Option<Registers>,
    /// How often it has been read from `/proc`.
    pub readings: u8,
}
