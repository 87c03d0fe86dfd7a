"""An index as the server describes it, and the making of a new one."""

from typing import Any

from cdc.apply.search.client import Refusal, SearchClient
from cdc.apply.search.dates import date_writer
from cdc.apply.search.spec import SearchViewSpec
from cdc.errors import ConfigError

_MARK_FORMAT = 1
_FIELD_LIMIT = 10_000  # each attribute name costs two fields, and the default is 1,000
_DYNAMIC_TEXT = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
_DYNAMIC_FIELDS = [_DYNAMIC_TEXT, *({"type": kind} for kind in ("long", "float", "boolean", "date"))]


class Index:
    def __init__(self, client: SearchClient, spec: SearchViewSpec, name: str, described: Any) -> None:
        self._client = client
        self._spec = spec
        self.name = name  # never an alias
        self.uuid: str = described["settings"]["index"]["uuid"]
        self.aliases: dict[str, Any] = described.get("aliases", {})
        self.type: str | None = None
        mapping = described.get("mappings", {})
        if client.has_mapping_types:
            types = [each for each in mapping if each != "_default_"]
            self.type = types[0] if types and spec.mapping_type not in types else spec.mapping_type
            mapping = mapping.get(self.type, {})
        self.fields: dict[str, Any] = mapping.get("properties", {})
        self._meta: dict[str, Any] = mapping.get("_meta", {})
        self.date_writers = {
            name: date_writer(field)
            for name, field in self.fields.items()
            if field.get("type") in ("date", "date_nanos")
        }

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
    def filled_by(self) -> str | None:
        """The fingerprint of the view for which a fill of an index of our own was last asked for."""
        filled_by: str | None = self._meta.get("cdc", {}).get("filled_by")
        return filled_by

    @property
    def is_accidental(self) -> bool:
        """Whether a write made it, by arriving just after a deletion: then every field's type is a guess."""
        plain = {name: field for name, field in self.fields.items() if "properties" not in field}
        declared = self._spec.mapping
        return (
            not self._meta
            and not self.aliases
            and all(field in _DYNAMIC_FIELDS for field in plain.values())
            and any(name in declared and declared[name] != field for name, field in plain.items())
        )

    def mark_filled(self) -> None:
        self._meta = self._meta | _mark(self._spec.fingerprint())
        path = f"/{self.name}/_mapping/{self.type}" if self.type else f"/{self.name}/_mapping"
        self._client.request("PUT", path, {"_meta": self._meta})


def create_index(client: SearchClient, spec: SearchViewSpec, name: str, alias: str | None = None) -> None:
    """An index with an alias is a rebuild, which its maker fills. Any other asks the daemon for a fill."""
    mapping = {
        "_meta": _mark(spec.fingerprint() if alias else None),
        "date_detection": False,  # else one value that looks like a date makes a field refuse all others
        "properties": declared_fields(client, spec),
    }
    settings = spec.settings
    if "total_fields" not in repr(settings):
        settings = {"index.mapping.total_fields.limit": _FIELD_LIMIT} | settings
    body: dict[str, Any] = {
        "settings": settings,
        "mappings": {spec.mapping_type: mapping} if client.has_mapping_types else mapping,
        "aliases": {alias: {}} if alias else {},
    }
    try:
        client.request("PUT", f"/{name}", body)
    except Refusal as refusal:
        if not refusal.kind.endswith("already_exists_exception"):
            raise spec.error(f"cannot create its index. {refusal.message}", refusal.hint) from None


def declared_fields(client: SearchClient, spec: SearchViewSpec) -> dict[str, Any]:
    """The view's `mapping`, where a list of analyzers stands for the first that the server has."""

    def has(analyzer: str) -> bool:
        return bool(
            client.request("POST", "/_analyze", {"analyzer": analyzer, "text": "a"}, absent=[400, 403])
        )

    def chosen(option: str, value: Any) -> Any:
        if option.endswith("analyzer") and isinstance(value, list) and value:
            return next(filter(has, value[:-1]), value[-1])
        return {key: chosen(key, each) for key, each in value.items()} if isinstance(value, dict) else value

    return {name: chosen("", field) for name, field in spec.mapping.items()}


def _mark(filled_by: str | None) -> dict[str, Any]:
    return {"cdc": {"format": _MARK_FORMAT} | ({} if filled_by is None else {"filled_by": filled_by})}
