"""What a folder of targets or consumers tells the rest. `cdc/backends.py` lists them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

from cdc.apply.views.spec import ViewSpec
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.config.settings import Section
from cdc.findings import Finding
from cdc.worker import Worker

if TYPE_CHECKING:
    from falcon import App

    from cdc.apply.consume import Handler
    from cdc.apply.views.query import ViewQuery
    from cdc.apply.views.target import Target
    from cdc.apply.views.view import View


class Kind(NamedTuple):
    """Something that users can declare."""

    section: str  # as in [view.NAME]
    key: str | None  # that tells it from the other kinds of that section, if there are any
    model: type[ConsumerSpec]


class Backend:
    """Its methods import what they need, so that a process loads only the libraries that it uses."""

    kinds: Sequence[Kind]
    section: type[Section] | None = None
    title = ""  # of its findings in `cdc check`

    def owns(self, spec: ConsumerSpec) -> bool:
        return any(isinstance(spec, kind.model) for kind in self.kinds)

    def target(self, spec: Any, pipeline: Pipeline, query: "ViewQuery") -> "Target":
        """For a view. Contacts no server yet."""
        raise NotImplementedError

    def handler(self, spec: Any, pipeline: Pipeline, worker: Worker) -> "Handler":
        """For a consumer that is not a view."""
        raise NotImplementedError

    def findings(self, pipeline: Pipeline) -> Iterator[Finding]:
        """About its server. Asked only if a declaration is its own."""
        return iter(())

    def add_routes(self, app: "App[Any, Any]", pipeline: Pipeline, resources: ExitStack) -> None:
        """To the daemon's HTTP port. `resources` close at the next reload."""

    def open_view(
        self, spec: ViewSpec, pipeline: Pipeline, worker: Worker | None = None, adopts: bool = False
    ) -> "View":
        from cdc.apply.views.view import View

        return View(spec, pipeline, self.target, worker, adopts)

    def probe(self, spec: ConsumerSpec, pipeline: Pipeline) -> None:
        """Raise if a server that it needs does not answer, or refuses the declaration. Changes nothing."""
        if isinstance(spec, ViewSpec):
            with self.open_view(spec, pipeline) as view:
                view.probe()

    def run(self, spec: Any, pipeline: Pipeline, worker: Worker) -> None:
        """Work until the worker is told to stop."""
        from cdc.apply.consume import consume

        if isinstance(spec, ViewSpec):
            from cdc.apply.views.handlers import ViewHandler

            consume(ViewHandler(self.open_view(spec, pipeline, worker)))
        else:
            consume(self.handler(spec, pipeline, worker))
