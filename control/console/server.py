"""The console's web server."""

import asyncio
import logging
import mimetypes
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Receive, Scope, Send

from takeback import __version__
from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.control.console.api import routes
from takeback.control.console.codec import codec_routes
from takeback.control.console.connection import OperatorConnection
from takeback.control.console.long_poll import LongPolls
from takeback.control.console.middleware import HEALTH_PATH, AccessMiddleware
from takeback.control.console.responses import JsonReply, refusal
from takeback.control.console.settings import ConsoleSettings
from takeback.control.console.temporal_ui import TemporalUi
from takeback.control.console.tokens import ConsoleUsers
from takeback.control.console.views import RunViews
from takeback.worker.embedded.ports import free_port
from takeback.worker.isolation import LOOPBACK

PAGE = Path(__file__).with_name("page")


def application(
    connection: OperatorConnection, settings: ConsoleSettings, polls: LongPolls, ui_port: int | None
) -> FastAPI:
    mimetypes.add_type("text/javascript", ".js")  # A system's own table may have it wrong.
    app = FastAPI(
        title="takeback console",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(AccessMiddleware, settings, ConsoleUsers(connection.services.home))
    app.include_router(routes(connection, RunViews(connection, settings, ui_port), polls))
    app.include_router(codec_routes(connection.services))
    app.mount("/page", StaticFiles(directory=PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE / "index.html")

    @app.get(HEALTH_PATH, include_in_schema=False)
    async def health() -> JsonReply:
        return JsonReply({"ok": True})

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JsonReply:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        return refusal(TakebackError("malformed", clean(f"The request is malformed: {where}: {first['msg']}.")))

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> JsonReply:
        code = "malformed" if error.status_code == 400 else "unknown_route"
        return JsonReply({"code": code, "reason": f"{error.detail}.", "can": []}, error.status_code)

    return app


def listen(settings: ConsoleSettings, last_port: int | None) -> socket.socket:
    """Open the console's socket.

    It reuses the last port if that is free, because a browser keeps its token for an address.
    """
    port = free_port(last_port) if settings.port is None else settings.port
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        return socket.create_server((settings.host, port), family=family)
    except OSError as error:
        reason = f"The console cannot listen on {settings.host}, port {port}: {error.strerror}."
        raise TakebackError("console_failed", clean(reason)) from None


async def serve(
    connection: OperatorConnection,
    settings: ConsoleSettings,
    sock: socket.socket,
    last_ui_port: int | None,
    on_ready: Callable[[int | None], None],
) -> None:
    """Serve the console until SIGINT or SIGTERM. `on_ready` gets the port of Temporal's UI, if that is served."""
    services = connection.services
    polls = LongPolls()
    sockets = [sock]
    ui_port = temporal_ui = None
    if services.target.embedded and sys.platform == "linux":
        ui_port = free_port(last_ui_port, taken=[sock.getsockname()[1]])
        sockets.append(socket.create_server((LOOPBACK, ui_port)))
        temporal_ui = TemporalUi(services.server, ConsoleUsers(services.home), ui_port)
    console = application(connection, settings, polls, ui_port)
    console.middleware_stack = console.build_middleware_stack()  # So that a wrong setting stops it now.

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await (temporal_ui if temporal_ui and scope["server"][1] == ui_port else console)(scope, receive, send)

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            polls.stopping = self.should_exit = True

    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, access_log=False, server_header=False, proxy_headers=False,
        timeout_graceful_shutdown=1,
    )  # fmt: skip
    on_ready(ui_port)
    with suppress(asyncio.CancelledError):
        await Server(config).serve(sockets)
