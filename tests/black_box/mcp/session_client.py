"""Uses a session's server through the official MCP client, and prints each result."""

import asyncio
import importlib
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

# The two lines have different types, so neither's can be checked here.
mcp: Any = importlib.import_module("mcp")

ENTRY = json.loads(Path(os.environ["DRIVER_MCP_CONFIG"]).read_text())["mcpServers"]
CLAIM = {
    "checkpoint": "job.json",
    "unit_id": "a",
    "status": "done",
    "handoff_patch": {},
    "history_entry": {"unit": "a", "outcome": "finished"},
}
CALLS: list[tuple[str, object]] = [
    ("shiftwork_clock_in", {"checkpoint": "job.json"}),
    ("unit_brief", {}),
    ("unit_check", {}),
    ("unit_note", {"note": "From Python"}),
    ("unit_propose", {"units": []}),
    ("shiftwork_clock_out", CLAIM),
]


async def main() -> None:
    transport = mcp.stdio_client(mcp.StdioServerParameters(**ENTRY["driver"]))
    async with AsyncExitStack() as stack:
        if hasattr(mcp, "Client"):
            session = await stack.enter_async_context(mcp.Client(transport))
        else:
            read, write = await stack.enter_async_context(transport)
            session = await stack.enter_async_context(mcp.ClientSession(read, write))
            await session.initialize()
        for name, arguments in CALLS:
            reply = (await session.call_tool(name, arguments)).model_dump(by_alias=True)
            print(reply["structuredContent"]["result"])


asyncio.run(asyncio.wait_for(main(), timeout=120))
