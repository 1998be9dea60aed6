//! Reads the stacks and the tasks that languages' runtimes keep, from outside and while they run.
//!
//! Each runtime is a folder that implements [`Runtime`](language::Runtime), and a line in the list here.

mod code_references;
mod go;
mod hotspot;
pub mod language;
pub mod memory;
mod php;
mod python;
pub mod reader;
mod ruby;
mod task_groups;
mod v8;

use std::sync::LazyLock;

use language::Language;

pub static LANGUAGES: LazyLock<Vec<Language>> = LazyLock::new(|| {
    vec![
        Language::of::<go::Go>(),
        Language::of::<hotspot::Hotspot>(),
        Language::of::<php::Php>(),
        Language::of::<python::Python>(),
        Language::of::<ruby::Ruby>(),
        Language::of::<v8::V8>(),
    ]
});
