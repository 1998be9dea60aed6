//! Was it the peer or the way there? Each verdict is held to TCP's own counters, beside its look-alikes.

use offtrace_format::{EventKind, Item, Nanos, Reader, Writer};
use offtrace_tests::{Lab, MS, Run, assert_near, number, shared_lab};
use serde_json::Value;

use crate::hangs::{findings, only};

pub fn play(lab: &Lab, script: &str) -> Run {
    lab.take("workloads/network.py");
    lab.take("workloads/hosts");
    lab.write("scene", format!("set -e\n. ./hosts\n{script}\n"));
    lab.run("unshare --net --pid --fork --mount-proc --kill-child bash scene").ok()
}

/// Records a client, and not its server.
fn call(lab: &Lab, server: &str, trouble: &str, client: &str) -> Run {
    let script = format!(
        "host a 192.0.2.1; host b 192.0.2.2; start b serve {server}; {trouble}
         on a record -- /usr/bin/python3 network.py call {client} 192.0.2.2
         counter b TcpExtListenDrops"
    );
    play(lab, &script)
}

/// The number in front of this phrase.
pub fn figure(finding: &Value, phrase: &str) -> f64 {
    let (front, _) = finding["text"].as_str().unwrap().rsplit_once(phrase).unwrap();
    front.split_whitespace().last().unwrap().replace(',', "").parse().unwrap()
}

#[track_caller]
fn assert_no_network(lab: &Lab) {
    let found = findings(lab);
    assert!(found.iter().all(|finding| finding["kind"] != "network"), "{found:#?}");
}

#[test]
fn lost_packets_are_counted_as_tcp_counts_them_and_a_slow_peer_has_none() {
    let lab = shared_lab!("/usr/bin/python3", "nft");
    let truth = call(&lab, "quickly", "drop b 'ip length 120 numgen inc mod 4 == 3'", "small");
    let found = only(&lab, "network", &["Packets to 192.0.2.2:80", "were lost"]);
    assert_eq!(figure(&found, " segments") as u64, truth.truth("retransmits"));
    assert_eq!(call(&lab, "slowly", "", "small").truth("retransmits"), 0);
    assert_no_network(&lab);
}

#[test]
fn a_full_accept_queue_is_told_from_a_connect_that_nobody_answers() {
    let lab = shared_lab!("/usr/bin/python3", "nft");
    let overflows = call(&lab, "short-queue", "", "burst").truth("TcpExtListenDrops");
    let found = only(&lab, "network", &["accept queue of 192.0.2.2:80", "backlog of 1"]);
    assert!((1..=overflows).contains(&(figure(&found, " packet") as u64)), "{found}");
    assert_eq!(call(&lab, "long-queue", "", "burst").truth("TcpExtListenDrops"), 0);
    assert_no_network(&lab);
    call(&lab, "quickly", "drop b 'tcp dport 80'", "small");
    only(&lab, "network", &["Connecting to 192.0.2.2:80", "SYN got no answer"]);
}

#[test]
fn nagles_algorithm_is_blamed_only_where_it_is_on() {
    let lab = shared_lab!("/usr/bin/python3", "nft");
    assert!(call(&lab, "quickly", "", "split").truth("total_ns") > 15 * 40 * MS);
    only(&lab, "network", &["Nagle's algorithm", "192.0.2.2:80", "TCP_NODELAY"]);
    call(&lab, "slowly", "", "split-at-once");
    assert_no_network(&lab);
}

#[test]
fn a_slow_link_has_its_rate_and_a_slow_reader_its_closed_window() {
    let lab = shared_lab!("/usr/bin/python3", "nft");
    let shaper = "tc qdisc add dev eth0 root tbf rate 8mbit burst 8kb limit 2mb";
    call(&lab, "quickly", &format!("on a {shaper}"), "upload");
    let found = only(&lab, "network", &["The bandwidth to 192.0.2.2:80"]);
    // Headers take a twentieth.
    assert_near((figure(&found, " Mbit/s") * 1e3) as u64, 7650, 15.0);

    let truth = call(&lab, "reads-slowly", "", "upload");
    assert!(truth.truth("window_limited_us") * 2000 > truth.truth("total_ns"), "{truth:?}");
    only(&lab, "network", &["does not read fast enough", "receive window"]);

    call(&lab, "slowly", "", "upload");
    assert_no_network(&lab);
}

#[test]
fn a_slow_download_is_not_blamed_on_the_server() {
    let lab = shared_lab!("/usr/bin/python3", "nft");
    let shaper = "on b tc qdisc add dev eth0 root tbf rate 8mbit burst 8kb limit 2mb";
    call(&lab, "quickly", shaper, "download");
    let found = only(&lab, "network", &["arrived slowly", "bandwidth"]);
    assert_near((figure(&found, " Mbit/s") * 1e3) as u64, 7650, 15.0);
    call(&lab, "slowly", "", "download");
    assert_no_network(&lab);
}

#[test]
fn a_long_round_trip_is_the_one_that_tcp_measured() {
    let lab = shared_lab!("/usr/bin/python3", "nft");
    let script = "host a 192.0.2.1; host b 192.0.2.2; start a delay; start b serve quickly
        on a unshare --mount ip link set far netns /proc/self/fd/3 3</proc/$(cat b.host)/ns/net
        on a sh -c 'ip address add 198.51.100.1/24 dev near; ip link set near up'
        on b sh -c 'ip address add 198.51.100.2/24 dev far; ip link set far up'
        on a record -- /usr/bin/python3 network.py call small 198.51.100.2";
    let truth = play(&lab, script).truth("min_rtt_us");
    let found = only(&lab, "network", &["A round trip to 198.51.100.2:80"]);
    assert_near((figure(&found, "ms, and those") * 1e3) as u64, truth, 1.0);
}

/// Front asks api, through `between`, and api asks store. Each has the same pid.
fn three_hosts(lab: &Lab, between: &str) {
    let script = format!(
        "host front 192.0.2.1; host api 192.0.2.2; host store 192.0.2.3; host gate 192.0.2.4
         start store serve slowly; start api serve quickly 192.0.2.3
         {between}
         start front serve quickly 192.0.2.4; watch store; watch api; watch front
         on gate /usr/bin/python3 network.py call small 192.0.2.1; finish"
    );
    play(lab, &script);
}

const NAT: &str = "on gate sysctl -q net.ipv4.ip_forward=1
    on gate nft 'add table ip t; add chain t in { type nat hook prerouting priority 0; }
        add chain t out { type nat hook postrouting priority 0; }
        add rule t in ip daddr 192.0.2.4 tcp dport 80 dnat to 192.0.2.2; add rule t out ct status dnat masquerade'";

/// Namespaces share the kernel's clocks, so the trace is rewritten as another host would have it:
/// that was booted a day earlier, and its wall clock is so far ahead.
fn set_clock_ahead(lab: &Lab, file: &str, seconds: u64) {
    let (trace, uptime) = (lab.read(file), Nanos::from_millis(86_400_000));
    let (mut reader, mut writer) = (Reader::new(&trace[..]), None);
    while let Some(Item::Chunk(mut chunk)) = reader.read().unwrap() {
        if let Some(header) = &mut chunk.header {
            header.start += uptime;
            header.start_unix += Nanos::from_millis(1000 * seconds);
            writer = Some(Writer::new(Vec::new(), header).unwrap());
        }
        let (writer, defined) = (writer.as_mut().unwrap(), &chunk.definitions);
        assert!(defined.modules.iter().all(|module| writer.module(module).is_ok()));
        assert!(defined.symbols.iter().all(|symbol| writer.symbol(symbol).is_ok()));
        assert!(defined.frames.iter().all(|frame| writer.frame(frame).is_ok()));
        assert!(defined.stacks.iter().all(|stack| writer.stack(stack).is_ok()));
        for event in &mut chunk.events {
            event.time += uptime;
            match &mut event.kind {
                EventKind::Present(present) => present.first_seen += uptime,
                EventKind::Probe(probe) => probe.since += uptime,
                EventKind::Descriptor(descriptor) => descriptor.since += uptime,
                EventKind::Blockers(_)
                | EventKind::Rival(_)
                | EventKind::TcpDelay(_)
                | EventKind::HostLoad(_) => continue,
                _ => {}
            }
            writer.event(event).unwrap();
        }
        let finish = if chunk.closes_trace { Writer::close } else { Writer::flush };
        finish(writer, chunk.end + uptime).unwrap();
    }
    lab.write(file, writer.unwrap().sink());
}

fn clock<'a>(summary: &'a Value, caller: &str) -> Option<&'a Value> {
    summary["clocks"].as_array()?.iter().find(|clock| clock["caller"] == caller)
}

#[test]
fn a_request_is_followed_through_nat_to_the_stack_that_held_it_up() {
    let lab = shared_lab!("/usr/bin/python3", "nft");
    three_hosts(&lab, NAT);
    set_clock_ahead(&lab, "api.trace", 900);
    set_clock_ahead(&lab, "store.trace", 12);
    let summary = lab.json("summary front.trace api.trace store.trace");
    let first = &summary["findings"][0];
    assert_eq!(first["cause"]["host"], "store", "{first}");
    assert!(first["text"].as_str().unwrap().contains("rebuild_index"), "{first}");
    for (caller, ahead_seconds) in [("front", 900), ("api", -888)] {
        let clock = clock(&summary, caller).unwrap();
        let error = clock["ahead_ns"].as_i64().unwrap().abs_diff(ahead_seconds * 1_000_000_000);
        assert!(error <= number(clock, "bound_ns") && error < 5 * MS, "{clock}");
        assert_eq!(clock["calls"], 20);
    }
    let path = lab.shell(&format!("{} --format json", first["next"].as_str().unwrap())).ok();
    let path: Value = serde_json::from_str(&path.stdout).unwrap();
    let steps = path["steps"].as_array().unwrap().iter();
    let longest = steps.max_by_key(|step| number(step, "duration_ns")).unwrap();
    assert_eq!(longest["host"], "store", "{path:#}");

    // Without the host between them, the two ends have nothing in common.
    let summary = lab.json("summary front.trace store.trace");
    assert_eq!(clock(&summary, "front"), None);
    assert!(summary["findings"].to_string().contains("192.0.2.4:80"), "{summary:#}");

    // Nor has another network with the same addresses, names and pids.
    let other = shared_lab!();
    three_hosts(&other, NAT);
    lab.write("other.trace", other.read("api.trace"));
    assert_eq!(clock(&lab.json("summary front.trace other.trace"), "front"), None);
}

#[test]
fn a_proxy_joins_its_two_sides_only_if_it_is_recorded() {
    let lab = shared_lab!("/usr/bin/python3", "nft");
    three_hosts(&lab, "start gate relay 192.0.2.2; watch gate");
    assert_eq!(clock(&lab.json("summary front.trace api.trace store.trace"), "front"), None);
    let summary = lab.json("summary front.trace gate.trace api.trace store.trace");
    assert_eq!(clock(&summary, "front").unwrap()["server"], "gate");
    let findings = summary["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["cause"]["host"] == "store"), "{findings:#?}");
}
