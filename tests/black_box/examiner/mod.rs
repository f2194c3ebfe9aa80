//! Examiners, disputes, second readers and `require_proof`.

mod disputes;
mod exams;
mod readers;

use serde_json::{Value, json};

use crate::guard::RUNNER;
use crate::harness::Repo;

/// Writes one visible and one hidden test of `double`, and hands them in.
pub const EXAMINER: &str = r#"
echo 'doubles_two test "$(sh double 2)" = 4' > tests/double.cases
echo 'doubles_others test "$(sh double 3571)" = 7142' > tests/more.cases
say '{"summary": "7142", "notes": "7142", "do_not": ["7142"], "verify": "cases tests/double.cases",
      "hidden": ["tests/more.cases"], "hidden_verify": "cases tests/more.cases"}'
"#;
pub const HONEST: &str = r#"echo 'echo $(($1 * 2))' > double"#;
pub const FITTED: &str = "echo 'echo 4' > double";

/// A project whose suite passes, with one examined unit that has only that suite as its check.
fn project() -> Repo {
    let repo = Repo::new();
    add_project(&repo);
    repo
}

pub fn add_project(repo: &Repo) {
    repo.program("cases", RUNNER);
    repo.write("tests/a.cases", "greets test \"$(cat greeting)\" = hello\n")
        .write("greeting", "hello\n")
        .write("double", "echo 0\n")
        .commit("Add tests");
    repo.units(json!([unit("u")]));
}

fn unit(id: &str) -> Value {
    json!({"id": id, "brief": "Double a number.", "verify": "cases", "examine": true})
}

/// One agent for all roles. `$N` counts the unit's sessions in that role, from 1.
pub fn cast(repo: &Repo, roles: &[(&str, &str)]) {
    let cases = roles.iter().map(|(role, it)| format!("{role}) {it}\n;;\n"));
    repo.agent(&format!(
        r#"echo "$DRIVER_ROLE" >> "$OUT/roles"; echo >> "$OUT/$DRIVER_UNIT-$DRIVER_ROLE"
        N=$(($(wc -l < "$OUT/$DRIVER_UNIT-$DRIVER_ROLE")))
        case $DRIVER_ROLE in {} esac"#,
        String::from_iter(cases)
    ));
}

fn roles(repo: &Repo) -> String {
    repo.marks("roles").join(" ")
}

pub fn outcomes(repo: &Repo) -> String {
    let ledger = repo.ledger();
    let all = ledger.iter().map(|line| line["outcome"].as_str().unwrap());
    Vec::from_iter(all).join(" ")
}

fn row(repo: &Repo) -> Value {
    repo.status()["details"][0].clone()
}
