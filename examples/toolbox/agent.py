"""Stands in for a model. It uses the toolbox's commands where a model would use its tools."""

import json
import os
import subprocess
import sys
from pathlib import Path


def driver(*arguments: str) -> str:
    return subprocess.check_output(["driver", *arguments], text=True)


def choose() -> None:
    Path("VERSION").write_text("2.0.0\n")
    fact = "Version 2.0.0 is out. It is a major release, since the old flags are gone."
    driver("memory", "save", "next-release", "which version is released, and why", fact)


def announce(prompt: str) -> None:
    mail = next(line for line in prompt.splitlines() if line.startswith("Version "))
    run = json.loads(driver("state", "context", "unit"))
    if not run["context"]["state"].get("mailed"):
        reserved = driver(
            "state",
            "reserve",
            "unit",
            f"--revision={run['revision']}",
            '--action={"name": "send-mail", "arguments": {"to": "list"}}',
            '--patch=[{"op": "set", "path": "/mailed", "value": true}]',
        )
        with open(os.environ["OUTBOX"], "a") as outbox:
            print(mail, file=outbox)
        operation = json.loads(reserved)["operation_id"]
        driver("state", "record-result", operation, "--success=true")
    if os.environ["DRIVER_ATTEMPT"] == "1":
        sys.exit("a crash, to show what the next attempt knows")
    Path("ANNOUNCEMENT").write_text(mail + "\n")


if os.environ["DRIVER_UNIT"] == "choose":
    choose()
else:
    announce(sys.stdin.read())
