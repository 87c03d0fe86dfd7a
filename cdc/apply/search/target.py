"""A view's entries as documents.

Each write carries an external version: MySQL's clock, read before the SELECT. The server then refuses an
older read after a newer one, and remembers a deleted document's version for a minute. Two things escape
that rule, so `update` looks afterwards and has them read again: a write that came later than that minute,
and one that went to another index than the one it set out for.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from cdc.apply.search.bulk import Bulk
from cdc.apply.search.client import SearchClient, UnreadableReply
from cdc.apply.search.documents import documents
from cdc.apply.search.index import Index, create_index
from cdc.apply.search.spec import SearchViewSpec
from cdc.apply.views.found import Found
from cdc.apply.views.paging import PAGE_SIZE, paged
from cdc.apply.views.table_keys import Run
from cdc.apply.views.target import Entry, Loss, Outcome, Read, Rejected, Target
from cdc.apply.views.view import require_fields
from cdc.config.settings import ElasticsearchSettings
from cdc.errors import CdcError, Outage

_TOMBSTONES_TRUSTED_SECONDS = 30  # half the default of `index.gc_deletes`
_LOOK_STANDS_SECONDS = 0.05
_SCROLL_KEPT = "30m"
_SCROLL_SIZE = 5 * PAGE_SIZE
_INTEGER_BITS = {"long": 63, "integer": 31, "short": 15, "byte": 7, "unsigned_long": 64}


class _Stored(msgspec.Struct, gc=False):
    _id: str
    _source: msgspec.Raw = msgspec.Raw()
    error: Any = None


class _Fetched(msgspec.Struct):
    docs: list[_Stored]


class SearchTarget(Target):
    is_shared = False
    takes_spans = True

    def __init__(
        self, spec: SearchViewSpec, settings: ElasticsearchSettings, clock: Callable[[], int]
    ) -> None:
        self.spec = spec
        self.client = SearchClient(settings)
        self.rebuild_alias = f"{spec.index}-cdc-rebuild"
        self.index: Index | None = None
        self.rebuilding: Index | None = None
        self._clock = clock
        self._uuids: set[str] | None = None
        self._look_stands_until = 0.0
        self._stored_versions: dict[str, int] = {}
        self._watched_uuid: str | None = None

    def close(self) -> None:
        self.client.close()

    def probe(self, fields: Sequence[str]) -> None:
        require_fields(self.spec, [*self.spec.numbers, *self.spec.attributes.values()], fields)
        _ = self.client.has_mapping_types
        self.look()

    def render(self, found: Found, rejected: Rejected) -> dict[str, Entry]:
        return documents(self.spec, self.index.date_writers if self.index else {}, found, rejected)

    def look(self) -> bool:
        """Bring `index` and `rebuilding` up to date. Returns whether either is another than before."""
        names = f"{self.spec.index},{self.rebuild_alias}"
        found = self.client.request(
            "GET", f"/{names}/_settings/index.uuid", absent=[404], ignore_unavailable="true"
        )
        uuids = {each["settings"]["index"]["uuid"] for each in (found or {}).values()}
        if uuids == self._uuids:
            return False
        # In this order, a rebuild that ends between the two is seen under one name at least.
        self.rebuilding = Index.find(self.client, self.spec, self.rebuild_alias)
        self.index = Index.find(self.client, self.spec, self.spec.index)
        before, self._uuids = self._uuids, {index.uuid for index in (self.index, self.rebuilding) if index}
        return self._uuids != before

    def forget(self) -> None:
        """Have the next `look` read the mappings and aliases again."""
        self._uuids = None

    def ensure_index(self) -> Index:
        self.look()
        if self.index is None:
            create_index(self.client, self.spec, self.spec.index)
            self.look()
        if self.index is None:
            raise Outage(
                "elasticsearch", f"The index `{self.spec.index}` was deleted as soon as it was made."
            )
        return self.index

    def update(self, keys: Sequence[str], read: Read) -> Outcome:
        # The live index goes by the view's name for it, which outlasts the end of a rebuild.
        # Any earlier look is safe, given the one that follows. An old one would only waste more writes.
        live = (
            self.index if self.index and time.monotonic() < self._look_stands_until else self.ensure_index()
        )
        destinations = {self.spec.index: live}
        if self.rebuilding:
            destinations[self.rebuilding.name] = self.rebuilding
        started, now = time.monotonic(), self._clock()
        higher = {key: stored + 1 for key, stored in self._stored_versions.items() if stored >= now}
        bulk = Bulk(self.client, now, higher)
        # Each index has its own date formats.
        entries = [read(partial(documents, self.spec, index.date_writers)) for index in destinations.values()]
        for (name, index), own in zip(destinations.items(), entries, strict=True):
            bulk.write(f"/{name}/{index.type}" if index.type else f"/{name}", own)
        self._stored_versions = bulk.stored_versions
        if self.look():
            if self.index and self.index.uuid != live.uuid and self.index.is_accidental:
                self.client.request("DELETE", f"/{self.index.name}", absent=[404])
            return Outcome(again=set().union(*entries))
        if time.monotonic() - started > _TOMBSTONES_TRUSTED_SECONDS:
            bulk.outcome.again.update(bulk.created())
        if bulk.outcome.rejected:
            self.forget()  # someone may now mend the mapping
        elif isinstance(keys, Run):  # the next page of a fill follows at once
            self._look_stands_until = time.monotonic() + _LOOK_STANDS_SECONDS
        return bulk.outcome

    def fetch(self, keys: Sequence[str]) -> dict[str, bytes]:
        if self.index is None:
            self.look()
        if self.index is None or not (keys := [key for key in keys if key]):
            return {}
        path = "/".join(filter(None, (self.spec.index, self.index.type, "_mget")))
        try:
            # With no `filter_path`: the server spends more on filtering than we do on skipping.
            found = self.client.request("POST", f"/{path}", {"ids": keys}, form=_Fetched).docs
        except UnreadableReply:
            # A document is kept as it came, and another writer's may hold a comment, or half a character.
            if len(keys) == 1:
                return {keys[0]: b"a document that is not valid JSON"}
            return self.fetch(keys[::2]) | self.fetch(keys[1::2])
        if errors := [each.error for each in found if each.error]:
            raise self.client.failure(503, errors[0])
        return {each._id: bytes(each._source) for each in found if each._source}

    def stored_keys(self) -> Iterator[list[str]]:
        return self._matching({"match_all": {}})

    def keys_holding(self, field: str, values: Sequence[str]) -> Iterator[list[str]]:
        kind = self.ensure_index().fields.get(field, {}).get("type", "long")
        if bits := _INTEGER_BITS.get(kind):
            # A value that the field cannot hold would fail the whole search.
            values = [
                each for each in values if re.fullmatch("-?[0-9]{1,20}", each) and abs(int(each)) < 1 << bits
            ]
        return self._matching({"terms": {field: values}}) if values else iter(())

    def loss(self) -> Loss | None:
        index = self.ensure_index()
        if index.is_ours and index.filled_by != self.spec.fingerprint():
            self.forget()  # another worker may have dealt with it
            index = self.ensure_index()
        is_first_look, is_same = self._watched_uuid is None, self._watched_uuid == index.uuid
        if index.is_ours and index.filled_by is None:
            return Loss("the index is new", False)
        if index.is_ours and index.filled_by != self.spec.fingerprint():
            return Loss("the view was edited", True)
        if not index.is_ours and not is_first_look and not is_same:
            return Loss("the index was replaced", True)
        if not is_same and self.is_empty():
            return Loss("the index is empty", False)
        self.is_adopted, self._watched_uuid = (
            not index.is_ours and (is_first_look or self.is_adopted),
            index.uuid,
        )
        return None

    def note_refill(self) -> None:
        assert self.index
        if self.index.is_ours:
            self.index.mark_filled()
        self._watched_uuid = self.index.uuid

    def is_empty(self) -> bool:
        self.refresh_index()
        reply = self.client.request("GET", f"/{self.spec.index}/_count", absent=[404])
        return not (reply and reply["count"])

    def refresh_index(self) -> None:
        """Searches see only what was written before the last refresh."""
        self.client.request("POST", f"/{self.spec.index}/_refresh", absent=[404])

    def _matching(self, query: dict[str, Any]) -> Iterator[list[str]]:
        self.look()
        if self.index is None:
            return
        self.refresh_index()
        request = self.client.request
        options: Any = {"filter_path": "_scroll_id,_shards.failed,hits.hits._id"}
        path = "/".join(filter(None, (self.spec.index, self.index.type, "_search")))
        search = {"query": query, "_source": False, "sort": ["_doc"], "size": _SCROLL_SIZE}
        reply = request("POST", f"/{path}", search, scroll=_SCROLL_KEPT, **options)
        try:
            while True:
                if reply["_shards"]["failed"]:
                    raise self.client.failure(503, "some shards could not be searched")
                keys = [hit["_id"] for hit in reply.get("hits", {}).get("hits", ())]
                yield from paged(keys)
                if len(keys) < _SCROLL_SIZE:
                    return
                more = {"scroll": _SCROLL_KEPT, "scroll_id": reply["_scroll_id"]}
                reply = request("POST", "/_search/scroll", more, **options)
        finally:
            with suppress(CdcError):  # it also expires by itself
                request("DELETE", "/_search/scroll", {"scroll_id": [reply.get("_scroll_id")]})
