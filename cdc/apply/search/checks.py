"""What `cdc check` asks of the server, and of each view's index."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from cdc.apply.search.client import SearchClient
from cdc.apply.search.index import Index, obstacle_to_verify, require_no_routing
from cdc.apply.search.mapping import by_path, type_of, would_be_guessed
from cdc.apply.search.probes import declared_fields, has_analyzer
from cdc.apply.search.spec import ElasticsearchSettings, SearchViewSpec
from cdc.config.declarations import Pipeline
from cdc.findings import Finding, advice, findings_of, ok, problem


def check_search(pipeline: Pipeline) -> Iterator[Finding]:
    settings = pipeline.settings.section(ElasticsearchSettings)
    with closing(SearchClient(settings)) as client:
        _ = client.has_mapping_types
        yield ok(f"Connected to {settings.address}.")
        for spec in pipeline.consumers:
            if isinstance(spec, SearchViewSpec):
                yield from findings_of(_index(client, spec))


def _index(client: SearchClient, spec: SearchViewSpec) -> Iterator[Finding]:
    declared = declared_fields(client, spec)
    if not (index := Index.find(client, spec, spec.index)):
        yield ok(f"cdc will create the index `{spec.index}`.")
        yield from _analyzers(client, spec, declared)
        return
    yield ok(f"The index `{spec.index}` exists, and is used as it is.")
    if obstacle := obstacle_to_verify(spec, index):
        yield advice(obstacle.message, obstacle.hint)
    for name, field in by_path(declared).items():
        if (present := index.fields.get(name)) is None and (
            index.is_ours or would_be_guessed(name, index.fields, index.is_dynamic)
        ):
            continue  # it is added before a document has it
        for option in ("type", "analyzer"):
            found = (
                "not set"
                if present is None
                else (present | {"type": type_of(present)}).get(option, "not set")
            )
            if option in field and found != field[option]:
                yield advice(
                    f"In the mapping of `{spec.index}`, the {option} of `{name}` is {found}; "
                    f"the view declares {field[option]}.",
                    f"`cdc sync {spec.name} --rebuild` makes the index anew, as declared.",
                )
                break
    require_no_routing(client, spec, index)


def _analyzers(client: SearchClient, spec: SearchViewSpec, declared: dict[str, Any]) -> Iterator[Finding]:
    for name, field in declared.items():
        for option, chosen in field.items():
            if not option.endswith("analyzer") or str(chosen) in repr(spec.settings):
                continue
            wish = spec.mapping[name][option]
            if not has_analyzer(client, spec, chosen):
                yield problem(
                    f"`{spec.name}` gives `{name}` the analyzer {chosen}, which {client.name} lacks.",
                    f'Install its plugin, or list one to fall back on: {option} = ["{chosen}", "standard"].',
                )
            elif isinstance(wish, list) and wish[0] != chosen:
                yield advice(
                    f"The analyzer {wish[0]} is not installed, so `{name}` in `{spec.index}` gets {chosen}.",
                    f"To use {wish[0]}, install its plugin before the first start.",
                )
