"""How soon Chromium shows the page of `driver ui`."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator

from rig import DRIVER, Repo, Row, chain, repo

UNITS = 1_000
# Each unit lands a module of its own, which the page has to compare and to parse.
WORK = "for i in $(seq 20); do printf 'def f%s(x):\\n    return x + %s\\n' $i $i; done > src/m{n}.py"
SHOWN = """async () => {
    await new Promise(done => new PerformanceObserver(done).observe({type: 'paint', buffered: true}));
    const times = performance.getEntriesByType('paint').map(entry => entry.startTime);
    return Math.max(...times, performance.getEntriesByType('navigation')[0].loadEventEnd);
}"""


def first_visit(place: Repo) -> tuple[float, float]:
    """The seconds until a new server's page is loaded and painted, and until it has counted every line."""
    began = time.perf_counter()
    with subprocess.Popen([DRIVER, "ui", "job.json"], cwd=place.root, env=place.env, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            url = json.loads(server.stdout.readline())["url"]
            start = time.perf_counter() - began
            actions = [
                {"timeout": 120_000},
                # A user's browser is running already. Without the token, the server reads nothing of the job.
                {"goto": [url.split("?")[0], 401]},
                {"wait": 1000},
                {"goto": url},
                {"eval": SHOWN},
                {"expect_count": ["#graph .steps .done", UNITS]},
                {"expect_visible": "#read"},
                {"eval": "performance.now()"},
            ]
            browse = [DRIVER, "exec", "browser", "--actions", json.dumps(actions)]
            printed = subprocess.run(browse, cwd=place.root, env=place.env, capture_output=True, check=True).stdout
        finally:
            server.terminate()
    shown, counted = (start + step["value"] / 1e3 for step in json.loads(printed)["results"] if "value" in step)
    return shown, counted


def rows() -> Iterator[Row]:
    with repo() as place:
        place.job(chain(UNITS, run=WORK, verify="test -s src/m{n}.py"), {"jobs": 1})
        place.driver("run", "job.json")
        shown, counted = map(statistics.median, zip(*(first_visit(place) for _ in range(5))))
    yield Row(f"`ui` opens, {UNITS:,} landed units", f"every line is counted after {counted:.1f} s", shown, 1, " s")
