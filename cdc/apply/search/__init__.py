"""Elasticsearch or OpenSearch as a target. `spec` is light; the other modules import httpx."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from cdc.apply.backend import Backend, Kind
from cdc.apply.search.spec import ElasticsearchSettings, SearchViewSpec
from cdc.config.declarations import Pipeline
from cdc.findings import Finding

if TYPE_CHECKING:
    from falcon import App

    from cdc.apply.views.query import ViewQuery
    from cdc.apply.views.target import Target


class SearchBackend(Backend):
    section, title = ElasticsearchSettings, "Elasticsearch"
    kinds = (Kind("view", "index", SearchViewSpec),)

    def target(self, spec: SearchViewSpec, pipeline: Pipeline, query: "ViewQuery") -> "Target":
        from cdc.apply.search.target import SearchTarget

        return SearchTarget(spec, pipeline.settings.section(ElasticsearchSettings), query)

    def findings(self, pipeline: Pipeline) -> Iterator[Finding]:
        from cdc.apply.search.checks import check_search

        return check_search(pipeline)

    def add_routes(self, app: "App[Any, Any]", pipeline: Pipeline, resources: ExitStack) -> None:
        from cdc.apply.search.manager import add_manager_routes

        add_manager_routes(app, pipeline, self.open_view)
