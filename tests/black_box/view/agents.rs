//! The real CLIs, against a scripted model on loopback.

use serde_json::json;
use test_support::model::{ModelServer, Reply};

use super::{User, in_home, job, run_as};

const IN_THE_VIEW: &str =
    r#"test "$PWD" = "$DRIVER_TEST_ROOT" && test ! -e ~/.ssh/key && test ! -e job.json"#;

/// `holds` is a shell condition that the agent's own shell must meet.
fn does_a_job(name: &str, has_view: bool, holds: &str, user: User) {
    let program = if name == "claude" {
        test_support::claude()
    } else {
        test_support::codex()
    };
    let Some((program, mut repo)) = program.zip(job("grep -q old a.txt", "")) else {
        return;
    };
    let work = format!(
        r#"{holds} && touch "$TMPDIR/x" && cp node_modules/pad a.txt && git add -A && git commit -qm 'Add a'"#
    );
    let server = ModelServer::start(move |request| match request.turn() {
        0 => Reply::shell(&work),
        _ => Reply::Answer(json!({"status": "done", "summary": "Did it"})),
    });
    let env = if name == "claude" {
        server.claude_env()
    } else {
        server.codex_env(&repo.beside("home"))
    };
    repo.env.extend(
        env.into_iter()
            .map(|(name, value)| (name.to_owned(), value)),
    );
    repo.write("node_modules/pad", "old\n");
    in_home(&repo, ".ssh/key", "made-up");
    let program = match user {
        User::Root => program,
        User::Ordinary => {
            let copy = repo.beside("bin").join(name);
            std::fs::copy(program, &copy).unwrap();
            copy
        }
    };
    repo.settings(json!({"agent": name, "agents": {name: {"program": program}}}));
    if !has_view {
        // As where it is not installed, so that Codex takes its own.
        let real = test_support::program("bwrap").unwrap();
        let script = format!(
            "#!/bin/sh\ncase $* in *'sh -c :') exit 1;; esac\nexec {} \"$@\"\n",
            real.display()
        );
        repo.program("bwrap", &script);
    }
    let Some(run) = run_as(user, &repo) else {
        return;
    };
    run.exits(0);
    assert_eq!(repo.git(&["log", "-1", "--format=%s"]), "Add a");
}

/// Codex's own sandbox lets nothing be written outside the workspace.
fn nested() -> String {
    format!("{IN_THE_VIEW} && ! touch ~/outside")
}

#[test]
fn claude_code_works_in_the_view() {
    does_a_job("claude", true, IN_THE_VIEW, User::Root);
}

#[test]
fn codex_works_in_the_view_with_its_own_sandbox_nested() {
    does_a_job("codex", true, &nested(), User::Root);
}

#[test]
#[ignore = "copies both CLIs"]
fn both_work_in_the_view_of_an_ordinary_user() {
    does_a_job("claude", true, IN_THE_VIEW, User::Ordinary);
    does_a_job("codex", true, &nested(), User::Ordinary);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn both_work_without_a_view_and_cannot_write_to_the_checkout() {
    for name in ["claude", "codex"] {
        does_a_job(
            name,
            false,
            r#"! touch "$DRIVER_TEST_ROOT/mine""#,
            User::Root,
        );
    }
}
