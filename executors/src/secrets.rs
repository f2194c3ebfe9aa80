//! Masking secrets in what is logged or shown.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use memchr::memmem::Finder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Shorter values are too likely to be ordinary words.
const SHORTEST: usize = 8;
const MASK: &[u8] = b"[masked]";
const MOST_FILE_BYTES: u64 = 1 << 20;
const SECRET_ENDINGS: [&str; 12] = [
    "KEY",
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "AUTH",
    "DSN",
    "COOKIE",
];
const SECRET_WORDS: [&str; 4] = ["PASS", "PAT", "PRIVATE", "WEBHOOK"];
/// Such a name tells where a secret is, not what it is.
const POINTER_ENDINGS: [&str; 4] = ["_FILE", "_PATH", "_SOCK", "_DIR"];

#[derive(Default)]
pub struct Secrets(Vec<Finder<'static>>);

impl Secrets {
    /// Values under secret-looking names, and passwords in URLs under any name.
    pub fn gather(
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        files: &[PathBuf],
    ) -> Self {
        let mut values = Vec::new();
        for (name, value) in environment {
            consider(
                &name.to_string_lossy(),
                &value.to_string_lossy(),
                &mut values,
            );
        }
        for file in files {
            let mut bytes = Vec::new();
            if File::open(file)
                .and_then(|file| file.take(MOST_FILE_BYTES).read_to_end(&mut bytes))
                .is_ok()
            {
                consider_file(&String::from_utf8_lossy(&bytes), &mut values);
            }
        }
        // Agents' logs are JSON, where a quote or a backslash is written differently.
        let in_json = values
            .iter()
            .map(|value| Value::from(value.as_str()).to_string());
        let in_json: Vec<String> = in_json
            .map(|quoted| quoted[1..quoted.len() - 1].to_owned())
            .collect();
        values.extend(in_json);
        values.sort_by_cached_key(|value| (Reverse(value.len()), value.clone()));
        values.dedup();
        Self(
            values
                .iter()
                .map(|value| Finder::new(value).into_owned())
                .collect(),
        )
    }

    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.iter().fold(Cow::Borrowed(bytes), |bytes, secret| {
            let (mut masked, mut copied) = (Vec::new(), 0);
            for start in secret.find_iter(&bytes) {
                masked.extend_from_slice(&bytes[copied..start]);
                masked.extend_from_slice(MASK);
                copied = start + secret.needle().len();
            }
            if copied == 0 {
                return bytes;
            }
            masked.extend_from_slice(&bytes[copied..]);
            Cow::Owned(masked)
        })
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    /// Masks every text in a record.
    pub fn mask_all<T: Serialize + DeserializeOwned>(&self, record: T) -> T {
        let Ok(mut value) = serde_json::to_value(&record) else {
            return record;
        };
        let mut pending = vec![&mut value];
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => *text = self.mask(text),
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.values_mut()),
                _ => {}
            }
        }
        serde_json::from_value(value).unwrap_or(record)
    }
}

fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_secret = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    name.split(|c: char| !c.is_ascii_alphabetic())
        .any(is_secret)
        && !POINTER_ENDINGS.iter().any(|end| name.ends_with(end))
        && !name.starts_with("GIT_CONFIG_KEY_")
}

fn consider(name: &str, value: &str, found: &mut Vec<String>) {
    let authority = value
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    let password = authority.and_then(|(login, _)| Some(login.split_once(':')?.1));
    // Output is masked line by line, and so a value is too.
    let lines = value.lines().filter(|_| looks_secret(name)).map(str::trim);
    found.extend(
        lines
            .chain(password)
            .filter(|text| text.chars().count() >= SHORTEST)
            .map(String::from),
    );
}

/// JSON, or lines of `name=value` or `name: value`, as in `.env`, YAML, TOML and INI files.
fn consider_file(text: &str, found: &mut Vec<String>) {
    let text = text.trim_start_matches('\u{feff}');
    if let Ok(document) = serde_json::from_str::<Value>(text) {
        let mut pending = vec![("", &document)];
        while let Some((name, value)) = pending.pop() {
            match value {
                Value::String(text) => consider(name, text, found),
                Value::Array(items) => pending.extend(items.iter().map(|item| (name, item))),
                Value::Object(fields) => {
                    pending.extend(fields.iter().map(|(name, value)| (name.as_str(), value)))
                }
                _ => {}
            }
        }
        return;
    }
    let mut in_private_key = false;
    for line in text.split(['\r', '\n']) {
        if line.contains("PRIVATE KEY-----") {
            in_private_key = !line.contains("-----END");
        } else if in_private_key {
            consider("KEY", line, found);
            continue;
        }
        let separator = |at: &usize| line[*at..].starts_with('=') || line[*at..].starts_with(": ");
        let Some(at) = line
            .match_indices(['=', ':'])
            .map(|(at, _)| at)
            .find(separator)
        else {
            continue;
        };
        let value = line[at + 1..].trim();
        let quoted = ['"', '\'']
            .into_iter()
            .find_map(|quote| Some(value.strip_prefix(quote)?.rsplit_once(quote)?.0));
        consider(
            line[..at].trim(),
            quoted.unwrap_or_else(|| value.split(" #").next().unwrap_or(value)),
            found,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_values_under_secret_names_are_masked() {
        let environment = [
            ("MY_API_KEY", "sk-12345678"),
            ("DB_PASSWORD", "seven77"),
            ("GIT_AUTHOR_NAME", "The Maintainers"),
            ("SSH_AUTH_SOCK", "/tmp/agent.1"),
            ("DATABASE_URL", "postgres://app:hunter2hunter2@db/app"),
            ("NPM_TOKEN", r#"with"a\quote"#),
        ];
        let secrets = Secrets::gather(
            environment.map(|(name, value)| (name.into(), value.into())),
            &[],
        );
        assert_eq!(
            secrets.mask(r#"sk-12345678 seven77 The Maintainers /tmp/agent.1 hunter2hunter2 "with\"a\\quote""#),
            r#"[masked] seven77 The Maintainers /tmp/agent.1 [masked] "[masked]""#
        );
    }

    #[test]
    fn files_of_the_usual_shapes_are_read() {
        for text in [
            "\u{feff}export TOKEN=\"abcdefgh\"\r\nHOST=localhost\r\n",
            "HOST=localhost\rTOKEN=abcdefgh\r",
            "SECRET=abcdefgh # staging\nHOST=localhost",
            "db:\n  password: 'abcdefgh'\n  host: localhost",
            r#"{"db": {"apiKey": "abcdefgh", "host": "localhost"}}"#,
            "//localhost/:_authToken=abcdefgh",
            "-----BEGIN PRIVATE KEY-----\nabcdefgh\n-----END PRIVATE KEY-----\nlocalhost",
        ] {
            let mut found = Vec::new();
            consider_file(text, &mut found);
            assert_eq!(found, ["abcdefgh"], "{text}");
        }
    }
}
