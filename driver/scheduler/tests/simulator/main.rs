//! The real scheduler under a seeded simulator: random jobs, faults and crashes, with the design's
//! promises checked after every step.

mod ceiling;
mod chance;
mod examples;
mod invariants;
mod random;
mod repository;
mod shell;
mod world;

use std::ops::Range;

use invariants::require;
use world::World;

fn simulate(seed: u64, trace: bool) {
    let mut world = World::new(seed);
    for _ in 0..world.random.within(1..=6) {
        world.choose_budgets();
        if shell::run(&mut world, trace).is_ok_and(|reasons| reasons.is_empty()) {
            return;
        }
        world.now += world.random.pick(&[0, 700, 60_000]);
    }
    // The first calm run may still hear of faults in the sessions that it finds.
    let finished = (0..2).any(|_| {
        world.calm_down();
        shell::run(&mut world, trace).is_ok_and(|reasons| reasons.is_empty())
    });
    require!(
        finishes_once_faults_stop,
        finished,
        "the job is not done after two calm runs"
    );
}

fn simulate_all(seeds: Range<u64>) {
    if let Ok(seed) = std::env::var("SIMULATOR_SEED") {
        return simulate(seed.parse().expect("SIMULATOR_SEED is a number"), true);
    }
    for seed in seeds {
        assert!(
            std::panic::catch_unwind(|| simulate(seed, false)).is_ok(),
            "replay it with: SIMULATOR_SEED={seed} cargo test -p shiftwork-scheduler --test simulator a_few_hundred_seeds"
        );
    }
}

#[test]
fn a_few_hundred_seeds() {
    simulate_all(0..400);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn ten_thousand_seeds() {
    simulate_all(400..10_400);
}
