//! The report, in a real browser. `tests/browser/report.js` has what the reader does.

use offtrace_format::{Header, Nanos};
use offtrace_tests::generate::{Detail, generate};
use offtrace_tests::synthetic::{header, simulate, to_recording};
use offtrace_tests::{Lab, browser_lab, number, row, sum};
use serde_json::{Value, json};

fn play(lab: &Lab, report_options: &str, scene: &str) -> Value {
    lab.analyze(&format!("report {report_options} -o report.html")).ok();
    assert!(lab.read("report.html").len() < 20_000_000);
    let seen = lab.browse(&format!("report.js {scene}"));
    assert_eq!([&seen["errors"], &seen["requests"]], [&json!([]); 2]);
    seen
}

fn all(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn text<'a>(of: &'a Value, key: &str) -> &'a str {
    of[key].as_str().unwrap_or_else(|| panic!("no {key} in {of:#}"))
}

/// Runs a command that the page shows.
fn run_shown(lab: &Lab, command: &str, more: &str) -> Value {
    let line = format!("{command} {more} --format json --sysroot no-debug-files");
    serde_json::from_str(&lab.shell(&line).ok().stdout).unwrap()
}

/// Returns how many selections had time, and exact stacks.
fn assert_selections_equal_their_commands(lab: &Lab, seen: &Value) -> usize {
    let mut exact = 0;
    for shown in all(&seen["selections"]) {
        let command = text(shown, "command");
        if shown["total"] == 0 {
            lab.shell(command).exits(1).says("matches the filters");
            continue;
        }
        let reasons = run_shown(lab, command, "--by reason -n 0");
        assert_eq!(number(shown, "total"), sum(&reasons, "total_ns"), "{shown:#}");
        assert!(!all(&shown["reasons"]).is_empty(), "{command}");
        for own in all(&shown["reasons"]) {
            assert_eq!(own[1], row(&reasons, "reason", own[2].clone())["total_ns"], "{command}");
        }
        if !text(shown, "note").contains("estimated") {
            let functions = run_shown(lab, command, "--by function -n 0");
            assert!(!all(&shown["functions"]).is_empty(), "{command}");
            for own in all(&shown["functions"]) {
                assert_eq!(
                    own[1],
                    row(&functions, "function", own[3].clone())["total_ns"],
                    "{command}"
                );
            }
            exact += 1;
        }
    }
    exact
}

fn assert_steps_equal_their_command(lab: &Lab, picked: &Value) {
    let path = run_shown(lab, text(picked, "command"), "");
    let step = |it: &Value| {
        json!([it["start_ns"], it["duration_ns"], format!("{} ({})", text(it, "comm"), it["tid"])])
    };
    let shown = Vec::from_iter(all(&picked["steps"]).iter().map(|it| json!([it[0], it[1], it[3]])));
    assert_eq!(shown, Vec::from_iter(all(&path["steps"]).iter().map(step)));
}

#[test]
fn a_region_of_a_heat_map_has_the_requests_of_its_command_and_one_opens_beside_a_usual_one() {
    let lab = browser_lab!();
    for fixture in ["requests-redis.trace", "requests-nginx.trace", "server-postgres.trace"] {
        lab.take_fixture(fixture, "offcpu.trace");
        let seen = play(&lab, "", "requests");
        assert!(seen["mapBottom"].as_f64() < Some(900.0));
        for region in all(&seen["regions"]) {
            let group = &run_shown(&lab, text(region, "command"), "")["groups"][0];
            assert_eq!(region["count"], group["count"], "{fixture}: {}", region["command"]);
            assert_eq!(
                region["parts"][0][0], group["parts"][0]["ns"],
                "{fixture}: {}",
                region["command"]
            );
            offtrace_tests::assert_near(number(region, "total"), number(group, "total_ns"), 2.0);
        }
        assert_eq!(seen["waterfalls"], json!(["This one", "A usual one"]));
        let path = run_shown(&lab, text(&seen["request"], "command"), "");
        let added: u64 =
            all(&seen["request"]["sums"]).iter().map(|row| row[1].as_u64().unwrap()).sum();
        assert_eq!(added, number(&path, "until_ns") - number(&path, "from_ns"));
    }
}

#[test]
fn sorts_cover_all_rows_and_last_and_a_search_says_why_it_finds_nothing() {
    let lab = browser_lab!();
    lab.take_fixture("server-jvm.trace", "offcpu.trace");
    let seen = play(&lab, "", "places");
    let functions = run_shown(&lab, text(&seen, "command"), "--by function -n 0");
    let mut truth = Vec::from_iter(all(&functions).iter().map(|row| number(row, "self_ns")));
    truth.sort_unstable_by(|a, b| b.cmp(a));
    assert!(truth.len() > 60);
    let shown = Vec::from_iter(all(&seen["bySelf"]).iter().map(|row| row[2].as_u64().unwrap()));
    assert_eq!(shown, truth[..30]);
    assert_eq!(
        (all(&seen["chosen"]).len(), text(&seen, "field"), number(&seen, "reached")),
        (2, "", 1),
        "{seen:#}"
    );
    assert!(seen["hints"][0].as_str().unwrap().contains("no pattern"), "{}", seen["hints"]);
    lab.take_fixture("jvm.trace", "offcpu.trace");
    assert!(
        play(&lab, "", "places")["hints"][1]
            .as_str()
            .unwrap()
            .contains("idle waits, which are hidden")
    );
}

#[test]
fn firefox_runs_the_page_from_a_file() {
    let lab = browser_lab!("firefox");
    lab.take_fixture("requests-redis.trace", "offcpu.trace");
    lab.analyze("report -o report.html").ok();
    let probe = "<script>onerror = (text) => dump(`page error: ${text}\\n`); onload = () => { document.querySelector('#heat-maps button').click(); \
        document.querySelector('[data-name=requests] a').click(); dump(`seen: ${document.querySelectorAll('.waterfall').length}\\n`) }</script><header>";
    lab.write(
        "probed.html",
        String::from_utf8(lab.read("report.html")).unwrap().replacen("<header>", probe, 1),
    );
    // Firefox calls home unless it has no network at all.
    let seen = lab.shell(r#"mkdir profile; echo 'user_pref("browser.dom.window.dump.enabled", true);' >profile/user.js
        HOME=$PWD timeout 120 unshare --map-current-user --net firefox-esr --headless --profile profile --screenshot $PWD/page.png file://$PWD/probed.html"#).ok().stdout;
    assert!(seen.contains("seen: 2") && !seen.contains("page error"), "{seen}");
}

#[test]
fn the_svg_takes_pasted_names_literally() {
    let lab = browser_lab!();
    lab.take_fixture("shop.trace", "offcpu.trace");
    lab.analyze("flamegraph -o graph.svg").ok();
    for (term, name) in [("[run queue]", "[run queue] ("), ("^book_.a", "book_sale (")] {
        let seen = lab.browse(&format!("viewers.js svgSearch graph.svg '{term}'"));
        let is_it = |title: &Value| title.as_str().unwrap().starts_with(name);
        assert!(
            !all(&seen["titles"]).is_empty() && all(&seen["titles"]).iter().all(is_it),
            "{seen}"
        );
    }
}

#[test]
fn a_finding_leads_to_its_wait_and_that_to_the_culprit() {
    let lab = browser_lab!();
    lab.take_fixture("shop.trace", "offcpu.trace");
    let seen = play(&lab, "", "investigate");
    let (first, wait) = (&seen["first"], &seen["wait"]);
    let finding = &lab.json("summary")["findings"][0];
    let fact = first["findings"][0].as_str().unwrap().strip_prefix("[lock] ").unwrap();
    assert!(text(finding, "text").starts_with(fact));
    assert!(first["top"].as_f64() < Some(200.0) && first["heading"][0] == "idle waits hidden ×");
    assert_steps_equal_their_command(&lab, &seen["finding"]);
    assert_eq!(
        ["stack", "woken by"].map(|key| &seen["finding"][key]),
        ["stack", "woken by"].map(|key| &wait[key])
    );
    assert_eq!((&seen["back"], &seen["pasted"]), (&seen["finding"], wait));

    let longest = &lab.json(&format!("longest -t {} --focus book_sale", finding["victims"][0]))[0];
    let truth = &lab.json("longest --focus book_sale --state S")[0];
    assert_eq!(wait["object"], longest["object"]);
    assert_eq!(
        text(wait, "woken by"),
        format!("{} (tid {})", text(truth, "waker"), truth["waker_tid"])
    );
    assert!(text(wait, "stack").contains("book_sale → pthread_mutex_lock"));
    assert_steps_equal_their_command(&lab, wait);
    assert!(wait["steps"][0][4].as_str().unwrap().contains("call_the_bank"));
    assert!(seen["labels"][0].as_str().unwrap().starts_with("spans: clerk"));
}

#[test]
fn each_selection_has_the_totals_of_the_command_beside_it() {
    let lab = browser_lab!();
    for (fixture, options) in
        [("jvm.trace", ""), ("shop.trace", "--from 0.1 --comm 'clerk|audit' --weight wall")]
    {
        lab.take_fixture(fixture, "offcpu.trace");
        let seen = play(&lab, options, "select");
        assert!(assert_selections_equal_their_commands(&lab, &seen) >= 7);
        let [opened, .., before, _, back] = all(&seen["selections"]) else { panic!() };
        assert!(
            before == back && all(&back["heading"]).contains(&"2 threads ×".into()),
            "{back:#}"
        );
        assert!(all(&opened["longest"]).iter().all(|wait| wait[3] != "idle"));
        assert_eq!(
            text(opened, "note").contains("of idle waits is hidden"),
            fixture == "jvm.trace"
        );
        assert_eq!(opened["heading"][0].as_str().unwrap().contains("--comm"), !options.is_empty());
    }
}

#[test]
fn recordings_that_lie_days_apart_share_an_axis_of_the_time_of_day() {
    let lab = browser_lab!();
    for (seed, host, second) in [(1, "late", 1_798_300_000), (2, "early", 1_798_100_000)] {
        let mut run = simulate(&mut fastrand::Rng::with_seed(seed), 900);
        run.lose(300, 30);
        let own = Header { start_unix: Nanos(second * 1_000_000_000 + 7), ..header(host) };
        lab.write(host, to_recording(own, &run.events, run.end, 200));
    }
    let seen = play(&lab, "late early", "select");
    assert_selections_equal_their_commands(&lab, &seen);
    assert!(text(&seen["selections"][1], "command").contains("--from @1798100000."), "{seen:#}");
    let [axis, legend, labels] = ["axis", "legend", "labels"].map(|key| seen[key].to_string());
    assert!(axis.contains("2026-12-24T08:13:20") && axis.contains("2026-12-26T15:46:40"), "{axis}");
    assert!(legend.contains("(inferred)") && legend.contains("lost: not known"), "{legend}");
    assert!(labels.contains(", early)") && text(&seen, "note").contains("without the gaps"));
}

#[test]
fn a_large_trace_makes_a_small_page_with_the_same_totals() {
    let lab = browser_lab!();
    for detail in [Detail::Full, Detail::Churn] {
        generate(&lab.path("offcpu.trace"), 500_000, detail);
        let seen = play(&lab, "", "select");
        assert!(assert_selections_equal_their_commands(&lab, &seen) > 0);
        let merged = if detail == Detail::Full {
            "are merged into columns"
        } else {
            "the others are merged"
        };
        assert!(text(&seen, "note").contains(merged), "{}", seen["note"]);
        let longest = &lab.json("longest --hide-idle")[0];
        assert_eq!(seen["selections"][0]["longest"][0][0], longest["duration_ns"]);
    }
}

#[test]
fn search_takes_pasted_names_literally() {
    let lab = browser_lab!();
    lab.take_fixture("shop.trace", "offcpu.trace");
    let names = ["[run queue]", "libc.so.6+0x8612b", "book_sale"];
    let seen = play(&lab, "", &format!("search '[lost]' ^book_.a '{}'", names.join("' '")));
    let [lost, expression, found @ ..] = all(&seen["found"]) else { panic!() };
    assert!(text(lost, "text").ends_with(" 0%") && *expression == found[2], "{seen:#}");
    assert_eq!(found.len(), names.len());
    for (name, found) in names.into_iter().zip(found) {
        let functions = lab.json("top --by function -n 0");
        let time = Nanos(number(row(&functions, "function", name), "total_ns"));
        assert!(text(found, "text").starts_with(&format!("Matched: {time}, ")), "{name}: {found}");
        // Only a wide box shows its name.
        let shown = all(&found["names"]);
        assert!(shown == [name] || shown.is_empty() && name == "[run queue]", "{found}");
    }
    assert_eq!(seen["zoomed"], 1);
    assert_eq!(
        seen["threads"],
        json!(["auditor (21)", "clerk (18)", "clerk (19)", "clerk (20)", "shop (17)"])
    );
}

#[test]
fn keys_do_it_all_on_a_narrow_dark_screen() {
    let lab = browser_lab!();
    lab.take_fixture("shop.trace", "offcpu.trace");
    let seen = play(&lab, "", "keyboard");
    assert_eq!((number(&seen, "width"), text(&seen, "background")), (400, "rgb(20, 23, 29)"));
    assert!(
        text(&seen["wait"], "title").ends_with("in clerk (19)")
            && seen["wait"]["axis"] != seen["zoomed"]["axis"]
    );
    assert!(text(&seen["above"], "title").ends_with("in clerk (18)"));
    let command = text(&seen["chosen"], "command");
    assert!(command.contains("-t 19 --from "), "{command}");
    assert_eq!(
        number(&seen["chosen"], "total"),
        sum(&run_shown(&lab, command, "-n 0"), "total_ns")
    );
    assert!(text(&seen, "frame").starts_with("clerk: ") && text(&seen, "link").contains("zoom="));
}

#[test]
fn hostile_names_stay_text() {
    let lab = browser_lab!();
    lab.take_fixture("hostile.trace", "<script>%%data%%.trace");
    let seen = play(&lab, "<script>%%data%%.trace", "search doze");
    assert_eq!(number(&seen, "scripts"), 3);
    for name in ["<script>x()", "</script><!--", "]]><svg a=\"", r"line\nbreak 5"] {
        assert!(all(&seen["frames"]).contains(&name.into()), "{name}: {}", seen["frames"]);
        assert!(
            all(&seen["threads"]).iter().any(|label| label.as_str().unwrap().starts_with(name))
        );
    }
    assert!(text(&seen, "text").contains("analyze top '<script>%%data%%.trace'"));
}
