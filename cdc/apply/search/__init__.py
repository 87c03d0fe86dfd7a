"""Elasticsearch or OpenSearch as a target. `spec` is light; the other modules import httpx."""

from cdc.apply.backend import Backend, Kind
from cdc.apply.search.spec import ElasticsearchSettings, SearchViewSpec

BACKEND = Backend(
    __name__,
    [Kind("view", "index", SearchViewSpec, "target:SearchTarget")],
    ElasticsearchSettings,
    checks="checks:check_search",
    routes="manager:add_manager_routes",
)
