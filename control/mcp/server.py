"""The server: it lists the tools, and carries each call out."""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage

from takeback import __version__
from takeback.contract.errors import TakebackError, explain
from takeback.contract.json_type import Json
from takeback.contract.text import clean
from takeback.control.mcp import bounded_reader, results
from takeback.control.mcp.call import McpCall
from takeback.control.mcp.call_order import CallQueue, QueuedCall
from takeback.control.mcp.context import ServerContext
from takeback.control.mcp.secrets import known_secrets
from takeback.control.mcp.tools import effects, files, journal
from takeback.control.mcp.tools.base import McpTool

TOOLS: dict[str, type[McpTool]] = {tool.name: tool for tool in (*journal.TOOLS, *files.TOOLS, *effects.TOOLS)}
INSTRUCTIONS = (
    "takeback keeps one journal of your work, so that it can be taken back. Set a checkpoint before risky work. "
    "Changes to the workspace's files are recorded whichever tool makes them. Changes to APIs, databases, mail and "
    "cloud are recorded when you make them with these tools, so prefer them to the shell. Each says whether its "
    "action is reversible. After a revert, tell the person about whatever is in `failed`: it is still in effect. "
    "At the error `taken_over`, a person is in charge: stop, and change nothing by other means."
)


async def serve(server_context: ServerContext) -> None:
    queue = CallQueue()
    for_changes = anyio.CapacityLimiter(1)  # So that no number of reads can take a rollback's thread.

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[tool.listing() for tool in TOOLS.values()])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        tool = TOOLS.get(params.name)
        if tool is None:
            raise MCPError(types.INVALID_PARAMS, clean(f"There is no tool {params.name}."))
        arguments = params.arguments or {}
        if tool.read_only:
            return await anyio.to_thread.run_sync(_answer, server_context, QueuedCall([]), tool, arguments)
        async with queue.take(tool.is_revert(arguments)) as queued, anyio.create_task_group() as watching:
            watching.start_soon(_pass_cancel_on, queued)
            # The thread is always waited for, so that what a cancelled call has done is journaled before the next.
            answer = await anyio.to_thread.run_sync(
                _answer, server_context, queued, tool, arguments, limiter=for_changes
            )
            watching.cancel_scope.cancel()
        return answer

    async def refuse(error: types.JSONRPCError) -> None:
        await writing.send(SessionMessage(error))

    server = Server(
        "takeback", version=__version__, instructions=INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )
    lines: Any = bounded_reader.lines_of(bounded_reader.take_input(), refuse)
    async with stdio_server(stdin=lines) as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


async def _pass_cancel_on(queued: QueuedCall) -> None:
    try:
        await anyio.sleep_forever()
    finally:
        queued.cancel()


def _answer(
    server_context: ServerContext, queued: QueuedCall, tool: type[McpTool], arguments: Json
) -> types.CallToolResult:
    call = McpCall(server_context, queued)
    failed = False
    try:
        if stop := queued.reason_to_stop():
            raise TakebackError(stop.code, f"Nothing was done. {stop.reason}")
        result = asyncio.run(tool.read(arguments).perform(call))
    except Exception as error:
        cause = call.root_cause(explain(error))
        failed = True
        result = {"code": cause.code, "reason": cause.reason}
        call.journaled = call.journaled if call.journaled.get("actionId") else {}
    named = {"runId": call.run.spec.run_id} if call.run else {}
    warnings = {"warnings": call.screen.warnings} if call.screen.warnings else {}
    secrets = known_secrets(None)
    with suppress(OSError, TakebackError):
        secrets = known_secrets(call.run)
    fitted = results.fit({**named, **call.journaled, **result, **warnings}, secrets)
    text = types.TextContent(type="text", text=results.as_text(fitted))
    return types.CallToolResult(content=[text], structured_content=fitted, is_error=failed)
