"""The released commits, and their real code in place of today's."""

import subprocess
import sys
from contextlib import contextmanager

from tests.support.project import REPOSITORY

RELEASES = [
    "1489f7aa9d1e9fb9a423a410ec8ebb83355f940a",  # format 1 everywhere
    "43eaabf7b842f86a3b14077ef8669bd9c51fd646",  # claims, and Redis marks of format 2
]


class ReleasedCode:
    def __init__(self, commit, folder):
        archive = subprocess.run(["git", "archive", commit, "cdc"], cwd=REPOSITORY, capture_output=True)
        assert archive.returncode == 0, (
            f"The released commit {commit} cannot be read: {archive.stderr.decode().strip()}\n"
            "These tests need a clone with its whole history. In a shallow one, run `git fetch --unshallow`."
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        self._python = ["env", f"PYTHONPATH={folder}", sys.executable]
        # Else today's code could stand in unnoticed, and every test would pass.
        where = [*self._python, "-c", "import cdc; print(cdc.__file__)"]
        assert subprocess.check_output(where, cwd=folder.parent, text=True).startswith(str(folder))

    @contextmanager
    def installed_in(self, project):
        """Inside, the project's commands are this release's."""
        today, project.command = project.command, [*self._python, "-m", "cdc"]
        try:
            yield
        finally:
            project.command = today
