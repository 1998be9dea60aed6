//! The addresses that requests go to, and their names.

use indexmap::IndexMap;
use offtrace_format::Text;
use rustc_hash::FxBuildHasher;

use super::request::TimePart;
use super::turns::Side;
use crate::base::ids::{Position, ServiceIx, SocketIx, ThreadIx};
use crate::compute::common::analysis::Analysis;
use crate::compute::common::objects::peer_name;
use crate::model::catalog::Catalog;
use crate::model::sockets::is_client;
use crate::stacks::classify::reasons::ReasonIx;

/// A program that calls more addresses than this has one service for all the others.
const MAX_SERVICES: usize = 2000;
const OTHER_ADDRESSES: &str = "[other addresses]";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServiceKey {
    pub side: Side,
    /// That of the server.
    pub address: Text,
    /// The recorded one.
    pub program: Text,
    /// That of the program, where there are several.
    pub host: Option<Text>,
}

pub struct Service {
    key: ServiceKey,
    /// The server's address, and its program if that is known.
    pub server_name: String,
    /// For a called one, the recorded service that answers.
    pub server: Option<ServiceIx>,
    /// The most calls that one process had under way at once.
    pub max_concurrency: u32,
    uses_tls: bool,
    /// A process that only accepts and hands connections on has none.
    has_answers: bool,
}

#[derive(Default)]
pub struct Directory(IndexMap<ServiceKey, Service, FxBuildHasher>);

impl Directory {
    /// `None` for a socket that is neither a server's nor a client's, such as one of a pair.
    pub(super) fn find(
        &mut self,
        catalog: &Catalog,
        thread: ThreadIx,
        at: SocketIx,
    ) -> Option<(ServiceIx, Side)> {
        let socket = catalog.sockets.get(at);
        let is_udp = socket.protocol.as_bytes() == b"udp";
        // A connection that shares its entry with others has lost its inode along with its client's address.
        let is_listener = socket.protocol.as_bytes() == b"tcp"
            && socket.remote.as_bytes().is_empty()
            && socket.inode != 0;
        let (side, address) = match socket.is_server {
            true if !is_udp && !is_listener => (Side::Served, &socket.local),
            false if is_client(socket) => (Side::Called, &socket.remote),
            _ => return None,
        };
        let program = catalog.process_name(catalog.process_of(thread)).clone();
        let host = catalog.has_many_hosts().then(|| catalog.host_of(thread).clone());
        let mut key = ServiceKey { side, address: address.clone(), program, host };
        let is_other = self.0.len() >= MAX_SERVICES && !self.0.contains_key(&key);
        if is_other {
            (key.address, key.program) = (OTHER_ADDRESSES.into(), Text::default());
        }
        let entry = self.0.entry(key);
        let service = ServiceIx::new(entry.index());
        entry.or_insert_with_key(|key| {
            let server_name = match side {
                _ if is_other => OTHER_ADDRESSES.to_owned(),
                Side::Served => format!("{} ({})", key.address.to_utf8(), key.program.to_utf8()),
                Side::Called => peer_name(catalog, thread, at).0,
            };
            Service {
                key: key.clone(),
                server_name,
                server: None,
                max_concurrency: 0,
                uses_tls: false,
                has_answers: false,
            }
        });
        Some((service, side))
    }

    pub(super) fn uses_tls(&mut self, service: ServiceIx) -> &mut bool {
        &mut self.0[service.get()].uses_tls
    }

    pub(super) fn note_answer(&mut self, service: ServiceIx) {
        self.0[service.get()].has_answers = true;
    }

    pub(super) fn note_concurrency(&mut self, service: ServiceIx, calls: u32) {
        let most = &mut self.0[service.get()].max_concurrency;
        *most = calls.max(*most);
    }

    pub fn iter(&self) -> impl Iterator<Item = (ServiceIx, &ServiceKey, &Service)> {
        self.0
            .iter()
            .enumerate()
            .map(|(position, (key, service))| (ServiceIx::new(position), key, service))
    }

    pub fn get(&self, service: ServiceIx) -> &Service {
        &self.0[service.get()]
    }

    pub fn key(&self, service: ServiceIx) -> &ServiceKey {
        &self.get(service).key
    }

    pub fn part_name(&self, analysis: &Analysis, part: TimePart) -> String {
        match part {
            TimePart::Queued => "queued".into(),
            TimePart::OnCpu => "on CPU".into(),
            TimePart::Waiting(ReasonIx::CPU) => "runnable".into(),
            TimePart::Waiting(ReasonIx::THROTTLED) => "throttled".into(),
            TimePart::Waiting(reason) => format!("blocked: {}", analysis.classifier.name(reason)),
            TimePart::Call(service) => format!("call: {}", self.get(service).server_name),
            TimePart::QueuedFor(service) => {
                format!("queued for: {}", self.get(service).server_name)
            }
            TimePart::Parked => "parked".into(),
            TimePart::Unknown => "unknown".into(),
        }
    }

    /// As `spans` lists it.
    pub fn name(&self, service: ServiceIx) -> String {
        let (key, name) = (self.key(service), &self.get(service).server_name);
        let host =
            key.host.as_ref().map(|host| format!(" on {}", host.to_utf8())).unwrap_or_default();
        match key.side {
            Side::Served => format!("{name}{host}"),
            Side::Called => format!("{name} from {}{host}", key.program.to_utf8()),
        }
    }

    /// The sequence numbers show that `server` answers the calls.
    pub(super) fn join(&mut self, called: ServiceIx, server: ServiceIx) {
        let ServiceKey { program, host, .. } = self.key(server);
        let place = host
            .as_ref()
            .filter(|_| *host != self.key(called).host)
            .map(|host| format!(" on {}", host.to_utf8()));
        let name = format!(
            "{} ({}{})",
            self.key(called).address.to_utf8(),
            program.to_utf8(),
            place.unwrap_or_default()
        );
        (self.0[called.get()].server_name, self.0[called.get()].server) = (name, Some(server));
    }

    /// On one host, an address tells the server, which is surer than a look-up of the peer.
    pub(super) fn find_servers_by_address(&mut self) {
        let mut servers = IndexMap::<_, Option<ServiceIx>>::new();
        for (at, key, _) in
            self.iter().filter(|(_, key, service)| key.side == Side::Served && service.has_answers)
        {
            servers
                .entry((&key.host, &key.address))
                .and_modify(|server| *server = None)
                .or_insert(Some(at));
        }
        let called = self.iter().filter(|(_, key, _)| key.side == Side::Called);
        let pairs =
            Vec::from_iter(called.filter_map(|(at, key, _)| {
                Some((at, (*servers.get(&(&key.host, &key.address))?)?))
            }));
        pairs.into_iter().for_each(|(called, server)| self.join(called, server));
    }
}
