"""Listening, and stopping cleanly."""

import signal
import socket
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from reactune.core.errors import InputError
from reactune.core.secrets import api_key
from reactune.server.guard import is_loopback
from reactune.server.open_files import Listener

KEY_VARIABLE = "REACTUNE_API_KEY"
_SECONDS_TO_FINISH = 20
# Longer than clients and load balancers keep an idle connection, or one may send a request just as it is closed.
_SECONDS_KEPT_ALIVE = 95


def web_server(app: ASGIApp, **options: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,  # a query may hold the page's token, or a provider's key
        timeout_keep_alive=_SECONDS_KEPT_ALIVE,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        **options,
    )
    return uvicorn.Server(config)


async def listen(
    opened: AbstractAsyncContextManager[uvicorn.Server],
    host: str,
    port: int,
    greet: Callable[[str], None],
    note: Callable[[str], None],
) -> None:
    """Until a signal. `greet` is given the URL."""
    if not is_loopback(host) and not api_key(KEY_VARIABLE):
        raise InputError(f"Others can reach {host or 'that address'}, so it needs a key. Put one in {KEY_VARIABLE}.")
    with Listener(open_listener(host, port), note) as listener, ExitStack() as restore:
        async with opened as server:
            if threading.current_thread() is threading.main_thread():
                # Once it has drained, uvicorn raises the signal again. That is no failure, and what is open must close.
                for number in (signal.SIGINT, signal.SIGTERM):
                    restore.callback(signal.signal, number, signal.signal(number, server.handle_exit))
            greet(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
            await server.serve([listener])


def open_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
    # Each connection inherits this. Without it, a reply's body waits 40 ms for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
