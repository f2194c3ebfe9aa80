"""Scratch repositories, and the binary run in them with a sealed environment."""

import ctypes
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
DRIVER = os.environ.get("DRIVER", str(PROJECT / "target/release/driver"))
TOOLS = Path(os.environ.get("DRIVER_TEST_TOOLS", PROJECT / "target/test-tools"))
FILES_PER_FOLDER = 100

Unit = dict[str, object]


@dataclass(frozen=True)
class Row:
    """One measure. It meets its target when `value` is at most `limit`, or with `at_least`, no less."""

    measure: str
    detail: str
    value: float
    limit: float
    unit: str = "×"
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.limit if self.at_least else self.value <= self.limit


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float


class Repo:
    def __init__(self, scratch: Path, files: int) -> None:
        self.scratch = scratch
        self.root = scratch / "repo"
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(scratch),
            "DRIVER_HOME": str(scratch / "state"),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        # A repack in the background would fall on whichever side runs next.
        (scratch / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@localhost\n[gc]\nauto = 0\n")
        for number in range(files):
            path = self.root / f"src/{number // FILES_PER_FOLDER}/{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"file {number}\n" * 20)
        self.shell("git init -q -b main && git add -A && git commit -qm Start && git gc -q")
        (self.root / ".git/info/exclude").write_text("/job.json*\n/driver.json\n")
        self.job([], {})

    def job(self, units: Sequence[Unit], settings: Mapping[str, object], **more: object) -> None:
        """The agent is always a command of ours, so that no real CLI can be started."""
        job = {"job": {"id": "bench", "goal": "Be measured"}, "plan": {"units": units}, **more}
        (self.root / "job.json").write_text(json.dumps(job, indent=2))
        (self.root / "driver.json").write_text(json.dumps({"agent": {"command": "false"}, **settings}))

    def start(self, *argv: str) -> "subprocess.Popen[bytes]":
        with (self.scratch / "output").open("wb") as output:
            return subprocess.Popen(
                argv, cwd=self.root, env=self.env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def measure(self, *argv: str) -> Cost:
        began = time.perf_counter()
        process = self.start(*argv)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"{argv[:2]} failed:\n{(self.scratch / 'output').read_text()[-3000:]}")
        return Cost(seconds, usage.ru_maxrss / 1024)

    def shell(self, script: str) -> Cost:
        return self.measure("sh", "-ec", script)

    def driver(self, *args: str) -> Cost:
        return self.measure(DRIVER, *args)


@contextmanager
def repo(files: int = 1) -> Iterator[Repo]:
    scratch = Path(tempfile.mkdtemp(prefix="driver-bench-"))
    try:
        yield Repo(scratch, files)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def chain(count: int, **keys: str) -> list[Unit]:
    """Units that each need the one before. `{n}` in a key stands for the unit's number."""
    return [
        {
            "id": f"u{n:06}",
            "depends_on": [f"u{n - 1:06}"][:n],
            **{key: text.replace("{n}", f"{n:06}") for key, text in keys.items()},
        }
        for n in range(count)
    ]


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, those that have ended too, and none of its children."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise SystemExit(f"process {pid} has ended")
    return time.clock_gettime(clock.value)


def memory_mib(pid: int, *fields: str) -> float:
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except ProcessLookupError:
        return 0
    return sum(int(line.split()[1]) for line in lines if line.split(":")[0] in fields) / 1024


def children(pid: int) -> list[int]:
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
