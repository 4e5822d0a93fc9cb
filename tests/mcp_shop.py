"""A real MCP server, for the tests to start."""

import time

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def quote(item: str, count: int = 1) -> str:
    """The price of some items."""
    if count < 0:
        raise ValueError("too few")
    return f"{item}: {6 * count}"


@server.tool()
def stall() -> str:
    time.sleep(3)
    return "late"


@server.tool()
def wipe() -> str:
    return "Wiped."


if __name__ == "__main__":
    server.run()
