//! Finding secrets, and masking them in what is logged or shown.
//!
//! A *strong* secret is one that honest text does not hold by chance: a value that nobody would
//! guess, a private key, or a token of a well-known shape. Only those keep work from landing.

mod shapes;
mod values;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use memchr::memmem::Finder;
use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use shapes::unfinished_key;

const MASK: &[u8] = b"[masked]";

static KNOWN: LazyLock<RwLock<Arc<Secrets>>> =
    LazyLock::new(|| RwLock::new(Arc::new(Secrets::gather(std::env::vars_os(), &[]))));

/// The secrets of this process's environment, and all that it has [learned](learn). Whatever
/// clips or prints text masks these first, since half a secret can no longer be found.
pub fn known() -> Arc<Secrets> {
    Arc::clone(&KNOWN.read())
}

pub fn learn(secrets: &Secrets) {
    let mut known = KNOWN.write();
    let all = known.0.iter().chain(&secrets.0);
    *known = Arc::new(Secrets::of(
        all.map(|it| (it.finder.needle().to_vec(), it.is_strong)),
    ));
}

struct Secret {
    finder: Finder<'static>,
    is_strong: bool,
}

#[derive(Default)]
pub struct Secrets(Vec<Secret>);

impl Secrets {
    /// Collects values under secret-looking names, and private keys and URL credentials under any
    /// name.
    pub fn gather(
        environment: impl IntoIterator<Item = (OsString, OsString)>,
        files: &[PathBuf],
    ) -> Self {
        let mut found = values::Found::default();
        for (name, value) in environment {
            if name != "PWD" && name != "OLDPWD" {
                found.add_variable(&name.to_string_lossy(), &value.to_string_lossy());
            }
        }
        files.iter().for_each(|file| found.add_path(file));
        Self::of(found.0.into_iter().flat_map(|(value, is_strong)| {
            // Agents' logs are JSON, where a quote or a backslash is written differently.
            let quoted = Value::from(value.as_str()).to_string();
            let in_json = quoted[1..quoted.len() - 1].to_owned();
            [value, in_json].map(|text| (text.into_bytes(), is_strong))
        }))
    }

    fn of(values: impl Iterator<Item = (Vec<u8>, bool)>) -> Self {
        let mut distinct = BTreeMap::new();
        for (value, is_strong) in values {
            *distinct.entry(value).or_insert(false) |= is_strong;
        }
        let secrets = distinct.into_iter().map(|(value, is_strong)| Secret {
            finder: Finder::new(&value).into_owned(),
            is_strong,
        });
        Self(secrets.collect())
    }

    /// Where the strong secrets are. The places may overlap.
    pub fn find_strong(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places = self.find_values(bytes, true);
        places.extend(shapes::find(bytes));
        places
    }

    fn find_values(&self, bytes: &[u8], is_strong: bool) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for Secret { finder, .. } in self.0.iter().filter(|it| it.is_strong == is_strong) {
            let length = finder.needle().len();
            places.extend(finder.find_iter(bytes).map(|start| start..start + length));
        }
        places
    }

    /// For what programs and agents print.
    pub fn mask_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let mut places = self.find_strong(bytes);
        places.extend(shapes::find_in_urls(bytes));
        places.extend(self.find_values(bytes, false));
        mask_places(bytes, places)
    }

    pub fn mask(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.mask_bytes(text.as_bytes())).into_owned()
    }

    /// Masks only strong secrets, so that a password like `postgres` does not garble ids and commands.
    pub fn mask_strong<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut places = self.find_strong(text.as_bytes());
        places.extend(shapes::find_in_urls(text.as_bytes()));
        match mask_places(text.as_bytes(), places) {
            Cow::Borrowed(_) => Cow::Borrowed(text),
            Cow::Owned(masked) => Cow::Owned(String::from_utf8_lossy(&masked).into_owned()),
        }
    }

    /// Masks every text in a record.
    pub fn mask_all<T: Serialize + DeserializeOwned>(&self, record: T) -> T {
        let Ok(mut value) = serde_json::to_value(&record) else {
            return record;
        };
        crate::json::rewrite_strings(&mut value, |text| self.mask(text));
        serde_json::from_value(value).unwrap_or(record)
    }
}

/// Masks these ranges. Ranges that overlap get one mask.
pub fn mask_places(bytes: &[u8], mut places: Vec<Range<usize>>) -> Cow<'_, [u8]> {
    if places.is_empty() {
        return Cow::Borrowed(bytes);
    }
    places.sort_by_key(|place| place.start);
    let mut masked = Vec::with_capacity(bytes.len());
    let mut copied = 0;
    for place in places {
        if place.start >= copied {
            masked.extend_from_slice(&bytes[copied..place.start]);
            masked.extend_from_slice(MASK);
        }
        copied = copied.max(place.end);
    }
    masked.extend_from_slice(&bytes[copied..]);
    Cow::Owned(masked)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RANDOM: &str = "q7Lw2Zr9Xc4Vb1Nm8Kj5Hg3Fd6Sa0PoIuYtR";

    fn of_variable(name: &str, value: &str) -> Secrets {
        Secrets::gather([(name.into(), value.into())], &[])
    }

    fn private_key(body: &str) -> String {
        let label = "RSA PRIVATE KEY";
        format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----")
    }

    #[test]
    fn only_long_values_under_secret_names_are_masked() {
        for (name, value, shown) in [
            ("MY_API_KEY", "sk-12345678", "[masked]"),
            ("DB_PASSWORD", "seven77", "seven77"),
            ("GIT_AUTHOR_NAME", "The Maintainers", "The Maintainers"),
            ("SSH_AUTH_SOCK", "/tmp/agent.1", "/tmp/agent.1"),
            ("MYSQL_PWD", "hunter2hunter2", "[masked]"),
            ("PWD", "/home/someone", "/home/someone"),
            ("OLDPWD", "/home/someone", "/home/someone"),
            ("DB", "pg://app:hunter2hunter2@db", "pg://app:[masked]@db"),
            ("GIT", "ssh://deploy-user@host", "ssh://deploy-user@host"),
            (
                "FEED",
                "http://h/?a=1&token=h2h2h2h2",
                "http://h/?a=1&token=[masked]",
            ),
            ("ODBC", "Server=db;Pwd=h2h2h2h2;", "Server=db;Pwd=[masked];"),
        ] {
            assert_eq!(of_variable(name, value).mask(value), shown, "{name}");
        }
        let in_json = of_variable("NPM_TOKEN", r#"with"a\quote"#).mask(r#""with\"a\\quote""#);
        assert_eq!(in_json, r#""[masked]""#);
        for value in [format!("https://{RANDOM}@host/x"), private_key(RANDOM)] {
            assert_eq!(of_variable("ANY", &value).mask(RANDOM), "[masked]");
        }
    }

    #[test]
    fn a_headers_token_is_known_without_its_scheme() {
        let header = ("AUTH_HEADER".into(), format!("Bearer {RANDOM}").into());
        let secrets = Secrets::gather([header], &[]);
        assert_eq!(secrets.mask_strong(RANDOM), "[masked]");
    }

    #[test]
    fn what_honest_work_may_hold_is_not_strong() {
        for (name, value, is_strong) in [
            ("DB_PASSWORD", "postgres", false),
            ("DB_PASSWORD", "Password123", false),
            ("SECRET_KEY", "dev-secret-change-in-production", false),
            ("AUTH_URL", "https://login.acme.io/v2", false),
            ("AUTH_USER_MODEL", "accounts.User", false),
            ("CACHE_KEY", "user-profile-v2", false),
            ("NEXT_PUBLIC_MAPS_KEY", RANDOM, false),
            ("DB_PASSWORD", "Tr0ub4dor&3", true),
            ("DB_PASSWORD_PROD", "correct-horse-battery", true),
            ("SECRET_ID", RANDOM, true),
        ] {
            let secrets = of_variable(name, value);
            let found = secrets.find_strong(value.as_bytes());
            assert_eq!(!found.is_empty(), is_strong, "{name}={value}");
            assert_eq!(secrets.mask(value), "[masked]");
        }
    }

    #[test]
    fn keys_and_tokens_are_known_by_shape_and_examples_are_not() {
        let key = private_key(&format!("{RANDOM}\n{RANDOM}\nAb=="));
        let masked = private_key("[masked]\n[masked]\n[masked]");
        let secrets = Secrets::default();
        assert_eq!(secrets.mask(&key), masked);
        assert_eq!(
            secrets.mask(&key.replace('\n', "\\n")),
            masked.replace('\n', "\\n")
        );
        assert_eq!(
            secrets.mask(&format!(r"a\nghp_{RANDOM} https://ci:{RANDOM}@host")),
            r"a\n[masked] https://ci:[masked]@host"
        );
        for honest in [
            "AKIAIOSFODNN7EXAMPLE".to_owned(),
            format!("ghp_{}", "x".repeat(36)),
            format!("task-{RANDOM}{RANDOM}"),
            "postgres://postgres:postgres@localhost".to_owned(),
            private_key("..."),
            private_key(&format!("{RANDOM}...")),
        ] {
            assert_eq!(secrets.mask(&honest), honest);
        }
    }

    #[test]
    fn files_of_the_usual_shapes_are_read() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            (
                "a",
                "\u{feff}export TOKEN=\"abcdefgh\"\r\nHOST=localhost\r\n",
            ),
            ("a", "HOST=localhost\rTOKEN=abcdefgh\r"),
            ("a", "SECRET=abcdefgh # staging\nHOST=localhost"),
            ("a", "SECRET=\"first\nabcdefgh\"\nHOST=localhost"),
            ("a", "db:\n  password: 'abcdefgh'\n  host: localhost"),
            ("a", "db:\n  key: |\n    abcdefgh\n  host: localhost"),
            (
                "a",
                r#"{"db": {"apiKey": "abcdefgh", "host": "localhost"}}"#,
            ),
            ("a", "//localhost/:_authToken=abcdefgh"),
            ("a", "machine localhost login me password abcdefgh"),
            ("a", "https://me:abcdefgh@localhost"),
            ("a", &format!("{}\nlocalhost", private_key("abcdefgh"))),
            ("db_password", "abcdefgh\n"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
            let secrets = Secrets::gather([], &[folder.path().to_owned()]);
            let shown = secrets.mask("abcdefgh localhost");
            assert_eq!(shown, "[masked] localhost", "{text}");
            std::fs::remove_file(folder.path().join(name)).unwrap();
        }
    }
}
