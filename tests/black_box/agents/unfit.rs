//! A CLI that cannot work here is found before it has cost an attempt.

use std::fs;

use serde_json::json;
use test_support::images::{self, Recipe};

use crate::harness::{Repo, unit};

fn job(settings: serde_json::Value) -> Repo {
    let mut repo = Repo::new();
    // So that `doctor` is quick.
    repo.program("chromium", "#!/bin/sh\nexit 1\n");
    let socket = format!("unix://{}", repo.beside("no-docker.sock").display());
    repo.env.push(("DOCKER_HOST".into(), socket));
    repo.units(json!([unit("a", &[])])).settings(settings);
    repo
}

#[track_caller]
fn assert_stopped(repo: &Repo, commands: &[&str], words: &str) {
    for command in commands {
        repo.driver(&[command]).exits(10).says(words);
    }
    assert!(repo.ledger().is_empty());
}

#[test]
fn an_unknown_major_version_is_refused_unless_the_user_accepts_it() {
    let repo = job(json!({"agent": "opencode"}));
    repo.program("opencode", "#!/bin/sh\necho opencode v3.0.1\n");
    assert_stopped(&repo, &["check", "doctor", "run"], "install 1.x or 2.x");
    repo.settings(json!({"agents": {"opencode": {"any_version": true}}}));
    repo.driver(&["doctor"])
        .exits(0)
        .says("v3.0.1")
        .never_says("claude");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn so_is_one_in_an_image() {
    let recipe = Recipe::busybox().map(|it| it.script("/bin/opencode", "#!/bin/sh\necho 3.0.1\n"));
    let Some((engine, image)) = images::engine().zip(recipe.and_then(|it| it.build("opencode-3")))
    else {
        return;
    };
    let mut repo = job(json!({"agent": "opencode", "sandbox": {"image": image}}));
    repo.env.push(("DOCKER_HOST".into(), engine.into()));
    assert_stopped(
        &repo,
        &["run"],
        "in the sandbox, opencode is at version 3.x",
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_google_login_that_has_ended_is_found_and_stops_only_a_job_with_no_other_agent() {
    let mut repo = job(json!({"agent": "gemini"}));
    repo.program("gemini", "#!/bin/sh\necho 0.72.0\n");
    assert_stopped(&repo, &["check", "doctor"], "gemini has no key");
    fs::create_dir(repo.beside("home/.gemini")).unwrap();
    let settings = json!({"security": {"auth": {"selectedType": "oauth-personal"}}});
    fs::write(
        repo.beside("home/.gemini/settings.json"),
        settings.to_string(),
    )
    .unwrap();
    assert_stopped(&repo, &["check", "doctor"], "Google has ended");
    repo.settings(json!({"agent": ["gemini", {"command": "true"}]}));
    repo.driver(&["check"])
        .exits(0)
        .says("warning: gemini has a personal");
    repo.env.push(("GEMINI_API_KEY".into(), "dummy".into()));
    repo.driver(&["doctor"]).exits(0);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_command_that_does_not_speak_the_protocol_is_found() {
    let repo = job(json!({"agent": {"acp": "echo 'Unknown flag' >&2"}}));
    assert_stopped(&repo, &["check", "doctor"], "Unknown flag");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn codex_needs_a_key_that_it_reads_and_namespaces_for_its_sandbox() {
    let Some((codex, bubblewrap)) = test_support::codex().zip(test_support::program("bwrap"))
    else {
        return;
    };
    let mut repo = job(json!({"agent": "codex", "agents": {"codex": {"program": codex}}}));
    repo.env.push(("OPENAI_API_KEY".into(), "dummy".into()));
    assert_stopped(
        &repo,
        &["check", "doctor"],
        "Codex does not read OPENAI_API_KEY",
    );

    repo.env.push(("CODEX_API_KEY".into(), "dummy".into()));
    repo.driver(&["check"]).exits(0);
    let without_namespaces = |command: &str| {
        let mut barred = repo.command(&bubblewrap);
        barred.args(
            "--dev-bind / / --unshare-user --unshare-net --disable-userns --cap-drop ALL"
                .split(' '),
        );
        repo.start(barred.args([env!("CARGO_BIN_EXE_driver"), command]))
            .wait()
    };
    for command in ["check", "doctor", "run"] {
        without_namespaces(command)
            .exits(10)
            .says("its own sandbox fails");
    }
    assert!(repo.ledger().is_empty());
    repo.settings(json!({"dangerously_skip_permissions": true}));
    without_namespaces("doctor").exits(0);
}
