//! PHP.

use super::schema::RuntimeRules;

#[rustfmt::skip]
pub static RULES: RuntimeRules = RuntimeRules {
    files: &[".php", ".phtml", ".inc", "[php]"],
    prefix: "php::",
    library_folders: &["/vendor/", "[php]"],
    ..RuntimeRules::NONE
};
