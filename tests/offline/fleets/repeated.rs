//! Exports that follow each other: in any order, after pruning, with other filters, of bad copies.

use std::fs;
use std::path::Path;

use offtrace_format::{Event, EventKind, Header, Nanos, Tid, Trigger, TriggerKind, Waker, Wakeup};
use offtrace_tests::synthetic::{START, event, fork, header, sleep, to_recording};
use offtrace_tests::{Lab, assert_near, number};
use serde_json::Value;

use super::dump;
use crate::readers::read_parquet;
use crate::spans::server_with_backend;

const REQUESTS: usize = 2000;
/// The rule makes a finding of each long wait in `wait_2`.
const EXPORT: &str = "export --to parquet --reason-rule lock=wait_2";

/// The first and the last segment of each dump.
fn lab_with(whole: &[u8], dumps: &[(usize, usize)]) -> Lab {
    let lab = Lab::default();
    lab.write("whole", whole);
    fs::create_dir(lab.path("dumps")).unwrap();
    for (number, &(first, last)) in dumps.iter().enumerate() {
        lab.write(&format!("dumps/{number}"), dump(whole, first, last));
    }
    lab
}

/// One in 200 requests stalls. Each dump overlaps the next, and the last one the first too.
fn lab() -> Lab {
    let server = server_with_backend(REQUESTS, Nanos::from_millis(60));
    let own = Header { start_unix: Nanos(1_798_175_350_000_000_000), ..header("web") };
    lab_with(&to_recording(own, &server.events, server.end, 997), &[(0, 8), (4, 12), (7, 99)])
}

fn export(lab: &Lab, traces: &str, folder: &str) -> String {
    lab.analyze(&format!("{EXPORT} {traces} -o {folder}/")).ok().stdout
}

fn files(folder: &Path) -> Vec<std::path::PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    paths.sort();
    paths
        .into_iter()
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect()
}

fn table(lab: &Lab, folder: &str, name: &str) -> Vec<Value> {
    let files = files(&lab.path(folder).join(name));
    files.iter().flat_map(|file| read_parquet(file).as_array().unwrap().clone()).collect()
}

fn tables(lab: &Lab, folder: &str) -> [Vec<Value>; 3] {
    ["findings", "spans", "waits"].map(|name| table(lab, folder, name))
}

fn of_worker(spans: &[Value]) -> u64 {
    spans.iter().filter(|span| span["name"] == "worker").count() as u64
}

fn total(rows: &[Value], key: &str) -> u64 {
    rows.iter().map(|row| number(row, key)).sum()
}

#[test]
fn any_order_gives_the_same_tables_with_each_stall_once() {
    let lab = lab();
    export(&lab, "dumps", "all");
    export(&lab, "whole", "one");
    let (all, one) = (tables(&lab, "all"), tables(&lab, "one"));
    assert_eq!(
        [total(&all[0], "count"), of_worker(&all[1])],
        [REQUESTS as u64 / 200, REQUESTS as u64]
    );
    for (table, key) in [(0, "cost_ns"), (1, "duration_ns"), (2, "duration_ns"), (2, "runnable_ns")]
    {
        assert_eq!(total(&all[table], key), total(&one[table], key), "{key}");
    }
    for order in ["021", "102", "120", "201", "210"] {
        for dump in order.chars() {
            // Each is out of reach before the next comes.
            export(&lab, &format!("dumps/{dump}"), order);
            fs::rename(lab.path(&format!("dumps/{dump}")), lab.path(&format!("{dump}.gone")))
                .unwrap();
        }
        assert!(tables(&lab, order) == all, "{order}");
        for dump in order.chars() {
            fs::rename(lab.path(&format!("{dump}.gone")), lab.path(&format!("dumps/{dump}")))
                .unwrap();
        }
    }
}

#[test]
fn the_stall_that_fired_a_trigger_counts_once() {
    let (answer_time, limit) = (Nanos::from_millis(60), Nanos::from_millis(30));
    let mut server = server_with_backend(1000, answer_time);
    let asks_backend = |it: &&Event| {
        matches!(it.kind, EventKind::Wakeup(Wakeup { waker: Waker::Thread(Tid(10)), .. }))
    };
    // The third of five, which is not the one that stands for them all.
    let since = server.events.iter().filter(asks_backend).nth(2).unwrap().time + Nanos(5);
    let trigger = Trigger { kind: TriggerKind::WAIT, since, limit };
    server.events.push(event(since + limit, 10, EventKind::Trigger(trigger.into())));
    server.events.sort_by_key(|event| event.time);
    let lab =
        lab_with(&to_recording(header("web"), &server.events, server.end, 997), &[(0, 5), (2, 99)]);
    for (traces, folder) in [("whole", "one"), ("dumps", "all")] {
        export(&lab, traces, folder);
        let findings = table(&lab, folder, "findings");
        assert!(findings.iter().any(|it| it["triggered"] == true && it["count"] == 0));
        assert_eq!(total(&findings, "count"), 5, "{findings:#?}");
        assert_near(total(&findings, "cost_ns"), 5 * answer_time.0, 0.1);
    }
}

#[test]
fn a_stall_that_outlasts_a_dump_counts_once_at_its_full_length() {
    let (client, backend, step) = (10, 11, Nanos(1000));
    let (mut events, mut now, mut free) = (Vec::new(), START + step, START + step);
    for (tid, name) in [(client, "client"), (backend, "backend")] {
        events.extend([fork(START, tid, name), event(START, tid, EventKind::SwitchIn)]);
    }
    let mut stall = Nanos::ZERO;
    for call in 0..200 {
        now =
            sleep(&mut events, (client, 1), (now, now + Nanos::from_millis(1), step), Waker::Timer)
                + step;
        let mut done =
            sleep(&mut events, (backend, 0), (free, now, step), Waker::Thread(Tid(client))) + step;
        for _ in 0..if call == 100 { 300 } else { 1 } {
            done = sleep(
                &mut events,
                (backend, 3),
                (done, done + Nanos::from_millis(1), step),
                Waker::Timer,
            ) + step;
        }
        stall = stall.max(done - (now + step));
        let place = (client, if call == 100 { 2 } else { 0 });
        now =
            sleep(&mut events, place, (now + step, done, step), Waker::Thread(Tid(backend))) + step;
        free = done + step;
    }
    events.sort_by_key(|event| event.time);
    // The stall lies in segments 6 to 10.
    let whole = to_recording(header("web"), &events, now, 200);
    for dumps in [[(0, 8), (7, 99)], [(0, 8), (3, 99)], [(0, 8), (9, 99)]] {
        let lab = lab_with(&whole, &dumps);
        export(&lab, "dumps/1", "tables");
        export(&lab, "dumps/0", "tables");
        let findings = table(&lab, "tables", "findings");
        assert_eq!(
            [total(&findings, "count"), total(&findings, "cost_ns")],
            [1, stall.0],
            "{dumps:?}"
        );
    }
}

#[test]
fn pruning_dumps_and_waits_forgets_nothing_else() {
    let lab = lab();
    export(&lab, "dumps", "all");
    export(&lab, "dumps/1", "tables");
    lab.shell("rm -r dumps/1 tables/waits/*").ok();
    assert_eq!(export(&lab, "dumps", "tables"), "2 traces added, 0 there already, 0 skipped\n");
    assert!(tables(&lab, "tables")[..2] == tables(&lab, "all")[..2]);
    // As for a folder that an earlier release wrote.
    lab.shell("rm -r tables/.exported tables/waits/* dumps/*").ok();
    lab.take_fixture("shop.trace", "dumps/shop");
    export(&lab, "dumps", "tables");
    let spans = table(&lab, "tables", "spans");
    assert_eq!(of_worker(&spans), REQUESTS as u64);
}

#[test]
fn files_without_an_entry_keep_their_time_until_their_waits_are_deleted() {
    let lab = lab();
    export(&lab, "dumps", "all");
    export(&lab, "dumps/0", "tables");
    lab.shell("rm -r tables/.exported").ok();
    assert_eq!(export(&lab, "dumps", "tables"), "2 traces added, 1 there already, 0 skipped\n");
    assert!(tables(&lab, "tables") == tables(&lab, "all"));
    lab.shell("rm -r tables/waits/*").ok();
    assert_eq!(export(&lab, "dumps", "tables"), "3 traces added, 0 there already, 0 skipped\n");
    assert!(tables(&lab, "tables") == tables(&lab, "all"));
}

#[test]
fn the_next_run_finishes_one_that_failed_between_two_tables() {
    let lab = lab();
    export(&lab, "dumps/0 dumps/1", "all");
    export(&lab, "dumps/1", "tables");
    let day = "tables/waits/date=2026-12-25";
    lab.shell(&format!("mv {day} aside; touch {day}")).ok();
    lab.analyze(&format!("{EXPORT} dumps/0 -o tables/")).exits(1);
    lab.shell(&format!("rm {day} dumps/0; mv aside {day}")).ok();
    export(&lab, "dumps/1", "tables");
    assert!(tables(&lab, "tables") == tables(&lab, "all"));
}

#[test]
fn a_trace_is_not_called_exported_under_other_filters() {
    let lab = lab();
    let with =
        |options: &str| lab.analyze(&format!("export dumps/0 --to parquet -o tables/ {options}"));
    with("--comm wroker").refuses(1, "no thread matches");
    assert_eq!(with("--focus wiat_1").ok().stdout, "1 trace added, 0 there already, 0 skipped\n");
    with("--focus wait_1").refuses(1, "hold this trace with --focus wiat_1");
    lab.shell("rm -r tables/waits/*").ok();
    with("--focus wait_1").ok();
    assert!(table(&lab, "tables", "waits").len() > 100);
}

#[test]
fn a_good_copy_replaces_one_that_was_cut_or_damaged() {
    let lab = lab();
    export(&lab, "whole", "all");
    let (whole, all) = (lab.read("whole"), tables(&lab, "all"));
    let mut damaged = whole.clone();
    damaged[whole.len() / 2] ^= 0xff;
    for (folder, bytes) in
        [("cut", &whole[..whole.len() / 2]), ("damaged", &damaged), ("head", &whole[..100])]
    {
        lab.write("whole", bytes);
        for _ in 0..2 {
            let run = lab.analyze(&format!("{EXPORT} whole -o {folder}/ --strict"));
            run.exits(if folder == "head" { 1 } else { 3 });
        }
        lab.write("whole", &whole);
        assert_eq!(export(&lab, "whole", folder), "1 trace added, 0 there already, 0 skipped\n");
        assert!(tables(&lab, folder) == all, "{folder}");
    }
}
