//! What a single word is, by its shape alone.

/// Stands for what was left out.
pub const MASK: &str = "***";

/// Keys and hashes are this long, and the words in a name are shorter.
pub const RANDOM_RUN_CHARACTERS: usize = 20;
/// Base64 can begin with a slash too, so an absolute path must begin with a usual folder.
const TOP_FOLDERS: &str = "app bin boot build data dev etc home lib lib32 lib64 media mnt nix opt \
    proc root run sbin snap src srv sys tmp usr var work workspace";
const EXTENSIONS: &str = "bash cc cfg cjs class cmake conf cpp crt cs csproj css csv cxx data dll \
    go gradle gz hh hpp html ini jar java js json jsx kt lock log lua md mjs mk ninja pem php pid \
    pl properties proto py rb rlib rmeta rs scala sh sln so sock sql tar tgz toml trace ts tsx txt \
    war xml xz yaml yml zip zst";
/// Too many passwords end so by chance, so these count only behind a folder.
const LETTER_EXTENSIONS: &str = "S a c d h o s";
/// In the name of an option or a variable.
const HINTS_OF_SECRETS: [&str; 7] = ["auth", "cred", "key", "pass", "pw", "secret", "token"];

/// Whether `list`, whose words are divided by spaces, has `word`.
pub fn lists(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// It has only letters, digits and `others`.
pub fn consists_of(word: &str, others: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || others.contains(c))
}

/// It could name a file or a class. So could a password: its place must show that it is none.
pub fn is_name(word: &str) -> bool {
    consists_of(word, "._-+/")
}

/// For a place that holds a name.
pub fn name(word: &str) -> String {
    if is_name(word) { word.to_owned() } else { value(word) }
}

/// Such as `10`, `0.5s` or `0-3,8`.
pub fn is_amount(word: &str) -> bool {
    let digits = word.strip_suffix(['s', 'm', 'h', 'd']).unwrap_or(word);
    !digits.is_empty() && digits.chars().all(|c| c.is_ascii_digit() || ".,-".contains(c))
}

/// It begins as only a path does.
pub fn is_anchored_path(word: &str) -> bool {
    let mut parts = word.split('/');
    let is_anchored = match parts.next() {
        Some("") => parts.next().is_some_and(|top| word == "/" || lists(TOP_FOLDERS, top)),
        first => matches!(first, Some("." | ".." | "~")),
    };
    is_anchored && consists_of(word, "._-+/@~*")
}

pub fn is_path(word: &str) -> bool {
    let has_extension = word.rsplit_once('.').is_some_and(|(stem, end)| {
        lists(EXTENSIONS, end) || lists(LETTER_EXTENSIONS, end) && stem.contains('/')
    });
    // `example.com/TOKEN/hook.json` is a URL.
    let has_host = word.split_once('/').is_some_and(|(first, _)| first.find('.') > Some(0));
    is_anchored_path(word) || is_name(word) && has_extension && !has_host && !word.starts_with("//")
}

/// For a place that can hold anything. Paths stay, also as a list, and so does the host of a URL.
pub fn value(word: &str) -> String {
    if word.is_empty() || word.split(':').all(is_path) {
        return word.to_owned();
    }
    url(word).unwrap_or_else(|| MASK.to_owned())
}

pub fn hints_at_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    HINTS_OF_SECRETS.iter().any(|hint| key.contains(hint))
}

/// The value of an option or a variable. That of `--password` stays only if it is surely a path.
pub fn value_of(key: &str, word: &str) -> String {
    let is_suspect = hints_at_secret(key) && !word.is_empty() && !is_anchored_path(word);
    if is_suspect { MASK.to_owned() } else { value(word) }
}

/// As `shop.wsgi:app`.
pub fn is_python_object(word: &str) -> bool {
    let is_dotted = |part: &str| part.starts_with(char::is_alphabetic) && consists_of(part, "._");
    word.split_once(':').is_some_and(|(module, name)| is_dotted(module) && is_dotted(name))
}

fn url(word: &str) -> Option<String> {
    let (scheme, rest) = word.split_once("://")?;
    let is_in_scheme = |c: char| c.is_ascii_lowercase() || c == '+';
    if !scheme.strip_prefix("jdbc:").unwrap_or(scheme).chars().all(is_in_scheme) {
        return None;
    }
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#', ';']).unwrap_or(rest.len()));
    let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
    // A password can hold a slash, so an `@` anywhere may end one.
    let is_host = consists_of(host, ".-") && port.parse::<u16>().is_ok() && !rest.contains('@');
    Some(match tail {
        _ if !is_host => format!("{scheme}://{MASK}"),
        "" | "/" => word.to_owned(),
        _ => format!("{scheme}://{authority}/{MASK}"),
    })
}

/// The first word of a command line, up to where it stops being a name. A title may go on there.
pub fn program(word: &str) -> String {
    let is_foreign = |c: char| !c.is_alphanumeric() && !"._-+/@~[]()".contains(c);
    match word.find(is_foreign).map(|end| word.split_at(end)) {
        None | Some((_, ":")) => word.to_owned(),
        Some((name, _)) => format!("{name}{MASK}"),
    }
}

/// Even in a path, a long run of letters and digits can be a key.
pub fn without_random_runs(word: &str) -> String {
    let is_border = |c: char| !c.is_ascii_alphanumeric();
    let pieces = word.split_inclusive(is_border).flat_map(|piece| {
        let (run, border) = piece.split_at(piece.trim_end_matches(is_border).len());
        let is_random =
            run.len() >= RANDOM_RUN_CHARACTERS && run.contains(|c: char| c.is_ascii_digit());
        [if is_random { MASK } else { run }, border]
    });
    pieces.collect()
}
