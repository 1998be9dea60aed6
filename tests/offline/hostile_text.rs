//! Names from a trace stay text, as judged by the readers of each format.

use offtrace_tests::Lab;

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
