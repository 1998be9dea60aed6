//! Shell completions and the man page, both made from the command line's definition.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

pub fn completions(mut command: Command, shell: Shell) -> Vec<u8> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    script
}

/// One page, on which a view lists only the options that are its own.
pub fn man_page(command: Command) -> io::Result<Vec<u8>> {
    let (man, mut page) = (Man::new(command.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    writeln!(
        page,
        ".SH SYNOPSIS\n\\fB{}\\fR [\\fIVIEW\\fR] [\\fIOPTIONS\\fR] [\\fITRACE\\fR]...",
        command.get_name()
    )?;
    writeln!(page, ".SH VIEWS")?;
    for view in command.get_subcommands() {
        writeln!(
            page,
            ".SS {}\n{}",
            view.get_name(),
            escaped(view.get_about().unwrap_or_default())
        )?;
        // The shared ones are only hidden, because its own can refer to them.
        let own = view.get_arguments().map(|option| {
            let is_shared = command.get_arguments().any(|of| of.get_id() == option.get_id());
            option.clone().help_heading(None).hide(is_shared || option.is_hide_set())
        });
        let mut options = Vec::new();
        Man::new(Command::new("view").disable_help_flag(true).args(own))
            .render_options_section(&mut options)?;
        page.extend(String::from_utf8_lossy(&options).replace(".SH OPTIONS\n", "").bytes());
    }
    man.render_options_section(&mut page)?;
    // The examples are aligned, which only unfilled text keeps.
    let examples = escaped(command.get_after_help().unwrap_or_default());
    writeln!(page, ".SH EXAMPLES\n.nf\n{}\n.fi", examples.trim_start_matches("Examples:\n"))?;
    man.render_version_section(&mut page)?;
    Ok(page)
}

fn escaped(text: impl ToString) -> String {
    text.to_string().replace('-', r"\-").replace('\'', r"\(aq")
}
