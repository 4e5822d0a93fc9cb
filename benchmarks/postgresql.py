"""A real PostgreSQL server on loopback, in a folder of its own, for the soak benchmark and the tests."""

import os
import shutil
import socket
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

PASSWORD = "the-password-of-the-store"
# It refuses to run as root.
_USER = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def programs():
    """The folder of its programs, which Debian keeps off the PATH. None if it is not installed."""
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    return found and Path(found).resolve().parent


class Server:
    def __init__(self, home):
        self._home = home
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self._port = listener.getsockname()[1]
        (home / "password").write_text(PASSWORD)
        for path in (home, home / "password") if _USER else ():
            shutil.chown(path, _USER)
        self._run(
            "initdb",
            "data",
            "--username=reactune",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "--encoding=UTF8",
            "--locale=C.UTF-8",
        )

    def _run(self, program, *arguments):
        environment = os.environ | {"PGPASSWORD": PASSWORD, "PGHOST": "127.0.0.1", "PGPORT": str(self._port)}
        command = [programs() / program, *arguments]
        subprocess.run(command, cwd=self._home, user=_USER, env=environment, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = "-c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--pgdata=data", "--log=log", f"--options={options}")

    def stop(self):
        """As a crash would, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate")

    def new_database(self):
        """Return its URL."""
        self._run("createdb", "--username=reactune", name := f"run_{uuid.uuid4().hex}")
        return f"postgresql://reactune:{PASSWORD}@127.0.0.1:{self._port}/{name}"


@contextmanager
def running():
    with TemporaryDirectory() as home:
        server = Server(Path(home))
        server.start()
        try:
            yield server
        finally:
            if (Path(home) / "data" / "postmaster.pid").exists():
                server.stop()
