"""Starting real servers for a test."""

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest

from reactune.run import Run
from reactune.server.listening import open_listener
from reactune.server.serve import open_server
from tests.support import COMMAND, wait_until

PAGE_TOKEN = "the-token-of-the-page"
AS_THE_PAGE = {"x-reactune-key": PAGE_TOKEN}


def page_link(url, view=""):
    return f"{url}/?token={PAGE_TOKEN}#{view}"


@contextmanager
def listening(*arguments, rest=None):
    """A reactune command that serves until Ctrl-C. Gives what it printed on starting, and adds the rest to `rest`."""
    command, start = [*COMMAND, *map(str, arguments)], ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            while "Ctrl-C stops it" not in start:
                line = process.stdout.readline()
                assert line, start
                start += line
            loaded(re.search(r"http://[\d.:]+", start)[0])
            yield start
        finally:
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=90)[0]
    assert process.returncode == 0 and "Traceback" not in output, output
    if rest is not None:
        rest.append(output)


@contextmanager
def serving(folder, settings=None, host="127.0.0.1", mode="alone", quiet=True, waits=True):
    """reactune's server, in a thread and on loopback. `host` is the address that it believes it has."""
    started = Future()
    if mode == "cascade":  # a test that wants chance to decide says so
        settings = {"cascade.control_share": 0} | (settings or {})

    async def serve():
        try:
            async with open_server(run, run, host, mode, PAGE_TOKEN, lambda: None) as server:
                started.set_result(server)
                await server.serve([listener])
        except Exception as error:
            started.set_exception(error)

    with Run.reopen(folder, settings, quiet) as run, open_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=asyncio.run, args=(serve(),))
        thread.start()
        server = started.result()
        try:
            wait_until(lambda: server.started)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            yield loaded(url) if waits else url
        finally:
            server.should_exit = True
            thread.join()


def health(url):
    return httpx2.get(f"{url}/health").json()


def loaded(url):
    """In front of a provider, a server listens before its student is there."""
    wait_until(lambda: health(url).get("student") != "loading")
    return url


def program(name):
    """In CI, a missing program is a failure."""
    return shutil.which(name) or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")


def with_reactune(**variables):
    """The environment for a script that calls `reactune`."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | variables


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_up(health_url):
    with suppress(httpx2.TransportError):
        return httpx2.get(health_url).is_success


@contextmanager
def running(arguments, health_url, seconds=120, **options):
    def has_started():
        assert process.poll() is None, f"{arguments[0]} ended"
        return is_up(health_url)

    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, arguments)), **output | options) as process:
        try:
            wait_until(has_started, seconds)
            yield process
        finally:
            process.terminate()


@contextmanager
def llama_server(model, *options):
    port = free_port()
    arguments = [program("llama-server"), "-m", model, "--host", "127.0.0.1", "--port", port, "--jinja", "-c", 4096]
    with running([*arguments, "-t", 1, *options], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}"
