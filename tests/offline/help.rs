//! What each binary says about itself.

use offtrace_tests::{Lab, Run};

/// Each with one of its options.
const PROGRAMS: &[(&str, &str)] = &[
    ("analyze", "--hide-idle"),
    ("offtrace", "--hide-idle"),
    #[cfg(target_os = "linux")]
    ("record", "--trigger-focus"),
];

#[test]
fn it_has_a_version_and_a_help_with_examples() {
    let lab = Lab::default();
    for (program, _) in PROGRAMS {
        let version = lab.run(&format!("{program} --version")).ok().stdout;
        let product = if *program == "offtrace" { "" } else { " (offtrace)" };
        assert_eq!(version, format!("{program} {}{product}\n", env!("CARGO_PKG_VERSION")));
        let help = lab.run(&format!("{program} --help")).ok().stdout;
        assert!(help.contains(&format!("Examples:\n  {program} ")), "{help}");
    }
}

#[test]
fn bash_completes_an_option() {
    let lab = Lab::default();
    for (program, option) in PROGRAMS {
        let typed = &option[..option.len() - 3];
        let script = format!(
            "eval \"$({program} --completions bash)\"; COMP_WORDS=({program} {typed}) COMP_CWORD=1
            _{program} {program} {typed} {program}; echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(lab.shell(&script).ok().stdout.trim(), *option);
    }
}

#[test]
fn groff_reads_the_man_page_without_a_warning() {
    let lab = Lab::default();
    if !lab.has("groff") {
        return;
    }
    let page =
        |program| lab.shell(&format!("{program} --man | groff -man -ww -Tutf8 -P-cbou")).ok();
    for (program, option) in PROGRAMS {
        let page = page(*program);
        assert_eq!(page.stderr, "");
        assert!(page.stdout.contains(option) && page.stdout.contains("\nEXAMPLES\n"), "{page:?}");
    }
    assert!(page("analyze").stdout.contains("--per-second"));
}

#[test]
#[cfg(target_os = "linux")]
fn no_color_takes_the_colours_away_on_a_terminal() {
    let lab = Lab::default();
    for (program, _) in PROGRAMS {
        for (no_color, arguments) in [("", "-h"), ("1", "-h"), ("", "--wrong"), ("1", "--wrong")] {
            let mut command = lab.command(&format!("script -qc '{program} {arguments}' /dev/null"));
            let shown = Run::of(command.envs([("TERM", "xterm"), ("NO_COLOR", no_color)])).stdout;
            assert_eq!(shown.contains('\x1b'), no_color.is_empty(), "{shown}");
        }
    }
}

#[test]
fn offtrace_is_analyze_under_another_name() {
    let lab = Lab::default();
    lab.run("offtrace").refuses(1, "offtrace run -- COMMAND");
    lab.take_fixture("shop.trace", "offcpu.trace");
    for arguments in ["", "top --by reason", "folded --comm nobody"] {
        let [own, other] = ["offtrace", "analyze"].map(|it| lab.run(&format!("{it} {arguments}")));
        assert_eq!((own.code, own.stdout), (other.code, other.stdout));
    }
    let help = lab.run("offtrace --help").ok().stdout;
    assert!(["  run ", "  record ", "  what-if "].iter().all(|task| help.contains(task)), "{help}");
    lab.shell("cp $(command -v offtrace) .; ./offtrace run -- true")
        .refuses(125, "offtrace-record");
}

#[test]
fn a_mistyped_view_suggests_the_right_one() {
    let lab = Lab::default();
    lab.take_fixture("shop.trace", "offcpu.trace");
    for (typed, meant) in [
        ("analyze flamgraph -o x.svg", "analyze flamegraph"),
        ("analyze tpo --by reason", "analyze top"),
        ("analyze whatif --remove x offcpu.trace", "analyze what-if"),
        ("analyze Report", "analyze report"),
        ("analyze hist", "analyze histogram"),
        ("analyze run -- make", "offtrace run"),
        ("offtrace recrod -p 1", "offtrace record"),
    ] {
        assert_ne!(lab.run(typed).says(&format!("did you mean `{meant}`?")).code, Some(0));
    }
    assert!(!lab.run("analyze before").exits(1).stderr.contains("did you mean"));
    lab.take_fixture("shop.trace", "tops");
    lab.run("analyze tops").ok();
}

#[test]
#[cfg(target_os = "linux")]
fn no_picture_or_export_is_written_to_a_terminal() {
    let lab = Lab::default();
    lab.take_fixture("shop.trace", "offcpu.trace");
    let on_terminal = |line: &str| lab.run(&format!("script -eqc 'analyze {line}' /dev/null"));
    for line in
        ["flamegraph", "report -o -", "export --to pprof -o -", "export --to parquet -o /dev/tty"]
    {
        let shown = on_terminal(line).exits(2).stdout;
        assert!(shown.contains("with -o ") && shown.lines().count() == 1, "{line}: {shown}");
    }
    for line in
        ["flamegraph >x.svg", "flamegraph -o /dev/null", "folded", "export --to perfview -o out"]
    {
        on_terminal(line).ok();
    }
}
