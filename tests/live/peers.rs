//! A socket is named by its ends and by the process at the other one.

use offtrace_tests::{MS, live_lab, number, row};

for_each_capture!(a_wait_for_an_answer_goes_to_the_service_that_gives_it);
fn a_wait_for_an_answer_goes_to_the_service_that_gives_it(capture: &str) {
    let lab = live_lab!();
    lab.compile("sockets");
    // Only the programs see which socket a poll is for.
    let ways = if capture.ends_with("ebpf") { &["read", "epoll", "one"][..] } else { &["read"] };
    // Of 500 ms. Without them, the waits after the last look at `/proc` have no name.
    let named = if capture.ends_with("ebpf") { 450 * MS } else { 350 * MS };
    for (protocol, host) in [("tcp", "127.0.0.1"), ("udp", "127.0.0.1"), ("unix", "")] {
        for way in ways {
            let load = format!("./sockets {protocol} {way} 25 20");
            let run = lab.record(&format!("{capture} --no-children -- {load}"));
            let address = match protocol {
                "unix" => "server.sock".to_owned(),
                _ => format!("{host}:{}", run.truth("server_port")),
            };
            let peers = lab.json("top --by peer");
            let service = row(&peers, "peer", format!("{address} (server)"));
            assert_eq!(service["pid"], run.truth("server"), "{load}");
            assert!(number(service, "total_ns") >= named, "{load}: {peers:#}");
        }
    }
}

for_each_capture!(an_accepted_socket_is_named_by_both_its_ends);
fn an_accepted_socket_is_named_by_both_its_ends(capture: &str) {
    let lab = live_lab!();
    lab.compile("sockets");
    let run = lab.record(&format!("{capture} -- ./sockets tcp read 25 20"));
    let [client, server] = ["client_port", "server_port"].map(|port| run.truth(port));
    let objects = lab.json("top --by object");
    for (end, ends, peer, pid) in [
        ("client", format!("{client} -> 127.0.0.1:{server}"), "server", run.truth("server")),
        ("server", format!("{server} <- 127.0.0.1:{client}"), "sockets", run.truth("client")),
    ] {
        let inode = run.truth(&format!("{end}_inode"));
        row(
            &objects,
            "object",
            format!("socket:[{inode}] (tcp 127.0.0.1:{ends}, {peer} pid {pid})"),
        );
    }
}

for_each_capture!(a_poll_of_several_sockets_is_put_down_to_none);
fn a_poll_of_several_sockets_is_put_down_to_none(capture: &str) {
    let lab = live_lab!();
    lab.compile("sockets");
    lab.record(&format!("{capture} -- ./sockets tcp select 25 20"));
    let peers = lab.json("top --by peer --reason poll");
    assert_eq!(row(&peers, "peer", "[no peer]")["share"], 1.0);
}
