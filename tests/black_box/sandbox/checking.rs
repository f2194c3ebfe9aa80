//! What `driver check` finds in a sandbox before any session.

use serde_json::{Value, json};
use test_support::model::{ModelServer, Reply};
use test_support::{images, project_root};

use crate::harness::{HONEST, Repo, unit};

fn sandboxed(image: Value) -> Repo {
    let mut repo = Repo::new();
    repo.env
        .push(("DOCKER_HOST".into(), images::engine().unwrap().into()));
    repo.settings(json!({"sandbox": {"image": image}}));
    repo.units(json!([unit("a", &[])]));
    repo
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_image_that_lacks_the_agent_or_a_checks_program_is_found() {
    let Some(image) = images::busybox() else {
        return;
    };
    let repo = sandboxed(json!(image));
    // The host has git.
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": "test -f a.txt && git diff"}]));
    repo.run(&[])
        .exits(10)
        .says("no program `claude`")
        .says("npm install -g @anthropic-ai/claude-code")
        .says("`claude setup-token`")
        .says("image has no program `git`")
        .never_says("started");
    repo.units(json!([unit("a", &[])]));
    repo.driver(&["check", "--agent-cmd", HONEST]).exits(0);
}

/// Without a token it is refused, and with one Claude Code does the unit.
fn needs_only_a_token(mut repo: Repo) {
    repo.driver(&["check"])
        .exits(10)
        .says("claude has no token in the sandbox")
        .says("1 problem ");
    let model = ModelServer::start(|request| match request.turn() {
        0 => Reply::shell("echo done > a.txt"),
        _ => Reply::Answer(json!({"status": "done", "summary": "Wrote it"})),
    });
    let variables = model.claude_env().into_iter();
    repo.env
        .extend(variables.map(|(name, value)| (name.into(), value)));
    repo.run(&[]).exits(0).never_says("no token");
    assert_eq!(repo.landed("main"), ["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_missing_token_is_found() {
    let Some(image) = images::claude_code() else {
        return;
    };
    needs_only_a_token(sandboxed(json!(image)));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_example_dockerfile_gives_a_working_claude_code() {
    let Some(base) = images::engine().and_then(|_| images::debian()) else {
        return;
    };
    // Built here, since it may take longer than a test waits for the driver.
    let folder = project_root().join("examples/sandbox");
    let file = folder.join("claude.Dockerfile");
    let [file, folder] = [&file, &folder].map(|path| path.to_str().unwrap());
    let base = format!("BASE={base}");
    let image = images::docker(&["build", "-q", "--build-arg", &base, "-f", file, folder]);
    needs_only_a_token(sandboxed(json!(image)));
}
