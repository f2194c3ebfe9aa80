//! The repository's rules for commits. No session may be spent on the driver's own commit.

use serde_json::json;
use test_support::installed;

use crate::harness::{HONEST, Repo, unit};

const CONVENTIONAL: &str = r#"head -1 "$1" | grep -qE '^(feat|fix|chore): [a-z]' && ! grep -q '.\{73\}' "$1" || { echo 'bad form'; exit 1; }"#;
const SIGN_OFF: &str = "Signed-off-by: Tester <tester@localhost>";

fn job(title: &str, agent: &str) -> Repo {
    let repo = Repo::new();
    let mut only = unit("a", &[]);
    only["title"] = json!(title);
    repo.sh("printf 'job.json*\\ndriver.json\\n' >> .git/info/exclude");
    repo.units(json!([only]))
        .agent(&format!("{HONEST}; {agent}"));
    repo
}

fn subjects(repo: &Repo, count: usize) -> String {
    repo.git(&["log", &format!("-{count}"), "--format=%s"])
}

#[track_caller]
fn assert_stops_at_once(repo: &Repo, words: &[&str]) {
    for command in ["check", "run"] {
        let stopped = repo.driver(&[command, &repo.job]).exits(10);
        words.iter().fold(stopped, |output, it| output.says(it));
    }
    assert!(repo.sessions().is_empty());
}

/// Puts these real programs on the PATH. `None` if they are not installed.
fn with_tools(repo: &Repo, names: &[&str]) -> Option<()> {
    for name in names {
        let program = installed(&format!("hooks/bin/{name}"))?;
        std::os::unix::fs::symlink(program, repo.beside("bin").join(name)).unwrap();
    }
    Some(())
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn conventional_commits_are_followed_where_history_settings_or_a_hook_ask() {
    let agent = r#"git add .; git commit -qnm 'Fix the first half'; touch more
        say "{\"summary\": \"$(seq 60 | xargs)\"}""#;
    for asks in ["history", "settings", "hook"] {
        let repo = job("Add a.", agent);
        match asks {
            "history" => drop(repo.sh("git commit -q --amend -m 'chore(all): start'")),
            "settings" => drop(repo.write(".commitlintrc.json", "{}")),
            _ => drop(repo.write_script(".git/hooks/commit-msg", CONVENTIONAL)),
        }
        repo.run(&[]).exits(0);
        assert_eq!(
            subjects(&repo, 2),
            "feat: add a\nfix: fix the first half",
            "{asks}"
        );
        assert!(repo.git(&["log", "-1", "--format=%b"]).contains("59 60"));
        assert_eq!(repo.prompt("a", 1).contains("conventional"), asks != "hook");
        assert_eq!(repo.sessions().len(), 1);
    }
}

#[test]
fn a_title_that_the_hook_refuses_is_shortened() {
    let repo = job(&format!("Add {}", "many words ".repeat(12)), "");
    repo.write_script(".git/hooks/commit-msg", CONVENTIONAL);
    repo.run(&[]).exits(0);
    assert_eq!(
        subjects(&repo, 1),
        "feat: add many words many words many words many"
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_message_rule_that_the_driver_cannot_guess_names_the_setting() {
    let repo = job("Add a", "");
    repo.write_script(
        ".git/hooks/commit-msg",
        r#"grep -q '^ABC-7 ' "$1" || { echo 'no ticket'; exit 1; }"#,
    );
    assert_stops_at_once(&repo, &["no ticket", "commit_message"]);
    repo.settings(json!({"commit_message": "ABC-7 {title}"}));
    repo.run(&[]).exits(0);
    assert_eq!(subjects(&repo, 1), "ABC-7 Add a");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_sign_off_needs_the_users_word_and_is_then_a_trailer_of_every_commit() {
    let repo = job(
        "Add a",
        r#"git add .; git commit -qnm Own; touch more; say '{"summary": "Wrote it"}'"#,
    );
    repo.write_script(
        ".git/hooks/commit-msg",
        r#"git interpret-trailers --parse "$1" | grep -q ^Signed-off-by"#,
    );
    let template = json!(format!("{{title}}\n\n{SIGN_OFF}"));
    assert_stops_at_once(&repo, &[&format!("\"commit_message\": {template}")]);
    repo.settings(json!({"commit_message": template}));
    repo.run(&[]).exits(0);
    for commit in ["main", "main~"] {
        let trailers = repo.git(&["log", "-1", "--format=%(trailers)", commit]);
        assert!(trailers.starts_with(SIGN_OFF), "{trailers}");
    }
    assert!(
        repo.git(&["log", "-1", "--format=%b"])
            .starts_with("Wrote it")
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn no_verify_does_not_get_past_the_hooks() {
    for flags in [&[][..], &["--in-place"]] {
        let repo = job(
            "Add a",
            "[ $DRIVER_ATTEMPT = 2 ] || echo FIXME > a.txt; git add .; git commit -qnm Own",
        );
        repo.write_script(".git/hooks/pre-commit", "! git diff --cached | grep +FIXME");
        repo.write_script(
            ".git/hooks/commit-msg",
            r#"printf '\nChange-Id: 7\n' >> "$1""#,
        );
        repo.run(flags).exits(0).says("a git hook refused");
        assert!(repo.prompt("a", 2).contains("+FIXME"));
        assert!(
            repo.git(&["log", "-1", "--format=%B"])
                .starts_with("Own\n\nChange-Id: 7\nDriver-")
        );
        assert_eq!(repo.read("a.txt"), "done\n");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_pre_commit_hook_that_passes_no_commit_stops_the_run_at_once() {
    for (hook, words) in [
        ("echo closed; exit 1", "--allow-red-gate"),
        ("no-such-linter", "cannot start"),
        (
            "for file in $(git diff --cached --name-only '*.md'); do no-such-linter || exit 1; done",
            "cannot start",
        ),
        (r#"test "$(git branch --show-current)" != main"#, "--branch"),
    ] {
        let repo = job("Add a", "");
        repo.write_script(".git/hooks/pre-commit", hook);
        assert_stops_at_once(&repo, &[words]);
    }
}

#[test]
fn an_old_file_that_breaks_a_hooks_rule_does_not_stop_the_run() {
    let repo = job("Add a", "");
    repo.write_script(
        ".git/hooks/pre-commit",
        "! git diff --cached | grep project",
    );
    repo.run(&[]).exits(0);
}

#[test]
fn an_identity_that_git_refuses_stops_the_run_at_once() {
    let mut repo = job("Add a", "");
    repo.env.push(("GIT_AUTHOR_NAME".into(), String::new()));
    assert_stops_at_once(&repo, &["git cannot make a commit"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn work_waits_for_a_hook_that_broke_during_its_session() {
    for hook in ["pre-commit", "commit-msg"] {
        let repo = job(
            "Add a",
            r#"git add .; git commit -qm Own; touch more "$OUT/broken""#,
        );
        repo.write_script(&format!(".git/hooks/{hook}"), r#"test ! -e "$OUT/broken""#);
        repo.run(&[]).exits(10);
        std::fs::remove_file(repo.out("broken")).unwrap();
        repo.run(&[]).exits(0);
        assert_eq!(repo.sessions().len(), 1);
        assert_eq!(subjects(&repo, 2), "Add a\nOwn");
    }
}

#[test]
fn hooks_laid_out_as_husky_does_run_and_cannot_be_turned_off() {
    let repo = job(
        "Add a",
        "case $DRIVER_ATTEMPT in 1) touch bad; echo true > .husky/pre-commit;; 2) rm -r .husky/_;; 3) rm bad;; esac",
    );
    repo.write(".husky/_/.gitignore", "*\n")
        .write(
            ".husky/_/h",
            r#"sh -e "$(dirname "$(dirname "$0")")/$(basename "$0")" "$@""#,
        )
        .write_script(".husky/_/pre-commit", r#". "$(dirname "$0")/h""#)
        .write(".husky/pre-commit", "test ! -e bad\n")
        .commit("Husky")
        .git(&["config", "core.hooksPath", ".husky/_"]);
    repo.settings(json!({"max_retries": 3})).run(&[]).exits(0);
    assert!(
        repo.prompt("a", 2)
            .contains("the protected .husky/pre-commit")
    );
    assert!(repo.prompt("a", 3).contains("a git hook refused"));
    assert_eq!(repo.git(&["diff", "--name-only", "main~"]), "a.txt");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_real_pre_commit_with_commitizen() {
    let repo = job(
        "Add a",
        "printf unfinished > b.txt; git add .; git commit -qnm 'Add b'",
    );
    let tools = [
        "pre-commit",
        "no-commit-to-branch",
        "end-of-file-fixer",
        "cz",
    ];
    let Some(()) = with_tools(&repo, &tools) else {
        return;
    };
    let hook = |entry: &str, stage| json!({"id": entry, "name": entry, "entry": entry, "language": "system", "stages": [stage], "types": ["text"]});
    let hooks = [
        hook(tools[1], "pre-commit"),
        hook(tools[2], "pre-commit"),
        hook("cz check --commit-msg-file", "commit-msg"),
    ];
    let config = json!({"repos": [{"repo": "local", "hooks": hooks}]}).to_string();
    let config = config.replacen(
        r#""language""#,
        r#""always_run":true,"pass_filenames":false,"language""#,
        1,
    );
    repo.write(".pre-commit-config.yaml", &format!("{config}\n"))
        .commit("Hooks");
    repo.sh("pre-commit install -t pre-commit -t commit-msg");
    assert_stops_at_once(&repo, &["refuses every commit to main"]);
    repo.run(&["--branch", "night"]).exits(0);
    assert_eq!(
        repo.git(&["log", "-2", "--format=%s", "night"]),
        "feat: add a\nfeat: add b"
    );
    assert_eq!(repo.sh("git show night:b.txt | wc -l"), "1");
    assert_eq!(repo.sessions().len(), 1);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_real_lefthook() {
    let repo = job(
        "Add a",
        "[ $DRIVER_ATTEMPT = 2 ] || echo FIXME > a.txt; git add .; git commit -qnm Own",
    );
    let Some(()) = with_tools(&repo, &["lefthook"]) else {
        return;
    };
    let config = json!({"pre-commit": {"commands": {"lint": {"run": "lint {staged_files}"}}}});
    repo.write("lefthook.json", &config.to_string())
        .commit("Hooks");
    repo.sh("lefthook install");
    assert_stops_at_once(&repo, &["cannot start"]);
    repo.program("lint", "#!/bin/sh\n! grep FIXME \"$@\"\n");
    repo.run(&[]).exits(0).says("a git hook refused");
    assert_eq!(repo.read("a.txt"), "done\n");
}
