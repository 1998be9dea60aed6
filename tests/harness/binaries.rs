//! Finds `record` and `analyze`, which belong to other packages.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// From `OFFTRACE_BIN_DIR`, or else freshly built in the profile of the running test.
pub fn binary(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| match std::env::var_os("OFFTRACE_BIN_DIR") {
            Some(folder) => std::fs::canonicalize(folder).expect("OFFTRACE_BIN_DIR"),
            None => build(),
        });
    FOLDER.join(name)
}

fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(repository()).args(["build", "--quiet", "--bins", "--message-format=json"]);
    // The whole workspace has the features that `cargo test` has built already.
    cargo.args(if cfg!(target_os = "linux") {
        &["--workspace"][..]
    } else {
        &["-p", "offtrace-analyze"]
    });
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // What cargo sets for a test would make it rebuild the build scripts that read it.
    for (name, _) in std::env::vars_os() {
        let is_for_test =
            |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        if name.to_str().is_some_and(is_for_test) {
            cargo.env_remove(name);
        }
    }
    let output = cargo.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let mut programs =
        messages.filter_map(|message| Some(PathBuf::from(message.ok()?["executable"].as_str()?)));
    programs.next().unwrap().parent().unwrap().to_owned()
}
