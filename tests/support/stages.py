"""Stops the real daemon at one of the stages in cdc/stages.py, so that a fault comes exactly there.

    stages = Stages(project)  # before the daemon starts
    daemon = project.start()
    stop = stages.stop_at("applied")
    mysql.execute("INSERT ...")
    stop.wait()
    daemon.kill()  # or `link.cut()`, and then `stop.resume()`

Only the thread that reached the stage waits. To hold another one too, set a second stop.
"""

import json
from itertools import count
from pathlib import Path
from typing import get_args

from cdc.stages import Stage
from tests.support.waiting import wait_until

PLUGIN = Path(__file__).with_name("stage_plugin.py")


class Stages:
    def __init__(self, project):
        self._project = project
        self._numbers = count(1)
        project.listeners(PLUGIN.read_text(), PLUGIN.name)

    def stop_at(self, stage, times=1, records=1):
        """Stops once, when from now on the stage was reached that often and with that many records.

        A stage that concerns no record, such as an idle checkpoint, does not count. Each process counts
        for itself, so let only one run the part that is to stop.
        """
        assert stage in get_args(Stage), f"cdc has no stage {stage!r}"
        wanted = json.dumps({"stage": stage, "times": times, "records": records})
        # Renamed into place, so that the daemon never reads half of it.
        draft = self._project.write(f"stops/{next(self._numbers)}.draft", wanted)
        return Stop(stage, draft.rename(draft.with_suffix(".armed")).with_suffix(".reached"))


class Stop:
    def __init__(self, stage, file):
        self._stage, self._file = stage, file

    def wait(self):
        """Waits until the daemon stands there. Returns how many records have reached the stage."""

        def is_reached():
            assert self._file.exists(), f"cdc has not stopped at {self._stage!r}"
            return True

        wait_until(is_reached)
        return json.loads(self._file.read_text())["records"]

    def resume(self):
        self._file.unlink()
