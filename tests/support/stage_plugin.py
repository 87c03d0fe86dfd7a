"""The daemon's half of `tests.support.stages`, which copies this file into a project's listeners."""

import json
import threading
import time
from pathlib import Path

from cdc import stages

FOLDER = Path(__file__).parents[1] / "stops"


class StopHook:
    def __init__(self):
        self._passed = {}
        self._counting = threading.Lock()

    def __call__(self, stage, records):
        with self._counting:
            reached = [self._count(file, stage, records) for file in FOLDER.glob("*.armed")]
        while any(file and file.exists() for file in reached):
            time.sleep(0.01)

    def _count(self, file, stage, records):
        """If the stop is due, returns the file that tells the test so."""
        wanted = json.loads(file.read_text())
        if stage != wanted["stage"] or not records:
            return None
        passed = self._passed.setdefault(file, {"times": 0, "records": 0})
        passed["times"] += 1
        passed["records"] += records
        if any(passed[unit] < wanted[unit] for unit in passed):
            return None
        file.write_text(json.dumps(passed))
        return file.rename(file.with_suffix(".reached"))


# A reload runs this file again, and the first hook has the counts.
if not any(type(hook).__name__ == StopHook.__name__ for hook in stages.hooks):
    stages.hooks.append(StopHook())
