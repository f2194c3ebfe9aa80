//! What CI services are told, and the workflows in `examples/ci`.

use std::fs;

use serde_json::{Value, json};
use test_support::{installed, project_root};

use super::Forge;
use crate::harness::{Repo, unit};

#[test]
fn an_agents_words_stay_text_in_the_summary_and_the_log() {
    let person = Repo::new();
    person.units(json!([unit("a|`b", &[])]));
    person.agent(
        r#"say '{"status": "blocked", "question": "<img src=x> | @all ```\n::error::no ##[error]\nexit_code=0"}'"#,
    );
    let forge = Forge::of(person);
    forge.clone("one", "");
    let (person, mut command) = (&forge.person, forge.command("one", &[]));
    command.env("GITHUB_ACTIONS", "true");
    command.env("GITHUB_OUTPUT", person.out("outputs"));
    command.env("GITHUB_STEP_SUMMARY", person.out("summary"));
    let log = person
        .start(&mut command)
        .wait()
        .exits(10)
        .never_says("##[")
        .all();
    assert!(log.contains("::error::no"), "{log}");
    assert!(
        !log.lines().any(|line| line.trim_start().starts_with("::")),
        "{log}"
    );

    let head = format!("head={}", forge.git("rev-parse main"));
    assert_eq!(
        person.marks("outputs"),
        [
            "exit_code=10",
            "finished=false",
            "branch=main",
            &head,
            "units=1",
            "done=0",
            "proven=0",
            "weak=0",
            "cost_usd=0"
        ]
    );
    let summary = person.marks("summary").join("\n");
    let [_, reasons, table] = summary.split("\n```\n").collect::<Vec<_>>()[..] else {
        panic!("{summary}");
    };
    assert!(reasons.contains("<img src=x> | @all"), "{summary}");
    assert!(table.contains("| `a¦'b` | asking |"), "{summary}");
    assert!(
        table.contains("| `<img src=x> ¦ @all ''' ::error::no ##[error] exit_code=0` |"),
        "{summary}"
    );
}

#[test]
fn actionlint_accepts_the_github_workflow() {
    let Some(actionlint) = installed("actionlint/bin/actionlint") else {
        return;
    };
    let repo = Repo::new();
    let mut command = repo.command(actionlint);
    command.arg(project_root().join("examples/ci/github.yml"));
    repo.start(&mut command).wait().exits(0);
}

fn example(name: &str) -> String {
    fs::read_to_string(project_root().join("examples/ci").join(name)).unwrap()
}

/// The example job on a remote, with a clone named `one`, and the driver on the PATH.
fn example_forge() -> Forge {
    let person = Repo::new();
    person.write("job.json", &example("job.json"));
    person.agent(r#"cp docs/index.md docs/guide.md; say '{"usage": {"cost_usd": 0.5}}'"#);
    person.program("driver", "#!/bin/sh\nexec \"$DRIVER\" \"$@\"\n");
    let forge = Forge::of(person);
    forge.clone("one", "--depth 1");
    forge
}

fn run_step(forge: &Forge, script: &Value, variables: &[(&str, &str)]) {
    let mut command = forge.person.command("bash");
    command.args(["-ec", script.as_str().unwrap()]);
    command.current_dir(forge.person.beside("one"));
    command.env("RUNNER_TEMP", forge.person.out(""));
    command.env("GITHUB_OUTPUT", forge.person.out("outputs"));
    command.envs(variables.iter().copied());
    forge.person.start(&mut command).wait().exits(0);
}

#[test]
fn the_github_workflows_steps_finish_the_example_and_keep_one_pull_request() {
    let workflow: Value = serde_saphyr::from_str(&example("github.yml")).unwrap();
    let (steps, forge) = (&workflow["jobs"]["work"]["steps"], example_forge());
    run_step(&forge, &steps[2]["run"], &[]);
    forge.assert_finished("driver/nightly");
    assert!(
        forge
            .person
            .marks("outputs")
            .contains(&"finished=true".into())
    );
    assert!(
        forge
            .person
            .marks("summary.md")
            .join("\n")
            .contains("2 of 2 done")
    );

    forge.person.program(
        "gh",
        r#"#!/bin/sh
        case "$*" in
        *'--state open'*) printf %s "$OPEN" ;;
        *'--state all'*) echo "$CLOSED" ;;
        *) echo "$1 $2 $3" >> "$OUT/gh" ;;
        esac"#,
    );
    for known in [("OPEN", ""), ("OPEN", "7"), ("CLOSED", "abc")] {
        let variables = [("BRANCH", "driver/nightly"), ("HEAD", "abc"), known];
        run_step(&forge, &steps[3]["run"], &variables);
    }
    assert_eq!(forge.person.marks("gh"), ["pr create --head", "pr edit 7"]);
}

#[test]
fn the_gitlab_jobs_script_finishes_the_example() {
    let pipeline: Value = serde_saphyr::from_str(&example("gitlab.yml")).unwrap();
    let (job, forge) = (&pipeline["driver"], example_forge());
    run_step(&forge, &job["script"][0], &[]);
    forge.assert_finished("driver/nightly");
    let artifact = job["artifacts"]["paths"][0].as_str().unwrap();
    assert!(forge.person.beside("one").join(artifact).exists());
}
