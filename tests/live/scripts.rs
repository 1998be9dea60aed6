//! The frames of JavaScript, Ruby and PHP are read from outside and are the runtime's own, and .NET's
//! waits have their reasons.

use offtrace_tests::{Lab, MS, live_lab, number, row, shared_lab};

use crate::OWN_TMP;
use crate::hangs::findings;

fn truth(lab: &Lab) -> String {
    String::from_utf8(lab.read("truth")).unwrap()
}

/// What `--lines` puts behind the frames of one file.
fn places(stack: &[String], file: &str) -> Vec<String> {
    let all = stack
        .iter()
        .filter_map(|frame| frame.strip_suffix(')')?.rsplit_once('(').map(|(_, place)| place));
    all.filter(|place| place.starts_with(file)).map(str::to_owned).collect()
}

#[test]
fn javascript_has_its_names_in_waits_and_in_optimized_code() {
    let lab = shared_lab!("nodes");
    lab.take("workloads/frames.js");
    for node in ["node", "node22", "node24"] {
        lab.record(&format!("-- {node} frames.js"));
        let own = truth(&lab);
        let names = own
            .lines()
            .skip(1)
            .take(5)
            .map(|line| line.split_whitespace().nth(1).unwrap().rsplit('.').next().unwrap());
        let mut names = Vec::from_iter(names);
        names.reverse();
        let (folded, stack) = (lab.folded(""), lab.folded("-U").heaviest("weigh"));
        let ours = stack
            .iter()
            .skip_while(|frame| *frame != "onTimer")
            .filter(|frame| !frame.starts_with("Builtins_"));
        assert_eq!(Vec::from_iter(ours.take(5)), names, "{node}: {stack:#?}");
        assert!(folded.time("weigh") >= 395 * MS, "{node}: {folded:#?}");
        let running = lab.folded("--weight on-cpu");
        assert!(
            running.time("addUp") * 10 > running.time("uv__run_timers") * 8,
            "{node}: {running:#?}"
        );
    }
}

#[test]
fn ruby_has_its_frames_and_its_two_locks_have_their_holders() {
    let lab = live_lab!("rubies");
    lab.take("workloads/frames.rb");
    for ruby in ["ruby", "ruby3.2", "ruby3.3", "ruby3.4"] {
        lab.record(&format!("-- {ruby} frames.rb"));
        let stack = lab.folded("-U --lines --comm ^reader$ --reason lock").heaviest("reader");
        let mut lines = places(&stack, "frames.rb");
        lines.dedup();
        assert_eq!(lines.join(";"), truth(&lab), "{ruby}: {stack:#?}");
        for (thread, reason, holder) in
            [("reader", "lock", "auditor"), ("ticker", "gil", "cruncher")]
        {
            let reasons = lab.json(&format!("top --by reason --comm ^{thread}$"));
            assert!(
                number(row(&reasons, "reason", reason), "total_ns") > 700 * MS,
                "{ruby}: {reasons}"
            );
            let holders = lab.json(&format!("top --by holder --comm ^{thread}$"));
            assert_eq!(holders[0]["holder"], holder, "{ruby}: {holders}");
        }
        assert!(lab.folded("--weight on-cpu").time("crunch") > 500 * MS, "{ruby}");
    }
}

#[test]
fn php_has_the_frames_of_its_own_backtrace() {
    let lab = shared_lab!("phps");
    lab.take("workloads/frames.php");
    for php in ["php", "php8.1", "php8.5"] {
        lab.record(&format!("-- {php} frames.php"));
        let stack = lab.folded("-U --lines --min 300ms").heaviest("usleep");
        assert_eq!(
            places(&stack, "frames.php").join(";").replace("frames.php:", ""),
            truth(&lab),
            "{php}: {stack:#?}"
        );
        assert!(
            lab.folded("").time("{main};stock_up;Shelf::weigh;usleep") >= 395 * MS,
            "{php}: {stack:#?}"
        );
    }
}

#[test]
fn a_dotnet_pool_is_starved_by_blocking_on_tasks_and_not_by_awaiting_them() {
    let lab = live_lab!("dotnet");
    lab.take("workloads/starved.cs");
    lab.take("workloads/build-dotnet");
    lab.run("bash build-dotnet starved").ok();
    let record = |argument| {
        let mut target = lab.start(&format!("{OWN_TMP} dotnet starved.dll {argument}"));
        lab.record(&format!("--jit -d 2.5 -p {}", target.ready()));
        findings(&lab)
    };
    let first = &record("block")[0];
    assert_eq!(first["kind"], "pool-exhausted", "{}", lab.analyze("").stdout);
    assert!(
        ["Starved", ".Result"].iter().all(|phrase| first["text"].to_string().contains(phrase)),
        "{first}"
    );
    assert!(!serde_json::Value::from(record("")).to_string().contains("thread pool"));
    let own = lab.json("top --by reason --comm 'Finalizer|Tiered|Gate|Timer|Debug'");
    assert!(row(&own, "reason", "idle")["share"].as_f64() > Some(0.95), "{own}");
}
