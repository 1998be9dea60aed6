//! Masks a title: one string, which a program has written over its arguments.

use super::arguments;
use super::programs::{Program, unversioned_name};
use super::words::{self, consists_of};

/// A server whose title says what the process is for, or what it does.
struct Server {
    /// The title's first word, without a folder.
    name: &'static str,
    /// Its second word, if that matters.
    role: Option<&'static str>,
    /// At most so many words after the name are the state. A master goes on with its arguments.
    state_words: usize,
}

const fn server(name: &'static str, state_words: usize) -> Server {
    Server { name, role: None, state_words }
}

const SERVERS: [Server; 14] = [
    server("gunicorn:", 2),
    Server { name: "nginx:", role: Some("master"), state_words: 3 },
    server("nginx:", 5),
    server("php-fpm:", 3),
    server("postgres:", 12),
    server("puma:", 5),
    server("redis-aof-rewrite", 2),
    server("redis-rdb-bgsave", 2),
    server("redis-server", 2),
    server("sidekiq", 6),
    server("sshd:", 1),
    server("uWSGI", 2),
    server("unicorn", 1),
    server("valkey-server", 2),
];

/// Most other titles repeat the arguments, whose borders are lost. So no word is trusted there for
/// being a script or a file tool's operand.
pub fn mask(title: &str) -> Vec<String> {
    let given = Vec::from_iter(title.split_whitespace());
    let Some((&name, rest)) = given.split_first() else { return Vec::new() };
    let is_it = |server: &&Server| {
        server.name == unversioned_name(name)
            && server.role.is_none_or(|it| rest.first() == Some(&it))
    };
    let state_words = SERVERS.iter().find(is_it).map_or(0, |server| server.state_words);
    let count = rest.iter().take(state_words).take_while(|word| is_state(word)).count();
    let (state, rest) = rest.split_at(count);
    let mut shown = vec![words::program(name)];
    shown.extend(state.iter().map(|&word| word.to_owned()));
    shown.extend(arguments::mask(rest, Program::Other));
    shown
}

/// Such as `idle`, `10.0.0.7(5432)`, `*:6379` or `[shop.wsgi:app]`, and neither an option nor a URL.
fn is_state(word: &str) -> bool {
    let has_credentials = word.contains("://") || word.contains(':') && word.contains('@');
    consists_of(word, "._-+/:*[]()@,") && !word.starts_with('-') && !has_credentials
}
