"""What feeds each view, consumer and listener, and where it writes, in words for the status page."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from cdc import backends
from cdc.config.declarations import ListenerSpec, Pipeline
from cdc.config.views import ViewSpec, views_of
from cdc.errors import CdcError
from cdc.listeners.planned import planned
from cdc.mysql.database import Database
from cdc.ops.status.outputs import declared_listeners

_PLANS_KEPT_SECONDS = 60


class Descriptions:
    """They need the catalog, so they are made only when a page asks."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._declared = self._planned = pipeline
        self._plans_due = 0.0
        self._planning = threading.Lock()

    def layout(self) -> dict[str, str]:
        """By `kind/name`. While MySQL is away, the last plans stand."""
        if time.monotonic() > self._plans_due and self._planning.acquire(blocking=False):
            try:
                with suppress(CdcError), Database(self._declared.settings.mysql) as database:
                    self._planned = planned(self._declared, database)
                    self._plans_due = time.monotonic() + _PLANS_KEPT_SECONDS
            finally:
                self._planning.release()
        return dict(_described(self._planned))

    def plan(self, name: str) -> str | None:
        """What `cdc explain` prints, if it is a view."""
        if not (spec := views_of(self._declared).get(name)):
            return None
        from cdc.apply.views.explain import explanation

        try:
            with backends.open_view(spec, self._declared) as view:
                return "\n".join(explanation(view))
        except CdcError as error:
            return error.message


def _described(pipeline: Pipeline) -> Iterator[tuple[str, str]]:
    senders = defaultdict[str, list[ListenerSpec]](list)
    for listener in pipeline.listeners:
        for queue in listener.destination_queues:
            senders[queue].append(listener)
    for spec in pipeline.consumers:
        queues = spec.input_queues()
        tables = _tables(listener for queue in queues for listener in senders[queue])
        named = ", ".join(f"`{queue}`" for queue in queues if not spec.is_private(queue))
        words = (
            tables and f"from {tables}",
            named and f"through {named}",
            f"to {spec.destination()}" if isinstance(spec, ViewSpec) else "",
        )
        text = " ".join(filter(None, words))
        yield f"{spec.origin.kind}/{spec.name}", text[:1].upper() + text[1:]
    for each in declared_listeners(pipeline):
        kind = each.sink_kind or ("queue" if each.queue else "exchange")
        yield f"listener/{each.name}", f"From {_tables([each])} to the {kind} `{getattr(each, kind)}`"


def _tables(listeners: Iterable[ListenerSpec]) -> str:
    return ", ".join(dict.fromkeys(str(table) for listener in listeners for table in listener.table))
