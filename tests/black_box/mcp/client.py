"""Works one shift through the official MCP client, of the 1.x or the 2.x line.

Usage: client.py MODE PROGRAM, or client.py MODE URL TOKEN. MODE is how a 2.x client connects.
Prints what it saw as JSON. The client itself holds each reply to its tool's output schema.
"""

import asyncio
import importlib
import json
import sys
from contextlib import AsyncExitStack
from typing import Any

# The two lines have different types, so neither's can be checked here.
mcp: Any = importlib.import_module("mcp")
http: Any = importlib.import_module("mcp.client.streamable_http")


async def connect(
    stack: AsyncExitStack, mode: str, target: list[str]
) -> tuple[Any, str]:
    if len(target) == 1:
        transport = mcp.stdio_client(
            mcp.StdioServerParameters(command=target[0], args=["mcp"])
        )
    else:
        client = http.create_mcp_http_client(
            headers={"Authorization": f"Bearer {target[1]}"}
        )
        await stack.enter_async_context(client)
        transport = http.streamable_http_client(target[0], http_client=client)
    if hasattr(mcp, "Client"):
        session = await stack.enter_async_context(mcp.Client(transport, mode=mode))
        return session, session.protocol_version
    read, write, *_ = await stack.enter_async_context(transport)
    session = await stack.enter_async_context(mcp.ClientSession(read, write))
    return session, (await session.initialize()).protocolVersion


async def main() -> None:
    job = {"checkpoint": "job.json"}
    entry = {"unit": "u0", "outcome": "finished"}
    done = {
        **job,
        "unit_id": "u0",
        "status": "done",
        "handoff_patch": {},
        "history_entry": entry,
    }
    calls: list[tuple[str, object]] = [
        ("shiftwork_plan", job),
        ("shiftwork_clock_in", job),
        ("shiftwork_clock_out", done),
        ("shiftwork_status", job),
        ("shiftwork_clock_in", job),
        ("shiftwork_status", {"checkpoint": "missing.json"}),
        ("work_plan", {"nodes": [{"id": "a"}]}),
        ("validate_json", {"output": "1", "schema": {}}),
    ]
    async with AsyncExitStack() as stack:
        session, version = await connect(stack, sys.argv[1], sys.argv[2:])
        tools = (await session.list_tools()).tools
        results = []
        for name, arguments in calls:
            reply = (await session.call_tool(name, arguments)).model_dump(by_alias=True)
            results.append(
                reply["structuredContent"].get("result", reply["structuredContent"])
            )
        resource = (await session.list_resources()).resources[0]
        skill = (await session.read_resource(resource.uri)).contents[0].text
        prompt = await session.get_prompt(
            (await session.list_prompts()).prompts[0].name
        )
        seen = {
            "version": version,
            "has_tools": all(
                any(tool.name == name for tool in tools) for name, _ in calls
            ),
            "results": results,
            "has_skill": prompt.messages[0].content.text in skill,
        }
    print(json.dumps(seen))


asyncio.run(asyncio.wait_for(main(), timeout=120))
