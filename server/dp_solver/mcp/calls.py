"""Running one tool call on a thread, with progress, cancellation, and a coded answer whatever happens."""

import asyncio
import base64
import logging
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from mcp import types

from dp_solver.forms.files import Files
from dp_solver.mcp.admission import Gate, busy
from dp_solver.mcp.fitting import MAX_RESULT_CHARACTERS, fit
from dp_solver.mcp.limits import DEFAULT_SECONDS, Limits
from dp_solver.model.budget import Budget, Cancelled, spending, usable_memory
from dp_solver.model.refusal import Refusal, refuse
from dp_solver.model.text import shorten
from dp_solver.tools.choose import choose_algorithm
from dp_solver.tools.results import Result
from dp_solver.tools.solve import solve
from dp_solver.tools.store import Store
from dp_solver.tools.verify import verify
from dp_solver.tools.workspace import Workspace

TOOLS: dict[str, Callable[[Workspace, Mapping[str, Any]], Result]] = {
    "choose_algorithm": choose_algorithm,
    "solve": solve,
    "verify": verify,
}

_SECONDS_BETWEEN_PROGRESS = 0.5
# Calls in flight besides the large ones that run or wait.
_MOST_SMALL_CALLS = 64
_STORE_SHARE = 0.25
_log = logging.getLogger("dp_solver")


def error_result(error: Refusal | str) -> types.CallToolResult:
    """Text alone: some clients throw on an error that has structured content."""
    text = shorten(str(error).encode(errors="backslashreplace").decode(), MAX_RESULT_CHARACTERS)
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)


def _success(result: Result) -> types.CallToolResult:
    structured, text = fit(result.to_dict())
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=text)]
    if result.png is not None:
        picture = base64.b64encode(result.png).decode()
        content.append(types.ImageContent(type="image", data=picture, mime_type="image/png"))
    return types.CallToolResult(content=content, structured_content=structured)


class _Call:
    def __init__(self, name: str, arguments: Mapping[str, Any]) -> None:
        self.name, self.arguments = name, arguments
        self.cancelled, self.message = threading.Event(), "waiting"


class Runner:
    def __init__(self, limits: Limits) -> None:
        self.memory_bytes = memory = limits.memory_bytes or usable_memory() * 3 // 4
        store = Store(int(memory * _STORE_SHARE))
        self.workspace = Workspace(store, Files.below(limits.root), DEFAULT_SECONDS, limits.max_seconds)
        self._gate = Gate(limits.workers, limits.queue, memory - store.most_bytes)
        self._most_calls = limits.workers + limits.queue + _MOST_SMALL_CALLS
        self._threads = ThreadPoolExecutor(self._most_calls, "dp-solver-call")
        self.in_flight = 0

    def _run(self, call: _Call) -> tuple[types.CallToolResult, str]:
        """The result, and a word for the log."""
        try:
            with self._gate.ticket() as ticket:

                def on_progress(message: str) -> None:
                    call.message = message
                    ticket.note_progress()

                with spending(Budget(cancelled=call.cancelled, on_progress=on_progress, on_reserve=ticket.reserve)):
                    return _success(TOOLS[call.name](self.workspace, call.arguments)), "ok"
        except Refusal as refusal:
            return error_result(refusal), refusal.code
        except Cancelled:
            return error_result("cancelled"), "cancelled"
        except MemoryError:
            return error_result(refuse("model_too_large", "mdp", "The memory ran out.", "Make it smaller.")), "memory"
        except Exception as error:
            # An exception's text may hold part of a model, so only its type and place are logged.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            text = f"internal_error: dp-solver failed ({fault}) and claims nothing. Please report it."
            return error_result(text), fault

    async def call(
        self, name: str, arguments: Mapping[str, Any], report: Callable[[float, None, str], Awaitable[None]]
    ) -> types.CallToolResult:
        if self.in_flight >= self._most_calls:
            return error_result(busy("Too many calls are in flight."))
        call, started = _Call(name, arguments), time.monotonic()
        running = asyncio.wrap_future(self._threads.submit(self._run, call))
        self.in_flight += 1

        def finished(_: object) -> None:
            self.in_flight -= 1
            _log.info("%s: %s in %.3f s", name, running.result()[1], time.monotonic() - started)

        running.add_done_callback(finished)
        try:
            while (await asyncio.wait([running], timeout=_SECONDS_BETWEEN_PROGRESS))[1]:
                await report(round(time.monotonic() - started, 3), None, call.message)
            return running.result()[0]
        finally:
            call.cancelled.set()
