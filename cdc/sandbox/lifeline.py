"""Processes and folders that cannot outlive this process, even when it is killed with SIGKILL.

Each has a small shell that waits on a pipe from this process. The kernel closes the pipe however
this process ends, and the shell then cleans up.
"""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self


def _when_released(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    # In a group of its own, so that a signal to this process's group does not reach it.
    return subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' HUP INT TERM; read _; {script}", "lifeline", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )


class ProcessGroup:
    """Child processes that end together, with their own children."""

    def __init__(self) -> None:
        self._leader = _when_released("kill -s KILL 0")
        self._members: list[subprocess.Popen[Any]] = []

    def spawn(self, command: list[str], **options: Any) -> subprocess.Popen[Any]:
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(command, process_group=self._leader.pid, **options)
        self._members.append(process)
        return process

    def kill(self) -> None:
        if self._leader.returncode is None:
            self._leader.communicate()
        for process in self._members:
            process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()


class ScratchFolder:
    """A new temporary folder, private to `owner` (by default this user)."""

    def __init__(self, prefix: str, owner: tuple[int, int] | None = None, parent: str | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        # The second try is for a server that was still writing its last file.
        self._remover = _when_released('rm -rf "$1" || { sleep 2; rm -rf "$1"; }', str(self.path))
        if owner:
            os.chown(self.path, *owner)

    def remove(self) -> None:
        if self._remover.returncode is None:
            self._remover.communicate()
