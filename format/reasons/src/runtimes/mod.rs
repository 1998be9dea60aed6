//! What each language's runtime adds to the rules, as data. A list holds [patterns](crate::Patterns).

mod dotnet;
mod go;
mod java;
mod node;
mod php;
mod python;
mod ruby;
mod schema;

pub use schema::{RuntimeRules, WorkerPool};

/// Python is last: its scripts can have any name.
pub static RUNTIMES: [&RuntimeRules; 7] = [
    &dotnet::RULES,
    &go::RULES,
    &java::RULES,
    &node::RULES,
    &php::RULES,
    &ruby::RULES,
    &python::RULES,
];

/// The runtime that a source file belongs to.
pub fn of_file(file: &str) -> &'static RuntimeRules {
    let is_its = |runtime: &&RuntimeRules| {
        runtime.files.iter().any(|part| file.ends_with(part) || file.starts_with(part))
    };
    RUNTIMES.into_iter().find(is_its).unwrap_or(&python::RULES)
}

/// Whether a function that was read from a runtime is not the application's own.
pub fn is_library(function: &str, file: &str) -> bool {
    let runtime = of_file(file);
    runtime.library_folders.iter().any(|folder| file.contains(folder))
        || runtime.library_packages.iter().any(|package| function.starts_with(package))
}
