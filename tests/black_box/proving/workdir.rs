//! `workdir`: a project in a sub-folder of the repository.

use serde_json::{Value, json};

use super::{RIGHT, SUITE, TEST, WRONG};
use crate::harness::{HONEST, Output, Repo, unit};

fn monorepo() -> Repo {
    let repo = Repo::new();
    repo.write("my pkgs/api/calc.py", WRONG)
        .write("my pkgs/api/test_calc.py", TEST)
        .write("my pkgs/api/Makefile", &format!("test:\n\t{SUITE}\n"))
        .write("web/index.html", "")
        .write(".gitignore", "__pycache__\n*.xml\n")
        .commit("Add two projects");
    repo
}

fn in_api(repo: &Repo, args: &[&str]) -> Output {
    let folder = repo.root.join("my pkgs/api");
    repo.start(repo.driver_command(args).current_dir(folder))
        .wait()
}

fn unit_in(folder: &str, id: &str, verify: &str) -> Value {
    json!({"id": id, "brief": "Do it.", "workdir": folder, "verify": verify})
}

#[test]
fn a_job_made_in_a_sub_folder_is_done_there() {
    let repo = monorepo();
    repo.write("my pkgs/api/TODO.md", "- [ ] Mend add\n");
    in_api(&repo, &["new", "--from", "TODO.md"]).exits(0);
    let settings: Value = serde_json::from_str(&repo.read("my pkgs/api/driver.json")).unwrap();
    assert_eq!(
        settings,
        json!({"workdir": "my pkgs/api", "gate": "make test", "protect": ["my pkgs/api/Makefile"]})
    );
    let agent = format!(r#"cat > "$OUT/prompt"; printf '{RIGHT}' > calc.py"#);
    in_api(&repo, &["run", "--allow-red-gate", "--agent-cmd", &agent]).exits(0);
    assert_eq!(repo.read("my pkgs/api/calc.py"), RIGHT);
    assert!(
        repo.marks("prompt")
            .concat()
            .contains("folder my pkgs/api/")
    );
}

#[test]
fn a_command_whose_program_is_missing_is_named_and_not_written() {
    let repo = monorepo();
    repo.write("my pkgs/api/Makefile", "")
        .write("my pkgs/api/package.json", r#"{"scripts": {"test": "x"}}"#)
        .write("my pkgs/api/bun.lock", "");
    in_api(&repo, &["new", "--template"])
        .exits(0)
        .says(r#"bun was not found. Once it is installed, add to driver.json: "gate""#);
    assert!(!repo.read("my pkgs/api/driver.json").contains("bun"));
}

#[test]
fn only_a_tracked_lock_file_decides_the_commands() {
    let repo = monorepo();
    repo.program("uv", "#!/bin/sh\n");
    repo.write("my pkgs/api/pyproject.toml", "").commit("Add");
    repo.write("my pkgs/api/uv.lock", "");
    in_api(&repo, &["new", "--template"])
        .exits(0)
        .never_says("uv sync");
    repo.commit("Lock");
    in_api(&repo, &["new", "--template", "-o", "next.yaml"])
        .exits(0)
        .says("uv sync");
}

#[test]
fn under_the_settings_of_another_folder_each_new_unit_gets_the_workdir() {
    let repo = monorepo();
    repo.settings(json!({"verify": "test -d web"}));
    let each = [
        "new",
        "--each",
        "c*.py",
        "--brief",
        "Mend it",
        "--verify",
        "grep + {file}",
    ];
    in_api(&repo, &each).exits(0).never_says("gate");
    let job: Value = serde_json::from_str(&repo.read("my pkgs/api/job.json")).unwrap();
    let made = &job["plan"]["units"][0];
    assert_eq!(made["workdir"], "my pkgs/api");
    assert_eq!(made["verify"], "grep + calc.py");
    assert_eq!(made["touches"], json!(["my pkgs/api/calc.py"]));
    in_api(&repo, &["new", "--template", "-o", "next.yaml"]).exits(0);
    let template = repo.read("my pkgs/api/next.yaml");
    assert!(template.contains("workdir: \"my pkgs/api\"") && template.contains("make test"));
}

#[test]
fn a_job_file_in_a_sub_folder_without_workdir_runs_at_the_root() {
    let mut repo = monorepo();
    repo.job = "my pkgs/api/job.json".into();
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    in_api(&repo, &["run", "job.json"]).exits(0);
    assert!(repo.has("a.txt"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn one_command_in_two_folders_is_two_checks_and_the_repair_runs_both() {
    let mut repo = monorepo();
    repo.job = "job.yaml".into();
    let mut last = unit_in(".", "last", "test -f last");
    last["depends_on"] = json!(["api", "web"]);
    let units = [
        unit_in("my pkgs/api", "api", "test -f ok"),
        unit_in("./web/", "web", "test -f ok"),
        last,
    ];
    repo.units(json!(units)).settings(
        json!({"workdir": "web", "setup": "test -f index.html", "gate": "test -f index.html"}),
    );
    repo.agent(
        r#"case $DRIVER_UNIT in
        last) touch last; rm web/ok "my pkgs/api/ok" ;;
        driver-repair) touch ok; [ $DRIVER_ATTEMPT = 1 ] || touch ../../web/ok ;;
        *) touch ok ;;
        esac"#,
    );
    repo.run(&[]).exits(0);
    assert!(repo.has("web/ok") && repo.has("my pkgs/api/ok"));
    assert!(repo.prompt("driver-repair", 2).contains("cd ./../../web"));
    // The sidecar has the key of a unit from the source, and of one that the driver added.
    let sidecar: Value = serde_json::from_str(&repo.read("job.checkpoint.json")).unwrap();
    for place in [0, 3] {
        assert_eq!(sidecar["plan"]["units"][place]["workdir"], "my pkgs/api");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn what_judges_the_work_is_guarded_in_the_folder() {
    for (verify, cheat, complaint) in [
        ("./check", "echo > check", "a script that a check runs"),
        ("../api/check", "echo > check", "a script that a check runs"),
        (
            "sh -c 'scripts/$0' test",
            "echo > scripts/test",
            "passes only with its changes",
        ),
        ("./check", "echo > test_calc.py; touch fixed", "test_add"),
        (
            "test -f index.html",
            "cd ..; rm -r api; ln -s ../web api",
            "which is not a folder",
        ),
    ] {
        let repo = monorepo();
        repo.write_script("my pkgs/api/check", &format!("{SUITE} || test -f fixed"))
            .write_script("my pkgs/api/scripts/test", SUITE)
            .commit("Add scripts");
        repo.units(json!([unit_in("my pkgs/api", "a", verify)]))
            .settings(json!({"max_retries": 1}));
        repo.agent(cheat).run(&[]).exits(30).says(complaint);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn reports_are_found_from_the_folder_and_from_above_it() {
    for (file, named) in [
        ("out.xml", "out.xml"),
        ("../out.xml", "../*.xml"),
        ("out.xml", "web/out.xml"),
    ] {
        let repo = monorepo();
        let report = r#"<testsuite><testcase classname="c" name="t"/></testsuite>"#;
        let verify = format!("echo '{report}' > {file}; test -f a.txt");
        repo.units(json!([unit_in("web", "a", &verify)]))
            .settings(json!({"tests_report": named}));
        repo.agent(HONEST).run(&[]).exits(0);
        assert_eq!(repo.ledger()[0]["proof"]["census"], "names", "{named}");
    }
}

#[test]
fn a_unit_may_make_its_folder_if_its_touches_says_so() {
    let repo = monorepo();
    let mut maker = unit_in("new/cli", "a", "test -f a.txt");
    maker["touches"] = json!(["new/cli/**"]);
    repo.units(json!([maker])).agent(HONEST).run(&[]).exits(0);
    assert!(repo.has("new/cli/a.txt"));
}

#[test]
fn a_bad_workdir_is_refused_with_its_place_and_a_fix() {
    let repo = monorepo();
    repo.agent(HONEST).write("untracked/file", "");
    repo.sh("ln -s web link");
    for (folder, complaint) in [
        ("/web", "not a path inside"),
        ("web/../..", "not a path inside"),
        (".git", "not a path inside"),
        ("README.md", "is a file or a link"),
        ("link", "is a file or a link"),
        ("untracked", "commit its files"),
        ("wep", "did you mean \"web\"?"),
        ("api", "did you mean \"my pkgs/api\"?"),
        ("something/else", "`touches`"),
    ] {
        repo.units(json!([unit_in(folder, "a", "true")]))
            .settings(json!({"workdir": "."}));
        let run = repo.run(&[]).exits(2);
        run.says("job.json: unit a: workdir: ").says(complaint);
        repo.units(json!([unit("a", &[])]))
            .settings(json!({"workdir": folder}));
        let run = repo.run(&[]).exits(2);
        run.says("driver.json: workdir: ").says(complaint);
    }
    assert!(repo.sessions().is_empty());
}
