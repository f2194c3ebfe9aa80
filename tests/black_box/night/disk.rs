//! A disk that is full or read-only. Each is real: a small tmpfs, in a mount namespace of its own.

use serde_json::json;

use super::rig::job;
use crate::harness::{Output, Repo, unit};

/// Moves the folders that are its arguments to one small disk, runs the job, and copies them back.
/// `fill` takes all the room that is left.
const ON_A_SMALL_DISK: &str = r#"
disk=$OUT/disk; mkdir -p $disk $DRIVER_HOME; mount -t tmpfs -o size=4m none $disk
cd "$ROOT/.."
for folder; do cp -a "$folder" $disk; mount --bind "$disk/$folder" "$folder"; done
(cd "$ROOT"; eval "${BEFORE:-}"; exec "$DRIVER" run "$JOB") && code=0 || code=$?
for folder; do umount -R "$folder"; rm -rf "$folder"; cp -a "$disk/$folder" .; done
exit $code"#;

const FILL: &str = "#!/bin/sh\nif [ -d $OUT/disk ] && mkdir $OUT/filled; then cat /dev/zero > $OUT/disk/filler; fi 2>/dev/null; exit 0\n";

/// `None` where this machine lets no test mount anything.
fn run_on_small_disk(repo: &Repo, folders: &[&str], before: &str) -> Option<Output> {
    let unshare = test_support::program("unshare")?;
    for name in ["mount", "umount"] {
        let program = test_support::program(name)?;
        repo.program(
            name,
            &format!("#!/bin/sh\nexec '{}' \"$@\"\n", program.display()),
        );
    }
    repo.program("fill", FILL);
    let inside = |script: &str| {
        let mut command = repo.command(&unshare);
        command
            .args(["-Urm", "sh", "-ec", script, "sh"])
            .args(folders);
        repo.start(command.env("JOB", &repo.job).env("BEFORE", before))
            .wait()
    };
    if inside("mount -t tmpfs none $TMPDIR").code != 0 {
        return test_support::missing("the right to mount a tmpfs in a user namespace");
    }
    Some(inside(ON_A_SMALL_DISK))
}

/// Two units with one attempt each. The first runs these two commands.
fn two_units(in_session: &str, in_check: &str) -> Repo {
    let a = json!({"id": "a", "brief": "Do.", "verify": format!("test -f a.txt && {in_check}")});
    let agent = format!(
        r#"seq 9999 > $DRIVER_UNIT.txt; say '{{"usage": {{"cost_usd": 1}}}}'; {in_session}"#
    );
    let repo = job(json!([a, unit("b", &["a"])]), &agent);
    repo.settings(json!({"max_retries": 1, "jobs": 1}));
    repo
}

fn assert_resumes(repo: &Repo) {
    repo.assert_nothing_runs();
    repo.checkpoint();
    assert!(repo.sessions().iter().all(|unit| unit == "a"));
    repo.run(&[]).exits(0);
    // If the driver meets the fault before the session has exited, it ends that session.
    let sessions = match repo.column("outcome")[0] == "interrupted" {
        true => &["a", "a", "b"][..],
        false => &["a", "b"],
    };
    assert_eq!(repo.sessions(), sessions);
    assert_eq!(repo.landed("main"), ["a", "b"]);
    assert_eq!(repo.column("cost_usd"), json!(vec![1.0; sessions.len()]));
    assert_eq!(repo.git(&["status", "--porcelain", "-uno"]), "");
}

fn assert_names_the_full_disk(output: Output) {
    let output = output.exits(1);
    assert!(
        ["No space left", "disk is full"]
            .iter()
            .any(|words| output.all().contains(words)),
        "{}",
        output.all()
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_disk_that_fills_up_stops_the_run_and_costs_no_session() {
    let all = &["my project", "state", "tmp"][..];
    let cases = [
        (all, ["fill", ":", ":"]),
        (all, [":", "fill", ":"]),
        (all, [":", ":", "fill"]),
        (&["state"], [":", "fill", ":"]),
        (&["my project"], [":", "fill", ":"]),
    ];
    for (folders, [before, in_session, in_check]) in cases {
        println!("{folders:?}: {before}, {in_session}, {in_check}");
        let repo = two_units(in_session, in_check);
        let Some(output) = run_on_small_disk(&repo, folders, before) else {
            return;
        };
        assert_names_the_full_disk(output);
        assert_resumes(&repo);
    }
}

#[test]
fn a_disk_that_fills_up_as_git_writes_the_checkout_is_not_taken_for_the_users_edit() {
    let repo = two_units(":", ":");
    repo.write(".git/info/attributes", "a.txt filter=fill\n");
    repo.git(&[
        "config",
        "filter.fill.smudge",
        r#"[ "$(pwd -P)" != "$ROOT" ] || fill; cat"#,
    ]);
    let Some(output) = run_on_small_disk(&repo, &["my project"], ":") else {
        return;
    };
    assert_names_the_full_disk(output);
    assert_resumes(&repo);
}

#[test]
fn an_agent_that_fails_on_a_full_disk_uses_no_attempt() {
    let repo = two_units("fill; seq 9999 > more", ":");
    let Some(output) = run_on_small_disk(&repo, &["state"], ":") else {
        return;
    };
    assert_names_the_full_disk(output);
    repo.run(&[]).exits(0);
}

/// A command that makes the folder read-only, on the small disk alone.
fn freeze(folder: &str) -> String {
    format!(
        r#"[ ! -d $OUT/disk ] || ! mkdir $OUT/frozen 2>/dev/null || mount --bind -o ro {folder} {folder}"#
    )
}

const JOBS: &str = r#""$ROOT/jobs""#;

fn with_a_folder_for_jobs(mut repo: Repo) -> Repo {
    repo.sh("mkdir jobs; mv job.json jobs");
    repo.job = "jobs/job.json".into();
    repo
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_read_only_folder_stops_the_run_with_its_last_good_state() {
    let [jobs, git, state] = [JOBS, r#""$ROOT/.git""#, "$DRIVER_HOME"].map(freeze);
    for (before, in_session) in [(&*jobs, ":"), (&git, ":"), (&state, ":"), (":", &jobs)] {
        println!("{before}, {in_session}");
        let repo = with_a_folder_for_jobs(two_units(in_session, ":"));
        let Some(output) = run_on_small_disk(&repo, &["my project", "state"], before) else {
            return;
        };
        output.exits(1).says("Read-only file system");
        assert_resumes(&repo);
    }
}

#[test]
fn a_session_that_runs_as_the_books_fail_is_ended_and_its_work_is_kept() {
    // The end of `b` has to be written down, while `a` would run for ever.
    let agent = format!(
        r#"say '{{"usage": {{"cost_usd": 1}}}}'
        case $DRIVER_UNIT in
            a) if first a; then touch a.txt; {}; touch $OUT/ready; await never; fi ;;
            b) await ready; touch b.txt ;;
        esac"#,
        freeze(JOBS)
    );
    let repo = with_a_folder_for_jobs(job(json!([unit("a", &[]), unit("b", &[])]), &agent));
    repo.settings(json!({"max_retries": 1, "jobs": 2}));
    let Some(output) = run_on_small_disk(&repo, &["my project", "state"], ":") else {
        return;
    };
    output.exits(1).says("Read-only file system");
    repo.assert_nothing_runs();
    repo.release("ready");
    repo.run(&[]).exits(0);
    let of_a = repo.ledger().into_iter().filter(|line| line["unit"] == "a");
    let of_a = of_a.map(|line| json!([line["outcome"], line["cost_usd"]]));
    assert_eq!(
        of_a.collect::<Vec<_>>(),
        [json!(["interrupted", 1.0]), json!(["landed", 1.0])]
    );
}
