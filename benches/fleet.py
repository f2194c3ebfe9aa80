"""How a fleet scales: one job on more and more workers, which are all on this machine."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rig import DRIVER, TOOLS, Repo, Row, chain, repo

UNITS = 200
SECONDS = 5
WORKERS = [int(count) for count in os.environ.get("FLEET_WORKERS", "1 2 4 8").split()]
SLOTS = int(os.environ.get("FLEET_SLOTS", "4"))


@contextmanager
def running(place: Repo, name: str, sign: str, *argv: str) -> Iterator[None]:
    """A process with a home of its own, from when it has printed `sign`."""
    home = place.scratch / name
    home.mkdir()
    env = {**place.env, "DRIVER_HOME": str(home), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with (home / "output").open("wb") as output:
        process = subprocess.Popen(argv, cwd=home, env=env, stdout=output, stderr=output)
    try:
        while sign not in (home / "output").read_text():
            if process.poll() is not None:
                raise SystemExit((home / "output").read_text())
            time.sleep(0.1)
        yield
    finally:
        process.terminate()
        process.wait()


def seconds_on(workers: int) -> tuple[float, float]:
    """The run's time, and the machine's load as it ended."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with repo() as place, ExitStack() as stack:
        place.shell("git init -q --bare ../remote.git")
        fleet = ("--temporal", f"127.0.0.1:{port}", "--remote", str(place.scratch / "remote.git"))
        server = (str(TOOLS / "temporal/bin/temporal"), "server", "start-dev", "--headless")
        stack.enter_context(running(place, "server", "Server:", *server, "--ip", "127.0.0.1", "--port", port))
        for number in range(workers):
            worker = (DRIVER, "worker", *fleet, "--slots", str(SLOTS))
            stack.enter_context(running(place, f"worker-{number}", "from the queue", *worker))
        # One check for all, as in a migration: it runs on each unit's commit, and once at the end.
        units = chain(UNITS, run=f"sleep {SECONDS}; echo done > {{n}}.txt", verify="ls *.txt")
        place.job([{**unit, "depends_on": []} for unit in units], {})
        seconds = place.driver("run", "job.json", *fleet, "-j", str(workers * SLOTS)).seconds
        return seconds, os.getloadavg()[0]


def rows() -> Iterator[Row]:
    """Linear is the first fleet's rate for each worker."""
    linear = None
    for workers in WORKERS:
        seconds, load = seconds_on(workers)
        linear = linear or seconds * workers
        yield Row(
            f"fleet of {workers} × {SLOTS} slots",
            f"{seconds:.0f} s; the sleeping alone takes {-(-UNITS // (workers * SLOTS)) * SECONDS} s; load {load:.1f}",
            100 * linear / (seconds * workers),
            85,
            "% of linear",
            at_least=True,
        )
