//! The toolbox in a job: a role's tools and skills, and units that a script skill does.

use std::fs;

use serde_json::{Value, json};
use test_support::{images, program, project_root};

use crate::harness::{HONEST, Repo, unit};

fn with_role(role: Value) -> Repo {
    let repo = Repo::new();
    repo.settings(json!({"roles": {"implementer": role}}));
    repo
}

fn add_skill(repo: &Repo, name: &str, script: &str) {
    let folder = format!(".driver/skills/{name}");
    repo.write(
        &format!("{folder}/SKILL.md"),
        &format!("---\nname: {name}\ndescription: About {name}\n---\n"),
    );
    repo.write(&format!("{folder}/run.sh"), script);
}

#[test]
fn workspaces_share_the_store_and_fitting_facts_reach_the_prompt() {
    let repo = with_role(json!({"tools": ["memory"]}));
    // The upward search would find this store, and must not make it the project's.
    let home = repo.root.parent().unwrap().to_str().unwrap().to_owned();
    fs::create_dir_all(repo.beside(".bantamkit/memory")).unwrap();
    fs::copy(repo.beside("home/.gitconfig"), repo.beside(".gitconfig")).unwrap();
    let mut repo = repo;
    repo.env.push(("HOME".into(), home));
    repo.units(json!([unit("first", &[]), unit("second", &["first"])]))
        .agent(&format!(
            r#""$DRIVER" memory save hint "how to write second" "Use a quill $(seq 9000)"
           "$DRIVER" memory save aside "colours" "The logo is green"; {HONEST}"#
        ));
    repo.run(&[]).exits(0);
    let [first, second] = ["first", "second"].map(|id| repo.prompt(id, 1));
    assert!(
        second.contains("Use a quill") && !second.contains("green"),
        "{second}"
    );
    assert!(second.len() < first.len() + 4096);
    let shared = |prompt: &str| prompt.split("# Your unit").next().unwrap().to_owned();
    assert_eq!(shared(&first), shared(&second));
    assert!(repo.has(".bantamkit/memory/facts/hint.md"));
    assert!(!repo.git(&["status", "--porcelain"]).contains("bantamkit"));
    assert_eq!(repo.git(&["ls-files"]), "README.md\nfirst.txt\nsecond.txt");
}

#[test]
fn an_effect_that_a_dead_session_reserved_is_unknown_to_the_next() {
    let repo = with_role(json!({"tools": ["state"]}));
    repo.units(json!([unit("a", &[]), unit("b", &["a"])])).agent(&format!(
        r#"revision=$("$DRIVER" state status | sed 's/.*"revision":\([0-9]*\).*/\1/')
           "$DRIVER" state reserve unit --revision "$revision" --action '{{"name": "migrate", "arguments": {{}}}}' &&
               echo "$DRIVER_UNIT" >> "$OUT/migrations"
           [ "$DRIVER_UNIT$DRIVER_ATTEMPT" = a1 ] && kill -9 $$
           {HONEST}"#
    ));
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["a", "a", "b"]);
    assert_eq!(repo.marks("migrations"), ["a", "b"]);
    assert!(
        repo.prompt("a", 2)
            .contains(r#"UNKNOWN whether this happened: {"arguments":{},"name":"migrate"}"#)
    );
    assert!(!repo.prompt("b", 1).contains("UNKNOWN"));
}

#[test]
fn a_roles_skills_are_laid_out_and_never_committed() {
    for flags in [&[][..], &["--in-place"]] {
        let repo = with_role(json!({"skills": ["style"]}));
        repo.write("shared/keep", "").sh("mkdir .agents; ln -s ../shared .agents/skills; git add .agents shared; git commit -qm Link");
        add_skill(&repo, "style", "");
        repo.units(json!([unit("a", &[])]));
        repo.agent(
            "cp .agents/skills/style/SKILL.md a.txt; git add -f a.txt shared; git commit -qm Mine",
        );
        repo.run(flags).exits(0);
        assert!(repo.read("a.txt").contains("About style"));
        assert!(
            repo.prompt("a", 1)
                .contains("- shared/style/SKILL.md: About style")
        );
        assert!(!repo.git(&["log", "--name-only", "main"]).contains("style"));
        assert!(
            !repo.git(&["status", "--porcelain"]).contains("shared"),
            "{flags:?}"
        );
    }
}

#[test]
fn what_the_toolbox_lacks_stops_a_run_before_it_starts() {
    let repo = with_role(json!({"tools": ["memroy"]}));
    repo.units(json!([unit("a", &[]), {"id": "b", "skill": {"name": "absent"}, "verify": "true"}]))
        .agent(HONEST);
    repo.run(&[]).exits(2).says("did you mean \"memory\"");
    repo.settings(json!({"roles": {}}))
        .run(&[])
        .exits(2)
        .says("unit b: no skill named \"absent\"");
    repo.settings(json!({"roles": {"implementer": {"skills": ["lost"]}}}));
    repo.run(&[])
        .exits(2)
        .says("roles.implementer: no skill named \"lost\"");
    assert!(repo.sessions().is_empty());
}

/// Says whether it can see a file outside its folder.
const PROBE: &str = r#"if [ -e "$2" ]; then echo host; else echo sandbox; fi | tee "$4""#;

fn probe_unit(repo: &Repo, id: &str) -> Value {
    let args = json!({"outside": repo.beside("home/.gitconfig"), "into": format!("{id}.txt")});
    json!({"id": id, "skill": {"name": "probe", "args": args}, "verify": format!("test -s {id}.txt")})
}

#[test]
fn a_skill_is_sandboxed_unless_the_job_or_the_caller_says_otherwise() {
    let (Some(image), Some(engine)) = (images::busybox(), images::engine()) else {
        return;
    };
    let mut repo = Repo::new();
    repo.env.extend([
        ("DOCKER_HOST".into(), engine.into()),
        ("DRIVER_SKILL_IMAGE".into(), image),
    ]);
    add_skill(&repo, "probe", PROBE);
    let mut opted_out = probe_unit(&repo, "free");
    opted_out["sandbox"] = json!(false);
    repo.units(json!([probe_unit(&repo, "held"), opted_out]));
    repo.run(&[]).exits(0);
    assert_eq!(
        [repo.read("held.txt"), repo.read("free.txt")],
        ["sandbox\n", "host\n"]
    );

    let args = probe_unit(&repo, "alone")["skill"]["args"].to_string();
    let run = ["skill", "run", "probe", "--args", &args];
    assert_eq!(repo.driver(&run).exits(0).stdout, "sandbox\n");
    assert_eq!(
        repo.driver(&[&run[..], &["--no-sandbox"]].concat())
            .exits(0)
            .stdout,
        "host\n"
    );
    repo.driver(&["skill", "health", "probe"])
        .exits(0)
        .says("4 of the last 4 runs passed");
}

#[test]
fn with_no_engine_a_skill_never_falls_back_to_the_host() {
    let mut repo = Repo::new();
    repo.env.push((
        "DOCKER_HOST".into(),
        format!("unix://{}", repo.beside("no-engine").display()),
    ));
    add_skill(&repo, "probe", r#"touch "$OUT/ran""#);
    repo.units(json!([probe_unit(&repo, "held")]));
    repo.run(&[]).exits(10).says("Docker");
    repo.driver(&["skill", "run", "probe"])
        .exits(1)
        .says("--no-sandbox");
    assert!(!repo.out("ran").exists());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_example_runs() {
    let Some(_) = program("chromium").and(program("python3")) else {
        return;
    };
    let mut repo = Repo::new();
    repo.env
        .push(("OUTBOX".into(), repo.out("outbox").to_str().unwrap().into()));
    repo.program("driver", "#!/bin/sh\nexec \"$DRIVER\" \"$@\"\n");
    repo.sh(&format!(
        "cp -R '{}/examples/toolbox/.' .",
        project_root().display()
    ));
    repo.commit("Add the example");
    let readme = repo.read("README.md");
    let commands = readme.lines().filter(|line| line.starts_with("driver "));
    repo.sh(&commands.collect::<Vec<_>>().join(" && "));
    assert_eq!(repo.marks("outbox"), [repo.read("ANNOUNCEMENT").trim()]);
    assert_eq!(
        repo.ledger()
            .iter()
            .filter(|line| line["unit"] == "announce")
            .count(),
        2
    );
    assert_eq!(repo.read("releases.txt"), "0.1.0\n2.0.0\n");
}
