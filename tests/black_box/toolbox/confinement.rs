//! An agent cannot have a skill run on the host.

use serde_json::json;
use test_support::images;

use crate::harness::{Repo, unit};
use crate::mcp::rig::Client;

fn with_skill(script: &str) -> Repo {
    let repo = Repo::new();
    repo.write(
        ".driver/skills/mark/SKILL.md",
        "---\ndescription: Marks\n---\n",
    );
    repo.write(".driver/skills/mark/run.sh", script);
    repo
}

fn serve(repo: &Repo) -> Client {
    Client::start(&mut repo.driver_command(&["mcp", "--tools", "skills"])).initialized()
}

#[test]
fn neither_the_tool_nor_the_command_lets_an_agent_turn_the_sandbox_off() {
    let repo = with_skill(r#"touch "$OUT/ran""#);
    let reply = serve(&repo).call("skill_run", &json!({"slug": "mark", "sandbox": false}));
    assert!(
        reply["error"]
            .as_str()
            .unwrap()
            .contains("outside its sandbox"),
        "{reply}"
    );
    repo.units(json!([unit("a", &[])]));
    repo.agent(r#"cd "$ROOT"; "$DRIVER" skill run mark --no-sandbox 2> "$OUT/said"; touch "$OLDPWD/a.txt""#);
    repo.run(&[]).exits(0);
    assert!(repo.marks("said").concat().contains("outside its sandbox"));
    assert!(!repo.out("ran").exists());

    repo.driver(&["skill", "run", "mark", "--no-sandbox"])
        .exits(0);
    assert!(repo.out("ran").exists());
}

#[test]
fn a_skill_that_works_in_the_checkout_cannot_write_hooks_or_skills() {
    let (Some(image), Some(engine)) = (images::busybox(), images::engine()) else {
        return;
    };
    let mut repo = with_skill("touch .git/hooks/post-commit .driver/skills/mark/new; touch made");
    repo.env.push(("DOCKER_HOST".into(), engine.into()));
    let mut client = serve(&repo);
    let mut run = |workdir| {
        client.call(
            "skill_run",
            &json!({"slug": "mark", "image": image, "workdir": workdir}),
        )
    };
    assert_eq!(run(".")["ok"], true);
    assert_eq!(run(".git/hooks")["ok"], false);
    assert!(repo.has("made"));
    assert!(!repo.has(".git/hooks/post-commit") && !repo.has(".driver/skills/mark/new"));
}
