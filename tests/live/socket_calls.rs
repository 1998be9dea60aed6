//! The calls on sockets, held to what the workload sent.

use std::fs::File;

use offtrace_format::{EventKind, Item, Nanos, Reader, Socket, SocketAction as Action};
use offtrace_tests::{Lab, MS, live_lab, number, wire};

/// One socket of a trace, with what happened to it.
struct Connection {
    socket: Socket,
    actions: Vec<(Nanos, Action)>,
}

impl Connection {
    fn values<T>(&self, value: impl Fn(Action) -> Option<T>) -> Vec<T> {
        self.actions.iter().filter_map(|&(_, action)| value(action)).collect()
    }

    fn count(&self, wanted: Action) -> usize {
        self.actions.iter().filter(|(_, action)| *action == wanted).count()
    }

    fn sent(&self) -> Vec<u32> {
        self.values(|action| if let Action::Sent(bytes) = action { Some(bytes) } else { None })
    }

    fn received(&self) -> Vec<u32> {
        self.values(|action| if let Action::Received(bytes) = action { Some(bytes) } else { None })
    }

    /// From the first arrival to the first receive.
    fn first_queueing(&self) -> u64 {
        let arrived = self.actions.iter().find_map(|&(time, action)| match action {
            Action::Arrived(ago) => Some(time - ago),
            _ => None,
        });
        let received =
            self.actions.iter().find(|(_, action)| matches!(action, Action::Received(_)));
        (received.unwrap().0 - arrived.unwrap()).0
    }
}

fn connections(lab: &Lab) -> Vec<Connection> {
    let mut reader = Reader::new(File::open(lab.path("offcpu.trace")).unwrap());
    let mut all: Vec<Connection> = Vec::new();
    while let Some(Item::Chunk(chunk)) = reader.read().unwrap() {
        for event in chunk.events {
            match event.kind {
                EventKind::Socket(socket) => {
                    match all.iter_mut().find(|of| of.socket.inode == socket.inode) {
                        Some(known) => known.socket = *socket,
                        None => all.push(Connection { socket: *socket, actions: Vec::new() }),
                    }
                }
                EventKind::SocketCall(call) => {
                    let known = all.iter_mut().find(|of| of.socket.inode == call.inode);
                    known
                        .expect("a socket is described first")
                        .actions
                        .push((event.time, call.action));
                }
                _ => {}
            }
        }
    }
    all
}

/// The client's end, and the server's.
fn ends(lab: &Lab) -> [Connection; 2] {
    let mut all = connections(lab);
    [7, 300]
        .map(|bytes| all.swap_remove(all.iter().position(|of| of.sent().contains(&bytes)).unwrap()))
}

#[test]
fn every_call_is_recorded_with_its_length_and_no_payload() {
    let lab = live_lab!();
    lab.compile("talk");
    for way in ["tcp", "tcp6", "unix", "udp", "sendfile", "splice", "uring"] {
        let run = lab.record(&format!("--capture ebpf -- ./talk {way}"));
        assert!(!run.stdout.contains("no_uring"), "this kernel refuses io_uring");
        let [client, server] = ends(&lab);
        assert_eq!([client.sent(), server.received()], [[7; 100]; 2], "{way}");
        assert_eq!([server.sent(), client.received()], [[300; 100]; 2], "{way}");
        assert_eq!(
            [client.count(Action::Connected(0)), client.count(Action::Closed)],
            [1, 1],
            "{way}"
        );
        let is_stream = way != "udp";
        assert_eq!(
            [server.count(Action::Accepted), server.count(Action::Closed)],
            [is_stream.into(), 1],
            "{way}"
        );
        assert_eq!([client.socket.is_server, server.socket.is_server], [false, is_stream], "{way}");
        assert_eq!(client.socket.remote, server.socket.local, "{way}");
        // The first request can come while the connection is being accepted.
        let arrivals =
            server.values(|action| matches!(action, Action::Arrived(_)).then_some(())).len();
        assert!((99..=101).contains(&arrivals), "{way}: {arrivals} arrivals");

        let info = lab.json("info");
        assert!(
            info["socket_calls_missing"].is_null() && number(&info, "socket_calls") >= 403,
            "{info}"
        );
        assert!(!info["anomalies"].to_string().contains("unseen"), "{way}: {info}");
        assert!(!wire::contains(&lab.read("offcpu.trace"), b"s3cr3t"));
    }
}

#[test]
fn each_end_of_a_connection_leads_to_the_other() {
    let lab = live_lab!();
    lab.compile("talk");
    let port = lab.record("--capture ebpf -- ./talk tcp").truth("port");
    let [client, server] = ends(&lab);
    assert_eq!(server.socket.local.to_utf8(), format!("127.0.0.1:{port}"));
    assert_eq!(server.socket.remote, client.socket.local);
    let sends = |end: &Connection| {
        end.values(|of| if let Action::SendsFrom(at) = of { Some(at) } else { None })
    };
    let receives = |end: &Connection| {
        end.values(|of| if let Action::ReceivesFrom(at) = of { Some(at) } else { None })
    };
    assert_eq!([sends(&client), sends(&server)], [receives(&server), receives(&client)]);
    assert!(sends(&client).len() == 1 && sends(&client) != sends(&server));

    lab.record("--capture ebpf -- ./talk unix");
    let [client, server] = ends(&lab);
    assert_eq!(server.count(Action::OtherEnd(client.socket.inode)), 1);
}

#[test]
fn data_has_its_time_of_arrival_before_an_accept_and_on_a_connection_from_before_the_recording() {
    let lab = live_lab!();
    lab.compile("talk");
    let assert_queued = |asked_for: u64| {
        let queued = ends(&lab)[1].first_queueing();
        assert!(queued > 40 * MS && queued < asked_for, "queued for {queued} of {asked_for}");
    };
    assert_queued(lab.record("--capture ebpf -- ./talk early").truth("asked_for"));

    let mut talk = lab.start("sh -c './talk idle | grep --line-buffered -v port'");
    std::fs::remove_file(lab.path("offcpu.trace")).unwrap();
    let recorder =
        lab.start_recording(&format!("record --capture ebpf -p {}", talk.ready()), "offcpu.trace");
    talk.send_line();
    let asked_for = talk.finish().ok().truth("asked_for");
    recorder.finish().ok();
    assert_queued(asked_for);
}

#[test]
fn info_says_why_they_are_missing_and_waits_still_name_their_peers() {
    let lab = live_lab!();
    lab.compile("talk");
    for (options, cause) in
        [("--capture ebpf --no-sockets", "--no-sockets"), ("--capture perf", "ebpf")]
    {
        let port = lab.record(&format!("{options} -- ./talk early")).truth("port");
        let info = lab.json("info");
        assert!(info["socket_calls_missing"].as_str().unwrap().contains(cause), "{info}");
        assert!(connections(&lab).iter().all(|connection| connection.actions.is_empty()));
        if cause == "--no-sockets" {
            let peers = lab.json("top --by peer --comm ^client$");
            assert!(peers[0]["peer"].to_string().contains(&port.to_string()), "{peers}");
        }
    }
}

#[test]
fn a_bystanders_calls_are_not_recorded() {
    let lab = live_lab!();
    lab.compile("talk");
    lab.record("--capture ebpf --no-children -- ./talk tcp");
    assert!(connections(&lab).iter().all(|connection| !connection.sent().contains(&7)));
    assert_eq!(connections(&lab).iter().map(|of| of.sent().len()).sum::<usize>(), 100);
}

#[test]
fn calls_that_find_the_ring_full_are_counted() {
    let lab = live_lab!();
    lab.compile("talk");
    let run = lab.record("--capture ebpf --buffer-size 4K --unwind none -- ./talk many 4000 40");
    let info = lab.json("info");
    let [kept, lost] = ["socket_calls", "lost_socket_events"].map(|key| number(&info, key));
    assert!(lost > 0 && kept < run.truth("calls") && kept + lost >= run.truth("calls"), "{info}");
}
