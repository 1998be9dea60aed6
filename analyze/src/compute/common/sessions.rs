//! Tells of PostgreSQL's sessions what `pg_stat_activity` would, from their titles and their stacks.

use offtrace_reasons::Patterns;

use super::analysis::Analysis;
use crate::base::ids::ThreadIx;
use crate::ingest::slice::WaitKind;
use crate::model::catalog::{Catalog, Process};

pub const SYNC_REP: &str = "IPC:SyncRep";
pub const CLIENT_READ: &str = "Client:ClientRead";
const ADVISORY: &str = "Lock:advisory";

/// The first that matches is the wait's. One without a colon is only the type of its event.
#[rustfmt::skip]
static WAIT_EVENTS: [(&str, Patterns); 14] = [
    (ADVISORY, Patterns::new(&[r"pg_advisory_\w+( > .*)* > ProcSleep"])),
    ("Lock:transactionid", Patterns::new(&["XactLockTableWait"])),
    ("Lock:virtualxid", Patterns::new(&["VirtualXactLock|WaitForLockersMultiple"])),
    ("Lock:tuple", Patterns::new(&["LockTuple( > .*)* > ProcSleep"])),
    ("Lock:relation", Patterns::new(&["LockRelation(Oid|Id)?( > .*)* > ProcSleep"])),
    ("Lock", Patterns::new(&["ProcSleep"])),
    ("LWLock", Patterns::new(&["LWLock(Acquire(OrWait)?|WaitForVar)"])),
    (SYNC_REP, Patterns::new(&["SyncRepWaitForLSN"])),
    ("Timeout:PgSleep", Patterns::new(&["pg_sleep"])),
    ("Client:ClientWrite", Patterns::new(&["secure_write"])),
    (CLIENT_READ, Patterns::new(&["secure_read|pq_getbyte"])),
    ("IO:WALSync", Patterns::new(&["(issue_xlog_fsync|XLogFlush)( > .*)* > _*f(data)?sync"])),
    ("IO:DataFileRead", Patterns::new(&["mdreadv?|WaitReadBuffers"])),
    ("IO:DataFileWrite", Patterns::new(&["mdwritev?|mdextend"])),
];

pub fn wait_event(analysis: &Analysis, kind: WaitKind) -> Option<&'static str> {
    WAIT_EVENTS
        .iter()
        .find(|(_, functions)| analysis.classifier.is_in_program(kind.stack, functions))
        .map(|(name, _)| *name)
}

/// The words of a title such as `postgres: 15/main: app shop 10.0.0.7(5112) UPDATE`, from `app` on.
fn title_words(catalog: &Catalog, process: &Process) -> Option<Vec<String>> {
    let title = catalog.shareable_title(process)?.to_utf8();
    Some(
        title
            .strip_prefix("postgres: ")?
            .split(' ')
            .skip_while(|word| word.ends_with(':'))
            .map(str::to_owned)
            .collect(),
    )
}

fn is_client_address(word: &str) -> bool {
    word == "[local]" || word.ends_with(')')
}

/// Such as `pid 7 (user app, database shop, active, wait event Lock:relation)`. `wait` is `None` for
/// one that runs, and `awaited` the wait of the session that it holds up.
pub fn describe(
    analysis: &Analysis,
    thread: ThreadIx,
    wait: Option<WaitKind>,
    awaited: Option<WaitKind>,
) -> Option<String> {
    let process = analysis.catalog.process_of(thread);
    let words = title_words(analysis.catalog, process)?;
    let [user, database, _] = words
        .first_chunk()
        .filter(|[user, _, client]| user != "walsender" && is_client_address(client))?;
    let event = |kind: Option<WaitKind>| wait_event(analysis, kind?);
    let state = match (event(wait), event(awaited)) {
        // Any other lock ends with its transaction.
        (Some(CLIENT_READ), Some(other)) if other.starts_with("Lock:") && other != ADVISORY => {
            "idle in transaction"
        }
        (Some(CLIENT_READ), _) => "waiting for its client",
        _ => "active",
    };
    let event = event(wait).map(|name| format!(", wait event {name}")).unwrap_or_default();
    Some(format!("pid {} (user {user}, database {database}, {state}{event})", process.pid))
}

/// The servers that stream from the one that this session is of.
pub fn standbys(catalog: &Catalog, session: &Process) -> Vec<String> {
    let siblings = catalog
        .processes
        .values()
        .filter(|of| (of.recording, of.parent_pid) == (session.recording, session.parent_pid));
    let standby = |process: &Process| {
        let words = title_words(catalog, process).filter(|words| words[0] == "walsender")?;
        let address = words.iter().find(|word| is_client_address(word))?;
        Some(format!("the standby at {address}, through walsender pid {}", process.pid))
    };
    siblings.filter_map(standby).collect()
}
