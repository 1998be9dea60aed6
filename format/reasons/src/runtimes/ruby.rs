//! Ruby. The recorder adds a frame that names the lock which a thread waits for.

use super::schema::RuntimeRules;

#[rustfmt::skip]
pub static RULES: RuntimeRules = RuntimeRules {
    files: &[".rb", ".ru", ".rake", ".erb", "<internal:", "[ruby]"],
    prefix: "rb::",
    library_folders: &["/lib/ruby/", "/gems/", "/rubygems-integration/", "<internal:", "[ruby]"],
    polled_locks: &[r"rb::(\[global VM lock\]|Mutex#lock):\[ruby\]"],
    global_lock: &[r"rb::\[global VM lock\]:\[ruby\]"],
    ..RuntimeRules::NONE
};
