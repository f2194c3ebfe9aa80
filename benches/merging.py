"""The merge queue: under a simulated fleet, and when every unit adds a line to one file."""

import os
import re
import subprocess
from collections.abc import Iterator

from rig import PROJECT, Row, Unit, repo

WORKERS = 1000
# By the work that fails alone and together, in a thousand: the least share that must land.
TARGETS = {("200", "0"): 75, ("200", "10"): 40}


def simulated() -> Iterator[Row]:
    command = "cargo test --release --locked -p shiftwork-scheduler --test simulator ceiling -- --nocapture"
    env = {**os.environ, "SIMULATOR_WORKERS": str(WORKERS)}
    output = subprocess.run(command.split(), cwd=PROJECT, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout
    for alone, together, rate, share in re.findall(r"(\d+)‰ alone \| (\d+)‰ together .* (\d+) an hour \| (\d+)%", output):
        if target := TARGETS.get((alone, together)):
            name = f"{WORKERS:,} workers, {int(alone) // 10}% failing alone and {int(together) // 10}% together"
            yield Row(name, f"{int(rate):,} landings an hour", int(share), target, "%", at_least=True)


def changelog() -> Iterator[Row]:
    with repo() as place:
        (place.root / "CHANGELOG.md").write_text("# Changes\n\n## Unreleased\n\n## 1.0\n- first\n")
        place.shell("git add -A; git commit -qm Log")
        sessions = place.scratch / "sessions"
        agent = f'echo >> {sessions}; sleep 1; touch $DRIVER_UNIT; sed -i "/Unreleased/a - $DRIVER_UNIT" CHANGELOG.md'
        units: list[Unit] = [{"id": f"u{n}", "brief": "Do it.", "verify": f"test -f u{n}"} for n in range(8)]
        place.job(units, {"agent": {"command": agent}})
        place.driver("run", "job.json")
        yield Row("eight units with a changelog line each", "sessions", len(sessions.read_text()), 8, "")
