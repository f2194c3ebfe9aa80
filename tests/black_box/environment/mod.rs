//! What the user's environment leads to never stands in for a workspace.

mod keys;
mod node;
mod paths;
mod python;

use serde_json::json;

use crate::harness::Repo;

/// Adds a variable, in whose value the shell expands `$ROOT`, `$PATH` and the like.
fn export(repo: &mut Repo, name: &str, value: &str) {
    let value = repo.sh(&format!("printf %s \"{value}\""));
    repo.env.push((name.into(), value));
}

fn one_unit(repo: &Repo, verify: &str, work: &str) {
    repo.units(json!([{"id": "a", "brief": "Do it.", "verify": verify}]));
    repo.agent(work).settings(json!({"max_retries": 1}));
}

/// The check passes in the checkout as `make` leaves it, if `$WANT` is `old`. Work that breaks
/// what it runs must not land, and work that makes it say `new` must, with the view and without.
#[track_caller]
fn judges_the_workspace(make: impl Fn() -> Repo, check: &str, broken: &str, good: &str) {
    let says = |word| format!(r#"test "$({check})" = {word}"#);
    for arrange in [|_: &Repo| {}, Repo::take_bubblewrap_away] {
        let repo = make();
        arrange(&repo);
        repo.sh(&says("old"));
        one_unit(&repo, &says("old"), broken);
        let run = repo.run(&[]);
        assert_eq!(repo.statuses(), ["blocked"], "{}", run.all());
        assert!(repo.landed("main").is_empty());

        let repo = make();
        arrange(&repo);
        one_unit(&repo, &says("new"), good);
        repo.run(&[]).exits(0);
        assert_eq!(repo.landed("main"), ["a"]);
    }
}
