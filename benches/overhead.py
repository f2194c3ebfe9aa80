"""What the driver itself costs: for each unit, as jobs grow, and while it watches or waits."""

import json
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from rig import DRIVER, Cost, Repo, Row, chain, children, cpu_seconds, memory_mib, repo

CHAIN = 200
WINDOW_SECONDS = 10
STREAMS = 64


def unit_and_loop(files: int, confine: bool) -> tuple[float, float]:
    """Each unit writes one line, since a commit of nothing would spare both sides their work."""
    with repo(files) as ours, repo(files) as theirs:
        ours.job(chain(CHAIN, run="echo {n} > counter", verify="test -s counter"), {"confine": confine})
        step = 'sh -c "echo $n > counter"; sh -c "test -s counter"; git add -A; git commit -qm $n'
        # Git reads files again that are as new as its index, and fresh checkouts are rare.
        time.sleep(1.1)
        for side in (ours, theirs):
            side.shell("git status -s; sync")
        loop = theirs.shell(f"for n in $(seq {CHAIN}); do {step}; done").seconds / CHAIN
        return ours.driver("run", "job.json").seconds / CHAIN, loop


def per_unit() -> Iterator[Row]:
    """A short loop is over before a machine's speed has evened out, so it takes turns with the driver."""
    for files, confine, rounds, limit in ((2_000, False, 5, 4.0), (2_000, True, 5, 8.0), (50_000, True, 1, 3.0)):
        pairs = [unit_and_loop(files, confine) for _ in range(rounds)]
        driver, loop = (statistics.median(times) for times in zip(*pairs))
        yield Row(
            f"cost per unit, {files:,} files, {'confined' if confine else 'not confined'}",
            f"{driver * 1e3:.0f} ms; shell loop {loop * 1e3:.0f} ms",
            driver / loop,
            limit,
        )


def no_ops(count: int) -> Cost:
    with repo() as place:
        place.job(chain(count, run="true", verify="true"), {})
        return place.driver("run", "job.json")


def growth() -> Iterator[Row]:
    """Small jobs run beside the large one from end to end, since a machine's speed drifts within minutes."""
    with ThreadPoolExecutor() as pool:
        running, times = pool.submit(no_ops, 10_000), list[float]()
        while not running.done():
            times.append(no_ops(1_000).seconds)
    # The last one had the machine to itself for a while.
    large, small = running.result(), statistics.mean(times[:-1])
    yield Row("10,000 no-op units", f"{large.seconds:.0f} s; 1,000 take {small:.1f} s", large.seconds / small, 11)
    yield Row("10,000 no-op units, memory", "peak resident", large.peak_mib, 150, " MiB")


def reading() -> Iterator[Row]:
    with repo() as small, repo() as large:
        for place, count in ((small, 10_000), (large, 100_000)):
            place.job(chain(count, brief="Do it.", verify="test -f {n}"), {})
        for command in ("plan", "status"):
            few, many = (min(place.driver(command, "job.json").seconds for _ in range(5)) for place in (small, large))
            yield Row(
                f"`{command}`, 100,000 units", f"{many * 1e3:.0f} ms; 10,000 take {few * 1e3:.0f} ms", many / few, 12
            )


def importing() -> Iterator[Row]:
    """Like items are the hard case, since each needs an id that is not yet taken."""

    def seconds(count: int) -> float:
        with repo() as place:
            (place.root / "TODO.md").write_text("- [ ] Do it\n" * count)
            return place.driver("new", "--from", "TODO.md", "--verify", "true", "-o", "new.json").seconds

    few, many = (min(seconds(count) for _ in range(5)) for count in (2_000, 20_000))
    yield Row("`new`, 20,000 like items", f"{many * 1e3:.0f} ms; 2,000 take {few * 1e3:.0f} ms", many / few, 12)


def watch(place: Repo, sign: str, times: int, *flags: str) -> tuple[float, float]:
    """The driver's share of a core once it has printed `sign`, and its largest child's memory."""
    run = place.start(DRIVER, "run", "job.json", *flags)
    try:
        while (place.scratch / "output").read_text().count(sign) < times:
            if run.poll() is not None:
                raise SystemExit((place.scratch / "output").read_text())
            time.sleep(0.1)
        time.sleep(3)
        before = cpu_seconds(run.pid)
        time.sleep(WINDOW_SECONDS)
        percent = (cpu_seconds(run.pid) - before) / WINDOW_SECONDS * 100
        return percent, max(
            (memory_mib(child, "Private_Clean", "Private_Dirty") for child in children(run.pid) if times > 1), default=0
        )
    finally:
        run.terminate()
        run.wait()


def streaming() -> Iterator[Row]:
    """Each session prints ten events of Claude Code a second, each with new usage."""
    event = {
        "type": "assistant",
        "message": {
            "id": "m%s",
            "model": "m",
            "content": [{"type": "text", "text": "x" * 1000}],
            "usage": {"input_tokens": 5},
        },
    }
    with repo() as place:
        agent = place.scratch / "agent"
        agent.write_text(
            "#!/bin/sh\n[ $1 = --version ] && exit\n"
            f"n=0\nwhile n=$((n + 1)); do printf '{json.dumps(event)}\\n' $n; sleep 0.1; done\n"
        )
        agent.chmod(0o755)
        units = [{**unit, "depends_on": []} for unit in chain(STREAMS, brief="Talk.", verify="false")]
        place.job(units, {"agent": "claude", "agents": {"claude": {"program": str(agent)}}, "max_tokens": 10**12})
        percent, private = watch(place, "started", STREAMS, "-j", str(STREAMS))
    yield Row("64 streaming sessions, the driver", "of one core", percent, 5, "%")
    yield Row("64 streaming sessions, a supervisor", "largest private memory", private, 5, " MiB")


def waiting() -> Iterator[Row]:
    """A tenth of a percent is the least that `top` shows."""
    external = {"kind": "ci", "ref": "a build", "status": "running", "until_cmd": "false"}
    limited = {
        "agent": {"command": """echo '{"status": "rate_limited", "retry_after_seconds": 3600}' > "$DRIVER_RESULT" """}
    }
    for name, sign in (("`until_cmd`", "waiting"), ("a rate limit", "paused")):
        with repo() as place:
            place.job(
                chain(1, brief="Wait.", verify="true"), limited, state={"external": [external] * (sign == "waiting")}
            )
            yield Row(f"waiting on {name}", "of one core", watch(place, sign, 1)[0], 0.1, "%")


def prompts() -> Iterator[Row]:
    result = '{"summary": "Did it", "notes": "A note for the next unit"}'
    agent = f"""cat > "$HOME/$DRIVER_UNIT.prompt"; echo '{result}' > "$DRIVER_RESULT" """
    with repo() as place:
        place.job(chain(1_000, brief="Do step {n}.", verify="true"), {"agent": {"command": agent}})
        place.driver("run", "job.json")
        early, late = ((place.scratch / f"u{n:06}.prompt").read_text() for n in (9, 999))
    shared = early.partition("# Your unit")[0]
    if not late.startswith(shared):
        raise SystemExit("the prompts do not share their prefix")
    yield Row(
        "prompt at unit 1,000",
        f"{len(late)} bytes; at unit 10 {len(early)}; the first {len(shared)} identical",
        len(late) / len(early),
        1,
    )
