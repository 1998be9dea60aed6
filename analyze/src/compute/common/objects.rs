//! The names of what threads wait on.

use offtrace_format::{Pid, Socket, Text};

use crate::base::ids::{ProcessIx, SocketIx, ThreadIx};
use crate::ingest::slice::Object;
use crate::model::catalog::Catalog;
use crate::model::sockets::{ANY_PROCESS, is_client};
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

/// The service at the other end, and its process. A server's clients are not told apart by port.
pub fn peer_name(catalog: &Catalog, thread: ThreadIx, at: SocketIx) -> (String, Option<Pid>) {
    let socket = catalog.sockets.get(at);
    let (own_pid, own_comm) = socket.peer.as_ref().map(|(pid, comm)| (*pid, comm)).unzip();
    let (place, comm, pid) = if socket.is_server {
        (format!("clients of {}", socket.local.to_utf8()), own_comm, None)
    } else if is_client(socket) {
        let server = catalog.sockets.server(catalog.process_of(thread).recording, &socket.remote);
        let (comm, pid) = server.map_or((None, None), |of| (of.comm.as_ref(), of.pid));
        (socket.remote.to_utf8(), comm, pid)
    } else {
        let name = own_comm.map_or("[unknown]".into(), Text::to_utf8);
        (name, None, own_pid.filter(|&pid| pid != ANY_PROCESS))
    };
    (comm.map_or(place.clone(), |comm| format!("{place} ({})", comm.to_utf8())), pid)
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
            let socket =
                catalog.socket_of_target(catalog.processes[process].recording, target, None)?;
            Some(socket_name(catalog.sockets.get(socket)))
        }
    }
}

pub fn socket_name(socket: &Socket) -> String {
    let mut words = vec![socket.protocol.to_utf8(), socket.local.to_utf8()];
    if !socket.remote.as_bytes().is_empty() {
        words.extend([if socket.is_server { "<-" } else { "->" }.into(), socket.remote.to_utf8()]);
    }
    words.retain(|word| !word.is_empty());
    let peer = socket.peer.as_ref().map(|(pid, comm)| match *pid {
        ANY_PROCESS => format!(", {}", comm.to_utf8()),
        _ => format!(", {} pid {pid}", comm.to_utf8()),
    });
    words.join(" ") + &peer.unwrap_or_default()
}
