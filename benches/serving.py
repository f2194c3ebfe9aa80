"""The MCP server, beside bantamkit's, over stdio."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from typing import Any

from rig import DRIVER, TOOLS, Repo, Row, chain, memory_mib, repo

OURS = [DRIVER, "mcp"]
THEIRS = [str(TOOLS / "bantamkit/bin/bantamkit-mcp")]
ROUNDS = 40


class Client:
    def __init__(self, argv: list[str], place: Repo) -> None:
        began = time.perf_counter()
        pipe = subprocess.PIPE
        self.server = subprocess.Popen(
            argv, cwd=place.root, env=place.env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )
        self.ask(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "bench", "version": "1"}
        )
        self.start_seconds = time.perf_counter() - began
        self.send({"method": "notifications/initialized"})

    def send(self, message: dict[str, object]) -> None:
        assert self.server.stdin
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.server.stdin.flush()

    def ask(self, method: str, **params: object) -> Any:
        assert self.server.stdout
        self.send({"id": 1, "method": method, "params": params})
        return json.loads(self.server.stdout.readline())["result"]

    def call(self, tool: str, expected: str, **arguments: object) -> Any:
        reply = self.ask("tools/call", name=tool, arguments={"checkpoint": "job.json", **arguments})[
            "structuredContent"
        ]
        if reply["result"] != expected:
            raise SystemExit(f"{tool}: {reply}")
        return reply

    def shift(self) -> float:
        began = time.perf_counter()
        unit = self.call("shiftwork_clock_in", "brief")["unit"]["id"]
        entry, accounting = {"unit": unit, "outcome": "done"}, {"tokens": 1, "duration_ms": 1}
        self.call(
            "shiftwork_clock_out",
            "ok",
            unit_id=unit,
            status="done",
            handoff_patch={},
            history_entry=entry,
            accounting=accounting,
        )
        return time.perf_counter() - began

    def close(self) -> None:
        self.server.communicate()


def shift_seconds(argv: list[str], count: int, ledger_lines: int = 0) -> float:
    """The median of clock-in plus clock-out, on a complete version 1 file."""
    with repo() as place:
        head = (place.root / ".git/packed-refs").read_text().split()[-2]
        units = chain(
            count, title="Unit {n}", brief_path="briefs/{n}.md", status="todo", role="implementer", verify="true"
        )
        job = {
            "version": 1,
            "job": {"id": "bench", "goal": "Be measured", "done_definition": "All done", "constraints": []},
            "plan": {"cursor": units[0]["id"], "units": units},
            "state": {"repo": {"branch": "main", "head_sha": head, "dirty": False}, "artifacts": [], "external": []},
            "history": [],
            "retro": [],
            "handoff": {"next_action": "Begin", "open_questions": [], "do_not": []},
        }
        (place.root / "job.json").write_text(json.dumps(job, indent=2))
        line = {
            "briefed": True,
            "duration_ms": 1,
            "role": "implementer",
            "status": "todo",
            "tokens": 1,
            "ts": "2026-01-01T00:00:00Z",
            "unit": "old",
        }
        (place.root / "job.json.log.jsonl").write_text(f"{json.dumps(line)}\n" * ledger_lines)
        place.shell("sync")
        client = Client(argv, place)
        seconds = statistics.median(client.shift() for _ in range(ROUNDS))
        client.close()
        return seconds


def start(argv: list[str]) -> tuple[float, float]:
    """The medians of the time to the first reply, and of the memory once the tools are listed."""
    samples = []
    with repo() as place:
        for _ in range(5):
            client = Client(argv, place)
            client.ask("tools/list")
            samples.append((client.start_seconds, memory_mib(client.server.pid, "Rss")))
            client.close()
    return statistics.median(seconds for seconds, _ in samples), statistics.median(mib for _, mib in samples)


def rows() -> Iterator[Row]:
    for count, limit in ((100, 15), (1_000, 50)):
        ours, theirs = (shift_seconds(argv, count) for argv in (OURS, THEIRS))
        detail = f"{ours * 1e3:.1f} ms; bantamkit {theirs * 1e3:.0f} ms"
        yield Row(
            f"MCP clock-in and clock-out, {count:,} units", detail, theirs / ours, limit, "× faster", at_least=True
        )
    turns = [[shift_seconds(OURS, 100, lines) for lines in (0, 100_000)] for _ in range(5)]
    empty, full = map(statistics.median, zip(*turns))
    yield Row(
        "the same, ledger of 100,000 lines", f"{full * 1e3:.1f} ms; empty {empty * 1e3:.1f} ms", full / empty, 1.2
    )
    (ours, our_mib), (theirs, their_mib) = start(OURS), start(THEIRS)
    yield Row(
        "MCP start to first reply",
        f"{ours * 1e3:.1f} ms; bantamkit {theirs * 1e3:.0f} ms",
        theirs / ours,
        50,
        "× faster",
        at_least=True,
    )
    yield Row("MCP server's memory", f"{our_mib:.1f} MiB; bantamkit {their_mib:.0f} MiB", our_mib / their_mib, 0.2)
