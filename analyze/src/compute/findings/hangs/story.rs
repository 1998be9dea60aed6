//! Puts into words what each thread of a standstill waits for.

use offtrace_format::{Relation, State};

use crate::base::words::counted;
use crate::compute::causes::dependencies::{Dependency, Party};
use crate::compute::causes::standstill::{Standstill, Waiter};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::objects::{peer_name, short_name};
use crate::compute::common::{names, places};
use crate::ingest::slice::{Actor, Object};
use crate::model::sockets::is_client;
use crate::stacks::classify::reasons::ReasonIx;

const MAX_NAMED_PARTIES: usize = 3;

#[derive(Clone, Copy)]
pub struct Story<'a> {
    pub analysis: &'a Analysis<'a>,
    pub standstill: &'a Standstill,
}

impl Story<'_> {
    pub fn waiter(&self, actor: Actor) -> &Waiter {
        &self.standstill.waiters[&actor]
    }

    /// A main thread goes by its process's command line.
    pub fn name(&self, actor: Actor) -> String {
        let catalog = self.analysis.catalog;
        match actor {
            Actor::Thread(thread) if catalog.process_of(thread).leader == thread => {
                names::process(catalog, catalog.threads[thread].process)
            }
            Actor::Outsider(at) => {
                let parties = self
                    .standstill
                    .waiters
                    .values()
                    .flat_map(|waiter| &waiter.dependency)
                    .flat_map(|of| &of.parties);
                let (outsider, party) =
                    (catalog.outsider(at), parties.into_iter().find(|party| party.actor == actor));
                let id = if party.is_some_and(|party| party.pid.leader() == outsider.tid) {
                    "pid"
                } else {
                    "tid"
                };
                format!(
                    "{} ({id} {}, not recorded)",
                    names::command(&outsider.comm, party.map(|party| &party.title)),
                    outsider.tid
                )
            }
            _ => names::actor(self.analysis, actor),
        }
    }

    /// ` in a → b`, or nothing.
    pub fn place(&self, actor: Actor) -> String {
        let waiter = self.waiter(actor);
        let function = waiter
            .sighting
            .as_ref()
            .map(|sighting| sighting.function.to_utf8())
            .filter(|name| !name.is_empty());
        let recorded = waiter.link.map(|link| places::place(self.analysis, link.kind));
        recorded.or(function.map(|name| format!(" in the kernel's {name}"))).unwrap_or_default()
    }

    /// Such as `waits in wait4 for its child seq (pid 7)`, or `is asleep in nanosleep`.
    pub fn doing(&self, actor: Actor) -> String {
        let (waiter, place) = (self.waiter(actor), self.place(actor));
        if let Some(dependency) = &waiter.dependency {
            return format!("waits{place} {}", self.awaited(actor, dependency));
        }
        if self.is_stopped(actor) {
            return "is stopped".into();
        }
        let (Some(link), catalog) = (waiter.link, self.analysis.catalog) else {
            return match (actor, waiter.sighting.as_ref().map(|sighting| State(sighting.state))) {
                (Actor::Thread(_), _) | (_, Some(State::RUNNABLE)) => "is running".into(),
                (_, Some(_)) if waiter.is_stuck => format!("is asleep{place}"),
                (_, Some(_)) => format!("was last seen asleep{place}"),
                (_, None) => "could not be read".into(),
            };
        };
        let socket = link.socket.map(|socket| {
            (peer_name(catalog, link.thread, socket).0, is_client(catalog.sockets.get(socket)))
        });
        let file = link.object.filter(|object| matches!(object, Object::Target(_)));
        let file =
            file.map(|object| short_name(catalog, catalog.threads[link.thread].process, object));
        match (self.analysis.reason(link.kind), socket, file) {
            (_, Some((peer, true)), _) => format!("waits{place} for an answer from {peer}"),
            (_, Some((peer, false)), _) => format!("waits{place} for {peer}"),
            (ReasonIx::IDLE, ..) => format!("waits{place} for work"),
            (ReasonIx::SLEEP, ..) => format!("is asleep{place}"),
            (ReasonIx::DISK, ..) => format!("waits{place} for the disk"),
            (ReasonIx::LOCK, ..) => format!("waits{place} for a lock that names no owner"),
            (_, _, Some(file)) if file.starts_with('/') => format!("waits{place} on {file}"),
            _ => format!("waits{place}"),
        }
    }

    pub fn is_stopped(&self, actor: Actor) -> bool {
        let waiter = self.waiter(actor);
        waiter.link.is_some_and(|link| self.analysis.reason(link.kind) == ReasonIx::STOPPED)
            || waiter
                .sighting
                .as_ref()
                .is_some_and(|sighting| matches!(sighting.state, b'T' | b't'))
    }

    /// Such as `for room in a full pipe, which only cat (pid 7) can read`.
    pub fn awaited(&self, actor: Actor, dependency: &Dependency) -> String {
        let (who, count) = (self.parties(actor, dependency), dependency.parties.len());
        let only = if dependency.is_complete { "only " } else { "" };
        let path = Some(dependency.object.to_utf8()).filter(|object| !object.starts_with("pipe:"));
        let pipe = |adjective: &str| {
            path.as_ref()
                .map_or(format!("a {adjective}pipe"), |path| format!("the {adjective}FIFO {path}"))
        };
        let text = match dependency.relation {
            Relation::FIFO_READER => {
                format!("to open {}, which nobody has open for reading", pipe(""))
            }
            Relation::FIFO_WRITER => {
                format!("to open {}, which nobody has open for writing", pipe(""))
            }
            Relation::CHILD if count > 1 => format!("for its children {who}"),
            Relation::CHILD => format!("for its child {who}"),
            Relation::JOIN if dependency.is_inferred => format!("probably for its thread {who}"),
            Relation::JOIN => format!("for the thread {who} to end"),
            Relation::PIPE_DATA => {
                format!("for data from {}, which {only}{who} can write to", pipe(""))
            }
            Relation::PIPE_ROOM => {
                format!("for room in {}, which {only}{who} can read", pipe("full "))
            }
            Relation::SOCKET_DATA => {
                format!("for data from a Unix socket, whose other end is in {who}")
            }
            Relation::SOCKET_ROOM => {
                format!("for room in a full Unix socket, whose other end is in {who}")
            }
            Relation::TCP_WINDOW => {
                let peer = self.waiter(actor).link.and_then(|link| {
                    Some(peer_name(self.analysis.catalog, link.thread, link.socket?).0)
                });
                format!(
                    "for room to send to {}, which does not read: its TCP receive window is closed",
                    peer.unwrap_or("its peer".into())
                )
            }
            Relation::TRACER => format!("for the debugger {who}, which has stopped it"),
            relation if relation.is_lock() => {
                format!("for {}, held by {who}", self.lock(actor, dependency))
            }
            _ => format!("for {who}"),
        };
        if dependency.is_complete || count == 0 {
            text
        } else {
            format!("{text} (the search for others was not finished)")
        }
    }

    pub fn lock(&self, actor: Actor, dependency: &Dependency) -> String {
        let (catalog, object) = (
            self.analysis.catalog,
            Some(dependency.object.to_utf8()).filter(|text| !text.is_empty()),
        );
        let by_wait = || {
            let link = self.waiter(actor).link?;
            Some(short_name(catalog, catalog.threads[link.thread].process, link.object?))
        };
        match (dependency.relation, object) {
            (Relation::FILE_LOCK, Some(path)) => format!("the lock on {path}"),
            (Relation::JAVA_MONITOR, Some(class)) => format!("the monitor of a {class}"),
            (Relation::RUNTIME_LOCK, Some(name)) => name,
            (Relation::DATABASE_LOCK, _) => "a lock of the database".into(),
            (Relation::JAVA_LOCK, Some(class)) => format!("a {class}"),
            _ => by_wait().unwrap_or("a lock".into()),
        }
    }

    fn parties(&self, actor: Actor, dependency: &Dependency) -> String {
        let named =
            dependency.parties.iter().take(MAX_NAMED_PARTIES).map(|party| self.party(actor, party));
        let (mut names, more) =
            (Vec::from_iter(named), dependency.parties.len().saturating_sub(MAX_NAMED_PARTIES));
        names.extend((more > 0).then(|| counted(more, "more process")));
        match names.split_last() {
            None => "a process that the recorder could not find".into(),
            Some((only, [])) => only.clone(),
            Some((last, others)) => format!("{} and {last}", others.join(", ")),
        }
    }

    fn party(&self, waiter: Actor, party: &Party) -> String {
        let catalog = self.analysis.catalog;
        let process = |actor| {
            if let Actor::Thread(thread) = actor {
                Some(catalog.threads[thread].process)
            } else {
                None
            }
        };
        let (own, of_party) = (process(waiter), process(party.actor));
        match (party.actor, of_party) {
            (Actor::Thread(thread), Some(at)) if party.is_gone => {
                let has_ended = catalog.threads[thread].observed.end < self.standstill.moment;
                match names::ending(catalog, at).filter(|_| of_party != own) {
                    _ if !has_ended => {
                        format!("{} when this process was forked from it", self.name(party.actor))
                    }
                    Some(ending) => format!("{}, which {ending}", self.name(party.actor)),
                    None => format!("{}, which has exited", self.name(party.actor)),
                }
            }
            _ if party.is_gone => {
                "a thread that has ended, or that was left behind by a fork".into()
            }
            _ if party.actor == waiter && !party.is_process => "itself".into(),
            _ if party.actor == waiter || party.is_process && own.is_some() && own == of_party => {
                "its own process".into()
            }
            _ => self.name(party.actor),
        }
    }

    /// What to do about this dependency.
    pub fn advice(dependency: &Dependency) -> &'static str {
        let is = |test: fn(&Party) -> bool| dependency.parties.iter().any(test);
        match dependency.relation {
            _ if is(|party| party.is_gone) => {
                "release the lock on every way out, or make it a robust mutex; after a fork, use no lock that another thread may have held"
            }
            _ if dependency.is_leaked() => {
                "start that background process with its output elsewhere, such as `>/dev/null 2>&1`"
            }
            Relation::FILE_LOCK if is(|party| party.is_heir) => {
                "end that process, and keep the lock from the programs that are started under it: `flock --close`, or O_CLOEXEC"
            }
            Relation::PIPE_ROOM | Relation::SOCKET_ROOM => {
                "have the reader empty it while the writer runs, and before it waits for the writer's end, or write to a file"
            }
            Relation::PIPE_DATA => "close every copy of the pipe's write end once all is written",
            Relation::TCP_WINDOW => {
                "record the receiver, to see what it does instead of reading, and give the send a timeout"
            }
            Relation::FIFO_READER => "start the program that should read the FIFO",
            Relation::TRACER => "let it go on in the debugger, or detach that",
            relation if relation.is_lock() => {
                "have the holder release the lock before it waits for anything else"
            }
            _ => {
                "give that wait a timeout, and find out why the last thread of the chain does not go on"
            }
        }
    }
}
