"""Serving on standard input and output, with a cap on a request's size, which the SDK lacks."""

import json
import re
import sys
from collections.abc import AsyncIterator
from typing import Any, cast

import anyio
from mcp import types
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from dp_solver.mcp.calls import error_result
from dp_solver.mcp.limits import Limits, too_large
from dp_solver.mcp.process import serving
from dp_solver.mcp.server import make_server

# Clients write a request's id before its params or after them.
_ID = rb'"id"\s*:\s*(-?[0-9]{1,18}|"[\w.:-]{0,100}")'
_LEADING_ID = re.compile(rb"\s*\{[^{\[]*?" + _ID)
_TRAILING_ID = re.compile(_ID + rb"[^{}\[\]]*\}\s*$")
_KEPT_BYTES = 400


def _read_line(most: int) -> tuple[bytes, bool]:
    """A line, or the two ends of one that is too long."""
    line = sys.stdin.buffer.readline(most + 1)
    if len(line) <= most or line.endswith(b"\n"):
        return line, True
    head, tail = line[:_KEPT_BYTES], line[-_KEPT_BYTES:]
    while not tail.endswith(b"\n") and (more := sys.stdin.buffer.readline(2**20)):
        tail = (tail + more)[-_KEPT_BYTES:]
    return head + b"{}" + tail, False


class _Lines:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.replies: Any = None

    async def __aiter__(self) -> AsyncIterator[str]:
        while True:
            most = self._limits.max_request_bytes
            line, is_whole = await anyio.to_thread.run_sync(_read_line, most, abandon_on_cancel=True)
            if not line:
                return
            if is_whole:
                yield line.decode(errors="replace")
            elif found := _LEADING_ID.match(line) or _TRAILING_ID.search(line):
                result = error_result(too_large(self._limits)).model_dump(by_alias=True, exclude_none=True)
                reply = types.JSONRPCResponse(jsonrpc="2.0", id=json.loads(found[1]), result=result)
                await self.replies.send(SessionMessage(reply))


def serve_stdio(limits: Limits) -> None:
    async def run() -> None:
        lines = _Lines(limits)
        async with stdio_server(cast(Any, lines)) as (requests, replies):
            lines.replies = replies
            await server.run(requests, replies, server.create_initialization_options())

    with serving(limits) as runner:
        server = make_server(runner)
        anyio.run(run)
