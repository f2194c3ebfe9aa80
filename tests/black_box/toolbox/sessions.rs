//! A role's toolsets, as the MCP server of its sessions offers them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use test_support::model::{ModelServer, Reply};
use test_support::{images, wait_for};

use super::documents::fixture;
use super::{blocks, text};
use crate::harness::{Repo, unit};
use crate::mcp::rig::Client;

/// Leaves the session's work to the test. Only its scratch folder is the same in a sandbox.
const PUPPET: &str = r#"ln -s "$ROOT/private.md" link.md; echo "1. Greet" > steps.md
    : > "${DRIVER_RESULT%/*}/tmp/ready-$DRIVER_ATTEMPT"
    until [ -e "${DRIVER_RESULT%/*}/tmp/end-$DRIVER_ATTEMPT" ]; do sleep 0.1; done
    rm link.md; [ "$DRIVER_ATTEMPT" = 2 ] && touch a.txt"#;

fn equipped(sandbox: Value) -> Repo {
    let repo = Repo::new();
    fs::write(repo.root.join("spec.docx"), fixture("docx")).unwrap();
    repo.commit("Add the specification");
    repo.write("private.md", "Not for a sandbox");
    let skill = "---\nname: style\ndescription: The house style\n---\n";
    repo.write(".driver/skills/style/SKILL.md", skill);
    let tools = ["state", "skills", "memory", "documents"];
    repo.units(json!([unit("a", &[])])).settings(json!({
        "agent": {"command": PUPPET}, "session_timeout_seconds": 300,
        "roles": {"implementer": {"tools": tools, "sandbox": sandbox}},
    }));
    repo
}

/// Connects to that attempt's server, and lets the attempt end after `calls`.
fn during(repo: &Repo, attempt: u32, calls: impl FnOnce(&mut Client)) {
    let ready = wait_for("the session", || {
        let find = format!(r#"find "$DRIVER_HOME" -name ready-{attempt} || true"#);
        Some(repo.sh(&find)).filter(|found| !found.is_empty())
    });
    let tmp = Path::new(&ready).parent().unwrap();
    let script = tmp.with_file_name("mcp.sh");
    calls(&mut Client::start(repo.command("sh").arg(script)).initialized());
    fs::write(tmp.join(format!("end-{attempt}")), "").unwrap();
}

fn two_attempts_use_their_tools(repo: &Repo, has_skills: bool) {
    let run = repo.spawn(&[]);
    let context = |client: &mut Client| client.call("run_context", &json!({"run_id": "unit"}));
    during(repo, 1, |client| {
        let fact = json!({"type": "project", "name": "ink", "description": "ink", "body": "Blue"});
        assert!(text(client, "memory_save", &fact).starts_with("saved"));

        let standing = context(client);
        let reserved = client.call(
            "run_reserve",
            &json!({
                "run_id": "unit", "owner": standing["owner"], "revision": standing["revision"],
                "action": {"name": "mail", "arguments": {}}, "patch": [],
            }),
        );
        assert!(reserved["operation_id"].is_string(), "{reserved}");

        let sources = text(client, "generation_prepare", &json!({"source": "steps.md"}));
        assert!(sources.contains("1. Greet"), "{sources}");
        assert!(text(client, "document_read", &json!({})).contains("Invoice export"));
        let private = repo.root.join("private.md");
        for path in [Path::new("private.md"), Path::new("link.md"), &private] {
            assert!(blocks(client, "generation_prepare", &json!({"source": path})).is_err());
            let read = text(client, "document_read", &json!({"document": path}));
            assert!(read.starts_with("error: "), "{read}");
        }

        let skills = client.request("tools/call", json!({"name": "skill_list", "arguments": {}}));
        assert_eq!(skills.to_string().contains("The house style"), has_skills);
    });
    during(repo, 2, |client| {
        assert!(text(client, "memory_recall", &json!({"query": "ink"})).contains("Blue"));
        assert_eq!(context(client)["status"], "unknown");
    });
    run.wait().exits(0);
    assert!(repo.has(".bantamkit/memory/facts/ink.md"));
    assert_eq!(
        repo.git(&["ls-files"]),
        "README.md\na.txt\nspec.docx\nsteps.md"
    );
}

#[test]
fn on_the_host() {
    two_attempts_use_their_tools(&equipped(json!(false)), true);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_job_that_is_started_afresh_has_no_run_state() {
    let repo = equipped(json!(false));
    two_attempts_use_their_tools(&repo, true);
    repo.sh("rm job.json.log.jsonl; git reset -q --hard HEAD~");
    repo.units(json!([unit("a", &[])])).agent("touch a.txt");
    repo.run(&[]).exits(0);
    let prompt = repo.prompt("a", 1);
    assert!(
        prompt.contains("revision 0") && !prompt.contains("UNKNOWN"),
        "{prompt}"
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn in_a_sandbox() {
    let (Some(image), Some(engine)) = (images::busybox(), images::engine()) else {
        return;
    };
    let mut repo = equipped(json!({"image": image, "env": ["ROOT"]}));
    repo.env.push(("DOCKER_HOST".into(), engine.into()));
    two_attempts_use_their_tools(&repo, false);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn claude_code_in_a_sandbox_may_call_them_and_finds_its_skills() {
    let (Some(image), Some(engine)) = (images::claude_code(), images::engine()) else {
        return;
    };
    let model = ModelServer::start(|request| match request.turn() {
        0 => Reply::tool(
            "mcp__driver__memory_save",
            json!({"type": "project", "name": "ink", "description": "ink", "body": "Blue"}),
        ),
        1 => Reply::shell("cp .claude/skills/style/SKILL.md a.txt"),
        _ => Reply::Answer(json!({"status": "done", "summary": "Saved"})),
    });
    let mut repo = equipped(json!(false));
    let variables = model.claude_env().into_iter();
    let variables = variables.chain([("DOCKER_HOST", engine.into())]);
    repo.env
        .extend(variables.map(|(name, value)| (name.into(), value)));
    let role = json!({"tools": ["memory"], "skills": ["style"], "sandbox": {"image": image}});
    repo.settings(json!({"agent": "claude", "max_retries": 1, "roles": {"implementer": role}}));
    repo.run(&[]).exits(0);
    assert!(repo.read(".bantamkit/memory/facts/ink.md").contains("Blue"));
    assert!(repo.read("a.txt").contains("The house style"));
}
