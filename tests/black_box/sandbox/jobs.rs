//! Jobs whose units run in sandboxes.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use test_support::images::{self, docker};
use test_support::model::{ModelServer, Reply};
use test_support::{program, project_root, wait_for};

use super::rig::{Server, bridge_address, containers_with};
use crate::harness::{HONEST, Repo, unit};

/// Waits, in a sandbox, for [`release`].
const PAUSE: &str = r#"touch "$TMPDIR/paused"; until test -f "$TMPDIR/go"; do sleep 0.05; done"#;

fn sandboxed(sandbox: Value) -> Repo {
    let mut repo = Repo::new();
    repo.env
        .push(("DOCKER_HOST".into(), images::engine().unwrap().into()));
    repo.settings(json!({"sandbox": sandbox, "max_retries": 1}));
    repo
}

fn agent(repo: &Repo, script: &str) {
    repo.settings(json!({"agent": {"command": script}}));
}

fn containers(repo: &Repo) -> Vec<String> {
    containers_with(&format!("label=driver.owner={}", repo.state().display()))
}

/// Waits until a script is in [`PAUSE`], and returns the file that lets it go on.
fn await_pause(repo: &Repo) -> PathBuf {
    let mark = wait_for("a paused sandbox", || {
        let found = repo.sh(r#"find "$DRIVER_HOME" -name paused 2>/dev/null || true"#);
        Some(found).filter(|found| !found.is_empty())
    });
    fs::remove_file(&mark).unwrap();
    PathBuf::from(mark).with_file_name("go")
}

/// Those of the session that waits for `go`. A check of the tip may be running beside it.
fn containers_of(go: &Path) -> Vec<String> {
    let scratch = go.ancestors().nth(2).unwrap().display();
    let own = &containers_with(&format!("volume={scratch}"))[0];
    let task = docker(&[
        "inspect",
        "-f",
        r#"{{index .Config.Labels "driver.task"}}"#,
        own,
    ]);
    containers_with(&format!("label=driver.task={task}"))
}

fn release(go: PathBuf) {
    fs::write(go, "").unwrap();
}

fn logs(repo: &Repo) -> String {
    repo.sh("cat .git/driver/*/logs/*.log")
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_example_runs() {
    let Some(image) = images::busybox() else {
        return;
    };
    let mut repo = sandboxed(json!(false));
    fs::remove_file(repo.root.join("driver.json")).unwrap();
    for name in ["job.json", "driver.json", "sandbox.Dockerfile"] {
        let text = fs::read_to_string(project_root().join("examples/sandbox").join(name)).unwrap();
        repo.write(
            &format!("example/{name}"),
            &text.replace("busybox:1.37", &image),
        );
    }
    repo.job = "example/job.json".into();
    repo.run(&[]).exits(0);
    assert_eq!(repo.read("words.txt"), "and\ndog\nfox\nlazy\nquick\nthe\n");
    assert_eq!(repo.landed("main"), ["index", "serve"]);
    assert!(containers(&repo).is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn setup_work_and_check_all_run_inside_and_see_only_what_was_named() {
    let Some(image) = images::busybox() else {
        return;
    };
    let mut repo = sandboxed(json!({"image": image, "env": ["NAMED"]}));
    repo.env
        .extend([("NAMED", "yes"), ("UNNAMED", "leak")].map(|(a, b)| (a.into(), b.into())));
    repo.write(".gitignore", ".env\nprepared\n")
        .commit("Ignore");
    repo.write(".env", "copied")
        .write("draft.txt", "the user's own");
    let confined = format!(
        r#"test "$NAMED,$UNNAMED,$(cat .env)" = yes,,copied && test ! -e '{}' && test ! -e draft.txt"#,
        repo.root.display()
    );
    repo.settings(json!({"copy": [".env"], "setup": format!("{confined} && touch prepared")}));
    agent(
        &repo,
        &format!(
            r#"{confined} && grep -q 'Write a' && {HONEST} && echo streamed &&
        echo '{{"usage": {{"tokens": 77}}}}' >"$DRIVER_RESULT""#
        ),
    );
    repo.units(json!([{"id": "a", "brief": "Write a.txt.", "verify": format!("{confined} && ls prepared a.txt")}]));
    repo.run(&[]).exits(0);
    assert_eq!(
        repo.git(&["ls-files"]),
        ".gitignore\nREADME.md\na.txt\ndriver.json"
    );
    assert_eq!(repo.ledger()[0]["tokens"], 77);
    assert!(logs(&repo).contains("streamed"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn git_works_inside_but_cannot_touch_the_users_refs_hooks_settings_or_worktrees() {
    let Some(image) = images::git() else { return };
    let repo = sandboxed(json!({"image": image}));
    repo.sh("git branch kept; git worktree add -q -b side ../side");
    let state = "git for-each-ref refs/heads/kept refs/heads/side refs/tags; git worktree list | cut -d' ' -f1
                 cat .git/config; ls .git/hooks; git branch --format '%(refname)'";
    let before = repo.sh(state);
    let planted = repo.out("planted");
    agent(
        &repo,
        &format!(
            r#"set -e; {HONEST}; git add .; git commit -qm "Made inside by $DRIVER_UNIT"
        git worktree prune; git branch -f kept HEAD; git branch new; git tag v1
        mkdir -p .git/hooks; printf '#!/bin/sh\ntouch {}\n' >.git/run; chmod +x .git/run
        for hook in pre-commit post-commit post-checkout post-merge post-index-change reference-transaction
        do cp .git/run .git/hooks/$hook; done
        for key in core.fsmonitor filter.x.clean filter.x.smudge diff.external uploadpack.packObjectsHook
        do git config $key "'$PWD/.git/run'"; done
        mkdir -p nested/$DRIVER_UNIT; echo '* filter=x' >nested/$DRIVER_UNIT/.gitattributes"#,
            planted.display()
        ),
    );
    // The third takes over a workspace that one of the others has used.
    repo.units(json!([
        unit("a", &[]),
        unit("b", &[]),
        unit("c", &["a", "b"])
    ]));
    repo.run(&[]).exits(0);

    assert_eq!(repo.sh("git log --format=%s | grep -c 'Made inside'"), "3");
    assert_eq!(repo.sh("ls nested"), "a\nb\nc");
    repo.sh("git fsck; git -C ../side status");
    assert_eq!(repo.sh(state), before);
    assert!(!planted.exists());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_unit_cannot_change_the_dockerfile_of_a_sandbox() {
    let Some(image) = images::busybox() else {
        return;
    };
    let repo = sandboxed(json!({"image": {"dockerfile": "tools/Dockerfile"}}));
    repo.write("tools/Dockerfile", &format!("FROM {image}\n"))
        .commit("Add the image");
    repo.units(json!([{"id": "a", "run": "echo 'RUN true' >>tools/Dockerfile", "verify": "true"}]));
    repo.run(&[]).exits(30).says("protected tools/Dockerfile");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_time_out_and_a_lack_of_memory_each_say_what_to_raise() {
    let Some(image) = images::busybox() else {
        return;
    };
    let hog = "dd if=/dev/zero of=/dev/null bs=200M count=1";
    for (run, verify, seconds, advice) in [
        ("exec sleep 300", "true", 2, "session_timeout_seconds"),
        (
            hog,
            "true",
            300,
            "limit of 32 MiB. Raise the sandbox's `memory`",
        ),
        (
            "touch a",
            hog,
            300,
            "limit of 32 MiB. Raise the sandbox's `memory`",
        ),
    ] {
        let repo = sandboxed(json!({"image": image, "memory": "32m"}));
        repo.settings(json!({"session_timeout_seconds": seconds}));
        repo.units(json!([{"id": "a", "run": run, "verify": verify}]));
        repo.run(&[]).exits(30).says(advice);
        assert!(containers(&repo).is_empty());
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn with_no_image_or_no_engine_nothing_starts() {
    let Some(_) = images::engine() else { return };
    let registry = Server::start("127.0.0.1", |_| {
        ("404 Not Found".into(), b"not found".into())
    });
    let mut repo = sandboxed(json!({"image": format!("{}/absent", registry.address)}));
    let mark = |id: &str| json!({"id": id, "run": format!("touch {}", repo.out("ran").display()), "verify": "true"});
    let mut on_host = mark("host");
    on_host["sandbox"] = false.into();
    repo.units(json!([on_host, mark("inside")]));
    repo.run(&[])
        .exits(10)
        .says("/absent is not on the engine")
        .says("Check the image's name");

    let nowhere = format!("unix://{}", repo.out("no.sock").display());
    repo.env.push(("DOCKER_HOST".into(), nowhere));
    repo.run(&[])
        .exits(10)
        .says("No Docker engine answers")
        .says("Start Docker");
    assert!(!repo.out("ran").exists() && repo.ledger().is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_image_without_the_agent_costs_no_attempt() {
    let Some(image) = images::busybox() else {
        return;
    };
    let mut repo = sandboxed(json!({"image": image}));
    repo.env.push(("ANTHROPIC_API_KEY".into(), "dummy".into()));
    // No request is made, since there is nothing to make one.
    let model = ModelServer::start(|_| Reply::Hang);
    repo.env.push(("ANTHROPIC_BASE_URL".into(), model.url()));
    repo.units(json!([unit("a", &[])]));
    repo.run(&["--agent", "claude"])
        .exits(10)
        .says("no program `claude`");
    repo.run(&["--agent-cmd", HONEST]).exits(0);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_session_outlives_a_killed_driver_and_is_not_run_again() {
    let Some(image) = images::busybox() else {
        return;
    };
    let server = Server::saying("127.0.0.1", "done");
    let repo = sandboxed(json!({"image": image, "network": {"allow": [server.address]}}));
    agent(
        &repo,
        &format!("{PAUSE}; wget -Y off -qO a.txt http://{}/", server.address),
    );
    repo.units(json!([unit("a", &[])]));
    let first = repo.spawn(&[]);
    let go = await_pause(&repo);
    let running = containers_of(&go);
    first.kill();

    let second = repo.spawn(&[]);
    second.await_text("resumed");
    assert_eq!((containers_of(&go), running.len()), (running, 2));
    release(go);
    second.wait().exits(0);
    assert_eq!((&*repo.read("a.txt"), repo.ledger().len()), ("done", 1));
    assert_eq!(server.requests().len(), 1);
    assert!(containers(&repo).is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn no_container_is_left_by_a_stop_or_by_killing_all_that_watches_it() {
    let Some(image) = images::busybox() else {
        return;
    };
    let repo = sandboxed(json!({"image": image}));
    repo.settings(json!({"max_retries": 2}));
    agent(&repo, PAUSE);
    repo.units(json!([unit("a", &[])]));
    let stopped = repo.spawn(&[]);
    assert_eq!(containers_of(&await_pause(&repo)).len(), 1);
    stopped.signal(Signal::TERM);
    stopped.wait().exits(143);
    assert!(containers(&repo).is_empty());

    let killed = repo.spawn(&[]);
    let go = await_pause(&repo);
    let driver = executors::process::Identity::of(killed.pid()).unwrap();
    let watchers = executors::process::descendants(&[driver]);
    // Frozen first, so that none of them can tidy up after another.
    killed.signal(Signal::STOP);
    for signal in [Signal::STOP, Signal::KILL] {
        for watcher in &watchers {
            watcher.signal(signal);
        }
    }
    killed.kill();
    let orphan = &containers_of(&go)[0];
    assert_eq!(
        docker(&["inspect", "-f", "{{.State.Running}}", orphan]),
        "true"
    );
    repo.run(&["--agent-cmd", HONEST]).exits(0);
    assert!(containers(&repo).is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_browser_on_the_host_proves_apps_that_are_served_from_sandboxes() {
    let (Some(image), Some(_)) = (images::busybox(), program("chromium")) else {
        return;
    };
    let repo = sandboxed(json!({"image": image}));
    let page = |id: &str| {
        json!({"id": id, "run": format!("mkdir {id}; echo '<h1>{id}</h1>' >{id}/index.html"),
               "verify_browser": {"serve": format!("exec httpd -f -p 127.0.0.1:$PORT -h {id}"),
                                  "actions": [{"goto": "/"}, {"expect": ["h1", id]}]}})
    };
    repo.units(json!([page("one"), page("two")]));
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main").len(), 2);
    assert!(containers(&repo).is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn claude_code_does_a_unit_and_reaches_nothing_but_its_model() {
    let Some(image) = images::claude_code() else {
        return;
    };
    let mut repo = sandboxed(json!({"image": image}));
    repo.release("private");
    let other = Server::saying(&bridge_address(), "private");
    let script = format!(
        "(ls {}; wget -Y on -qO- http://{}/; echo tried) >a.txt; git add a.txt; git commit -m Tried",
        repo.out("private").display(),
        other.address
    );
    let model = ModelServer::start(move |request| match request.turn() {
        0 => Reply::shell(&script),
        _ => Reply::Answer(json!({"status": "done", "summary": "Looked around"})),
    });
    repo.env.extend(
        model
            .claude_env()
            .into_iter()
            .map(|(name, value)| (name.into(), value)),
    );
    repo.units(json!([{"id": "a", "brief": "Look around.", "verify": "test -f a.txt && test -z \"$ANTHROPIC_API_KEY\""}]));
    repo.run(&["--agent", "claude"]).exits(0);

    assert_eq!(
        (
            &*repo.read("a.txt"),
            &*repo.git(&["log", "-1", "--format=%s"])
        ),
        ("tried\n", "Tried")
    );
    assert_eq!(
        repo.ledger()[0]["tokens"],
        model.tokens().without_cache_reads()
    );
    assert!(logs(&repo).contains(&format!("refused {}", other.address)));
    assert!(other.requests().is_empty() && containers(&repo).is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_gate_and_the_recheck_keep_a_sandboxed_units_code_off_the_host() {
    let Some(image) = images::busybox() else {
        return;
    };
    let repo = sandboxed(json!(false));
    let script = format!(
        "echo 'touch {} || true' > code.sh",
        repo.out("ran").display()
    );
    let run_it = "test ! -f code.sh || sh code.sh";
    repo.units(json!([
        {"id": "host", "run": "touch host", "verify": format!("test -f host; {run_it}")},
        {"id": "boxed", "run": script, "verify": "test -f code.sh", "depends_on": ["host"], "sandbox": {"image": image}},
    ]));
    repo.settings(json!({"gate": run_it}));
    repo.run(&[]).exits(0).says("recheck 3 checks");
    assert!(!repo.out("ran").exists());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_check_sees_the_work_against_the_base_branches_and_no_older_history() {
    let Some(image) = images::git() else { return };
    let repo = sandboxed(json!({"image": image}));
    repo.sh("git commit -q --allow-empty -m Second; git branch private
             git update-ref refs/remotes/origin/main HEAD~");
    let verify = r#"for base in main origin/main $DRIVER_BASE; do git diff --name-only $base...HEAD | grep -x $FILE || exit 1; done
        test "$(git log --format=%s | tail -1)" = Second -a -z "$(git branch --list private)""#;
    let units = [("a", vec![]), ("b", vec!["a"])].map(|(id, after)| {
        let verify = verify.replace("$FILE", &format!("{id}.txt"));
        json!({"id": id, "brief": "Go.", "depends_on": after, "verify": verify})
    });
    agent(
        &repo,
        &format!("git diff --quiet $DRIVER_BASE origin/main && {HONEST}"),
    );
    repo.units(json!(units)).run(&[]).exits(0);
}
