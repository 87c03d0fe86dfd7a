"""The servers that a test session shares, and a way to keep them up between sessions.

While `make servers` (`python -m tests.support.servers`) runs, pytest in this checkout borrows its
servers and starts none of its own. They start on first use, and can still be killed and restarted.
"""

import os
import signal
import sys
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.managers import BaseManager
from pathlib import Path

from cdc.sandbox import Server
from cdc.sandbox.lifeline import ScratchFolder

ADDRESS_FILE = Path(__file__).parents[2] / ".servers"
AUTHKEY = b"binlog-cdc"  # no secret: the socket is in a private folder
PROCESS_CONTROLS = ("start", "stop", "kill", "freeze", "thaw", "signal", "is_running")


class Pool(ExitStack):
    """One running server for each kind and list of arguments."""

    def __init__(self):
        super().__init__()
        self._servers = {}

    def get(self, kind, *arguments):
        key = (kind, *arguments)
        if key not in self._servers:
            self._servers[key] = self.enter_context(kind(*arguments))
        server = self._servers[key]
        server.thaw()
        return server.start()

    def describe(self, key):
        return {name: value for name, value in vars(self.get(*key)).items() if not name.startswith("_")}

    def control(self, key, method, *arguments):
        result = getattr(self._servers[key], method)(*arguments)
        return None if method == "start" else result


class BorrowedPool(ExitStack):
    """The pool of a running `make servers`."""

    def __init__(self):
        super().__init__()
        Keeper.register("pool")
        keeper = Keeper(ADDRESS_FILE.read_text(), AUTHKEY)
        keeper.connect()
        self._pool = keeper.pool()

    def get(self, kind, *arguments):
        key = (kind, *arguments)
        server = object.__new__(kind)
        vars(server).update(self._pool.describe(key))
        vars(server).update({name: partial(self._pool.control, key, name) for name in PROCESS_CONTROLS})
        return server


class Keeper(BaseManager):
    pass


def open_pool():
    # Parallel workers must not share servers.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        with suppress(OSError):
            return BorrowedPool()
    return Pool()


def keep():
    Server.is_frugal = True
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    folder = ScratchFolder("cdc-servers-")
    address = str(folder.path / "socket")
    with Pool() as pool:
        Keeper.register("pool", lambda: pool)
        server = Keeper(address, AUTHKEY).get_server()
        ADDRESS_FILE.write_text(address)
        pool.callback(ADDRESS_FILE.unlink, missing_ok=True)
        print(f"Keeping servers for pytest until Ctrl-C (process {os.getpid()}).", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    keep()
