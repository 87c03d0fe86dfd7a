"""A folder of pages as a target. `spec` is light; the other modules import the template library."""

from typing import TYPE_CHECKING

from cdc.apply.backend import Backend, Kind
from cdc.apply.files.spec import FileViewSpec
from cdc.config.declarations import Pipeline

if TYPE_CHECKING:
    from cdc.apply.views.query import ViewQuery
    from cdc.apply.views.target import Target


class FileBackend(Backend):
    kinds = (Kind("view", "file", FileViewSpec),)

    def target(self, spec: FileViewSpec, pipeline: Pipeline, query: "ViewQuery") -> "Target":
        from cdc.apply.files.target import FileTarget

        return FileTarget(spec)
