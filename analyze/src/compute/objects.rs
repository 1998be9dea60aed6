//! The names of what threads wait on.

use offtrace_format::{Pid, Socket};

use crate::base::ids::{ProcessIx, SocketIx};
use crate::ingest::slice::Object;
use crate::model::catalog::Catalog;
use crate::stacks::symbolize::demangle::demangle;

/// As the kernel knows it, followed by what people know it as.
pub fn full_name(catalog: &Catalog, process: ProcessIx, object: Object) -> String {
    match meaning(catalog, process, object) {
        Some(meaning) => format!("{} ({meaning})", raw_name(catalog, object)),
        None => raw_name(catalog, object),
    }
}

pub fn short_name(catalog: &Catalog, process: ProcessIx, object: Object) -> String {
    meaning(catalog, process, object).unwrap_or_else(|| raw_name(catalog, object))
}

/// A path or a pipe is the same thing in every process.
pub fn is_shared(catalog: &Catalog, object: Object) -> bool {
    matches!(object, Object::Target(target)
        if !catalog.target(target).as_bytes().starts_with(b"anon_inode:"))
}

/// It has connected to a named end, and so waits for answers and not for requests.
pub fn is_client(socket: &Socket) -> bool {
    !socket.is_server && !socket.remote.as_bytes().is_empty()
}

/// The service at the other end, and its process. A server's clients are not told apart by port.
pub fn peer_name(catalog: &Catalog, at: SocketIx) -> (String, Option<Pid>) {
    let socket = catalog.socket(at);
    let process = socket.peer.as_ref().map(|(_, comm)| comm.to_utf8());
    let name = match (process, socket.remote.to_utf8()) {
        (process, _) if socket.is_server => {
            let clients = format!("clients of {}", socket.local.to_utf8());
            return (process.map_or(clients.clone(), |name| format!("{clients} ({name})")), None);
        }
        (Some(process), remote) if remote.is_empty() => process,
        (Some(process), remote) => format!("{remote} ({process})"),
        (None, remote) if remote.is_empty() => "[unknown]".into(),
        (None, remote) => remote,
    };
    (name, socket.peer.as_ref().map(|&(pid, _)| pid))
}

fn raw_name(catalog: &Catalog, object: Object) -> String {
    match object {
        Object::Futex(address) => format!("futex {:#x}", address.get()),
        Object::Descriptor(number) => format!("fd {number}"),
        Object::Target(target) => catalog.target(target).to_utf8(),
    }
}

fn meaning(catalog: &Catalog, process: ProcessIx, object: Object) -> Option<String> {
    match object {
        Object::Futex(address) => {
            let name = catalog.lock_name(process, address)?;
            let symbol = demangle(&name.symbol.to_utf8());
            Some(if name.offset == 0 { symbol } else { format!("{symbol}+{:#x}", name.offset) })
        }
        Object::Descriptor(_) => None,
        Object::Target(target) => {
            let socket = catalog.socket_of_target(catalog.processes[process].recording, target)?;
            Some(socket_name(catalog.socket(socket)))
        }
    }
}

pub fn socket_name(socket: &Socket) -> String {
    let mut words = vec![socket.protocol.to_utf8(), socket.local.to_utf8()];
    if !socket.remote.as_bytes().is_empty() {
        words.extend([if socket.is_server { "<-" } else { "->" }.into(), socket.remote.to_utf8()]);
    }
    words.retain(|word| !word.is_empty());
    let peer = socket.peer.as_ref().map(|(pid, comm)| format!(", {} pid {pid}", comm.to_utf8()));
    words.join(" ") + &peer.unwrap_or_default()
}
