"""A FastMCP 3 server on stdio, for the proxy. Only one of its tools has tasks."""

import asyncio
from dataclasses import dataclass

from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError

server = FastMCP("fastmcp-stdio", instructions="Build before you ship.")


@dataclass
class Form:
    name: str


@dataclass
class Weather:
    wind: float
    city: str


@server.tool(annotations={"readOnlyHint": True, "title": "The weather"})
def weather(zone: str, city: str) -> Weather:
    return Weather(wind=2.5, city=f"{city}, {zone}")


@server.tool
async def build(seconds: float, ctx: Context) -> str:
    await ctx.info("building")
    await ctx.report_progress(1, 2, "halfway")
    await asyncio.sleep(seconds)
    return "built"


@server.tool(task=True)
async def ship(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "shipped"


@server.tool
def fail() -> str:
    raise ToolError("no such branch")


@server.tool
async def ask(after: float, ctx: Context) -> str:
    await asyncio.sleep(after)
    reply = await ctx.elicit("Who is it?", Form)
    return f"hello {reply.data.name}"


@server.resource("config://app")
def config() -> str:
    return "debug=false"


@server.resource("users://{name}")
def user(name: str) -> str:
    return f"user {name}"


@server.prompt
def review(code: str) -> str:
    return f"Review {code}"


server.run(show_banner=False, log_level="CRITICAL")
