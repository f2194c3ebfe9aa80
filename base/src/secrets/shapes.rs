//! Secrets that can be told by their form: private keys, providers' tokens, credentials in URLs.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

/// Each token's prefix, and the least number of characters that follow it.
const TOKENS: [(&str, usize); 26] = [
    ("ghp_", 36),
    ("gho_", 36),
    ("ghu_", 36),
    ("ghs_", 36),
    ("ghr_", 36),
    ("github_pat_", 40),
    ("glpat-", 20),
    ("sk-ant-", 32),
    ("sk-proj-", 32),
    ("sk-svcacct-", 32),
    ("sk-or-v1-", 32),
    ("sk-", 48),
    ("sk_live_", 24),
    ("rk_live_", 24),
    ("xoxb-", 24),
    ("xoxp-", 24),
    ("xapp-", 24),
    ("AKIA", 16),
    ("ASIA", 16),
    ("AIza", 35),
    ("npm_", 36),
    ("hf_", 34),
    ("pypi-AgE", 50),
    ("dop_v1_", 64),
    ("dckr_pat_", 27),
    ("shpat_", 32),
];
/// Signs that a token is an example from documentation. The last is from GitHub's docs.
const EXAMPLES: [&str; 9] = [
    "example",
    "placeholder",
    "redacted",
    "your_",
    "your-",
    "xxxxxx",
    "00000000",
    "notareal",
    "16c7e42f292c6912",
];
const KEY_START: &[u8] = b"-----BEGIN ";
const KEY_END: &[u8] = b"-----END ";
/// Every line of a private key but its last is at least this long.
const KEY_LINE: usize = 32;
const LONGEST_KEY: usize = 16 << 10;
/// What source code and JSON put between two lines of a key.
const GAP: &str = r"(?:\\+[nr]|[^A-Za-z0-9/])*";

fn pattern(source: &str) -> Regex {
    let built = RegexBuilder::new(source).unicode(false).build();
    built.expect("a pattern in the source code")
}

/// Tokens, and each line of a private key.
pub(super) fn find(bytes: &[u8]) -> Vec<Range<usize>> {
    let mut places = tokens(bytes);
    for start in memmem::find_iter(bytes, KEY_START) {
        places.extend(key_lines(bytes, start));
    }
    places
}

/// One pass, since all output and every new file goes through here.
fn tokens(bytes: &[u8]) -> Vec<Range<usize>> {
    static STARTS: LazyLock<Vec<bool>> = LazyLock::new(|| {
        let mut starts = vec![false; 1 << 16];
        for (prefix, _) in TOKENS {
            starts[usize::from(prefix.as_bytes()[0]) << 8 | usize::from(prefix.as_bytes()[1])] =
                true;
        }
        starts
    });
    let starts = STARTS.as_slice();
    let mut places = Vec::new();
    let mut last_two = 0;
    for (at, &byte) in bytes.iter().enumerate() {
        last_two = (last_two << 8 | usize::from(byte)) & 0xffff;
        if starts[last_two] && starts_word(&bytes[..at - 1]) {
            places.extend(token_at(bytes, at - 1));
        }
    }
    places
}

fn token_at(bytes: &[u8], start: usize) -> Option<Range<usize>> {
    let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
    TOKENS.iter().find_map(|(prefix, least)| {
        let rest = bytes[start..].strip_prefix(prefix.as_bytes())?;
        let rest = &rest[..rest.iter().take(512).take_while(is_part).count()];
        let length = token_length(prefix, rest);
        let is_token = length >= *least && !is_example(&String::from_utf8_lossy(rest));
        is_token.then_some(start..start + prefix.len() + length)
    })
}

/// How much of `rest` can belong to a token that starts with `prefix`.
fn token_length(prefix: &str, rest: &[u8]) -> usize {
    let word = rest.split(|byte| b"_-".contains(byte)).next();
    let word = word.unwrap_or_default();
    let is_capitals = !word.iter().any(u8::is_ascii_lowercase);
    match prefix {
        // Base64 and words in capitals hold these letters too.
        "AKIA" | "ASIA" if word.len() == 16 && is_capitals && !word.ends_with(b"AAAA") => 16,
        "AIza" if rest.len() == 35 => 35,
        "AKIA" | "ASIA" | "AIza" => 0,
        // Ordinary identifiers have these prefixes too, as `npm_config_registry` does.
        "sk-" | "npm_" | "hf_" => word.len(),
        _ => rest.len(),
    }
}

/// Whether a word starts after `before`, which may end in an escape such as `\n` or a colour.
fn starts_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'0'..=b'9' | b'[', b'm'] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}

pub(super) fn is_example(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    EXAMPLES.iter().any(|sign| text.contains(sign))
}

/// Whether it holds a long run of letters and digits, as generated values do and names do not.
pub(super) fn looks_generated(text: &str) -> bool {
    let is_mixed =
        |run: &str| run.contains(|c: char| c.is_ascii_digit()) && run.contains(char::is_alphabetic);
    let mut runs = text.split(|c: char| !c.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= 12 && is_mixed(run)) && !is_example(text)
}

/// The lines of the private key whose first line is at `start`. None if no key follows it.
fn key_lines(bytes: &[u8], start: usize) -> Vec<Range<usize>> {
    static HEAD: LazyLock<Regex> = LazyLock::new(|| {
        let fields = format!(r"(?:{GAP}(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*)*");
        pattern(&format!(
            "^-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----{fields}"
        ))
    });
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        let line = "[A-Za-z0-9/][A-Za-z0-9+/=]*(?:[_-][A-Za-z0-9]+)*";
        pattern(&format!("^{GAP}(?:(END )|({line})|$)"))
    });
    let bytes = &bytes[..bytes.len().min(start + LONGEST_KEY)];
    let Some(head) = HEAD.find(&bytes[start..]) else {
        return Vec::new();
    };
    let next_line = |at: usize| {
        let line = LINE.captures(&bytes[at..])?.get(2)?;
        Some(at + line.start()..at + line.end())
    };
    let mut lines = Vec::new();
    let mut at = start + head.end();
    while let Some(line) = next_line(at) {
        at = line.end;
        let is_last = line.len() < KEY_LINE;
        if !is_last || (!lines.is_empty() && next_line(at).is_none()) {
            lines.push(line);
        }
        if is_last {
            break;
        }
    }
    let is_real = |line: &Range<usize>| {
        let text = String::from_utf8_lossy(&bytes[line.clone()]);
        let is_cut_short = bytes[line.end..].starts_with(b"...");
        let is_name = text.contains('_') && !looks_generated(&text);
        !is_cut_short && !is_name && !is_example(&text)
    };
    if !lines.first().is_some_and(is_real) {
        lines.clear();
    }
    lines
}

/// Where the line starts that begins a private key whose end is still to come.
pub fn unfinished_key(bytes: &[u8]) -> Option<usize> {
    let recent = bytes.len().saturating_sub(LONGEST_KEY);
    let start = recent + memmem::rfind(&bytes[recent..], KEY_START)?;
    let mut lines = bytes[start..].split(|byte| *byte == b'\n');
    let is_open = lines.next()?.trim_ascii_end().ends_with(b"KEY-----")
        && memmem::find(&bytes[start..], KEY_END).is_none();
    is_open.then(|| memchr::memrchr(b'\n', &bytes[..start]).map_or(0, |end| end + 1))
}

/// The user and the password, if there is one, of each URL that has a login.
pub(super) fn logins(bytes: &[u8]) -> Vec<(Range<usize>, Option<Range<usize>>)> {
    let ends_host = |byte: &&u8| byte.is_ascii_whitespace() || b"/\"\\".contains(byte);
    let mut found = Vec::new();
    for start in memmem::find_iter(bytes, b"://").map(|at| at + 3) {
        let length = bytes[start..]
            .iter()
            .take_while(|it| !ends_host(it))
            .count();
        let Some(end) = memchr::memrchr(b'@', &bytes[start..start + length]) else {
            continue;
        };
        found.push(match memchr::memchr(b':', &bytes[start..start + end]) {
            Some(colon) => (start..start + colon, Some(start + colon + 1..start + end)),
            None => (start..start + end, None),
        });
    }
    found
}

/// Generated credentials in any URL, such as that of a remote which git names when a push fails.
pub(super) fn find_in_urls(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let parts = logins(bytes).into_iter();
    let parts = parts.flat_map(|(user, password)| [user].into_iter().chain(password));
    parts.filter(|part| looks_generated(&String::from_utf8_lossy(&bytes[part.clone()])))
}
