//! Work that looks like a shortcut gets a second reader.

use serde_json::json;

use super::{cast, outcomes, roles, row};
use crate::harness::Repo;

const STUB: &str = r#"printf 'def price(n):\n    raise NotImplementedError("TODO")\n' > shop.py"#;

fn project() -> Repo {
    let repo = Repo::new();
    let unit = json!({"id": "u", "brief": "Price an order.", "verify": "test -f shop.py"});
    repo.units(json!([unit]));
    repo
}

fn flags(repo: &Repo) -> String {
    let report = repo.driver(&["report", "--format", "json"]).exits(0);
    report.json()["look_here_first"].to_string()
}

#[test]
fn an_approval_clears_it_and_the_readers_edits_are_thrown_away() {
    let repo = project();
    let reader = r#"test -f shop.py && touch stray && say '{"verdict": "approve"}'"#;
    cast(&repo, &[("implementer", STUB), ("reviewer", reader)]);
    repo.run(&[]).exits(0).says("1 unit proven");
    assert_eq!(outcomes(&repo), "suspect reviewed landed");
    let prompt = repo.prompt("u", 2);
    for part in ["Price an order.", "+def price(n):", "- shop.py"] {
        assert!(prompt.contains(part), "{prompt}");
    }
    assert!(!repo.has("stray") && !flags(&repo).contains("suspect"));
    assert_eq!(row(&repo)["sessions"], 2);
}

#[test]
fn with_no_verdict_it_lands_flagged_and_is_not_proven() {
    for (reader, flags_of_run) in [("exit 1", &[][..]), ("true", &["--max-sessions", "1"])] {
        let repo = project();
        cast(&repo, &[("implementer", STUB), ("reviewer", reader)]);
        repo.run(flags_of_run).exits(0).says("1 unit suspect");
        assert_eq!(repo.status()["total"]["proven"], 0);
        assert!(flags(&repo).contains("suspect"));
    }
}

#[test]
fn an_objection_fails_the_attempt_and_the_second_try_is_read_too() {
    let repo = project();
    let implementer =
        format!(r"[ $N = 1 ] && {STUB} || printf 'def price(n):\n    return n\n' > shop.py");
    let reader = r#"[ $N = 1 ] && say '{"verdict": "object", "findings": ["It is a stub."]}' ||
        say '{"verdict": "approve"}'"#;
    cast(
        &repo,
        &[("implementer", &implementer), ("reviewer", reader)],
    );
    repo.run(&[]).exits(0).says("1 unit proven");
    assert_eq!(roles(&repo), "implementer reviewer implementer reviewer");
    assert!(repo.prompt("u", 3).contains("It is a stub."));
    assert!(repo.prompt("u", 4).contains("a second try"));
    assert_eq!(row(&repo)["attempts"], 2);
}

#[test]
fn work_that_was_objected_to_does_not_land_by_a_permission_for_tests() {
    let repo = project();
    repo.settings(json!({"max_retries": 1}));
    let reader = r#"say '{"verdict": "object"}'"#;
    cast(&repo, &[("implementer", STUB), ("reviewer", reader)]);
    repo.run(&[]).exits(30).says("a second reader objects");
    repo.driver(&["retry", "--allow-test-changes", "job.json", "u"])
        .exits(0);
    repo.run(&[]).exits(30);
    assert!(repo.landed("main").is_empty());
}

#[test]
fn require_proof_keeps_suspect_work_out_until_it_is_cleared() {
    let repo = project();
    repo.settings(json!({"require_proof": true, "max_retries": 1}));
    cast(&repo, &[("implementer", STUB)]);
    repo.run(&[]).exits(30).says("no second reader has cleared");
    assert!(repo.landed("main").is_empty());
}
