"""Whole runs of 40-unit graphs, beside ninja on the same graph and sleeps."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from rig import Row, Unit, repo

UNITS = 40
SHAPES = ("chain", "fan", "layered", "random")
CHECK_SECONDS = 1


def dependencies(shape: str, draw: random.Random) -> list[list[int]]:
    if shape == "chain":
        return [[n - 1][:n] for n in range(UNITS)]
    if shape == "fan":
        return [[]] + [[0]] * (UNITS - 2) + [list(range(1, UNITS - 1))]
    if shape == "layered":
        return [draw.sample(range(n // 8 * 8 - 8, n // 8 * 8), 3) if n >= 8 else [] for n in range(UNITS)]
    return [draw.sample(range(n), min(n, draw.randint(0, 3))) for n in range(UNITS)]


def ninja_file(needs: list[list[int]], seconds: list[float], failing: set[int], jobs: int) -> str:
    """Sessions and checks have a pool each, as in the driver. A failure is one more of both."""
    lines = [f"pool {pool}\n  depth = {jobs}" for pool in ("sessions", "checks")]
    lines.append("rule session\n  command = sleep $seconds\n  pool = sessions")
    lines.append(f"rule check\n  command = sleep {CHECK_SECONDS}\n  pool = checks")
    everything = " ".join(f"done{n}" for n in range(UNITS))
    for n in range(UNITS):
        after = " ".join(f"done{need}" for need in needs[n])
        for result in [f"failed{n}"] * (n in failing) + [f"done{n}"]:
            lines.append(f"build {result}.work: session {after}\n  seconds = {seconds[n]}")
            lines.append(f"build {result}: check {result}.work")
            after = result
        lines.append(f"build recheck{n}: check {everything}")
    return "\n".join(lines) + "\n"


def compare(shape: str, jobs: int, with_failures: bool) -> Row:
    draw = random.Random(shape)
    needs = dependencies(shape, draw)
    seconds = [round(draw.uniform(2, 10), 1) for _ in range(UNITS)]
    failing = set(draw.sample(range(UNITS), UNITS // 10)) if with_failures else set()
    units: list[Unit] = [
        {
            "id": f"u{n}",
            "depends_on": [f"u{need}" for need in needs[n]],
            "run": f"sleep {seconds[n]}; echo $DRIVER_ATTEMPT > u{n}",
            "verify": f"sleep {CHECK_SECONDS}; grep -qsx {1 + (n in failing)} u{n}",
        }
        for n in range(UNITS)
    ]
    with repo(100) as ours, repo() as theirs, ThreadPoolExecutor() as pool:
        ours.job(units, {})
        (theirs.root / "build.ninja").write_text(ninja_file(needs, seconds, failing, jobs))
        ninja = pool.submit(theirs.measure, "ninja", "-j", str(2 * jobs))
        driver = ours.driver("run", "job.json", "-j", str(jobs)).seconds
        baseline = ninja.result().seconds
    name = f"{shape}, -j {jobs}" + (", one in ten failing" if with_failures else "")
    return Row(name, f"{driver:.1f} s; ninja {baseline:.1f} s", driver / baseline, 1.15 if with_failures else 1.05)


def rows() -> list[Row]:
    """The runs mostly sleep, so several go at once: the long chains, and two of the others."""
    with ThreadPoolExecutor(4) as chains, ThreadPoolExecutor(2) as others:
        cases = product((False, True), SHAPES, (4, 16))
        runs = [
            (chains if shape == "chain" else others).submit(compare, shape, jobs, fails) for fails, shape, jobs in cases
        ]
        return [run.result() for run in runs]
