//! Secrets in a session's work. All of them are made up.

use serde_json::json;

use super::{add_remote, files, job, reachable};
use crate::harness::{HONEST, Repo};

const VALUE: &str = "q7Lw2Zr9Xc4Vb1Nm8Kj5Hg3Fd6Sa0PoIuYtR";

/// `$MY_API_KEY` is a secret that the driver knows.
fn with_secret(attempts: u32, agent: &str) -> Repo {
    let mut repo = job(attempts, agent);
    repo.env.push(("MY_API_KEY".into(), VALUE.into()));
    repo
}

#[track_caller]
fn assert_stays_secret(repo: &Repo, said: &str) {
    let report = repo.driver(&["report", &repo.job, "--format", "json"]);
    let stored = repo
        .sh(r#"cat job.json* "$OUT"/prompt-*; cat .git/driver/*/journal* .git/driver/*/logs/*"#);
    for text in [
        said,
        &report.exits(0).stdout,
        &stored,
        &reachable(repo, "."),
    ] {
        assert!(!text.contains(&VALUE[..12]), "{text}");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_file_with_a_secret_is_undone_and_the_retry_has_the_rest() {
    for (leak, named) in [
        ("echo $MY_API_KEY >> README.md", "README.md"),
        (
            r#"printf '\0\1%s\0' $MY_API_KEY > dump; git add .; git commit -qm Dump"#,
            "dump",
        ),
        ("touch cache-$MY_API_KEY", "cache-[masked]"),
        (
            "echo $MY_API_KEY > stashed; git stash -qu -- stashed; exit 1",
            "stashed",
        ),
    ] {
        let repo = with_secret(
            2,
            &format!("[ $DRIVER_ATTEMPT = 2 ] && exit; {HONEST}; {leak}"),
        );
        let said = repo.run(&[]).exits(0).all();
        assert_eq!(files(&repo), "README.md a.txt");
        assert!(
            repo.prompt("a", 2)
                .contains(&format!("- {named}: it holds a secret"))
        );
        assert_stays_secret(&repo, &said);
    }
}

#[test]
fn keys_and_tokens_are_refused_by_their_shape() {
    let label = "PRIVATE KEY";
    for leak in [
        format!("echo ghp_{VALUE}"),
        format!(
            "echo '-----BEGIN {label}-----'; sleep 0.1; echo {VALUE}; echo '-----END {label}-----'"
        ),
    ] {
        let repo = job(1, &format!("{HONEST}; ({leak}) | tee found"));
        let said = repo.run(&[]).exits(30).says("it put a secret in found");
        assert_stays_secret(&repo, &said.all());
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn commits_that_held_a_secret_land_as_one_that_does_not() {
    for leak in [
        "echo $MY_API_KEY > key; git add .; git commit -qm Try; git rm -q key; git commit -qm Oops",
        r#"git add .; git commit -qm "Use $MY_API_KEY""#,
        r#"git add .; git commit -qm Work --author "Me <$MY_API_KEY@host>""#,
        r#"say "{\"summary\": \"$(printf %0280d 1) $MY_API_KEY\"}""#,
    ] {
        let repo = with_secret(1, &format!("{HONEST}; {leak}"));
        repo.write_script(
            ".git/hooks/commit-msg",
            r#"[ -z "$DRIVER_MESSAGE" ] || echo $MY_API_KEY >> "$1""#,
        );
        let said = repo.run(&[]).exits(0).all();
        assert_eq!(files(&repo), "README.md a.txt");
        assert_stays_secret(&repo, &said);
    }
}

#[test]
fn development_passwords_examples_and_tracked_values_land() {
    let agent = "echo $DB_PASSWORD AKIAIOSFODNN7EXAMPLE $MY_API_KEY > a.txt";
    let mut repo = with_secret(1, agent);
    repo.env.push(("DB_PASSWORD".into(), "postgres".into()));
    repo.sh("echo $MY_API_KEY > old; git add old; git commit -qm Old");
    repo.run(&[]).exits(0);
    let report = repo.driver(&["report", "job.json", "--format", "json"]);
    report.says("AKIAIOSFODNN7EXAMPLE [masked]");
}

#[test]
fn a_copied_folders_secret_is_known() {
    let repo = job(1, "cat secrets/db | tee a.txt");
    repo.write("secrets/db", VALUE)
        .settings(json!({"copy": ["secrets"]}));
    let said = repo.run(&[]).exits(30).says("it put a secret in a.txt");
    assert_stays_secret(&repo, &said.all());
}

#[test]
fn in_place_a_file_lands_once_its_secret_is_taken_out() {
    let repo = with_secret(
        2,
        &format!("[ $DRIVER_ATTEMPT = 1 ] && echo $MY_API_KEY > a.txt || {HONEST}"),
    );
    repo.run(&["--in-place"]).exits(0);
    assert_eq!(repo.git(&["show", "main:a.txt"]), "done");
}

#[test]
fn a_ci_loop_pushes_no_secret_in_work_notes_or_the_jobs_files() {
    let mut repo = with_secret(
        1,
        "env > debug.log; env > .jobs/env.md; touch half .jobs/note.md",
    );
    repo.sh("mkdir .jobs; rm job.json; echo $MY_API_KEY > .jobs/a.md");
    repo.job = ".jobs/job.json".into();
    let title = format!("Use {VALUE}");
    repo.units(json!([{"id": "a", "title": title, "brief_path": ".jobs/a.md", "verify": "false"}]));
    add_remote(&repo);
    repo.run(&["--ci"])
        .exits(30)
        .says(".jobs/a.md holds a secret");
    let pushed = reachable(&repo, "../remote.git");
    assert!(pushed.contains("half") && pushed.contains("note.md"));
    assert!(!pushed.contains(VALUE));
}

#[test]
fn what_a_hook_of_the_landing_prints_is_masked() {
    let repo = with_secret(1, HONEST);
    let hook = r#"grep -q refs/heads/main || exit 0; echo "denied $MY_API_KEY" >&2; exit 1"#;
    repo.write_script(".git/hooks/reference-transaction", hook);
    let said = repo.run(&[]).exits(10).says("denied [masked]");
    assert_stays_secret(&repo, &said.all());
}
