//! Which values of variables and files are secrets, and which of those are strong.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::shapes::{self, is_example, looks_generated};

/// Shorter values are too likely to be ordinary words.
const SHORTEST: usize = 8;
const MOST_FILE_BYTES: u64 = 1 << 20;
const SECRET_ENDINGS: &str = "key token secret secrets password passwd passphrase pwd credential \
    credentials auth dsn cookie";
const SECRET_WORDS: &str = "pass pat private webhook";
/// Such a name tells where a secret is, not what it is.
const POINTER_ENDINGS: [&str; 4] = ["_FILE", "_PATH", "_SOCK", "_DIR"];
/// A variable whose name ends in one of these, such as `AUTH_PROVIDER`, mostly holds a setting.
const SETTING_ENDINGS: &str = "url uri host domain endpoint name user username email model type \
    method mode provider backend prefix header id issuer audience algorithm region scope";
/// Before `KEY`, as in `CACHE_KEY`, these name a lookup key and not a credential.
const LOOKUP_KEYS: &str = "cache sort partition primary foreign routing storage project";
const AUTH_SCHEMES: &str = "bearer basic token apikey api-key";
const PUBLIC_WORDS: &str = "public publishable";
/// One of these among plain words marks a value as made up for development.
const DEVELOPMENT_WORDS: &str =
    "dev development local localhost test testing dummy insecure change changeme";
/// A value made only of these words is a well-known default, and no secret.
const COMMON_WORDS: &str = "password passw pass pw secret key token admin root user postgres mysql \
    redis mongo db my app api jwt super";

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it.eq_ignore_ascii_case(word))
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphabetic());
    words.filter(|word| !word.is_empty())
}

fn looks_secret(name: &str) -> bool {
    let is_secret = |word: &str| {
        let word = word.to_ascii_lowercase();
        is_among(SECRET_WORDS, &word) || SECRET_ENDINGS.split(' ').any(|end| word.ends_with(end))
    };
    let name = name.to_ascii_uppercase();
    words(&name).any(is_secret)
        && !POINTER_ENDINGS.iter().any(|end| name.ends_with(end))
        && !name.starts_with("GIT_CONFIG_KEY_")
}

fn is_strong(name: &str, value: &str) -> bool {
    let is_path = ["./", "~/", "${"].iter().any(|it| value.starts_with(it))
        || (value.starts_with('/') && Path::new(value).exists());
    if is_path || is_example(value) || words(name).any(|word| is_among(PUBLIC_WORDS, word)) {
        return false;
    }
    looks_generated(value) || !(names_a_setting(name) || is_guessable(value))
}

fn names_a_setting(name: &str) -> bool {
    let mut from_the_end = words(name).rev();
    let last = from_the_end.next().unwrap_or_default();
    if last.eq_ignore_ascii_case("key") {
        return from_the_end
            .next()
            .is_none_or(|it| is_among(LOOKUP_KEYS, it));
    }
    is_among(SETTING_ENDINGS, last) && !words(name).any(|it| it.eq_ignore_ascii_case("webhook"))
}

fn is_guessable(value: &str) -> bool {
    let digits = value.bytes().filter(u8::is_ascii_digit).count();
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_made_up = words(value).any(|word| is_among(DEVELOPMENT_WORDS, word))
        || words(value).all(|word| is_among(COMMON_WORDS, word));
    (is_one_word && value.len() < 16) || (is_made_up && digits <= 8)
}

/// Each secret, and whether it is strong.
#[derive(Default)]
pub(super) struct Found(pub Vec<(String, bool)>);

impl Found {
    fn add(&mut self, name: &str, value: &str) {
        if value.chars().count() >= SHORTEST {
            self.0.push((value.to_owned(), is_strong(name, value)));
        }
    }

    pub fn add_variable(&mut self, name: &str, value: &str) {
        if let Ok(document @ Value::Object(_)) = serde_json::from_str(value) {
            return self.add_json(name, &document);
        }
        self.add_unnamed(value);
        let is_folder = value.starts_with('/') && Path::new(value).is_dir();
        if looks_secret(name) && !is_folder && !value.contains("PRIVATE KEY-----") {
            // Output is masked line by line, and so a value is too.
            let lines = value.lines().map(str::trim);
            for line in lines.filter(|line| !line.starts_with("-----")) {
                self.add(name, line);
                // A header's value, such as `Bearer TOKEN`, is also used without its scheme.
                let mut from_the_end = line.split_whitespace().rev();
                if let (Some(token), Some(scheme)) = (from_the_end.next(), from_the_end.next())
                    && is_among(AUTH_SCHEMES, scheme)
                {
                    self.add(name, token);
                }
            }
        }
    }

    fn add_json(&mut self, name: &str, value: &Value) {
        match value {
            Value::String(text) => self.add_variable(name, text),
            Value::Array(items) => items.iter().for_each(|item| self.add_json(name, item)),
            Value::Object(fields) => fields.iter().for_each(|(name, it)| self.add_json(name, it)),
            _ => {}
        }
    }

    /// Adds what is secret whatever its variable is called: logins, URL parameters, keys, tokens.
    fn add_unnamed(&mut self, text: &str) {
        for (user, password) in shapes::logins(text.as_bytes()) {
            if looks_generated(&text[user.clone()]) {
                self.add("token", &text[user]);
            }
            if let Some(password) = password.map(|place| &text[place]) {
                self.add("password", password);
                self.add(
                    "password",
                    &percent_decode_str(password).decode_utf8_lossy(),
                );
            }
        }
        // The parameters of a URL, or of a connection string.
        for parameter in text.split(['?', '&', ';']).skip(1) {
            if let Some((name, rest)) = parameter.split_once('=')
                && !name.contains(char::is_whitespace)
                && (looks_secret(name) || name == "sig")
            {
                let mut values = rest.split(|c: char| c.is_whitespace() || "\"'#".contains(c));
                self.add(name, values.next().unwrap_or_default());
            }
        }
        for after in text.split("PRIVATE KEY-----").skip(1) {
            if let Some((body, _)) = after.split_once("-----END") {
                for line in body.replace("\\n", "\n").split_whitespace() {
                    self.add("secret", line);
                }
            }
        }
        for place in shapes::find(text.as_bytes()) {
            self.add("secret", &text[place]);
        }
    }

    /// A file, or the files below a folder.
    pub fn add_path(&mut self, path: &Path) {
        if path.symlink_metadata().is_ok_and(|meta| meta.is_dir()) {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_name() != ".git") {
                self.add_path(&entry.path());
            }
            return;
        }
        let mut bytes = Vec::new();
        let read = |file: File| file.take(MOST_FILE_BYTES).read_to_end(&mut bytes);
        if path.is_file() && File::open(path).and_then(read).is_ok() {
            self.add_file(path, &crate::encoding::decode_lossy(&bytes));
        }
    }

    fn add_file(&mut self, path: &Path, text: &str) {
        if let Ok(document @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
            return self.add_json("", &document);
        }
        self.add_unnamed(text);
        // A file that is one value, as Docker's and Kubernetes' secrets are, is named by its path.
        let whole = text.trim();
        if !whole.trim_end_matches('=').contains(['=', ' ', '\n', '\r']) {
            let mut names = path.iter().rev().take(2).map(|it| it.to_string_lossy());
            if names.any(|name| looks_secret(&name)) || looks_generated(whole) {
                self.add("secret", whole);
            }
        }
        self.add_assignments(text);
        // The form of `.netrc`.
        let fields: Vec<&str> = text.split_whitespace().collect();
        for window in fields.windows(4) {
            if let ["login", _, "password", password] = window {
                self.add("password", password);
            }
        }
    }

    /// Lines of `name=value` or `name: value`, as in `.env`, YAML, TOML and INI files.
    fn add_assignments(&mut self, text: &str) {
        let indent = |line: &str| line.len() - line.trim_start().len();
        let lines: Vec<&str> = text
            .split(['\r', '\n'])
            .filter(|it| !it.is_empty())
            .collect();
        for (number, line) in lines.iter().enumerate() {
            let is_separator =
                |at: &usize| line[*at..].starts_with('=') || line[*at..].starts_with(": ");
            let mut marks = line.match_indices(['=', ':']).map(|(at, _)| at);
            let Some(at) = marks.find(is_separator) else {
                continue;
            };
            let name = line[..at].trim();
            let value = line[at + 1..].trim();
            if !looks_secret(name) {
                continue;
            }
            let later = lines[number + 1..].iter().copied();
            let quote = value.chars().next().filter(|c| "\"'".contains(*c));
            let value = match quote {
                Some(quote) => match value[1..].rsplit_once(quote) {
                    Some((quoted, _)) => quoted.to_owned(),
                    None => {
                        let rest = [&value[1..]].into_iter().chain(later.take(200));
                        let rest = rest.collect::<Vec<_>>().join("\n");
                        rest.split_once(quote).unwrap_or((value, "")).0.to_owned()
                    }
                },
                None if matches!(value, "|" | "|-" | ">" | ">-") => {
                    let block = later.take_while(|next| indent(next) > indent(line));
                    block.collect::<Vec<_>>().join("\n")
                }
                None => value.split(" #").next().unwrap_or(value).to_owned(),
            };
            self.add_variable(name, &value);
        }
    }
}
