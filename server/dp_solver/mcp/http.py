"""Serving Streamable HTTP at /mcp, behind a bearer token, Host and Origin checks, and a cap on bytes in flight."""

import hmac
import ipaddress
import logging
import os
import socket

import uvicorn
from mcp import types
from mcp.server.transport_security import TransportSecuritySettings
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from dp_solver.mcp.admission import busy
from dp_solver.mcp.calls import Runner
from dp_solver.mcp.limits import Limits, too_large
from dp_solver.mcp.process import serving
from dp_solver.mcp.server import make_server
from dp_solver.model.refusal import Refusal, refuse
from dp_solver.version import __version__

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_SMALL_BODY_BYTES = 200_000
# A parsed request takes many times the memory of its text.
_MEMORY_PER_BODY_BYTE = 60


def _rejection(refusal: Refusal, status: int) -> Response:
    error = {"code": types.INVALID_REQUEST, "message": str(refusal)}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status)


class _Guard:
    def __init__(self, app: ASGIApp, token: str, limits: Limits, runner: Runner) -> None:
        self._app, self._token, self._limits, self._runner = app, token.encode(), limits, runner
        self._room = max(limits.max_request_bytes, runner.memory_bytes // _MEMORY_PER_BODY_BYTE)

    def _own_answer(self, path: str, headers: Headers, size: int) -> Response | None:
        if path == "/health":
            return JSONResponse({"status": "ok", "version": __version__, "calls": self._runner.in_flight})
        scheme, _, token = headers.get("authorization", "").partition(" ")
        has_token = scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode("latin-1"), self._token)
        if self._token and not has_token:
            return JSONResponse({"error": "A bearer token is required."}, 401, {"WWW-Authenticate": "Bearer"})
        if size > self._limits.max_request_bytes:
            return _rejection(too_large(self._limits), 413)
        return _rejection(busy("Too many large requests are being read."), 503) if size > self._room else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        size = int(headers.get("content-length", 0))
        size = size if size > min(_SMALL_BODY_BYTES, self._limits.max_request_bytes) else 0
        if (answer := self._own_answer(scope["path"], headers, size)) is not None:
            return await answer(scope, receive, send)
        self._room -= size
        try:
            return await self._app(scope, receive, send)
        finally:
            self._room += size


def _listen(host: str, port: int, has_token: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not has_token and not ipaddress.ip_address(address[0]).is_loopback:
            what = f"{host} is not loopback, so anyone who can reach it could use the server."
            raise refuse("invalid_argument", "--host", what, "Set DP_SOLVER_TOKEN to a secret first.")
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        what = f"It cannot be listened on: {error.strerror}."
        raise refuse("invalid_argument", f"{host}:{port}", what, "Give another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_http(limits: Limits, host: str, port: int, allowed_hosts: list[str], allowed_origins: list[str]) -> None:
    token = os.environ.get("DP_SOLVER_TOKEN", "").strip()
    listener = _listen(host, port, bool(token))
    own_name = f"[{host}]" if ":" in host else host
    names = [*_LOOPBACK_NAMES, *([] if host in ("0.0.0.0", "::") else [own_name]), *allowed_hosts]
    security = TransportSecuritySettings(
        allowed_hosts=[name + any_port for name in names for any_port in ("", ":*")],
        allowed_origins=[
            *(f"http://{name}{any_port}" for name in _LOOPBACK_NAMES for any_port in ("", ":*")),
            *allowed_origins,
        ],
    )
    with serving(limits) as runner:
        app = make_server(runner).streamable_http_app(
            transport_security=security, max_request_body_size=limits.max_request_bytes
        )
        logging.getLogger("dp_solver").info("listening on http://%s:%d/mcp", own_name, listener.getsockname()[1])
        config = uvicorn.Config(
            _Guard(app, token, limits, runner),
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=2,
            timeout_keep_alive=75,
        )
        uvicorn.Server(config).run([listener])
