"""What all sandbox servers share: a port, a folder, and a process to start, stop, kill or freeze."""

import errno
import os
import pwd
import secrets
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from cdc.sandbox.lifeline import ProcessGroup, ScratchFolder
from cdc.sandbox.packages import SandboxError

HOST = "127.0.0.1"
START_SECONDS = 240
STOP_SECONDS = 60
# Below the range that outgoing connections draw from, so a stopped server finds its port still free.
PORTS = range(12_000, 32_000)
RESERVED_PORTS = 100
MEMORY = "/dev/shm"

_reservations: deque[socket.socket] = deque()


def free_port() -> int:
    """A loopback TCP port that nothing listens on and no other sandbox has just been given."""
    while True:
        port = secrets.choice(PORTS)
        # Holding the UDP port of the same number tells other processes that this one is taken.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((HOST, port))
            socket.create_server((HOST, port)).close()
        except OSError as error:
            reservation.close()
            if error.errno != errno.EADDRINUSE:
                raise
            continue
        _reservations.append(reservation)
        if len(_reservations) > RESERVED_PORTS:
            _reservations.popleft().close()
        return port


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def server_account() -> tuple[int, int] | None:
    """The user and group ids that servers run under, or None for this user's. They never run as root."""
    if os.geteuid() != 0:
        return None
    nobody = pwd.getpwnam("nobody")
    return nobody.pw_uid, nobody.pw_gid


def _memory_folder() -> str | None:
    """Where a sync costs nothing, if there is plenty of room and a JVM may load its libraries from it."""
    with suppress(OSError):
        disk = os.statvfs(MEMORY)
        if disk.f_bavail * disk.f_frsize > 8 << 30 and not disk.f_flag & os.ST_NOEXEC:
            return MEMORY
    return None


def _excerpt(log: str) -> str:
    """The first lines that report an error, which a long shutdown would bury, and the last lines."""
    lines = log.splitlines()
    errors = [line for line in lines[:-15] if "error" in line.lower()]
    return "\n".join(errors[:10] + lines[-15:])


class Server(ABC):
    """A subclass writes its files into `directory` when it is made, and gives its `command`.

    `with server:` starts it and, at the end, kills it and deletes its data. In between it can be
    stopped or killed and started again, on the same port and data.
    """

    url_form = "http://{host}:{port}"
    # Set by the tests, whose many servers do little each: spends less CPU time, and has a lower top speed.
    is_frugal = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.host = HOST
        self.port = free_port()
        self.url = self.url_form.format(host=self.host, port=self.port)
        parent = _memory_folder() if self.is_frugal else None
        self._folder = ScratchFolder(f"cdc-{name}-", server_account(), parent)
        self.directory = self._folder.path
        self._group: ProcessGroup | None = None
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def command(self) -> list[str]:
        """Runs the server in the foreground."""

    def environment(self) -> dict[str, str]:
        return {
            "PATH": os.defpath,
            "HOME": str(self.directory),
            "TMPDIR": str(self.directory),
            "LANG": "C.UTF-8",
        }

    def is_ready(self) -> bool:
        return accepts_connections(self.port)

    def launch(self) -> subprocess.Popen[bytes]:
        return self.spawn(self.command())

    def start(self) -> Self:
        """Returns once the server answers. Does nothing if it is running."""
        if self.is_running():
            return self
        self.kill()
        self._group = ProcessGroup()
        self._process = self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise SandboxError(f"{self.name} did not start. From its log:\n{_excerpt(self.log)}")
            time.sleep(0.1)
        return self

    def stop(self) -> None:
        """A clean shutdown."""
        self.thaw()
        self.signal(signal.SIGTERM)
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        """A crash."""
        if self._group:
            self._group.kill()
        self._group = self._process = None

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def close(self) -> None:
        self.kill()
        self._folder.remove()

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def log(self) -> str:
        return (self.directory / "server.log").read_text(errors="replace")

    def write(self, name: str, text: str) -> Path:
        """Puts a file where the server can read it."""
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        self.hand_over()
        return path

    def hand_over(self) -> None:
        """Gives all that this process has put in `directory` to the server's account."""
        if account := server_account():
            for path in self.directory.rglob("*"):
                with suppress(FileNotFoundError):
                    os.chown(path, *account, follow_symlinks=False)

    def spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        """Starts a program that writes to the server's log and ends with the server."""
        assert self._group
        with (self.directory / "server.log").open("ab") as log:
            return self._group.spawn(command, stdout=log, stderr=log, **self._process_options())

    def run(self, command: list[str]) -> str:
        """Runs one of the server's tools to its end and returns what it printed."""
        with ProcessGroup() as group:
            tool = group.spawn(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **self._process_options()
            )
            output: str = tool.communicate(timeout=START_SECONDS)[0].decode(errors="replace")
        if tool.returncode:
            raise SandboxError(f"{Path(command[0]).name} failed:\n{_excerpt(output)}")
        return output

    def _process_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"cwd": self.directory, "env": self.environment()}
        if account := server_account():
            options |= {"user": account[0], "group": account[1], "extra_groups": []}
        return options
