//! Filters select, and never change what they select.

use offtrace_tests::{Lab, number, row, sum};

fn lab() -> Lab {
    let lab = Lab::default();
    lab.take_fixture("shop.trace", "offcpu.trace");
    lab
}

#[test]
fn a_filter_and_its_opposite_add_up_to_everything() {
    let lab = lab();
    let time = |filter: &str| sum(&lab.json(&format!("top -n 0 {filter}")), "total_ns");
    for (one, other) in [
        ("--focus book_sale", "--ignore book_sale"),
        ("--state s,d", "--state R"),
        ("--min 5ms", "--max 4999999ns"),
        ("--until 0.25", "--from 250ms"),
        ("--comm ^clerk$", "--comm ^[^c]"),
        ("--reason lock,cpu", "--reason condition,poll,sleep,disk,page-fault,other"),
        ("--reason-rule bank=the_bank --reason bank", "--reason-rule idle=the_bank --hide-idle"),
    ] {
        let (one_time, other_time) = (time(one), time(other));
        assert!(one_time > 0 && other_time > 0, "{one}");
        assert_eq!(one_time + other_time, time(""), "{one}");
    }
}

#[test]
fn filters_on_waits_leave_the_four_parts_alone() {
    let lab = lab();
    let (all, long) =
        (lab.json("threads --comm auditor"), lab.json("threads --comm auditor --min 20ms"));
    for key in ["observed_ns", "on_cpu_ns", "blocked_ns", "runnable_ns", "unknown_ns", "off_cpu_ns"]
    {
        assert_eq!(all[0][key], long[0][key], "{key}");
    }
    // The workload calls the bank once in each of its rounds.
    assert_eq!(number(&long[0], "waits"), 20);
    assert!(number(&all[0], "waits") >= 60);
}

#[test]
fn segments_outside_the_window_are_skipped_to_no_effect() {
    let lab = Lab::default();
    lab.take_fixture("segments.trace", "offcpu.trace");
    let (window, whole) = ("--from 270ms --until 330ms", lab.read("offcpu.trace"));
    // `info` reads every event.
    let (threads, info) =
        (lab.json(&format!("threads {window} --strict")), lab.json(&format!("info {window}")));
    for key in ["observed_ns", "on_cpu_ns", "blocked_ns", "runnable_ns"] {
        assert_eq!(sum(&threads, key), number(&info, key), "{key}");
    }
    // A chunk that cannot be decoded shows whether it was.
    let mut chunks = offtrace_tests::wire::split(&whole);
    chunks[1].add_record(0x8123, b"");
    lab.write("offcpu.trace", offtrace_tests::wire::join(&chunks));
    assert_eq!(lab.json(&format!("threads {window} --strict")), threads);
    lab.analyze("threads").exits(1);
}

#[test]
fn ids_select_their_threads() {
    let lab = lab();
    let threads = lab.json("threads");
    let auditor = row(&threads, "comm", "auditor");
    assert_eq!(lab.json(&format!("threads -t '{}, 9999'", auditor["tid"]))[0], *auditor);
    assert_eq!(lab.json(&format!("threads -p {} --cmdline shop", auditor["pid"])), threads);
}

#[test]
fn hiding_idle_time_says_how_much() {
    let lab = lab();
    let bank = lab.analyze("top --by reason --reason-rule idle=the_bank --reason idle").ok().stdout;
    let time = bank.lines().last().unwrap().split_whitespace().nth(1).unwrap();
    for view in ["folded", "longest", "threads"] {
        lab.analyze(&format!("{view} --reason-rule idle=the_bank --hide-idle"))
            .ok()
            .says(&format!("hid {time}"));
    }
}

#[test]
fn the_part_of_a_wait_on_the_run_queue_is_shown_as_that() {
    let waits = lab().json("longest -n 0 --reason cpu");
    assert!(waits.as_array().unwrap().len() > 100);
    for wait in waits.as_array().unwrap() {
        assert_eq!((&wait["state"], &wait["reason"]), (&"R".into(), &"cpu".into()), "{wait}");
    }
}

#[test]
fn lost_time_is_not_called_waiting() {
    let lab = Lab::default();
    lab.take_fixture("loss.trace", "offcpu.trace");
    let threads = lab.json("threads");
    let [off_cpu, lost] =
        ["off_cpu_ns", "unknown_ns"].map(|key| offtrace_format::Nanos(sum(&threads, key)));
    let top = lab.analyze("top").ok().stdout;
    assert!(top.contains(&format!("{off_cpu} of off-CPU time and {lost} that was lost")), "{top}");
}

#[test]
fn every_frame_of_a_folded_line_selects_just_the_lines_that_show_it() {
    let lab = Lab::default();
    let mut tried = 0;
    for (fixture, options) in
        [("loss", "--no-estimate"), ("loss", "--offsets"), ("jvm", "-U --min 10ms --max 100ms")]
    {
        lab.take_fixture(&format!("{fixture}.trace"), "offcpu.trace");
        let all = lab.folded(options);
        let frames = std::collections::BTreeSet::from_iter(
            all.0.iter().flat_map(|(frames, _)| &frames[1..]),
        );
        // A plain name is a regular expression that worked, and so still matches longer names.
        for frame in frames.into_iter().filter(|frame| frame.contains(['[', '(', '+'])) {
            let kept = lab.folded(&format!("{options} --focus '{frame}'"));
            assert!(
                kept.total().abs_diff(all.time(frame)) <= 1000 * all.0.len() as u64,
                "{frame}: {kept:?}"
            );
            assert_eq!(kept.time(frame), kept.total(), "{frame}");
            tried += 1;
        }
    }
    assert!(tried > 15, "{tried}");
}

#[test]
fn a_thread_name_can_be_pasted_as_any_output_spells_it() {
    let lab = Lab::default();
    lab.take_fixture("hostile.trace", "offcpu.trace");
    for (pasted, name) in [
        ("<script>x()", "<script>x()"),
        ("x_[k]", "x_[k]"),
        ("=1+1", "=1+1"),
        ("a:b:c", "a;b;c"),
        (r"line\nbreak 5", "line\nbreak 5"),
        ("[unnamed]", ""),
    ] {
        let threads = lab.json(&format!("threads --comm '{pasted}'"));
        assert_eq!((&threads[0]["comm"], threads[1].is_null()), (&name.into(), true), "{pasted}");
    }
    lab.analyze("threads --comm main(").refuses(2, "unclosed group");
}

#[test]
fn a_window_can_be_given_by_the_wall_clock() {
    let lab = lab();
    let start_ns = number(&lab.json("info"), "start_unix_ns");
    assert_eq!(start_ns / 1_000_000_000, 1_798_175_350, "2026-12-25T05:09:10Z");
    let offset = |millis: u64| 1_798_175_350_000_000_000 + millis * 1_000_000 - start_ns;
    let by_offsets =
        lab.analyze(&format!("threads --from {}ns --until {}ns", offset(1000), offset(1200))).ok();
    for (zone, from, until, assumed) in [
        ("UTC", "2026-12-25T05:09:11Z", "2026-12-25 06:09:11.2 +01:00", None),
        ("UTC", "@1798175351", "1798175351200", None),
        ("UTC", "Dec 25 05:09:11", "2026-12-25 05:09:11,200", Some("UTC was assumed")),
        ("CET-1", "05:09:11", "05:09:11.200", Some("UTC was assumed")),
        ("CET-1", "06:09:11", "06:09:11.200", Some("the local zone (CET, +01:00) was assumed")),
    ] {
        let run = lab
            .run(&format!("env TZ={zone} analyze threads --from '{from}' --until '{until}'"))
            .ok();
        assert_eq!(run.stdout, by_offsets.stdout, "{from}");
        assert_eq!(run.stderr.is_empty(), assumed.is_none(), "{from}");
        run.says(assumed.unwrap_or_default());
    }
    lab.analyze("threads --from 07:00:00Z").refuses(1, "from 2026-12-25T05:09:10");
    lab.analyze("threads --from 05:09:12Z --until 05:09:11Z").refuses(2, "--until");
}
