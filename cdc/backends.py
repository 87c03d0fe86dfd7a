"""Every kind of view and consumer. A new one is a folder, and a line in `BACKENDS`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pydantic import model_validator

from cdc import canal
from cdc.apply import files, http, python, redis, search
from cdc.config.declarations import ConsumerSpec, Declaration, Pipeline
from cdc.config.model import suggestion
from cdc.config.views import ViewSpec
from cdc.findings import Finding
from cdc.worker import Worker

if TYPE_CHECKING:
    from cdc.apply.views.view import View

BACKENDS = [http.BACKEND, redis.BACKEND, search.BACKEND, files.BACKEND, python.BACKEND, canal.BACKEND]
_BUILDS = {kind.model: f"{each.package}.{kind.builds}" for each in BACKENDS for kind in each.kinds}


def open_view(
    spec: ViewSpec, pipeline: Pipeline, worker: Worker | None = None, adopts: bool = False
) -> "View":
    from cdc.apply.views.view import View

    return View(spec, pipeline, resolve_name(_BUILDS[type(spec)]), worker, adopts)


def probe(spec: ConsumerSpec, pipeline: Pipeline) -> None:
    """Raise if a server that it needs does not answer, or refuses the declaration. Changes nothing."""
    if isinstance(spec, ViewSpec):
        with open_view(spec, pipeline) as view:
            view.probe()
    elif spec.origin.kind == "consumer":
        with closing(resolve_name(_BUILDS[type(spec)])(spec, pipeline, Worker(spec.name))) as handler:
            handler.probe()


def run(spec: ConsumerSpec, pipeline: Pipeline, worker: Worker) -> None:
    """Work until the worker is told to stop. Views do not run alone: see `views/scheduler.py`."""
    from cdc.apply.consume import consume

    if spec.origin.kind == "consumer":
        consume(resolve_name(_BUILDS[type(spec)])(spec, pipeline, worker))
    else:
        resolve_name(_BUILDS[type(spec)])(spec, pipeline, worker)


def checks(pipeline: Pipeline) -> Iterator[tuple[str, Iterator[Finding]]]:
    """Of each server that a declaration writes to, with its name."""
    declared = set(map(type, pipeline.consumers))
    for each in BACKENDS:
        if each.settings and each.checks and any(kind.model in declared for kind in each.kinds):
            yield each.settings.SECTION.title(), resolve_name(f"{each.package}.{each.checks}")(pipeline)


def add_routes(app: object, pipeline: Pipeline, resources: ExitStack) -> None:
    """`resources` close at the next reload."""
    for each in BACKENDS:
        if each.routes:
            resolve_name(f"{each.package}.{each.routes}")(app, pipeline, open_view, resources)


def model_for(section: str, keys: dict[str, Any]) -> type[Declaration]:
    """One of its keys tells. If none does, the model refuses it and says why."""
    kinds = (kind for each in BACKENDS for kind in each.kinds if kind.only_with in (None, *keys))
    models = {kind.key: kind.model for kind in kinds if kind.section == section}
    if len(named := [model for key, model in models.items() if key is None or key in keys]) == 1:
        return named[0]

    class Undecided(Declaration):
        @model_validator(mode="before")
        @classmethod
        def _explain(cls, keys: dict[str, Any]) -> None:
            known = {key for model in models.values() for key in model.model_fields}
            typos = (
                f" It has the unknown key `{key}`. {suggestion(key, known)}" for key in keys.keys() - known
            )
            raise ValueError(f"needs exactly one of `{'`, `'.join(map(str, models))}`.{''.join(typos)}")

    return Undecided
