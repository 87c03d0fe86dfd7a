"""Every kind of view and consumer. A new one is a folder, and a line in `BACKENDS`."""

from typing import TYPE_CHECKING, Any

from pydantic import model_validator

from cdc import canal
from cdc.apply import files, http, python, redis, search
from cdc.apply.backend import Backend
from cdc.apply.views.spec import ViewSpec
from cdc.config.declarations import ConsumerSpec, Declaration, Pipeline
from cdc.config.model import suggestion
from cdc.worker import Worker

if TYPE_CHECKING:
    from cdc.apply.views.view import View

BACKENDS: list[Backend] = [
    http.HttpBackend(),
    redis.RedisBackend(),
    search.SearchBackend(),
    files.FileBackend(),
    python.PythonBackend(),
    canal.CanalBackend(),
]


def backend_of(spec: ConsumerSpec) -> Backend:
    return next(backend for backend in BACKENDS if backend.owns(spec))


def open_view(
    spec: ViewSpec, pipeline: Pipeline, worker: Worker | None = None, adopts: bool = False
) -> "View":
    return backend_of(spec).open_view(spec, pipeline, worker, adopts)


def model_for(section: str, keys: dict[str, Any]) -> type[Declaration]:
    """One of its keys tells. If none does, the model refuses it and says why."""
    models = {kind.key: kind.model for each in BACKENDS for kind in each.kinds if kind.section == section}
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
