"""Questions to the server, such as which analyzers it has. A scratch index keeps the user's own untouched."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cdc.apply.search.client import ForbiddenError, RequestRefusedError, SearchClient
from cdc.apply.search.spec import SearchViewSpec
from cdc.errors import CdcError

# Those that bear on whether a mapping or a document is accepted.
_COPIED_SETTINGS = ("analysis.", "similarity.", "mapping.", "knn", "max_ngram_diff", "max_shingle_diff")
_LEFT_SETTINGS = ("mapping.ignore_malformed", "mapping.source.")


def flat_settings(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted names, without the `index.` that they may start with."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= flat_settings(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}".removeprefix("index.")] = value
    return flat


@contextmanager
def scratch_index(
    client: SearchClient, prefix: str, settings: dict[str, Any], mapping: dict[str, Any]
) -> Iterator[str]:
    """Gives the path that its documents go to. It is never refreshed, so no search finds them."""
    name = f"{prefix}.check-{secrets.token_hex(4)}"
    chosen = {
        f"index.{key}": value
        for key, value in flat_settings(settings).items()
        if key.startswith(_COPIED_SETTINGS) and not key.startswith(_LEFT_SETTINGS)
    }
    chosen["index.refresh_interval"] = "-1"
    if not client.is_serverless:
        chosen |= {"index.number_of_shards": 1, "index.number_of_replicas": 0}
    typed = client.has_mapping_types
    client.request(
        "PUT", f"/{name}", {"settings": chosen, "mappings": {"doc": mapping} if typed else mapping}
    )
    try:
        yield f"/{name}/doc" if typed else f"/{name}"
    finally:
        with suppress(CdcError):  # it must not hide the answer, or the outage
            client.request("DELETE", f"/{name}", absent=[404])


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
    except RequestRefusedError as refusal:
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
