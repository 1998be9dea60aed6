//! What each binary says about itself.

use offtrace_tests::{Lab, Run};

/// Each with one of its options.
const PROGRAMS: &[(&str, &str)] = &[
    ("analyze", "--hide-idle"),
    #[cfg(target_os = "linux")]
    ("record", "--flight-recorder"),
];

#[test]
fn it_has_a_version_and_a_help_with_examples() {
    let lab = Lab::default();
    for (program, _) in PROGRAMS {
        let version = lab.run(&format!("{program} --version")).ok().stdout;
        assert_eq!(version, format!("{program} {}\n", env!("CARGO_PKG_VERSION")));
        let help = lab.run(&format!("{program} --help")).ok().stdout;
        assert!(help.contains(&format!("Examples:\n  {program} ")), "{help}");
    }
}

#[test]
fn bash_completes_an_option() {
    let lab = Lab::default();
    for (program, option) in PROGRAMS {
        let typed = &option[..5];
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
