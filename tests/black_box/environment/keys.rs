//! Who gets the agents' keys, and that secrets of the settings are masked.

use serde_json::json;
use test_support::images;

use super::{export, one_unit};
use crate::harness::Repo;

const KEY: &str = "key-of-the-model";
const HAS_NO_KEY: &str = "! env | grep -q key-of-the";

/// The files of the driver's that hold `text`, but for the journal, which has the settings.
fn files_with(repo: &Repo, text: &str) -> String {
    let folders = r#".git/driver "$DRIVER_HOME" job.json*"#;
    repo.sh(&format!(
        "grep -rlF --exclude='journal*' {text} {folders} || true"
    ))
}

#[test]
fn only_sessions_get_the_keys_of_any_cli() {
    let mut repo = Repo::new();
    for name in [
        "ANTHROPIC_API_KEY",
        "CODEX_API_KEY",
        "GEMINI_API_KEY",
        "PROXY_TOKEN",
    ] {
        export(&mut repo, name, KEY);
    }
    export(&mut repo, "OPENAI_API_KEY", "for-the-tests");
    let check = format!(r#"test -f a.txt -a "$OPENAI_API_KEY" = for-the-tests && {HAS_NO_KEY}"#);
    one_unit(&repo, &check, r#"test -n "$GEMINI_API_KEY" && touch a.txt"#);
    repo.write_script(".git/hooks/pre-commit", HAS_NO_KEY);
    let seen = repo.beside("seen-by-hooks");
    for hook in ["post-merge", "reference-transaction"] {
        let script = format!("{{ echo ran {hook}; env; }} >> '{}'", seen.display());
        repo.write_script(&format!(".git/hooks/{hook}"), &script);
    }
    repo.settings(json!({
        "setup": HAS_NO_KEY,
        "expose": ["OPENAI_API_KEY"],
        "agents": {"codex": {"env": {"PROXY_TOKEN": "key-of-the-proxy"}}},
    }));
    repo.run(&[]).exits(0);
    let seen = std::fs::read_to_string(seen).unwrap();
    assert!(seen.contains("ran post-merge") && seen.contains("ran reference-transaction"));
    assert!(
        seen.contains("for-the-tests") && !seen.contains(KEY),
        "{seen}"
    );
}

#[test]
fn withheld_keys_and_the_secrets_of_the_settings_are_masked() {
    let mut repo = Repo::new();
    export(&mut repo, "ANTHROPIC_API_KEY", "secret-withheld");
    export(&mut repo, "OLD_TOKEN", "secret-removed");
    let found = "secret-withheld secret-removed secret-of-env secret-of-agent secret-of-sandbox";
    repo.program("leak", &format!("#!/bin/sh\necho {found}; exit 1"));
    one_unit(&repo, "leak", "leak; touch a.txt");
    repo.settings(json!({
        "env": {"DB_PASSWORD": "secret-of-env", "OLD_TOKEN": null},
        "agents": {"codex": {"env": {"PROXY_TOKEN": "secret-of-agent"}}},
        "roles": {"reviewer": {"sandbox": {"image": "a", "env": {"TOKEN": "secret-of-sandbox"}}}},
    }));
    repo.run(&[]).never_says("secret-");
    assert_ne!(files_with(&repo, "masked"), "");
    assert_eq!(files_with(&repo, "secret-"), "");
}

#[test]
fn a_sandbox_gets_the_setting_env_through_no_file_and_its_checks_get_no_key() {
    let (Some(image), Some(engine)) = (images::busybox(), images::engine()) else {
        return;
    };
    let mut repo = Repo::new();
    export(&mut repo, "DOCKER_HOST", engine);
    let has = r#"test "$DOCKER_HOST ${#TOKEN} ${#DB_PASSWORD}" = "inner 17 13""#;
    one_unit(
        &repo,
        &format!("test -f a.txt && {has} && {HAS_NO_KEY}"),
        "",
    );
    let work = format!(r#"echo $TOKEN; {has} && test -n "$ANTHROPIC_API_KEY" && touch a.txt"#);
    repo.settings(json!({
        "agent": {"command": work},
        "env": {"DOCKER_HOST": "inner", "DB_PASSWORD": "secret-of-env"},
        "sandbox": {"image": image, "env": {"TOKEN": "secret-of-sandbox", "ANTHROPIC_API_KEY": KEY}},
        "setup": r#"echo $TOKEN $DB_PASSWORD"#,
    }));
    repo.run(&[]).exits(0);
    assert_eq!(files_with(&repo, "secret-of"), "");
}
