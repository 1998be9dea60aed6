//! Follows the requests that wait for their answers on the targets' server sockets.

use offtrace_format::{Nanos, SocketAction, Tid};
use rustc_hash::FxHashMap;

/// Further requests are not watched.
const MAX_REQUESTS: usize = 1 << 17;
/// What comes after such a pause is a new question: the message before it asked for no answer.
const MAX_PAUSE: Nanos = Nanos::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenRequest {
    /// When it arrived.
    pub since: Nanos,
    /// The thread that has read it, or that used its socket last.
    pub tid: Tid,
    last_read: Option<Nanos>,
}

#[derive(Default)]
pub struct Requests(FxHashMap<u64, OpenRequest>);

impl Requests {
    /// Takes an event of a server's socket. Returns the request that it answers.
    #[inline]
    pub fn take(
        &mut self,
        inode: u64,
        action: SocketAction,
        tid: Tid,
        now: Nanos,
    ) -> Option<OpenRequest> {
        let (since, last_read) = match action {
            SocketAction::Arrived(delay) => (now - delay, None),
            SocketAction::Received(1..) => (now, Some(now)),
            SocketAction::Sent(_) => {
                return self.0.remove(&inode).filter(|request| request.last_read.is_some());
            }
            SocketAction::Received(0) | SocketAction::Closed | SocketAction::Failed(_) => {
                self.0.remove(&inode);
                return None;
            }
            _ => return None,
        };
        if self.0.len() < MAX_REQUESTS {
            let request = self.0.entry(inode).or_insert(OpenRequest { since, tid, last_read });
            if last_read.is_none()
                && request.last_read.is_some_and(|read| since - read >= MAX_PAUSE)
            {
                (request.since, request.last_read) = (since, None);
            }
            (request.tid, request.last_read) = (tid, last_read.or(request.last_read));
        }
        None
    }

    pub fn open(&self) -> impl Iterator<Item = &OpenRequest> {
        self.0.values()
    }

    /// Their answers may have been lost.
    pub fn clear(&mut self) {
        self.0.clear();
    }
}
