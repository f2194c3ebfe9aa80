//! The real scheduler under a seeded simulator: random jobs, faults and crashes, with the design's
//! promises checked after every step.

mod ceiling;
mod chance;
mod examples;
mod invariants;
mod progress;
mod races;
mod random;
mod repository;
mod restart;
mod shell;
mod steps;
mod world;

use std::ops::Range;

use invariants::require;
use shiftwork_scheduler::{RecordStage, Start};
use world::World;

/// `tamper` may put a fault into what each run starts from.
fn simulate(seed: u64, trace: bool, tamper: fn(&mut Start)) {
    let finishes = |world: &mut World| {
        if !world.judge_claims() {
            return false;
        }
        let mut start = world.restart();
        tamper(&mut start);
        shell::run(world, start, trace).is_ok_and(|reasons| reasons.is_empty())
    };
    let mut world = World::new(seed);
    for _ in 0..world.random.within(1..=6) {
        world.choose_budgets();
        if finishes(&mut world) {
            return;
        }
        world.step_in();
        world.now += world.random.pick(&[0, 700, 60_000]);
    }
    // The first calm run may still hear of faults in the sessions that it finds.
    let finished = (0..2).any(|_| {
        world.calm_down();
        finishes(&mut world)
    });
    require!(
        finishes_once_faults_stop,
        finished,
        "the job is not done after two calm runs"
    );
}

fn simulate_all(seeds: Range<u64>) {
    if let Ok(seed) = std::env::var("SIMULATOR_SEED") {
        return simulate(
            seed.parse().expect("SIMULATOR_SEED is a number"),
            true,
            |_| {},
        );
    }
    for seed in seeds {
        assert!(
            std::panic::catch_unwind(|| simulate(seed, false, |_| {})).is_ok(),
            "replay it with: SIMULATOR_SEED={seed} cargo test -p shiftwork-scheduler --test simulator a_few_hundred_seeds"
        );
    }
}

#[test]
fn a_few_hundred_seeds() {
    simulate_all(0..400);
}

/// The fault is that of a run which takes every open session for the owner of the workspace that
/// its record names, though a collected session has left it.
#[test]
#[should_panic(expected = "a_workspace_has_one_owner")]
fn the_simulator_finds_a_workspace_with_two_owners() {
    for seed in 0..400 {
        simulate(seed, false, |start| {
            for record in &mut start.history {
                if record.stage == RecordStage::Collected {
                    record.stage = RecordStage::Started;
                }
            }
        });
    }
}

#[test]
#[should_panic(expected = "an_exclusive_name_has_one_user")]
fn the_simulator_finds_a_name_with_two_users() {
    for seed in 0..400 {
        simulate(seed, false, |start| {
            // Commands are never leased, so the rules for leases still hold.
            let commands = start.units.iter_mut().filter(|it| it.provider.is_none());
            commands.for_each(|unit| unit.exclusive.clear());
        });
    }
}

#[test]
#[should_panic(expected = "a_kill_changes_no_step")]
fn the_simulator_finds_a_step_that_a_kill_loses() {
    for seed in 0..400 {
        simulate(seed, false, |start| {
            start.history.iter_mut().for_each(|it| it.next_step = None);
        });
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn ten_thousand_seeds() {
    simulate_all(400..10_400);
}
