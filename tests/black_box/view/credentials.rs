//! What a session is not shown, and what still works.

use serde_json::json;

use super::{User, in_home, job, run_as};
use crate::harness::Repo;

const FILES: [&str; 7] = [
    ".ssh/id_ed25519",
    ".gnupg/private-keys-v1.d/key",
    ".aws/credentials",
    ".config/gh/hosts.yml",
    ".config/gcloud/credentials.db",
    ".git-credentials",
    "notes/diary",
];
const VARIABLES: [&str; 4] = [
    "GH_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "GITEA_TOKEN",
    "MY_PLACE",
];

/// A job whose session, check and `setup` each write down all that they can see.
fn with_credentials() -> Option<Repo> {
    let look = |who: &str| {
        format!(
            r#"{{ (cd; cat {} .netrc .npmrc .docker/config.json) || true; env; test ! -S "$OUT/agent" || echo made-up:socket; }} > "$OUT/{who}""#,
            FILES.join(" ")
        )
    };
    let mut repo = job(
        &format!("{}; test -f a.txt", look("check")),
        &format!("{}; touch a.txt", look("session")),
    )?;
    for file in FILES {
        in_home(&repo, file, &format!("made-up:{file}\n"));
    }
    in_home(
        &repo,
        ".netrc",
        "machine github.com\n login a\n password made-up:forge\nmachine packages.example login a password made-up:packages\n",
    );
    in_home(&repo, ".npmrc", "_authToken=made-up:npm\n");
    in_home(
        &repo,
        ".docker/config.json",
        r#"{"auths": {"made-up:registry": {}}, "currentContext": "made-up:engine"}"#,
    );
    let variables = VARIABLES.map(|name| (name.to_owned(), format!("made-up:{name}")));
    repo.env.extend(variables);
    std::os::unix::net::UnixListener::bind(repo.out("agent")).unwrap();
    repo.env.push((
        "SSH_AUTH_SOCK".into(),
        repo.out("agent").display().to_string(),
    ));
    repo.settings(json!({"setup": look("setup")}));
    Some(repo)
}

fn seen(repo: &Repo, who: &str) -> String {
    repo.sh(&format!(
        r#"grep -o 'made-up:[^ "]*' "$OUT/{who}" | cut -d: -f2 | LC_ALL=C sort | xargs"#
    ))
}

fn only_checks_and_setup_see_them(user: User) {
    let Some(repo) = with_credentials() else {
        return;
    };
    let Some(run) = run_as(user, &repo) else {
        return;
    };
    run.exits(0);
    assert_eq!(
        seen(&repo, "session"),
        "MY_PLACE engine notes/diary npm packages"
    );
    assert_eq!(
        seen(&repo, "check").split(' ').count(),
        FILES.len() + VARIABLES.len() + 6
    );
    assert_eq!(seen(&repo, "setup"), seen(&repo, "check"));
}

#[test]
fn only_checks_and_setup_see_those_of_root() {
    only_checks_and_setup_see_them(User::Root);
}

#[test]
fn only_checks_and_setup_see_those_of_an_ordinary_user() {
    only_checks_and_setup_see_them(User::Ordinary);
}

#[test]
fn in_a_job_with_a_forge_checks_do_without_gits_logins_unless_they_are_exposed() {
    for (expose, is_seen) in [(json!([]), false), (json!(["~/.git-credentials"]), true)] {
        let Some(repo) = with_credentials() else {
            return;
        };
        repo.settings(json!({"forge": {}, "expose": expose}));
        repo.run(&[]).exits(0);
        for who in ["check", "setup"] {
            let seen = seen(&repo, who);
            assert_eq!(seen.contains(".git-credentials"), is_seen, "{who}: {seen}");
            assert!(
                !seen.contains("forge") && seen.contains("packages"),
                "{who}: {seen}"
            );
        }
    }
}

#[test]
fn hide_and_expose_adjust_that() {
    let Some(repo) = with_credentials() else {
        return;
    };
    repo.settings(json!({
        "hide": ["~/notes", "MY_*", "~/.npmrc", "~/.netrc"],
        "expose": ["GH_TOKEN", "~/.ssh/id_ed25519", "~/.aws", "SSH_AUTH_SOCK"],
    }));
    repo.run(&[]).exits(0);
    assert_eq!(
        seen(&repo, "session"),
        ".aws/credentials .ssh/id_ed25519 GH_TOKEN engine socket"
    );
}

#[test]
fn the_agents_own_cloud_and_a_registrys_token_stay() {
    let Some(mut repo) = with_credentials() else {
        return;
    };
    repo.env
        .push(("CLAUDE_CODE_USE_BEDROCK".into(), "1".into()));
    repo.env.push(("CLAUDE_CODE_USE_VERTEX".into(), "0".into()));
    in_home(&repo, ".npmrc", "_authToken=${GITEA_TOKEN}\n");
    repo.run(&[]).exits(0);
    assert_eq!(
        seen(&repo, "session"),
        ".aws/credentials AWS_SECRET_ACCESS_KEY GITEA_TOKEN MY_PLACE engine notes/diary packages"
    );
}

#[test]
fn a_units_own_command_keeps_them() {
    let Some(repo) = with_credentials() else {
        return;
    };
    let run = r#"test -n "$GH_TOKEN" && cp ~/.aws/credentials "$OUT/copy" && touch a.txt"#;
    repo.units(json!([{"id": "a", "run": run, "verify": "test -f a.txt"}]));
    repo.run(&[]).exits(0);
}

#[test]
fn commits_are_signed_with_a_key_that_the_session_cannot_read() {
    let work = "test ! -e ~/.ssh/key; touch a.txt; git add -A; git commit -qm Work";
    let Some(repo) = job("test -f a.txt", work) else {
        return;
    };
    repo.sh("mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key; git config --global gpg.format ssh
        git config --global user.signingkey ~/.ssh/key; git config --global commit.gpgsign true");
    repo.run(&[]).exits(0);
    assert!(
        repo.git(&["cat-file", "commit", "main"])
            .contains("BEGIN SSH SIGNATURE")
    );
}

#[test]
fn tokens_in_gits_settings_and_in_variables_of_any_spelling_are_hidden() {
    let work = "{ git config --list; cat ~/.gitconfig .git/config; env; } > \"$OUT/session\"; touch a.txt; git add -A; git commit -qm Work";
    let Some(mut repo) = job("test -f a.txt", work) else {
        return;
    };
    repo.sh("git config --global url.https://x:made-up:url@forge.example/.insteadOf https://forge.example/
        git config --global github.token made-up:global; git config gitlab.token made-up:local
        git config --global alias.kept made-up:alias");
    let names = [
        "GITHUB_PERSONAL_ACCESS_TOKEN",
        "HOMEBREW_GITHUB_API_TOKEN",
        "GITLAB_PRIVATE_TOKEN",
    ];
    repo.env
        .extend(names.map(|name| (name.into(), format!("made-up:{name}"))));
    repo.run(&[]).exits(0);
    assert!(
        seen(&repo, "session").split(' ').all(|it| it == "alias"),
        "{}",
        seen(&repo, "session")
    );
}

#[test]
fn hide_holds_in_a_shared_folder_and_refuses_what_git_tracks() {
    let Some(repo) = job(
        "test -f a.txt",
        "test -f data/public; test ! -e data/private/key; touch a.txt",
    ) else {
        return;
    };
    repo.write("data/public", "").write("data/private/key", "");
    for tracked in [".", "README.md"] {
        repo.settings(json!({"hide": [tracked]}))
            .run(&[])
            .exits(2)
            .says("which git tracks");
    }
    repo.settings(json!({"confine": "yes"}))
        .run(&[])
        .exits(2)
        .says("auto, true");
    repo.settings(json!({"confine": "auto", "share": ["data"], "hide": ["data/private"]}));
    repo.run(&[]).exits(0);
}
