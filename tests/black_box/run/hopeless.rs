//! A check that cannot work in a workspace does not use up a unit's attempts.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

/// Runs a unit whose check runs `code`, and one that is sound. Gives the first one's sessions.
fn sessions_for(code: &str, agent: &str, said: &str) -> usize {
    let repo = Repo::new();
    repo.write("requirements.txt", "left-pad==1.0\n")
        .write("app.py", code)
        .commit("Start");
    let broken = json!({"id": "a", "brief": "Go.", "verify": "python3 app.py"});
    repo.units(json!([broken, unit("b", &[])]));
    repo.agent(&format!(
        "{HONEST}; test $DRIVER_UNIT = b || {{ {agent}; }}"
    ));
    repo.run(&[]).exits(30).says(said);
    assert_eq!(repo.statuses(), ["blocked", "done"]);
    repo.sessions().len() - 1
}

#[test]
fn a_sure_cause_costs_one_session_and_a_likely_one_two() {
    let said = "a is blocked: the check `python3 app.py` cannot work in a workspace: the module";
    assert_eq!(sessions_for("import left_pad", "true", said), 1);
    let unset = "import os; os.environ['DATABASE_URL']";
    assert_eq!(
        sessions_for(unset, "true", "name it in the setting `env`"),
        2
    );
}

#[test]
fn a_failure_that_is_the_works_own_keeps_its_attempts() {
    assert_eq!(
        sessions_for("import calc", "true", "has used its attempts"),
        3
    );
    let adds_it_once =
        "test $DRIVER_ATTEMPT = 1 && echo 'import left_pad' > app.py || echo 1/0 > app.py";
    assert_eq!(
        sessions_for("assert 0", adds_it_once, "has used its attempts"),
        3
    );
}
