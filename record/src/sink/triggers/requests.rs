//! Follows the requests that wait for their answers on the targets' server sockets.

use offtrace_format::{Nanos, SocketAction, Tid};
use rustc_hash::FxHashMap;

/// Further requests are not watched.
const MAX_REQUESTS: usize = 1 << 17;
/// What comes after such a pause is a new question: the message before it asked for no answer.
const MAX_PAUSE: Nanos = Nanos::from_millis(20);
/// So is what comes after a shorter piece, which the network did not cut from a larger message.
const MIN_PIECE_BYTES: u32 = 1200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenRequest {
    /// When it arrived.
    pub since: Nanos,
    /// The thread that has read it, or that used its socket last.
    pub tid: Tid,
    /// When its last piece arrived. Until then the server waited for the client, and a stream of
    /// messages that need no answer looks like a request that is still arriving.
    pub whole_since: Nanos,
    /// When that piece was last read from, and how much has been read of it.
    last_read: Option<(Nanos, u32)>,
    was_read: bool,
}

impl OpenRequest {
    fn new(since: Nanos, tid: Tid) -> Self {
        Self { since, tid, whole_since: since, last_read: None, was_read: false }
    }

    fn arrive(&mut self, time: Nanos) {
        let Some((read_at, bytes)) = self.last_read.take() else { return };
        if time - read_at >= MAX_PAUSE || bytes < MIN_PIECE_BYTES {
            *self = Self::new(time, self.tid);
        }
        self.whole_since = time;
    }

    fn read(&mut self, time: Nanos, bytes: u32) {
        let before = self.last_read.map_or(0, |(_, bytes)| bytes);
        (self.last_read, self.was_read) = (Some((time, before.saturating_add(bytes))), true);
    }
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
        let (time, bytes_read) = match action {
            SocketAction::Arrived(delay) => (now - delay, None),
            SocketAction::Received(bytes @ 1..) => (now, Some(bytes)),
            SocketAction::Sent(_) => {
                return self.0.remove(&inode).filter(|request| request.was_read);
            }
            SocketAction::Received(0) | SocketAction::Closed | SocketAction::Failed(_) => {
                self.0.remove(&inode);
                return None;
            }
            _ => return None,
        };
        if self.0.len() < MAX_REQUESTS {
            let request = self.0.entry(inode).or_insert(OpenRequest::new(time, tid));
            request.tid = tid;
            match bytes_read {
                Some(bytes) => request.read(time, bytes),
                None => request.arrive(time),
            }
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
