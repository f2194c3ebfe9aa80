//! `kill -9` at every named crash point. After each, the same command must bring the job to the
//! same end.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::rig::{is_the_drivers, job, sorted};
use crate::harness::{Repo, unit};

pub const KILLED: i32 = -9;

/// `b` gets it wrong at its first attempt. Each session that ends costs a dollar.
pub const AGENT: &str = r#"
echo "$DRIVER_TASK" >> "$OUT/tasks"
echo "$DRIVER_UNIT" > "$DRIVER_UNIT.log"
[ $DRIVER_UNIT$DRIVER_ATTEMPT = b1 ] || echo done > "$DRIVER_UNIT.txt"
[ $DRIVER_UNIT != a ] || echo Changed > README.md
say '{"usage": {"tokens": 10, "cost_usd": 1}}'"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Site {
    CheckedOut,
    OtherBranch,
    InPlace,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    Driver,
    /// With its supervisors and its git commands. Agents and checks run on as orphans.
    Family,
    Everything,
    /// The driver, and then its journal.
    Journal,
}

pub struct Night {
    pub repo: Repo,
    place: Site,
    units: Vec<&'static str>,
    has_lost_supervisors: bool,
}

impl Night {
    fn new(place: Site, units: &[(&'static str, &[&str])]) -> Self {
        let repo = job(
            units.iter().map(|(id, after)| unit(id, after)).collect(),
            AGENT,
        );
        Self::of(repo, place, units.iter().map(|(id, _)| *id).collect())
    }

    /// The agent must do as [`AGENT`] does. `units` are in order.
    pub fn of(repo: Repo, place: Site, units: Vec<&'static str>) -> Self {
        Self {
            repo,
            place,
            units,
            has_lost_supervisors: false,
        }
    }

    pub fn flags(&self) -> &'static [&'static str] {
        match self.place {
            Site::CheckedOut => &[],
            Site::OtherBranch => &["--branch", "night"],
            Site::InPlace => &["--in-place"],
        }
    }

    pub fn branch(&self) -> &'static str {
        if self.place == Site::OtherBranch {
            "night"
        } else {
            "main"
        }
    }

    pub fn suffer(&mut self, loss: Loss) {
        match loss {
            Loss::Driver => {}
            Loss::Family => self.repo.kill_all(is_the_drivers),
            Loss::Everything => self.repo.kill_all(|_| true),
            Loss::Journal => self.repo.lose_journal(),
        }
        self.has_lost_supervisors |= matches!(loss, Loss::Family | Loss::Everything);
    }

    /// At any instant the checkpoint is whole, and calls done only what is on the branch.
    pub fn assert_checkpoint_is_true(&self) {
        let statuses = self.repo.statuses();
        if statuses.iter().any(|status| status == "done") {
            let landed = self.repo.landed(self.branch());
            for (unit, status) in self.units.iter().zip(statuses) {
                assert!(
                    status != "done" || landed.iter().any(|id| id == unit),
                    "{unit}"
                );
            }
        }
    }

    pub fn assert_ended_well(&self) {
        let repo = &self.repo;
        repo.assert_nothing_runs();
        assert_eq!(repo.statuses(), vec!["done"; self.units.len()]);
        assert_eq!(sorted(repo.landed(self.branch())), self.units);
        assert_eq!(
            repo.checkpoint()["state"]["repo"]["head_sha"],
            repo.git(&["rev-parse", self.branch()])
        );

        let ledger = repo.ledger();
        let text = |line: &Value, key| line[key].as_str().unwrap().to_owned();
        let ids: HashSet<String> = ledger.iter().map(|line| text(line, "session")).collect();
        assert_eq!(
            ids.len(),
            ledger.len(),
            "a session is there twice: {ledger:#?}"
        );
        let started = repo.marks("tasks");
        assert!(
            started.iter().all(|id| ids.contains(id)),
            "{started:?} {ledger:#?}"
        );
        // Only a session that lost its supervisor may be followed by one more.
        let whole = ledger
            .iter()
            .filter(|line| !self.has_lost_supervisors || line["outcome"] != "interrupted");
        let whole: Vec<&Value> = whole.collect();
        let expected = self
            .units
            .iter()
            .chain(self.units.iter().filter(|id| **id == "b"));
        assert_eq!(
            sorted(whole.iter().map(|line| text(line, "unit")).collect()),
            sorted(expected.map(ToString::to_string).collect()),
            "{ledger:#?}"
        );
        assert!(
            whole.iter().all(|line| line["cost_usd"] == 1.0),
            "{ledger:#?}"
        );
        if !self.has_lost_supervisors {
            assert_eq!(started.len(), ledger.len());
        }

        let leftovers = "git status --porcelain; find .git -name '*.lock' ! -path '.git/driver/*'; ls .git/driver/*/tasks";
        assert_eq!(
            repo.sh(leftovers),
            "?? driver.json\n?? job.json\n?? job.json.log.jsonl"
        );
    }
}

/// Every name that the product's source gives to `crash::point`. Those of fleets, forges, leases,
/// rounds and examiners are not met by a plain run, and have tests of their own.
fn crash_points(folder: &Path) -> BTreeSet<String> {
    let mut points = BTreeSet::new();
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let elsewhere = [
            "fleet",
            "forge",
            "run/src/lease_workspace.rs",
            "engine/steps.rs",
            "run/src/rounds.rs",
        ];
        if elsewhere.iter().any(|place| path.ends_with(place)) {
            continue;
        } else if path.is_dir() {
            points.extend(crash_points(&path));
        } else {
            let source = fs::read_to_string(path).unwrap();
            let calls = source.split("crash::point(").skip(1);
            points.extend(calls.map(|call| call.split('"').nth(1).unwrap().to_owned()));
        }
    }
    points
}

/// `variants` gets each point's place in the list. A point that never fires fails the test.
fn crash_at_every_point(variants: impl Fn(usize) -> Vec<(Site, Loss)>) {
    let points = crash_points(&test_support::project_root().join("driver"));
    assert!(points.contains("after-ref"), "{points:?}");
    for (number, point) in points.iter().enumerate() {
        for (place, loss) in variants(number) {
            println!("{point}, {place:?}, {loss:?}");
            let mut night = Night::new(place, &[("a", &[]), ("c", &["a"])]);
            if point.ends_with("-order") {
                let mut retry = night.repo.driver_command(&[
                    "retry",
                    "job.json",
                    "c",
                    "--hint",
                    "Mind the gap",
                ]);
                night
                    .repo
                    .start(retry.env("DRIVER_CRASH_AT", point))
                    .wait()
                    .exits(KILLED);
            } else {
                night
                    .repo
                    .run_until_crash(point, night.flags())
                    .exits(KILLED);
            }
            night.suffer(loss);
            night.assert_checkpoint_is_true();
            night.repo.run(night.flags()).exits(0);
            night.assert_ended_well();
            if point.ends_with("-order") && loss != Loss::Journal {
                assert_eq!(night.repo.prompt("c", 1).matches("Mind the gap").count(), 1);
            }
        }
    }
}

const SITES: [Site; 3] = [Site::CheckedOut, Site::OtherBranch, Site::InPlace];

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_kill_at_each_crash_point_loses_nothing() {
    crash_at_every_point(|number| {
        vec![
            (SITES[number % 2], Loss::Driver),
            (Site::InPlace, Loss::Driver),
        ]
    });
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn nor_does_it_when_more_than_the_driver_is_lost() {
    crash_at_every_point(|number| {
        vec![
            (SITES[number % 3], Loss::Family),
            (SITES[number % 2], Loss::Journal),
        ]
    });
}

/// Starts a run in which `hook` hangs the landing's git, kills both there, and resumes.
fn kill_git_as_it_lands(place: Site, hook: impl Fn(&Repo)) {
    let mut night = Night::new(place, &[("a", &[]), ("c", &["a"])]);
    night.repo.program(
        "hang-once",
        "#!/bin/sh\nif mkdir \"$OUT/hanging\" 2>/dev/null; then await never; fi\n",
    );
    hook(&night.repo);
    let run = night.repo.spawn_until("hanging", night.flags());
    night.suffer(Loss::Everything);
    run.wait().exits(KILLED);
    night.repo.run(night.flags()).exits(0);
    night.assert_ended_well();
    assert_eq!(night.repo.column("unit"), json!(["a", "c"]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn git_killed_with_the_branch_locked_leaves_no_lock_to_delete() {
    for place in [Site::CheckedOut, Site::OtherBranch] {
        kill_git_as_it_lands(place, |repo| {
            let hook = r#"if [ $1 = prepared ] && grep -v '^00000000' | grep -q refs/heads/; then hang-once; fi"#;
            repo.write_script(".git/hooks/reference-transaction", hook);
        });
    }
}

#[test]
fn git_killed_with_the_checkout_half_written_is_not_taken_for_the_users_edit() {
    kill_git_as_it_lands(Site::CheckedOut, |repo| {
        repo.write(".git/info/attributes", "a.txt filter=slow\n");
        repo.git(&[
            "config",
            "filter.slow.smudge",
            r#"[ "$(pwd -P)" != "$ROOT" ] || hang-once; cat"#,
        ]);
    });
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn git_killed_as_it_takes_back_a_refused_move_leaves_nothing_staged() {
    kill_git_as_it_lands(Site::CheckedOut, |repo| {
        let refuse = r#"[ $1 != prepared ] || ! mkdir "$OUT/refused" 2>/dev/null"#;
        repo.write_script(".git/hooks/reference-transaction", refuse);
        let hang = r#"[ ! -d "$OUT/refused" ] || hang-once"#;
        repo.write_script(".git/hooks/post-index-change", hang);
    });
}

#[test]
fn what_the_user_writes_after_a_landing_was_cut_short_is_kept() {
    let night = Night::new(Site::CheckedOut, &[("a", &[])]);
    let repo = &night.repo;
    repo.run_until_crash("after-intent", &[]).exits(KILLED);
    repo.write("README.md", "Mine\n")
        .write("a.txt", "done\nby me\n");
    repo.run(&[]).exits(10).says("refs/driver/night/landed");
    assert_eq!(
        [repo.read("README.md"), repo.read("a.txt")],
        ["Mine\n", "done\nby me\n"]
    );
}

#[test]
fn git_killed_as_it_deletes_a_ref_leaves_no_lock_to_delete() {
    let night = Night::new(Site::CheckedOut, &[("a", &[])]);
    let repo = &night.repo;
    repo.run_until_crash("after-close", &[]).exits(KILLED);
    repo.sh("touch .git/refs/driver/night/work/a.lock .git/packed-refs.lock");
    repo.run(&[]).exits(0);
    night.assert_ended_well();
}

#[test]
fn the_checkpoints_drafts_are_no_units_work_in_place_and_a_killed_writers_are_removed() {
    // Process 1 lives, so its draft is still being written. No process has the largest id.
    let [live, dead] = ["1", "2147483647"].map(|pid| format!("job.json.{pid}.AbCd1234.tmp"));
    let repo = job(json!([unit("a", &[])]), &format!("touch a.txt {live}"));
    repo.write(&dead, "").run(&["--in-place"]).exits(0);
    assert_eq!(repo.git(&["ls-files"]), "README.md\na.txt");
    assert!(repo.has(&live) && !repo.has(&dead));
}
