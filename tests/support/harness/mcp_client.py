"""The official MCP client, on the real `takeback mcp`."""

import json
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters, stdio_client

from support.harness.project import TAKEBACK


class Agent:
    def __init__(self, client):
        self.client = client

    async def call(self, tool, fails=False, **arguments):
        answer = await self.client.call_tool(tool, arguments)
        assert answer.is_error == fails, answer.structured_content
        assert json.loads(answer.content[0].text) == answer.structured_content
        return answer.structured_content

    async def refusal(self, tool, **arguments):
        return (await self.call(tool, fails=True, **arguments))["code"]


@asynccontextmanager
async def serving(project, *flags, env=None, cwd=None):
    server = StdioServerParameters(
        command=TAKEBACK, args=["mcp", *map(str, flags)], env={**project.env, **(env or {})}, cwd=cwd or project.path
    )
    async with Client(stdio_client(server)) as client:
        yield Agent(client)
