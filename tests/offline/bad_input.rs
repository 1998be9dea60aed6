//! Bad input gets one clear line and a status that scripts can rely on.

use offtrace_tests::{Lab, Run, VIEWS, wire};

fn views() -> impl Iterator<Item = &'static str> {
    VIEWS.into_iter().chain(["info", "dump"])
}

fn lab() -> Lab {
    let lab = Lab::default();
    lab.take_fixture("shop.trace", "offcpu.trace");
    lab
}

#[test]
fn a_file_that_is_no_trace_is_named_for_what_it_is() {
    let lab = lab();
    let mut newer = wire::split(&lab.read("offcpu.trace"));
    newer.iter_mut().for_each(|chunk| chunk.head[8] = 3);
    for (content, phrase) in [
        (&b""[..], "empty"),
        (b"PERFILE2\x68\0\0\0\0\0\0\0", "perf.data"),
        (b"\x7fELF\x02\x01\x01\0", "ELF"),
        (b"main;read 12\n", "folded stacks"),
        (&wire::join(&newer), "format version 3"),
    ] {
        lab.write("other", content);
        for view in views() {
            lab.analyze(&format!("{view} other")).refuses(1, phrase).says("other");
        }
    }
    lab.analyze("folded missing.trace").refuses(1, "cannot open missing.trace");
}

#[test]
fn a_filter_that_matches_nothing_fails() {
    let lab = lab();
    for view in ["", "folded", "flamegraph", "top", "longest", "histogram", "why"] {
        lab.analyze(&format!("{view} --comm nobody")).refuses(1, "no thread matches").says("clerk");
        lab.analyze(&format!("{view} --min 1h")).refuses(1, "no wait matches");
        lab.analyze(&format!("{view} --from 1h")).refuses(1, "leave nothing");
    }
    for view in ["threads", "processes", "info"] {
        lab.analyze(&format!("{view} -p 99999")).refuses(1, "no thread matches");
    }
}

#[test]
fn wrong_usage_has_status_2() {
    let lab = lab();
    lab.analyze("top --min 5").exits(2).says("5ms");
    lab.analyze("top --from 1,5s").exits(2).says("decimals or thousands");
    lab.analyze("top --until 1m30").exits(2).says("1m30s");
    lab.analyze("top -p ''").exits(2).says("an id is");
    lab.analyze("top --state sleeping").exits(2).says("one letter");
    lab.analyze("top --focus (").exits(2).says("unclosed group");
    lab.analyze("top --reason locks").refuses(2, "choose from lock,");
    lab.analyze("top --from 2 --until 1").refuses(2, "--until");
    lab.analyze("top --min 2s --max 1s").refuses(2, "--min");
    lab.analyze("--strict top").exits(2).says("the view comes first");
}

#[test]
fn an_output_is_not_harmed_by_a_failure() {
    let lab = lab();
    lab.write("kept.svg", "earlier");
    lab.analyze("flamegraph --comm nobody -o kept.svg").exits(1);
    assert_eq!(lab.read("kept.svg"), b"earlier");
    lab.analyze("folded -o offcpu.trace").refuses(2, "overwrite");
    lab.write("trace.gz", crate::gzip(&lab.read("offcpu.trace")));
    lab.analyze("folded -o trace.gz").refuses(2, "overwrite");
    for _ in 0..2 {
        lab.analyze("export --to pprof -o profile.gz").ok();
    }
    lab.analyze("folded -o no/such/folder").refuses(1, "no/such/folder");
}

fn into_closed_pipe(lab: &Lab, arguments: &str) -> Run {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Run::of(lab.command(&format!("analyze {arguments}")).stdout(writer))
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let lab = lab();
    for view in views() {
        assert_eq!(into_closed_pipe(&lab, view).ok().stderr, "", "{view}");
    }
}

#[test]
fn a_closed_pipe_does_not_change_a_verdict() {
    let lab = lab();
    lab.take_fixture("loss.trace", "loss");
    into_closed_pipe(&lab, "diff loss offcpu.trace --fail-above 10%").exits(5);
    into_closed_pipe(&lab, "dump loss --strict").exits(3);
}

#[test]
fn text_in_front_of_a_trace_is_skipped_with_a_warning() {
    let (lab, banner) =
        (lab(), "Last login: Friday\r\n\x1b[1mWillkommen in München\x1b[0m\n".as_bytes());
    let trace = lab.read("offcpu.trace");
    lab.write("plain", [banner, &trace].concat());
    lab.write("outside", [banner, &crate::gzip(&trace)].concat());
    lab.write("inside", crate::gzip(&lab.read("plain")));
    for view in ["folded", "dump"] {
        let clean = lab.analyze(view).ok().stdout;
        for input in ["plain", "outside", "inside", "- <plain"] {
            let run = lab
                .shell(&format!("analyze {view} --strict --sysroot no-debug-files {input}"))
                .ok();
            assert_eq!(run.says(&format!("skipped {} bytes of text", banner.len())).stdout, clean);
        }
    }
    lab.analyze("folded -o plain").refuses(2, "overwrite");
}

#[test]
fn a_temporary_folder_that_cannot_be_written_is_named() {
    let lab = lab();
    // A small pipe needs none.
    lab.shell("TMPDIR=missing analyze export --to parquet -o waits - <offcpu.trace").ok();
    lab.write("large", [lab.read("offcpu.trace"), vec![0; 33 << 20]].concat());
    lab.shell("TMPDIR=missing analyze folded - <large")
        .refuses(1, "temporary folder missing")
        .says("TMPDIR");
}
