"""Which analyzers a server has."""

from typing import Any

from cdc.apply.search.client import ForbiddenError, Refusal, SearchClient
from cdc.apply.search.scratch import flat_settings, scratch_index
from cdc.apply.search.spec import SearchViewSpec


def has_analyzer(client: SearchClient, spec: SearchViewSpec, analyzer: str) -> bool:
    if any(name.startswith(f"analysis.analyzer.{analyzer}.") for name in flat_settings(spec.settings)):
        return True
    try:
        return bool(client.request("POST", "/_analyze", {"analyzer": analyzer, "text": "a"}, absent=[400]))
    except ForbiddenError:
        pass  # with no index, it takes a cluster privilege that `monitor` does not include
    try:
        with scratch_index(
            client, spec.index, {}, {"properties": {"a": {"type": "text", "analyzer": analyzer}}}
        ):
            return True
    except Refusal as refusal:
        if analyzer not in refusal.reason:
            raise
        return False


def declared_fields(client: SearchClient, spec: SearchViewSpec) -> dict[str, Any]:
    """The view's `mapping`, with its analyzers chosen."""
    return with_analyzers(client, spec, spec.mapping)


def with_analyzers(client: SearchClient, spec: SearchViewSpec, fields: dict[str, Any]) -> dict[str, Any]:
    """A list of analyzers stands for the first that the server has."""

    def chosen(option: str, value: Any) -> Any:
        if option.endswith("analyzer") and isinstance(value, list) and value:
            return next((each for each in value[:-1] if has_analyzer(client, spec, each)), value[-1])
        return {key: chosen(key, each) for key, each in value.items()} if isinstance(value, dict) else value

    return {name: chosen("", field) for name, field in fields.items()}
