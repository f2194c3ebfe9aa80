//! `kill -9` while several sessions and checks are under way. No workspace may get a second owner,
//! so each unit's commit must hold all of its own files and none of another's.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use test_support::wait_until;

use super::crashes::{AGENT, KILLED, Loss, Night, Site};
use super::rig::job;
use crate::harness::{Repo, unit};

/// A session writes one half of its work at once, and the other as it ends.
const FIRST_HALF: &str = r#"echo half > "$DRIVER_UNIT.half""#;

#[track_caller]
fn assert_commits_hold_their_own_files(repo: &Repo, branch: &str, ends: &[&str]) {
    let format = "--format=%x00%(trailers:key=Driver-Unit,valueonly)";
    let log = repo.git(&["log", "--name-only", format, branch]);
    let commits: Vec<&str> = log.split('\0').skip(1).collect();
    assert!(commits.len() > 1, "{log}");
    for commit in &commits[..commits.len() - 1] {
        let mut words = commit.split_whitespace();
        let unit = words.next().unwrap();
        let mut own: Vec<String> = ends.iter().map(|end| format!("{unit}.{end}")).collect();
        if unit == "a" {
            own.insert(0, "README.md".into());
        }
        assert_eq!(words.collect::<Vec<_>>(), own, "the commit of {unit}");
    }
}

#[test]
fn a_resumed_run_gives_no_live_workspace_to_another_unit() {
    for slow in ["p", "q"] {
        let held = |id: &str| {
            let verify = format!("test -f {id}.txt && await checked");
            json!({"id": id, "brief": "Do.", "verify": verify})
        };
        let [p, q, late] = ["p", "q", "late"].map(|id| unit(id, &[]));
        let agent = format!(
            r#"{FIRST_HALF}; touch $OUT/in-$DRIVER_UNIT
            case $DRIVER_UNIT in
              e?) await in-e1; await in-e2 ;;
              {slow}) await in-late ;;
              p|q) await killed ;;
              late) await ended-{slow} ;;
            esac
            echo done > $DRIVER_UNIT.txt; touch $OUT/ended-$DRIVER_UNIT"#
        );
        let repo = job(json!([held("e1"), held("e2"), p, q, late]), &agent);
        // At the kill, e1 and e2 wait in their checks, and p and q work where those two did.
        let run = repo.spawn_until("in-p", &["-j", "2"]);
        repo.await_mark("in-q");
        run.kill();
        repo.release("killed");
        let run = repo.spawn_until("in-late", &["-j", "2"]);
        repo.release("checked");
        run.wait().exits(0);
        assert_eq!(repo.sessions().len(), 5);
        assert_commits_hold_their_own_files(&repo, "main", &["half", "txt"]);
    }
}

const UNITS: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
const SITES: [Site; 5] = [
    Site::CheckedOut,
    Site::OtherBranch,
    Site::CheckedOut,
    Site::OtherBranch,
    Site::InPlace,
];
const LOSSES: [Loss; 6] = [
    Loss::Driver,
    Loss::Family,
    Loss::Driver,
    Loss::Everything,
    Loss::Driver,
    Loss::Driver,
];
/// Of kills that end sessions too. A unit that is cut off more often uses an attempt.
const MOST_HARD_KILLS: usize = 4;
const JOBS_SIDE_BY_SIDE: u64 = 3;

/// Checks are slow, so that sessions wait to be proven while others have their workspaces.
fn slow_night(place: Site) -> Night {
    let describe = |id: &&str| {
        let mut unit = unit(id, if *id == "i" { &["a", "b"] } else { &[] });
        unit["verify"] = format!("test -f {id}.txt && sleep 0.4").into();
        unit
    };
    let pause = "case $DRIVER_UNIT in [dg]) sleep 1.5 ;; [eh]) sleep 0.6 ;; *) sleep 0.1 ;; esac";
    let agent = format!("{FIRST_HALF}\n{pause}\n{AGENT}");
    let repo = job(UNITS.iter().map(describe).collect::<Value>(), &agent);
    if place != Site::InPlace {
        repo.settings(json!({"jobs": 3, "verify_jobs": 2}));
    }
    Night::of(repo, place, UNITS.into())
}

/// Kills jobs over and over, each until a run gets through. Only kills that hit are counted.
fn kill_until(kills: u64, hits: &AtomicU64, seed: u64) {
    let mut state = seed;
    let mut random = move |bound: usize| {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    while hits.load(Ordering::Relaxed) < kills {
        let place = SITES[random(SITES.len())];
        let mut night = slow_night(place);
        let mut hard_kills = 0;
        loop {
            let mut run = night.repo.spawn(night.flags());
            if hits.load(Ordering::Relaxed) >= kills {
                run.wait().exits(0);
                break;
            }
            // Most kills follow the start of a session, so the job moves on under any load.
            if random(4) > 0 {
                let started = night.repo.sessions().len();
                wait_until("a session", || {
                    night.repo.sessions().len() > started || run.has_ended()
                });
            }
            let delay = Duration::from_micros(random(500_000) as u64);
            std::thread::sleep(delay);
            let mut loss = LOSSES[random(LOSSES.len())];
            if hard_kills == MOST_HARD_KILLS {
                loss = Loss::Driver;
            }
            hard_kills += usize::from(loss != Loss::Driver);
            night.suffer(loss);
            let output = if run.has_ended() {
                run.wait()
            } else {
                run.kill()
            };
            println!(
                "seed {seed}: {place:?}, {loss:?}, {delay:?}\n{}",
                output.stderr
            );
            if output.code != KILLED {
                output.exits(0);
                break;
            }
            hits.fetch_add(1, Ordering::Relaxed);
            night.assert_checkpoint_is_true();
        }
        assert_commits_hold_their_own_files(&night.repo, night.branch(), &["half", "log", "txt"]);
        night.assert_ended_well();
    }
}

/// `KILLS` and `KILL_SEED` set another number and other instants.
#[test]
#[ignore = "slow: run by tests/run --all"]
fn many_kills_at_random_instants_lose_nothing() {
    let variable = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect("a number"));
    let kills = variable("KILLS").unwrap_or(24);
    let seed = variable("KILL_SEED").unwrap_or(2);
    let hits = &AtomicU64::new(0);
    std::thread::scope(|scope| {
        for lane in 0..JOBS_SIDE_BY_SIDE {
            scope.spawn(move || kill_until(kills, hits, seed * JOBS_SIDE_BY_SIDE + lane));
        }
    });
    println!("{} kills", hits.load(Ordering::Relaxed));
}
