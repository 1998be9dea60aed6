//! Names from a trace stay text, as judged by the readers of each format, and passwords stay out.

use std::io::Read;

use offtrace_format::{EventKind, Header, Nanos, Waker};
use offtrace_tests::Lab;
use offtrace_tests::synthetic::{START, event, fork, header, sleep, to_recording};

/// Those of `workloads/hostile.c`, and its main thread.
const THREAD_COUNT: usize = 15;

fn lab() -> Lab {
    let lab = Lab::default();
    lab.take_fixture("hostile.trace", "offcpu.trace");
    lab
}

#[test]
fn no_view_emits_a_control_character() {
    let lab = lab();
    let tables = ["top", "top --by waker", "longest", "threads", "processes", "why", "info"];
    let formats = tables.iter().flat_map(|view| {
        ["table", "json", "csv"].map(|format| format!("{view} --format {format}"))
    });
    for view in formats.chain(["", "folded --wakers", "flamegraph", "dump"].map(str::to_owned)) {
        let run = lab.analyze(&view).ok();
        let acts = |c: char| {
            c.is_control() && !matches!(c, '\n' | '\t') || c == char::REPLACEMENT_CHARACTER
        };
        assert!(!run.stdout.contains(acts) && !run.stderr.contains(acts), "{view}");
    }
}

#[test]
fn a_folded_line_has_its_thread_name_as_one_frame() {
    let folded = lab().folded("--focus ^doze$ --reason sleep");
    assert_eq!(folded.0.len(), THREAD_COUNT - 1);
    for (frames, _) in &folded.0 {
        assert_eq!(frames[1], "doze");
        assert!(!frames[0].is_empty() && !frames[0].starts_with('#'));
    }
}

#[test]
fn the_flame_graph_is_well_formed_and_shows_markup_as_text() {
    let svg = lab().analyze("flamegraph").ok().stdout;
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(&svg, options).unwrap();
    let titles: Vec<&str> = document
        .descendants()
        .filter(|node| node.has_tag_name("title"))
        .filter_map(|node| node.text())
        .collect();
    for name in [
        "<script>x() (",
        "]]><svg a=\" (",
        "</script><!-- (",
        "x_[k] (",
        "_# comment (",
        "ends in 7 (",
    ] {
        assert!(titles.iter().any(|title| title.starts_with(name)), "{name} is not in {titles:#?}");
    }
    assert_eq!(titles.iter().filter(|title| title.starts_with("doze (")).count(), THREAD_COUNT - 1);
}

#[test]
fn json_keeps_names_as_they_are_and_csv_keeps_them_inert() {
    let lab = lab();
    let threads = lab.json("threads");
    for name in ["a;b;c", "line\nbreak 5", "\x1b[2J\x1b]0;x\x07", "=1+1", "", r"\xff\xfe bytes"] {
        offtrace_tests::row(&threads, "comm", name);
    }
    let table = lab.analyze("threads --format csv").ok().stdout;
    let records: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!((records.len(), table.lines().count()), (THREAD_COUNT, THREAD_COUNT + 1));
    assert!(records.iter().flatten().all(|field| !field.starts_with('=')));
    assert!(records.iter().flatten().any(|field| field == "q\"uo,te'"));
}

/// The bytes, and what they hold in gzip.
fn readings(bytes: Vec<u8>) -> Vec<Vec<u8>> {
    let mut unpacked = Vec::new();
    let _ = flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut unpacked);
    vec![bytes, unpacked]
}

#[test]
fn of_an_unmasked_command_line_files_for_handing_around_show_only_the_program() {
    let line = "./client --password=hunter2";
    let mut events = vec![fork(START, 10, "client"), event(START, 10, EventKind::SwitchIn)];
    events.push(event(START, 10, EventKind::Title(line.into())));
    let times = (START + Nanos(1000), START + Nanos(500_000_000), Nanos(1000));
    let end = sleep(&mut events, (10, 0), times, Waker::HardInterrupt);
    let exports = ["pprof", "speedscope", "firefox", "perfetto", "parquet"];
    let views = ["summary", "summary --format json", "report", "flamegraph"].map(str::to_owned);
    let views =
        Vec::from_iter(views.into_iter().chain(exports.map(|to| format!("export --to {to}"))));

    let lab = Lab::default();
    // An early recorder, an early import, and a recorder that was told to keep everything.
    for (setting, is_shown) in
        [(("cmdline", "yes"), false), (("imported", "yes"), false), (("cmdline", "whole"), true)]
    {
        let options = [("target", line), setting].map(|(name, value)| (name.into(), value.into()));
        let header = Header { options: options.into(), ..header("example") };
        lab.write("offcpu.trace", to_recording(header, &events, end, usize::MAX));
        let leaks = |view: &&String| {
            let run = lab.analyze(&format!("{view} --cmdline password -o out")).ok();
            let mut readings = readings(lab.read("out")).into_iter().chain([run.stderr.into()]);
            readings.any(|bytes: Vec<u8>| bytes.windows(7).any(|it| it == b"hunter2"))
        };
        let leaking = Vec::from_iter(views.iter().filter(leaks));
        assert!(if is_shown { leaking.len() >= 6 } else { leaking.is_empty() }, "{leaking:?}");
        assert!(lab.analyze("").ok().stdout.starts_with("./client "));
        assert_eq!(lab.json("processes")[0]["title"], line);
    }
}
