//! Masks the tokens in the path of an open file, such as the session id in PHP's `sess_<id>`.
//!
//! Unlike a command line, a path is mostly harmless and names what a thread waits for. So it is
//! kept, except for the parts that look random.

use std::hash::{DefaultHasher, Hasher};

use offtrace_format::Text;

use super::words::{MASK, RANDOM_RUN_CHARACTERS};
use crate::CommandLines;

/// The digest of a token is too short to stand for it, and long enough to tell millions apart.
const DIGEST_BITS: u32 = 48;
/// Those of base64, as file names and PHP spell it.
const TOKEN_PUNCTUATION: &[u8] = b"-_,+";
const UUID_GROUPS: [usize; 5] = [8, 4, 4, 4, 12];
const UUID_CHARACTERS: usize = 36;

/// The path as the trace stores it.
pub fn stored_path(path: &[u8], policy: CommandLines) -> Text {
    if policy == CommandLines::Whole {
        return Text::new(path);
    }
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || TOKEN_PUNCTUATION.contains(byte);
    let mut shown = Vec::with_capacity(path.len());
    for word in path.chunk_by(|one, next| is_in_word(one) && is_in_word(next)) {
        let (prefix, rest) = split_prefix(word);
        if rest.len() >= RANDOM_RUN_CHARACTERS && (prefix == b"sess_" || is_base64(rest)) {
            shown.extend(prefix);
            shown.extend(digest(rest).bytes());
        } else {
            mask_runs(word, &mut shown);
        }
    }
    Text::new(shown)
}

/// Divides `upload-Zm9v` after the dash.
fn split_prefix(word: &[u8]) -> (&[u8], &[u8]) {
    let letters = word.iter().take_while(|byte| byte.is_ascii_lowercase()).count();
    let has_prefix = word.get(letters).is_some_and(|byte| TOKEN_PUNCTUATION.contains(byte));
    word.split_at(if has_prefix { letters + 1 } else { 0 })
}

fn mask_runs(mut rest: &[u8], shown: &mut Vec<u8>) {
    while !rest.is_empty() {
        let uuid = rest.get(..UUID_CHARACTERS).filter(|start| is_uuid(start));
        let run = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let piece = uuid.unwrap_or(&rest[..run.max(1)]);
        if uuid.is_some() || is_random(piece) {
            shown.extend(digest(piece).bytes());
        } else {
            shown.extend(piece);
        }
        rest = &rest[piece.len()..];
    }
}

fn digest(token: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(token);
    format!("{MASK}{:012x}", hasher.finish() >> (u64::BITS - DIGEST_BITS))
}

fn is_uuid(text: &[u8]) -> bool {
    let groups = || text.split(|&byte| byte == b'-');
    groups().map(<[u8]>::len).eq(UUID_GROUPS) && groups().flatten().all(u8::is_ascii_hexdigit)
}

/// It has both cases, and on average goes no three characters without beginning a word or a number.
fn is_base64(text: &[u8]) -> bool {
    let begins_anew = |pair: &&[u8]| {
        pair[1].is_ascii_uppercase()
            || pair[1].is_ascii_alphanumeric()
                && pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
    };
    let rises = |pair: &&[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    text.windows(2).filter(rises).count() >= 2
        && 3 * text.windows(2).filter(begins_anew).count() > text.len()
}

/// `run` has only letters and digits.
fn is_random(run: &[u8]) -> bool {
    // As the names of PostgreSQL's and Kafka's logs are.
    let is_counter =
        run.iter().all(u8::is_ascii_digit) || run.windows(6).any(|digits| digits == b"000000");
    // A name such as `Http2ConnectionHandler` has one number at most.
    let numbers = run.split(u8::is_ascii_alphabetic).filter(|digits| !digits.is_empty()).count();
    run.len() >= RANDOM_RUN_CHARACTERS
        && !is_counter
        && (numbers > 1 || run.iter().all(u8::is_ascii_hexdigit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(path: &str) -> String {
        stored_path(path.as_bytes(), CommandLines::Masked).to_utf8()
    }

    /// All tokens are made up.
    #[test]
    fn a_token_gives_way_to_its_digest_and_the_rest_stays() {
        for [before, token, after] in [
            ["/var/lib/php/sessions/sess_", "k3v9q0c7h2m5t8b1n4r6d0f2s7", ""],
            ["/tmp/sess_", "abcdefghijklmnopqrstuvabcd", " (deleted)"],
            ["/tmp/sess_", "Qx7,bT-2mWz9,Lk4-Rv8nYc3Hd", ""],
            ["/tmp/", "sessionidw8x2k5m9q1z7c4v6b3n0h8j2l5t9r1y4", ""],
            ["/srv/work/", "9F86D081884C7D659A2FEAA0C55AD015", ".session"],
            ["/srv/job-", "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c", "-out/log.txt"],
            ["/srv/upload-", "dGhpc19p-c19hX3Rv_a2VuIQ9xZk", ".part"],
        ] {
            let expected = format!("{before}{}{after}", digest(token.as_bytes()));
            assert_eq!(masked(&[before, token, after].concat()), expected);
        }
    }

    #[test]
    fn ordinary_names_stay() {
        for path in [
            "/var/lib/postgresql/15/main/pg_wal/0000000100000A2F000000C3",
            "/var/lib/postgresql/15/main/base/16384/2619_fsm",
            "/data/kafka/orders-0/00000000000012345678.log",
            "/src/target/debug/deps/libserde_json-9f86d081884c7d65.rlib",
            "/app/io/netty/Http2ConnectionHandlerBuilder.class",
            "/app/AbstractSingletonProxyFactoryBean.java",
            "/home/ada/IMG_20240131_055845_HDR.jpg",
            "/home/ada/Report-Q3-2024-Final-v2.pdf",
            "/var/log/app-2024-01-31T05-58-45Z.log",
            "/usr/lib/python3/_speedups.cpython-311-x86_64-linux-gnu.so",
            "/srv/sess_index",
            "socket:[4026531840]",
            "",
        ] {
            assert_eq!(masked(path), path);
        }
        let not_utf8 = b"/srv/\xff\xfe";
        assert_eq!(stored_path(not_utf8, CommandLines::Masked).as_bytes(), not_utf8);
    }

    #[test]
    fn different_files_keep_different_names() {
        let names =
            (0..10_000).map(|at| masked(&format!("/tmp/sess_k3v9q0c7h2m5t8b1n4r6d{at:05}")));
        assert_eq!(names.collect::<std::collections::BTreeSet<_>>().len(), 10_000);
    }

    #[test]
    fn only_whole_command_lines_bring_whole_paths() {
        let path = b"/tmp/sess_k3v9q0c7h2m5t8b1n4r6d0f2s7";
        assert_eq!(stored_path(path, CommandLines::Whole).as_bytes(), path);
        assert_ne!(stored_path(path, CommandLines::Omitted).as_bytes(), path);
    }
}
