//! Files of which only a part is about tests: manifests, and Rust sources.

use serde_json::Value;
use toml_edit::{DocumentMut, Item};

use super::{pattern, rust};

const CARGO_KEYS: [&[&str]; 6] = [
    &["test"],
    &["package", "autotests"],
    &["lib", "test"],
    &["lib", "doctest"],
    &["lib", "harness"],
    &["workspace", "default-members"],
];
const PYPROJECT_KEYS: [&[&str]; 5] = [
    &["tool", "pytest"],
    &["tool", "coverage"],
    &["tool", "tox"],
    &["tool", "poe", "tasks", "test"],
    &["tool", "pdm", "scripts", "test"],
];
const PACKAGE_KEYS: [&str; 7] = ["jest", "mocha", "ava", "tap", "c8", "nyc", "vitest"];

pub fn is_manifest(path: &str) -> bool {
    pattern!(r"(^|/)(Cargo\.toml|pyproject\.toml|package\.json)$").is_match(path)
}

/// `base` with the parts that are about tests as `donor` has them. `None` if those are the same in
/// both, or if a manifest cannot be read: then its tool cannot read it either.
pub fn graft(path: &str, base: &str, donor: &str) -> Option<String> {
    match path.rsplit('/').next()? {
        "Cargo.toml" => graft_toml(base, donor, &CARGO_KEYS),
        "pyproject.toml" => graft_toml(base, donor, &PYPROJECT_KEYS),
        "package.json" => graft_package(base, donor),
        _ => {
            let ((code, own), (_, tests)) =
                (rust::split_off_tests(base), rust::split_off_tests(donor));
            (own.trim() != tests.trim()).then(|| format!("{}\n{tests}\n", code.trim_end()))
        }
    }
}

fn graft_toml(base: &str, donor: &str, keys: &[&[&str]]) -> Option<String> {
    let (mut base, donor) = (
        base.parse::<DocumentMut>().ok()?,
        donor.parse::<DocumentMut>().ok()?,
    );
    let mut differs = false;
    for key in keys {
        // As a value, a table can stand in any kind of parent, and has no place of its own in the file.
        let find = |file: &DocumentMut| {
            key.iter()
                .try_fold(file.as_item(), |item, part| item.get(part))?
                .clone()
                .into_value()
                .ok()
        };
        let (own, given) = (find(&base), find(&donor));
        if own.as_ref().map(ToString::to_string) == given.as_ref().map(ToString::to_string) {
            continue;
        }
        differs = true;
        let (last, parents) = key.split_last()?;
        let parent = parents.iter().try_fold(base.as_item_mut(), |item, part| {
            Some(
                item.as_table_like_mut()?
                    .entry(part)
                    .or_insert(toml_edit::table()),
            )
        });
        let parent = parent?.as_table_like_mut()?;
        parent.remove(last);
        if let Some(value) = given {
            parent.insert(last, Item::Value(value));
        }
    }
    differs.then(|| base.to_string())
}

fn graft_package(base: &str, donor: &str) -> Option<String> {
    let [base, donor] = [base, donor].map(|text| serde_json::from_str::<Value>(text).ok());
    let (base, donor) = (base?, donor?);
    let mut grafted = base.as_object()?.clone();
    for key in PACKAGE_KEYS {
        match donor.get(key) {
            Some(value) => grafted.insert(key.to_owned(), value.clone()),
            None => grafted.shift_remove(key),
        };
    }
    let runs_tests = pattern!(r"test|spec|jest|mocha|\b(ava|tap|tape|c8|nyc)\b");
    let theirs = donor
        .get("scripts")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    let mut scripts = grafted
        .get("scripts")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    // A new script stays, unless npm runs it by itself around a test script.
    scripts.retain(|name, _| {
        theirs.contains_key(name) || !pattern!(r"^(pre|post)test").is_match(name)
    });
    scripts.extend(theirs.into_iter().filter(|(name, script)| {
        runs_tests.is_match(name) || runs_tests.is_match(&script.to_string())
    }));
    if !scripts.is_empty() || grafted.contains_key("scripts") {
        grafted.insert("scripts".to_owned(), scripts.into());
    }
    let grafted = Value::from(grafted);
    (grafted != base).then(|| format!("{grafted:#}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dependencies_are_no_runner_settings() {
        assert_eq!(
            graft(
                "Cargo.toml",
                "[package]\n[dependencies]\na = '1'\n",
                "[package]\n"
            ),
            None
        );
        assert_eq!(
            graft(
                "a/package.json",
                r#"{"dependencies": {"a": "1"}, "scripts": {"new": "jest"}}"#,
                "{}"
            ),
            None
        );
        assert_eq!(graft("package.json", "{", "{}"), None);
    }

    #[test]
    fn runner_settings_go_back_and_the_rest_stays() {
        let old = "[tool.pytest.ini_options]\naddopts = '-x' # why\n";
        let grafted = graft("pyproject.toml", "[project]\nname = 'new'\n", old).unwrap();
        let grafted: DocumentMut = grafted.parse().unwrap();
        assert_eq!(
            grafted["tool"]["pytest"]["ini_options"]["addopts"].as_str(),
            Some("-x")
        );
        assert_eq!(grafted["project"]["name"].as_str(), Some("new"));

        let new = "[package]\nautotests = false\n[dependencies]\na = '1'\n[[test]]\nname = 'b'\n";
        let grafted: DocumentMut = graft("Cargo.toml", new, "[package]\n[[test]]\nname = 'a'\n")
            .unwrap()
            .parse()
            .unwrap();
        assert_eq!(grafted["test"][0]["name"].as_str(), Some("a"));
        assert!(
            grafted["package"].get("autotests").is_none() && grafted.contains_key("dependencies")
        );

        let new =
            r#"{"scripts": {"test": "true", "pretest": "rm -r test", "build": "new"}, "jest": {}}"#;
        let grafted = graft(
            "package.json",
            new,
            r#"{"scripts": {"test": "jest", "build": "old"}}"#,
        )
        .unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&grafted).unwrap(),
            serde_json::json!({"scripts": {"test": "jest", "build": "new"}})
        );
    }
}
