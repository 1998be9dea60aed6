//! Finds the waits for a lock or a condition that have a more exact reason.

use crate::patterns::Patterns;
use crate::reasons::ReasonIx;

static GIL: Patterns = Patterns::with_runtimes(|runtime| runtime.global_lock, &[]);

/// Much else stops the world too. So a thread at a safepoint is here only by the recorder's mark,
/// and one in Go's `gcstopm` not at all.
static GC: Patterns = Patterns::with_runtimes(|runtime| runtime.collections, &[]);

pub fn refine(broad: ReasonIx, user_text: &[u8]) -> ReasonIx {
    match broad {
        ReasonIx::LOCK | ReasonIx::CONDITION if GIL.is_match(user_text) => ReasonIx::GIL,
        ReasonIx::LOCK | ReasonIx::CONDITION if GC.is_match(user_text) => ReasonIx::GC,
        _ => broad,
    }
}
