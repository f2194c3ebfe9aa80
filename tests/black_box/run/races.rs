//! Units that change the same files at the same time.

use serde_json::{Value, json};

use super::merging::TOGETHER;
use crate::harness::{HONEST, Repo, unit};

fn signing_units() -> Value {
    json!(
        ["a", "b"].map(
            |id| json!({"id": id, "brief": "Sign.", "verify": format!("grep -w {id} README.md")})
        )
    )
}

#[test]
fn lines_that_both_sides_add_are_kept_unless_the_user_says_how_to_merge() {
    for (attributes, sessions) in [("", 2), ("README.md merge=binary\n", 3)] {
        let repo = Repo::new();
        repo.write(".gitattributes", attributes).commit("Rules");
        repo.units(signing_units())
            .agent(&format!("{TOGETHER}; echo $DRIVER_UNIT >> README.md"));
        repo.run(&[]).exits(0);
        let [first, second] = &repo.landed("main")[..] else {
            panic!("two units landed")
        };
        let both = format!("A project.\n{first}\n{second}\n");
        assert_eq!(
            (repo.read("README.md"), repo.sessions().len()),
            (both, sessions)
        );
    }
}

#[test]
fn a_conflict_goes_back_to_a_session_with_the_lost_change_and_costs_no_attempt() {
    let repo = Repo::new();
    let ladder = json!({"implementer": {"model": ["cheap", "dear"]}});
    repo.units(signing_units())
        .settings(json!({"max_retries": 1, "roles": ladder}));
    repo.agent(&format!(
        r#"{TOGETHER}; sed -i "s/$/ $DRIVER_UNIT/" README.md; echo $DRIVER_ATTEMPT $DRIVER_MODEL >> $DRIVER_UNIT.txt"#
    ));
    repo.run(&[])
        .exits(0)
        .says("at no attempt: its work conflicts with the branch in README.md");
    let [first, second] = &repo.landed("main")[..] else {
        panic!("two units landed")
    };
    let both = format!("A project. {first} {second}\n");
    assert_eq!(repo.read("README.md"), both);
    assert_eq!(repo.read(&format!("{second}.txt")), "1 cheap\n1 cheap\n");
    let lost = format!("+A project. {second}");
    assert!(repo.prompt(second, 2).contains(&lost));
    assert_eq!(repo.status()["total"]["attempts"], 2);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn units_that_clash_only_in_their_checks_go_again_one_at_a_time() {
    let repo = Repo::new();
    repo.write("migrations/1_start", "").commit("Migrate");
    let ids = ["a", "b", "c", "d"];
    let units = ids.map(
        |id| json!({"id": id, "brief": "Migrate.", "verify": format!("ls migrations/*_{id}")}),
    );
    let gate = "! ls migrations | cut -c1 | uniq -d | grep .";
    repo.units(json!(units))
        .settings(json!({"gate": gate, "max_retries": 1}));
    repo.agent(&format!(
        "{TOGETHER}; await c; await d; rm -f migrations/*_$DRIVER_UNIT; touch migrations/$(($(ls migrations | wc -l) + 1))_$DRIVER_UNIT"
    ));
    repo.run(&[])
        .exits(0)
        .says("work keeps clashing in migrations/")
        .never_says("the cause is not theirs");
    assert_eq!(repo.sessions().len(), 7);
    for tip in repo.git(&["reflog", "--format=%H", "main"]).lines() {
        let numbers = format!("git ls-tree --name-only {tip}:migrations | cut -c1 | uniq -d");
        assert_eq!(repo.sh(&numbers), "", "{tip} is red");
    }
}

#[test]
fn work_that_fails_by_itself_pays_its_attempt_although_other_work_has_landed() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &[])]))
        .settings(json!({"max_retries": 1}));
    let running = repo
        .agent(&format!(
            "{TOGETHER}; if [ $DRIVER_UNIT = a ]; then {HONEST}; else await landed; touch wrong; fi"
        ))
        .spawn(&[]);
    running.await_text("landed a");
    repo.release("landed");
    running.wait().exits(30).says("b has used its attempts");
    assert_eq!(repo.sessions().len(), 2);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_generated_file_is_made_again_unless_that_would_lose_the_units_change() {
    let make = "ls deps | xargs > lock";
    let pin = "echo pinned-$DRIVER_UNIT >> lock";
    for (more, sessions) in [("true", 2), (pin, 3)] {
        let repo = Repo::new();
        repo.write("deps/old", "")
            .write("lock", "old\n")
            .commit("Lock");
        let units = ["a", "b"].map(
            |id| json!({"id": id, "brief": "Depend.", "verify": format!("test -f deps/{id}")}),
        );
        repo.units(json!(units))
            .settings(json!({"regenerate": {"lock": make}}))
            .agent(&format!(
                "{TOGETHER}; touch deps/$DRIVER_UNIT; {make}; {more}"
            ));
        repo.run(&[]).exits(0);
        assert!(repo.read("lock").starts_with("a b old\n"));
        assert_eq!(repo.sessions().len(), sessions);
    }
}
