"""An index as the server describes it, and the making of a new one or of a scratch one."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from cdc.apply.search.client import ForbiddenError, RequestRefusedError, SearchClient
from cdc.apply.search.mapping import (
    DYNAMIC_FIELDS,
    Fields,
    as_properties,
    by_path,
    has_room_for,
    is_on,
    would_be_guessed,
)
from cdc.apply.search.select_list import SelectList
from cdc.apply.search.spec import SearchViewSpec
from cdc.apply.views.target import Claim, Memo
from cdc.config.template import Slot, Template
from cdc.errors import CdcError, ConfigError, OutageError

_MARK_FORMAT = 1
_CLAIM = "cdc_claim"  # beside the mark `cdc`, which only an index that we created has
_MEMO = "cdc_memo"
# A view with an `id` may share the index. Its memo and this mark have `:VIEW` after their names.
_FILLED, _ROUTED = "cdc_filled", "cdc_routed"
_FIELD_LIMIT = 10_000  # each attribute name costs two fields, and the default is 1,000


class Index:
    def __init__(self, client: SearchClient, spec: SearchViewSpec, name: str, described: Any) -> None:
        self._client = client
        self._spec = spec
        self.name = name  # never an alias
        self.settings = flat_settings(described.get("settings", {}))
        self.aliases: dict[str, Any] = described.get("aliases", {})
        self.type: str | None = None
        mapping = described.get("mappings", {})
        if client.has_mapping_types:
            types = [each for each in mapping if each != "_default_"]
            self.type = types[0] if types and spec.mapping_type not in types else spec.mapping_type
            mapping = mapping.get(self.type, {})
        self.mapping: dict[str, Any] = mapping
        self.fields = by_path(mapping.get("properties", {}))
        self._meta: dict[str, Any] = mapping.get("_meta", {})
        # Elastic's serverless service gives none, and then a mark tells our index from one that replaced it.
        self.uuid: str = uuid_in(self.settings) or f"{name} {self._meta.get('cdc', {}).get('id')}"

    @classmethod
    def find(cls, client: SearchClient, spec: SearchViewSpec, name: str) -> "Index | None":
        """By its name or an alias."""
        found = client.request("GET", f"/{name}", absent=[404]) or {}
        if len(found) > 1:
            raise ConfigError(
                f"{spec.origin} writes to `{name}`, an alias of {len(found)} indexes; it needs one.",
                "Point the alias at one index, or name that index in the view.",
            )
        return next((cls(client, spec, *each) for each in found.items()), None)

    @property
    def is_ours(self) -> bool:
        return "cdc" in self._meta

    @property
    def claim(self) -> Claim | None:
        stored = self._meta.get(_CLAIM)
        return Claim.parse(msgspec.json.encode(stored), f"`_meta` of `{self.name}`") if stored else None

    @property
    def memo(self) -> Memo | None:
        stored = self._meta.get(self._own(_MEMO))
        return Memo.parse(msgspec.json.encode(stored), f"`_meta` of `{self.name}`") if stored else None

    @property
    def is_wholly_ours(self) -> bool:
        return self.is_ours or bool((claim := self.claim) and claim.adopted)

    @property
    def filled_by(self) -> str | None:
        """The fingerprint of the view for which a backfill of an index of our own was last asked for."""
        named = self._meta.get(f"{_FILLED}:{self._spec.name}")
        filled_by: str | None = (named or ({} if self._spec.id else self._meta.get("cdc", {}))).get(
            "filled_by"
        )
        return filled_by

    @property
    def is_fitted(self) -> bool:
        """False if it was last backfilled by a release that fitted only dates to their fields."""
        return bool(self._spec.id or self._meta.get("cdc", {}).get("fitted"))

    @property
    def was_routed(self) -> bool:
        """Whether the view has ever written to it with `routing`."""
        return f"{_ROUTED}:{self._spec.name}" in self._meta

    @property
    def ids_of_others(self) -> list[Template]:
        """Of the views that have filled it, declared or not."""
        others = (
            name for name in self._meta if name.startswith(_FILLED) and name != f"{_FILLED}:{self._spec.name}"
        )
        return [Template(tuple(it := self._meta[name]["id"]), (Slot(""),) * (len(it) - 1)) for name in others]

    def _own(self, name: str) -> str:
        return f"{name}:{self._spec.name}" if self._spec.id else name

    @property
    def is_dynamic(self) -> bool:
        return is_on(self.mapping.get("dynamic", True))

    @property
    def is_routed_by_alias(self) -> bool:
        return "index_routing" in self.aliases.get(self._spec.index, {})

    @property
    def pipeline_setting(self) -> str | None:
        """The setting that sends each document through an ingest pipeline."""
        names = ("default_pipeline", "final_pipeline")
        return next((name for name in names if self.settings.get(name, "_none") != "_none"), None)

    @property
    def is_accidental(self) -> bool:
        """Whether a write made it, by arriving just after a deletion: then every field's type is a guess."""
        top = self.mapping.get("properties", {})
        plain = {name: field for name, field in top.items() if "properties" not in field}
        declared = self._spec.mapping
        return (
            all(name.startswith("cdc_") for name in self._meta)
            and not self.aliases
            and all(field in DYNAMIC_FIELDS for field in plain.values())
            and any(name in declared and declared[name] != field for name, field in plain.items())
        )

    def require_writable(self) -> None:
        spec = self._spec
        anew = f"Name another index, or make this one anew with `cdc sync {spec.name} --rebuild`."
        if spec.routing:
            if self.is_routed_by_alias or self.settings.get("routing_partition_size", "1") != "1":
                raise spec.error(
                    f"has `routing`, and `{spec.index}` routes documents in a way of its own.", anew
                )
        elif is_on(self.mapping.get("_routing", {}).get("required")) and not self.is_routed_by_alias:
            raise spec.error(
                f"writes to `{spec.index}`, whose mapping requires routing; the view has none.",
                f'Give it one, as in routing = "{{customer_id}}". Or: {anew}',
            )

    def add_fields(self, added: Fields) -> None:
        properties = as_properties(added, self.fields)
        mapping = {"properties": with_analyzers(self._client, self._spec, properties)}
        if self.type:  # Elasticsearch 5 erases a `_meta` that the request leaves out
            self.reread_meta()
            mapping["_meta"] = self._meta
        self._put_mapping(mapping)

    def mark_filled(self) -> None:
        self.reread_meta()
        self._meta.pop(f"{_FILLED}:{self._spec.name}", None)  # from a time when it had an `id`
        name, mark = _filled_mark(self._spec)
        self._put_meta(name, self._meta.get(name, {}) | mark)

    def mark_routed(self) -> None:
        self.reread_meta()
        self._put_meta(f"{_ROUTED}:{self._spec.name}", {"format": _MARK_FORMAT})

    def store_claim(self, claim: Claim) -> None:
        self.reread_meta()
        self._put_meta(_CLAIM, msgspec.to_builtins(claim))

    def store_memo(self, memo: Memo) -> None:
        self.reread_meta()
        self._put_meta(self._own(_MEMO), msgspec.to_builtins(memo))

    def reread_meta(self) -> None:
        """Other processes change it, and it is written whole."""
        found = self._client.request("GET", f"/{self.name}", absent=[404], filter_path="**._meta")
        if found is None:  # what is written next would replace the marks of whichever index comes after it
            raise OutageError("elasticsearch", f"The index `{self.name}` has just been deleted.")
        mapping = found.get(self.name, {}).get("mappings", {})
        self._meta = (mapping.get(self.type, {}) if self.type else mapping).get("_meta", {})

    def _put_meta(self, name: str, value: object) -> None:
        self._meta = self._meta | {name: value}
        self._put_mapping({"_meta": self._meta})

    def _put_mapping(self, mapping: dict[str, Any]) -> None:
        self._client.put_mapping(f"/{self.name}/{self.type or ''}", mapping)


def uuid_in(settings: dict[str, Any]) -> str:
    """A snapshot that is restored over a closed index keeps its uuid, and gets a new history."""
    return " ".join(filter(None, (settings.get("uuid"), settings.get("history.uuid"))))


def create_index(
    client: SearchClient, views: Sequence[SearchViewSpec], name: str, alias: str | None = None
) -> None:
    """For the views that share it.

    An index with an alias is a rebuild, which its maker backfills. Any other asks the daemon to.
    """
    merged = {
        key: {k: v for each in views for k, v in getattr(each, key).items()}
        for key in ("mapping", "settings")
    }
    spec, meta = views[0].model_copy(update=merged), dict(map(_filled_mark, views if alias else ()))
    meta["cdc"] = meta.get("cdc", {"format": _MARK_FORMAT}) | {"id": secrets.token_hex(8)}
    mapping = {"_meta": meta} | new_mapping(client, spec)
    body: dict[str, Any] = {
        "settings": new_settings(spec),
        "mappings": {spec.mapping_type: mapping} if client.has_mapping_types else mapping,
        "aliases": {alias: {}} if alias else {},
    }
    try:
        client.request("PUT", f"/{name}", body)
    except RequestRefusedError as refusal:
        if not refusal.kind.endswith("already_exists_exception"):
            raise spec.error(f"cannot create its index. {refusal.message}", refusal.hint) from None


def new_mapping(client: SearchClient, spec: SearchViewSpec) -> dict[str, Any]:
    # With date detection, one value that looks like a date would make a field refuse all others.
    return {"date_detection": False, "properties": declared_fields(client, spec)}


def new_settings(spec: SearchViewSpec) -> dict[str, Any]:
    if "total_fields" in repr(spec.settings):
        return spec.settings
    return {"index.mapping.total_fields.limit": _FIELD_LIMIT} | spec.settings


def unmapped_fields(spec: SearchViewSpec, selection: SelectList, index: Index | None) -> Fields:
    """Those to map before a document brings them along, and has the server guess their types."""
    declared = by_path(spec.mapping)
    if index and not index.is_ours:
        carried = {path.partition(".")[0] for path in (*selection.columns, *spec.attributes)}
        if index.is_accidental:  # and must still look so to whoever is about to delete it
            return {}
        return {
            path: field
            for path, field in declared.items()
            if path.partition(".")[0] in carried and would_be_guessed(path, index.fields, index.is_dynamic)
        }
    present = index.fields if index else declared
    added = {path: field for path, field in declared.items() if has_room_for(path, present)}
    known, is_dynamic = present | added, not index or index.is_dynamic
    dates = [path for path in selection.date_paths() if would_be_guessed(path, known, is_dynamic)]
    return added | {path: {"type": "date"} for path in dates if path != "_id" and path not in spec.attributes}


def _filled_mark(spec: SearchViewSpec) -> tuple[str, dict[str, Any]]:
    mark = {"format": _MARK_FORMAT, "filled_by": spec.fingerprint()}
    return (
        (f"{_FILLED}:{spec.name}", mark | {"id": spec.id.texts})
        if spec.id
        else ("cdc", mark | {"fitted": True})
    )


_ALIAS_LIMITS = {"filter": "a filter", "index_routing": "routing", "search_routing": "routing"}


def require_no_routing(client: SearchClient, spec: SearchViewSpec, index: Index) -> None:
    """A routed document may be on another shard than its id leads to, so a write makes a twin of it."""
    index.require_writable()
    if (
        spec.routing
        or index.was_routed
        or index.is_routed_by_alias
        or index.settings.get("number_of_shards") == "1"
    ):
        return
    if not index.ids_of_others and (routed := client.count(index.name, {"exists": {"field": "_routing"}})):
        raise spec.error(
            f"writes to `{spec.index}`, which holds {routed:,} documents that were written with routing. "
            "cdc finds a document by its id alone, so it would leave them beside its own.",
            f"Give the view that `routing`. Or `cdc sync {spec.name} --rebuild` makes the index anew, and "
            "searches must then send none.",
        )


def obstacle_to_verify(spec: SearchViewSpec, index: Index) -> ConfigError | None:
    """What keeps the stored documents from showing what a search finds."""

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
