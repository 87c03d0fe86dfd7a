"""What keeps an index's stored documents from showing what a search finds."""

from cdc.apply.search.client import SearchClient
from cdc.apply.search.index import Index
from cdc.apply.search.mapping import is_on
from cdc.apply.search.spec import SearchViewSpec
from cdc.errors import ConfigError

_ALIAS_LIMITS = {"filter": "a filter", "index_routing": "routing", "search_routing": "routing"}


def require_no_routing(client: SearchClient, spec: SearchViewSpec, index: Index) -> None:
    """A routed document may be on another shard than its id leads to, so a write makes a twin of it."""
    index.require_writable()
    if index.is_routed_by_alias or index.settings.get("number_of_shards") == "1":
        return
    if routed := client.count(index.name, {"exists": {"field": "_routing"}}):
        raise spec.error(
            f"writes to `{spec.index}`, which holds {routed:,} documents that were written with routing. "
            "cdc finds a document by its id alone, so it would leave them beside its own.",
            f"`cdc sync {spec.name} --rebuild` makes the index anew. Searches must then send no routing.",
        )


def obstacle_to_verify(spec: SearchViewSpec, index: Index) -> ConfigError | None:
    def obstacle(found: str, fix: str) -> ConfigError:
        return spec.error(f"cannot be verified: {found}.", fix)

    rebuild = f"`cdc sync {spec.name} --rebuild` makes the index anew, with the whole `_source`."
    source = index.mapping.get("_source", {})
    if not is_on(source.get("enabled", True)):
        return obstacle(f"`{spec.index}` has `_source` disabled, so its documents cannot be read", rebuild)
    if source.get("includes") or source.get("excludes"):
        return obstacle(f"`{spec.index}` keeps only some fields in `_source`", rebuild)
    mode = str(source.get("mode") or index.settings.get("mapping.source.mode", "stored")).lower()
    if mode != "stored" or is_on(index.settings.get("derived_source.enabled")):
        return obstacle(f"`{spec.index}` does not store `_source` as it was written", rebuild)
    if setting := index.pipeline_setting:
        return obstacle(
            f"the ingest pipeline `{index.settings[setting]}` may change each document of `{spec.index}`",
            f"Do its work in the view's query, and set `index.{setting}` to `_none`.",
        )
    for option in _ALIAS_LIMITS.keys() & index.aliases.get(spec.index, {}).keys():
        return obstacle(
            f"the alias `{spec.index}` has {_ALIAS_LIMITS[option]}, so it may hide documents",
            "Name the index itself in the view, or an alias with no filter and no routing.",
        )
    return None
