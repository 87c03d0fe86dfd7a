"""The views' positions as one process knows them, and the threads that wait for them to move."""

import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cdc.binlog.gtid import GtidSet
from cdc.mysql.position import Position
from cdc.state.checkpoint import Place, Progress


class Goal(NamedTuple):
    """The commits to wait for. A position means something only on its server, so GTIDs outlast a failover."""

    server: str | None
    position: Position | None
    gtids: str | None

    def is_before(self, place: Place) -> bool:
        if self.position and place.server == self.server:
            return self.position <= place.position
        return None not in (self.gtids, place.gtids) and not GtidSet(self.gtids or "") - GtidSet(
            place.gtids or ""
        )


class Board:
    def __init__(self) -> None:
        self.is_live = False  # capture runs in this process, and writes here itself
        self.place: Place | None = None
        self.views: dict[str, Progress] = {}
        self._lock = threading.Lock()
        self._waiting: dict[threading.Event, tuple[Goal, list[str]]] = {}

    def update(self, place: Place, views: Mapping[str, Progress]) -> None:
        """A view that is not named has not changed. It is level with `place`, or still behind."""
        with self._lock:
            self.place = place
            self.views.update(views)
            for reached, (goal, names) in self._waiting.items():
                if self._strike_off(goal, names):
                    reached.set()

    def replace(self, place: Place, views: Mapping[str, Progress]) -> None:
        """For news that may be of some views only, so that nothing is known of the others."""
        with self._lock:
            self.views = {}
        self.update(place, views)

    def of(self, view: str) -> tuple[Place, Progress] | None:
        """The view's own position."""
        with self._lock:
            return self._of(view)

    def wait(self, goal: Goal, views: Sequence[str], timeout: float) -> list[str]:
        """Returns the views that have not reached the goal."""
        names, reached = list(views), threading.Event()
        with self._lock:
            if self._strike_off(goal, names):
                return []
            self._waiting[reached] = goal, names
        reached.wait(timeout)
        with self._lock:
            del self._waiting[reached]
            return [name for name in names if not self._has_reached(name, goal)]

    def _of(self, view: str) -> tuple[Place, Progress] | None:
        progress = self.views.get(view)
        return (progress.behind or self.place, progress) if progress and self.place else None

    def _has_reached(self, view: str, goal: Goal) -> bool:
        found = self._of(view)
        # One that is held up may have lost commits from before its position.
        return bool(
            found and not (found[1].backfill or found[1].state == "backfilling") and goal.is_before(found[0])
        )

    def _strike_off(self, goal: Goal, names: list[str]) -> bool:
        while names and self._has_reached(names[-1], goal):
            names.pop()
        return not names
