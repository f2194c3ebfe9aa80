//! `driver new`, and the help that the binary writes of itself.

mod planner;
mod roles;
mod steering;

use serde_json::{Value, json};

use crate::harness::{HONEST, Repo};

#[test]
fn an_imported_chain_runs_in_order_and_its_source_is_left_alone() {
    let story = |id, priority, passes| json!({"id": id, "title": "$(touch hit)", "priority": priority, "passes": passes, "notes": null});
    let prd = json!({"project": "Shop", "userStories": [story("c", 3, false), story("a", 1, false), story("b", 2, true)]});
    let repo = Repo::new();
    repo.write("tasks.txt", &prd.to_string())
        .write("Makefile", "test:\n\ttrue\n")
        .commit("Plan");
    let new = repo.driver(&["new", "--from", "tasks.txt"]).exits(0);
    new.says("Ralph PRD")
        .says("writes the tests of 2 units")
        .says("driver run job.json");
    assert_eq!(repo.read("tasks.txt"), prd.to_string());
    assert_eq!(
        (&repo.unit("c")["verify"], &repo.unit("c")["weakly_proven"]),
        (&json!("make test"), &json!(true))
    );
    let settings: Value = serde_json::from_str(&repo.read("driver.json")).unwrap();
    assert_eq!(
        settings,
        json!({"gate": "make test", "protect": ["Makefile"]})
    );

    repo.agent(&format!(
        "[ $DRIVER_UNIT = a ] || test -f a.txt && {HONEST}"
    ));
    repo.run(&["-j", "3"]).exits(0);
    // Each unit's examiner, which finds nothing to test, and then its implementer.
    assert_eq!(repo.sessions(), ["a", "a", "c", "c"]);
    assert!(!repo.has("hit"));
}

#[test]
fn a_refusal_writes_nothing_and_nothing_is_overwritten() {
    let repo = Repo::new();
    let task = |id, after| json!({"id": id, "title": "t", "dependencies": [after]});
    repo.write(
        "loop.json",
        &json!({"tasks": [task(1, 2), task(2, 1)]}).to_string(),
    );
    repo.write("list.md", "- [ ] One\n")
        .write("cut.json", "{\"tasks\": [");
    let new = |file| repo.driver(&["new", "--from", file, "--verify", "true"]);
    new("loop.json")
        .exits(2)
        .says("loop.json: ")
        .says("1 -> 2 -> 1");
    new("cut.json").exits(2).says("cut.json:1:");
    new("missing.md").exits(2).says("no such file");
    repo.driver(&["new", "--from", "list.md"])
        .exits(2)
        .says("--verify");
    assert!(!repo.has("job.json"));

    repo.write("job.json", "mine");
    new("list.md").exits(2).says("never overwritten");
    assert_eq!(repo.read("job.json"), "mine");
    repo.write("go.mod", "")
        .write("a.go", "")
        .write("driver.json", "{}");
    let other = repo.driver(&["new", "--from", "list.md", "-o", "jobs/next.yaml"]);
    other.exits(0).says("\"gate\": \"go test ./...\"");
    assert_eq!(repo.read("driver.json"), "{}");
    assert_eq!(
        repo.driver(&["plan", "jobs/next.yaml", "--json"]).json()["ready"],
        json!(["one"])
    );
}

#[test]
fn each_file_gets_a_unit_whatever_its_name() {
    let repo = Repo::new();
    for name in [
        "src/a.js",
        "src/deep/it's $(touch $OUT) [b].js",
        "src/c.txt",
    ] {
        repo.write(name, "old\n");
    }
    repo.commit("Add sources").write("src/new.js", "");
    let each = |glob| {
        repo.driver(&[
            "new",
            "--each",
            glob,
            "--brief",
            "Port {file}",
            "--verify",
            "grep -q new \"{file}\"",
        ])
    };
    each("*.js").exits(2).says("no tracked file matches");
    each("src/**/*.js")
        .exits(0)
        .says("2 units")
        .says("left out: src/new.js");
    repo.agent(
        r#"echo new > "$(sed -n 's/^Port //p' "$OUT/prompt-$(echo "$DRIVER_UNIT" | tr / _)-1")""#,
    );
    repo.run(&[]).exits(0);
    let report = repo.driver(&["report", "--format", "json"]).exits(0).json();
    assert_eq!(report["look_here_first"], json!([]));
}

#[test]
fn a_ported_file_touches_its_new_name_but_never_its_test() {
    let repo = Repo::new();
    repo.write("src/a.js", "").commit("Add a");
    let verify = "tsc {dir}/{stem}.ts && node {dir}/{stem}.test.js";
    repo.driver(&[
        "new", "--each", "src/*", "--brief", "Port", "--verify", verify,
    ])
    .exits(0);
    assert_eq!(
        repo.unit("src/a.js")["touches"],
        json!(["src/a.js", "src/a.ts"])
    );
}

#[test]
fn the_template_is_a_valid_job_in_either_syntax_and_cannot_pass_as_it_is() {
    let repo = Repo::new();
    repo.driver(&["new", "--template", "Say \"hi\": #1"])
        .exits(0);
    repo.driver(&["new", "--template", "-o", "job.json"])
        .exits(0);
    assert!(repo.read("job.yaml").starts_with("# ") && repo.read("job.json").starts_with("// "));
    let report = repo
        .driver(&["report", "job.yaml", "--format", "json"])
        .json();
    assert_eq!(report["job"]["goal"], "Say \"hi\": #1");
    repo.agent(HONEST).settings(json!({"max_retries": 1}));
    repo.run(&[]).exits(30).says("Replace this verify");
}

#[test]
fn completions_work_in_bash_and_the_manual_has_every_flag() {
    let repo = Repo::new();
    let complete = r#"eval "$("$DRIVER" completions bash)"; COMP_WORDS=(driver report --fo); COMP_CWORD=2
        _driver driver --fo report; echo "${COMPREPLY[@]}""#;
    let completed = repo
        .start(repo.command("bash").args(["-c", complete]))
        .wait();
    assert_eq!(completed.stdout, "--format\n", "{}", completed.stderr);
    let manual = repo.driver(&["man"]).exits(0).says(".TH driver 1");
    manual
        .says(".SS driver exec browser")
        .says(r"\-\-accept\-head")
        .never_says("supervise");
}

#[test]
fn a_ticked_task_is_not_this_jobs_work_and_every_suggested_command_names_a_branch() {
    let repo = Repo::new();
    repo.write("TODO.md", "- [x] Old\n- [ ] A\n")
        .agent("touch a.txt");
    let new = "new --from TODO.md --verify true --no-examine -o todo.json";
    let branch = "driver run todo.json --branch driver/todo";
    for call in [new, "check todo.json", "status todo.json"] {
        let words = Vec::from_iter(call.split(' '));
        repo.driver(&words).exits(0).says(branch);
    }
    let run = repo.driver(&["run", "todo.json", "--branch", "driver/todo"]);
    run.exits(0).says("1 unit weak, 1 done before.");
    repo.driver(&["revert", "todo.json", "old"])
        .exits(2)
        .says("old was done before the job began");
    repo.driver(&["audit", "todo.json"]).exits(0);
}
