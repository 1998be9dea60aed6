//! `watch` keeps each dump's summary beside it, and touches nothing else.

use offtrace_tests::Lab;
use serde_json::Value;

const WATCH: &str = "analyze watch dumps --once --metrics dumps/findings.prom";

#[test]
fn summaries_come_and_go_with_their_dumps_and_other_files_stay() {
    let lab = Lab::default();
    let text = |name: &str| String::from_utf8(lab.read(name)).unwrap();
    lab.shell("mkdir dumps; echo mine >dumps/notes; echo '{}' >dumps/gone.summary.json").ok();
    lab.take_fixture("shop.trace", "dumps/a\"1");
    lab.take_fixture("requests-redis-well.trace", "dumps/b");
    assert_eq!(lab.run(WATCH).ok().stdout.lines().count(), 2);
    let summary: Value = serde_json::from_str(&text("dumps/a\"1.summary.json")).unwrap();
    assert_eq!(summary["findings"][0]["kind"], "lock");
    let metrics = text("dumps/findings.prom");
    assert!(
        metrics.contains(r#"offtrace_dump_findings{dump="a\"1",kind="lock",cause_pod=""} 2"#),
        "{metrics}"
    );
    assert!(
        metrics.contains("offtrace_watch_dumps 2\n") && !metrics.contains("dump=\"b\",kind"),
        "{metrics}"
    );
    assert_eq!(lab.run(WATCH).ok().stdout, "");
    assert_eq!(
        lab.analyze("export dumps --to parquet -o tables/").ok().stdout,
        "2 traces added, 0 there already, 1 skipped\n"
    );

    lab.shell("mv dumps/a*1 dumps/b").ok();
    assert!(lab.run(WATCH).ok().stdout.starts_with("dumps/b: 3 × clerk waited"));
    assert_eq!(
        lab.shell("LC_ALL=C ls -A dumps").stdout,
        "b\nb.summary.json\nfindings.prom\ngone.summary.json\nnotes\n"
    );
    lab.run("analyze watch dumps --once --metrics dumps/b").exits(2).says("would overwrite");
    lab.run("analyze watch nowhere --once").exits(1).says("nowhere");
}
