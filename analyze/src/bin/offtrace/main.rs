//! `offtrace`: one name for `record` and `analyze`, which lie beside it.
//!
//! It becomes one of the two, so signals and the exit status are that program's own. Each tells by
//! its first argument what it was called as.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1).peekable();
    let task = arguments.next_if(|first| first == "record" || first == "run");
    let (program, name, own_failure) = match task {
        Some(task) => ("record", format!("offtrace {}", task.display()), 125),
        None => ("analyze", "offtrace".into(), 1),
    };
    let path = std::env::current_exe().unwrap_or_default().with_file_name(program);
    let error = Command::new(&path).arg0(name).args(arguments).exec();
    let cure = format!("install the package offtrace-{program} into the same folder");
    let _ = writeln!(io::stderr(), "offtrace: cannot run {}: {error}; {cure}", path.display());
    ExitCode::from(own_failure)
}
