//! The report, in a real browser.

use offtrace_tests::generate::{Detail, generate};
use offtrace_tests::{Lab, Run, number};
use serde_json::Value;

/// Opens the report with `use_report.js` added to it, and returns what that script saw.
fn use_report(lab: &Lab, search: &str) -> Value {
    lab.analyze("report -o report.html").ok();
    let page = String::from_utf8(lab.read("report.html")).unwrap();
    assert!(page.len() < 10_000_000 && !page.contains("http://") && !page.contains("https://"));
    let watcher = "<script>var errors = []; onerror = (message) => errors.push(message);</script>";
    let user =
        format!("<script>var term = {search:?};\n{}</script>", include_str!("use_report.js"));
    lab.write("used.html", page.replacen("<nav>", &format!("{watcher}<nav>"), 1) + &user);

    let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    let mut chromium = lab.command(&format!(
        "chromium --headless {quiet} --user-data-dir=profile --window-size=1300,900 --dump-dom"
    ));
    chromium.args((lab.run("id -u").stdout == "0\n").then_some("--no-sandbox"));
    let dom = Run::of(chromium.arg(lab.path("used.html"))).ok().stdout;
    let seen = dom
        .rsplit_once("<pre id=\"seen\">")
        .expect("the page's scripts ran")
        .1
        .split('<')
        .next()
        .unwrap();
    let seen: Value =
        serde_json::from_str(&seen.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
            .unwrap();
    assert_eq!(
        (&seen["errors"], &seen["requests"], &seen["scripts"]),
        (&Value::Array(Vec::new()), &0.into(), &4.into())
    );
    seen
}

#[test]
fn it_zooms_searches_and_sorts() {
    let lab = Lab::default();
    if !lab.has("chromium") {
        return;
    }
    lab.take_fixture("shop.trace", "offcpu.trace");
    let seen = use_report(&lab, "book_sale");
    let share =
        offtrace_tests::row(&lab.json("top --by function"), "function", "book_sale")["share"]
            .as_f64()
            .unwrap();
    assert!(
        seen["matched"].as_str().unwrap().ends_with(&format!(" {:.1}%", 100.0 * share)),
        "{seen:#}"
    );
    assert!(
        (seen["width"].as_f64().unwrap() - share).abs() < 0.01 && seen["zoomedWidth"] == 1,
        "{seen:#}"
    );
    assert_eq!(seen["threads"], serde_json::json!(["auditor", "clerk", "clerk", "clerk", "shop"]));
    assert!(
        seen["legend"].to_string().contains("lock") && number(&seen, "timelineColours") > 3,
        "{seen:#}"
    );
}

#[test]
fn hostile_names_stay_text() {
    let lab = Lab::default();
    if !lab.has("chromium") {
        return;
    }
    lab.take_fixture("hostile.trace", "offcpu.trace");
    let seen = use_report(&lab, "doze");
    for name in ["<script>x()", "</script><!--", "]]><svg a=\"", r"line\nbreak 5"] {
        assert!(
            ["threads", "frames"]
                .iter()
                .all(|key| seen[key].as_array().unwrap().contains(&name.into())),
            "{name}: {seen:#}"
        );
    }
}

#[test]
fn ten_million_switches_make_a_small_page() {
    let lab = Lab::default();
    if !lab.has("chromium") {
        return;
    }
    generate(&lab.path("offcpu.trace"), 10_000_000, Detail::Storm);
    let elements = number(&use_report(&lab, "^main$"), "elements");
    assert!((1000..30_000).contains(&elements), "{elements}");
}
