"""Whole runs of sleeping units, beside the best schedule: ninja on the same graph and sleeps."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from rig import Row, Unit, repo

JOBS = 16


@dataclass(frozen=True)
class Night:
    needs: list[list[int]]
    seconds: list[float]
    check_seconds: float
    failing: set[int]


@dataclass(frozen=True)
class Result:
    seconds: float
    best_seconds: float
    checks_per_landing: float

    def row(self, name: str, limit: float) -> Row:
        return Row(name, f"{self.seconds:.1f} s; ninja {self.best_seconds:.1f} s", self.seconds / self.best_seconds, limit)


def ninja_file(night: Night) -> str:
    """Sessions and checks have a pool each, as in the driver. Each session has one check, and each unit a recheck."""
    lines = [f"pool {pool}\n  depth = {JOBS}" for pool in ("sessions", "checks")]
    lines.append("rule session\n  command = sleep $seconds\n  pool = sessions")
    lines.append(f"rule check\n  command = sleep {night.check_seconds}\n  pool = checks")
    everything = " ".join(f"done{n}" for n in range(len(night.needs)))
    for n, needs in enumerate(night.needs):
        after = " ".join(f"done{need}" for need in needs)
        for result in [f"failed{n}"] * (n in night.failing) + [f"done{n}"]:
            lines.append(f"build {result}.work: session {after}\n  seconds = {night.seconds[n]}")
            lines.append(f"build {result}: check {result}.work")
            after = result
        lines.append(f"build recheck{n}: check {everything}")
    return "\n".join(lines) + "\n"


def measure(night: Night) -> Result:
    with repo(100) as ours, repo() as theirs, ThreadPoolExecutor() as pool:
        started = ours.scratch / "checks"
        # The search for unpinned lines runs at the lowest priority, and is not counted.
        count = f'[ "$(nice)" = 19 ] || echo >> {started}'
        units: list[Unit] = [
            {
                "id": f"u{n}",
                "depends_on": [f"u{need}" for need in needs],
                "run": f"sleep {night.seconds[n]}; echo $DRIVER_ATTEMPT > u{n}",
                "verify": f"{count}; sleep {night.check_seconds}; grep -qsx {1 + (n in night.failing)} u{n}",
            }
            for n, needs in enumerate(night.needs)
        ]
        ours.job(units, {})
        (theirs.root / "build.ninja").write_text(ninja_file(night))
        ninja = pool.submit(theirs.measure, "ninja", "-j", str(2 * JOBS))
        seconds = ours.driver("run", "job.json", "-j", str(JOBS)).seconds
        return Result(seconds, ninja.result().seconds, len(started.read_text()) / len(units))


def independent(share_failing: float) -> Night:
    """64 units whose checks take two thirds as long as their sessions."""
    draw = random.Random("night")
    seconds = [round(draw.uniform(6, 12), 1) for _ in range(64)]
    return Night([[]] * 64, seconds, 6, set(draw.sample(range(64), round(64 * share_failing))))


def tangled() -> Night:
    """40 units that each need up to three earlier ones, with short checks."""
    draw = random.Random("random")
    needs = [draw.sample(range(n), min(n, draw.randint(0, 3))) for n in range(40)]
    return Night(needs, [round(draw.uniform(2, 10), 1) for _ in needs], 1, set(draw.sample(range(40), 4)))


def rows() -> Iterator[Row]:
    failing = measure(independent(0.3))
    yield failing.row("64 units, three first attempts in ten failing", 1.3)
    yield Row("the same, checks started", "for each landing", failing.checks_per_landing, 5, "")
    yield measure(independent(0)).row("64 units, nothing failing", 1.05)
    yield measure(tangled()).row("a random graph, one in ten failing", 1.15)
