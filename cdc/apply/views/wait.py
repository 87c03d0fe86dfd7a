"""Read your own writes: waits until views show every commit that was made before."""

import time
from collections.abc import Sequence
from functools import partial

from cdc.apply.views.upkeep import is_whole
from cdc.apply.views.view import OpenView, View
from cdc.closing import Closing
from cdc.config.model import suggestion
from cdc.config.views import ViewSpec, views_of
from cdc.errors import OutageError, UsageError
from cdc.freshness.board import Goal
from cdc.freshness.observer import Observer
from cdc.pools import SingleFlight

_RETRY_SECONDS = 0.05
_RECHECK_SECONDS = 0.5


class Waiter(Closing):
    """Any thread may use it. However many wait for a view, its target gets one question at a time."""

    def __init__(self, observer: Observer, open_view: OpenView) -> None:
        self._observer, self._open_view = observer, open_view
        self._specs = views_of(observer.pipeline)
        self._followed = [name for name, spec in self._specs.items() if spec.live]
        self._views: dict[str, View] = {}
        self._shows = {
            name: SingleFlight(partial(self._ask_target, spec)) for name, spec in self._specs.items()
        }
        self._rechecked_at: dict[str, float] = {}

    def close(self) -> None:
        for view in list(self._views.values()):
            view.close()

    def chosen(self, names: Sequence[str]) -> list[str]:
        """Those names, or else all the views that can be waited for."""
        for name in names:
            if name not in self._specs:
                raise UsageError(f"There is no view named `{name}`.", suggestion(name, self._specs) or None)
            if name not in self._followed:
                raise UsageError(
                    f"The view `{name}` has no position, as capture does not tell it of all its changes.",
                    "That takes `live = true`.",
                )
        if not self._followed:
            raise UsageError("There is no view to wait for.", "Declare one with [view.NAME].")
        return list(dict.fromkeys(names or self._followed))

    def wait(self, names: Sequence[str], timeout: float, goal: Goal | None = None) -> dict[str, str]:
        """Returns the views that do not show the goal (default: now) in time, each with the reason."""
        deadline, late = time.monotonic() + timeout, dict.fromkeys(names, "MySQL is slow to answer.")
        while late:
            try:
                goal = goal or self._observer.goal_now(deadline)
                behind = self._observer.wait(goal, list(late), deadline)
                late = {name: self._why_behind(name) for name in behind} | {
                    name: problem
                    for name in late
                    if name not in behind and (problem := self._problem(name, deadline))
                }
            except OutageError as outage:
                late = dict.fromkeys(late, outage.message)
            except TimeoutError:
                break
            if late:
                if time.monotonic() + _RETRY_SECONDS >= deadline:
                    break
                time.sleep(_RETRY_SECONDS)
        return late

    def dead_keys(self, name: str) -> tuple[str, ...]:
        found = self._observer.board.of(name)
        return found[1].dead_keys if found else ()

    def _problem(self, name: str, deadline: float) -> str | None:
        """Its position has passed the goal. What was written up to there must also still be in the target."""
        try:
            if self._shows[name](deadline):
                return None
        except OutageError as outage:
            return outage.message
        except TimeoutError:
            return "Its target is slow to answer."
        if (now := time.monotonic()) - self._rechecked_at.get(name, float("-inf")) > _RECHECK_SECONDS:
            self._rechecked_at[name] = now
            self._observer.recheck(name)
        return "Its target needs a backfill."

    def _ask_target(self, spec: ViewSpec) -> bool:
        if spec.name not in self._views:
            self._views[spec.name] = self._open_view(spec, self._observer.pipeline)
        target, found = self._views[spec.name].target, self._observer.board.of(spec.name)
        if not is_whole(target, found[1].stamp if found else 0):
            return False
        target.make_visible()
        return True

    def _why_behind(self, name: str) -> str:
        if not (found := self._observer.board.of(name)):
            return "It has no position yet. Is `cdc run` running?"
        place, progress = found
        state = {"working": "", "stopped": ", and has no worker", "failed": ", and has failed"}
        return f"It is at {place.position}{state.get(progress.state, f', and is {progress.state}')}."
