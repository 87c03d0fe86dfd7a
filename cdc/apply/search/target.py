"""A view's entries as documents.

Each write carries an external version: MySQL's clock, read before the SELECT. The server then refuses an
older read after a newer one, and remembers a deleted document's version for a minute. Two things escape
that rule, so `update` looks afterwards and has them read again: a write that came later than that minute,
and one that went to another index than the one it set out for.
"""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import msgspec

from cdc.apply.bisection import bisect
from cdc.apply.search.bulk import Bulk
from cdc.apply.search.client import RequestRefusedError, SearchClient, UnreadableReplyError
from cdc.apply.search.documents import Documents
from cdc.apply.search.index import (
    Index,
    create_index,
    flat_settings,
    obstacle_to_verify,
    require_no_routing,
    unmapped_fields,
    uuid_in,
)
from cdc.apply.search.mapping import INTEGER_BITS, by_path, is_on
from cdc.apply.search.routing import routed, routings_to_each_shard, with_routing
from cdc.apply.search.select_list import SelectList
from cdc.apply.search.sharing import conflict_between, ids_of
from cdc.apply.search.spec import ElasticsearchSettings, SearchViewSpec
from cdc.apply.views.naming import STRAY, Naming
from cdc.apply.views.paging import PAGE_SIZE, paged
from cdc.apply.views.query import ViewQuery
from cdc.apply.views.query_result import QueryResult
from cdc.apply.views.target import Claim, Entry, Memo, Outcome, Read, Rejected, Target
from cdc.apply.views.view import unselected
from cdc.config.declarations import Pipeline
from cdc.config.views import ViewSpec, views_of
from cdc.errors import CdcError, ConfigError, OutageError
from cdc.mysql.server import clock_micros
from cdc.pools import Share
from cdc.transport.backfills import BackfillRequest

_TOMBSTONES_TRUSTED_SECONDS = 30  # half the default of `index.gc_deletes`
_LOOK_STANDS_SECONDS = 0.05
# No cdc wrote a version before 2026, and MySQL's clock may since have been set back a little.
_EARLIEST_MICROS, _SET_BACK_MICROS = 1_767_225_600_000_000, 3_600_000_000
_LONGEST_NUMBER = 20
_SCROLL_KEPT = "30m"
_SCROLL_SIZE = 5 * PAGE_SIZE
# `_id` is left out of the document instead: queries written for Canal's adapter select the key by that name.
METADATA_FIELDS = {
    "_all", "_data_stream_timestamp", "_feature", "_field_names", "_ignored", "_ignored_source", "_index",
    "_nested_path", "_parent", "_routing", "_seq_no", "_source", "_tier", "_tsid", "_type", "_uid",
    "_version",
}  # fmt: skip


class _Stored(msgspec.Struct, gc=False):
    _id: str
    _source: msgspec.Raw = msgspec.Raw()
    _version: int = 0  # if there is such a document
    _routing: str | None = None
    error: Any = None


class _Fetched(msgspec.Struct):
    docs: list[_Stored]


class SearchTarget(Target):
    spec: SearchViewSpec
    is_shared = False
    takes_ranges = True

    def __init__(self, spec: SearchViewSpec, pipeline: Pipeline, query: ViewQuery) -> None:
        self.spec = spec
        self._share = Share(SearchClient, pipeline.settings.section(ElasticsearchSettings))
        self.client = self._share.client
        self.rebuild_alias = f"{spec.index}-cdc-rebuild"
        self.index: Index | None = None
        self.rebuilding: Index | None = None
        views = views_of(pipeline)
        place = views.get(spec.name, spec).destination()  # during a rebuild, `spec` names the new index
        beside = (it for it in views.values() if it.name != spec.name and it.destination() == place)
        self.views = [spec, *(each for each in beside if isinstance(each, SearchViewSpec))]  # of the index
        self._query, self._naming = query, Naming(spec, lambda: query.key_type)
        self._selection = SelectList(query)
        self._documents: dict[Index | None, Documents] = {}
        self._has_weighed_refit = False
        self._uuids: set[str] | None = None
        self._look_stands_until = 0.0
        self._stored_versions: dict[str, int] = {}

    def close(self) -> None:
        self._share.close()

    def misfits(self, fields: Sequence[str]) -> Iterator[ConfigError]:
        spec = self.spec
        routing = [slot.name for slot in spec.routing.slots] if spec.routing else []
        yield from unselected(spec, [*spec.numbers, *spec.attributes.values(), *routing], fields)
        for name in sorted(METADATA_FIELDS.intersection(fields)):
            yield spec.error(
                f"selects `{name}`, a name that an index keeps for its own metadata.", "Rename it with AS."
            )

    def probe(self, is_sound: bool) -> None:
        _ = self.client.has_mapping_types
        self.look()
        if is_sound:
            self._prepare()

    def conflict_with(self, other: ViewSpec) -> str | None:
        assert isinstance(other, SearchViewSpec)
        return conflict_between(self.spec, other, self._query.database)

    def name_of(self, key: str) -> str:
        return self._naming.name_of(key)

    def try_sample(self, found: QueryResult) -> None:
        from cdc.apply.search.checks import Trial

        Trial(self.client, self.spec, self._selection, self.index).run(found, self._documents_for(self.index))

    def require_comparable(self) -> None:
        self.forget()
        self.look()
        if self.index:
            if obstacle := obstacle_to_verify(self.spec, self.index):
                raise obstacle
            require_no_routing(self.client, self.spec, self.index)

    def prepare_to_render(self) -> None:
        if self.index is None:
            self.look()
        self._prepare()

    def render(self, found: QueryResult, rejected: Rejected) -> dict[str, Entry]:
        return self._render(self._documents_for(self.index), found, rejected)

    def _render(self, documents: Documents, found: QueryResult, rejected: Rejected) -> dict[str, Entry]:
        entries = documents.render(found, rejected)
        return routed(entries, found, self.spec.routing, rejected) if self.spec.routing else entries

    def _each_shard(self, index: Index) -> list[str]:
        """A routing that leads to each, if the view's documents may be in any."""
        return routings_to_each_shard(self.client, index) if self.spec.routing or index.was_routed else []

    def _editing_meta(self) -> AbstractContextManager[None]:
        """`_meta` is written whole, so views that share it take turns."""
        return self._query.database.locked(self.views[-1].destination()) if self.views[1:] else nullcontext()

    def _documents_for(self, index: Index | None) -> Documents:
        """By the mapping as it will be when they are written."""
        if not self._documents:
            self._prepare()
        return self._documents[index]

    def _prepare(self) -> bool:
        """Suit the query to the mappings. Returns whether it, or the fields to map, have changed."""
        if not self._selection.describe() and self._documents:
            return False
        documents = {}
        for index in (self.index, self.rebuilding) if self.rebuilding else (self.index,):
            fields = index.fields if index else by_path(self.spec.mapping)
            added = unmapped_fields(self.spec, self._selection, index)
            documents[index] = Documents(self.spec, self._selection, fields, added, self.client.is_before_6_2)
        is_another = self._selection.rewrite(set().union(*(each.dates for each in documents.values())))
        before, self._documents = self._documents, documents
        return is_another or any(each.unmapped != documents[index].unmapped for index, each in before.items())

    def _map_new_fields(self) -> bool:
        """Returns whether there were any, and so the indexes must be looked at again."""
        self._prepare()
        lacking = {index: each.unmapped for index, each in self._documents.items() if index and each.unmapped}
        for index, added in lacking.items():
            self.forget()
            try:
                with self._editing_meta():
                    index.add_fields(added)
            except RequestRefusedError as refusal:
                now = Index.find(self.client, self.spec, index.name)
                if now and now.fields == index.fields:  # else another writer has mapped one meanwhile
                    raise self.spec.error(
                        f"cannot map its new fields. {refusal.message}", refusal.hint
                    ) from None
        return bool(lacking)

    def look(self) -> bool:
        """Bring `index` and `rebuilding` up to date. Returns whether either is another than before."""
        names = f"{self.spec.index},{self.rebuild_alias}"
        found = self.client.request(
            "GET", f"/{names}/_settings/index.*uuid", absent=[404], ignore_unavailable="true"
        )
        uuids = {uuid_in(flat_settings(each.get("settings", {}))) for each in (found or {}).values()}
        # A server that gives no uuid answers as if there were no index.
        if uuids and uuids == self._uuids:
            return False
        # In this order, a rebuild that ends between the two is seen under one name at least.
        rebuilding = Index.find(self.client, self.spec, self.rebuild_alias)
        self.index, self.rebuilding = Index.find(self.client, self.spec, self.spec.index), rebuilding
        self._documents = {}
        before, self._uuids = self._uuids, {index.uuid for index in (self.index, self.rebuilding) if index}
        return self._uuids != before

    def forget(self) -> None:
        """Have the next `look` read the mappings and aliases again."""
        self._uuids = None

    def ensure_index(self) -> Index:
        index = self._found_or_created()
        index.require_writable()
        return index

    def _found_or_created(self) -> Index:
        self.look()
        if self.index is None:
            create_index(self.client, self.views, self.spec.index)
            self.look()
        if self.index is None:
            raise OutageError(
                "elasticsearch", f"The index `{self.spec.index}` was deleted as soon as it was made."
            )
        return self.index

    def update(self, keys: Sequence[str], read: Read) -> Outcome:
        # The live index goes by the view's name for it, which outlasts the end of a rebuild.
        # Any earlier look is safe, given the one that follows. An old one would only waste more writes.
        live = (
            self.index if self.index and time.monotonic() < self._look_stands_until else self.ensure_index()
        )
        if self._map_new_fields():
            live = self.ensure_index()
            self._prepare()
        destinations = {self.spec.index: live}
        if self.rebuilding:
            destinations[self.rebuilding.name] = self.rebuilding
        for index in (each for each in destinations.values() if self.spec.routing and not each.was_routed):
            with self._editing_meta():
                index.mark_routed()
        started, now = time.monotonic(), clock_micros(self._query.database)
        higher = {key: stored + 1 for key, stored in self._stored_versions.items() if stored >= now}
        bulk = Bulk(self.client, now, higher, self._documents[live].names)
        # Each index has its own mapping.
        entries = [read(partial(self._render, self._documents[index])) for index in destinations.values()]
        if self._prepare():
            return Outcome(again=set().union(*entries))  # a column was added or retyped
        keys_by_id = (
            {} if self._naming.is_the_key else {self.name_of(it): it for own in entries for it in own}
        )
        for (name, index), own in zip(destinations.items(), entries, strict=True):
            by_id = {self.name_of(key): entry for key, entry in own.items()} if keys_by_id else own
            bulk.write(f"/{name}/{index.type}" if index.type else f"/{name}", by_id, self._each_shard(index))
        self._stored_versions = bulk.stored_versions
        if self.look():
            if (
                self.index
                and self.index.uuid != live.uuid
                and self.index.is_accidental
                and self._is_all_ours()
            ):
                self.client.request("DELETE", f"/{self.index.name}", absent=[404])
            return Outcome(again=set().union(*entries))
        if time.monotonic() - started > _TOMBSTONES_TRUSTED_SECONDS:
            bulk.outcome.again.update(bulk.created())
        if bulk.outcome.rejected:
            self.forget()  # someone may now correct the mapping
        elif self.is_in_a_pass:  # the next page follows at once
            self._look_stands_until = time.monotonic() + _LOOK_STANDS_SECONDS
        if keys_by_id:
            bulk.outcome.again = {keys_by_id[each] for each in bulk.outcome.again}
            bulk.outcome.rejected = {keys_by_id[each]: why for each, why in bulk.outcome.rejected.items()}
        return bulk.outcome

    def fetch(self, keys: Sequence[str]) -> dict[str, bytes]:
        def some(keys: list[str]) -> list[tuple[str, bytes]]:
            found: dict[str, bytes] = {}
            for key, each in (pair for pair in self._get(keys) if pair[1]._source):
                routing = "several copies" if key in found else each._routing
                is_shown = routing and (self.spec.routing or (self.index and self.index.was_routed))
                found[key] = (
                    with_routing(bytes(each._source), routing or "") if is_shown else bytes(each._source)
                )
            return list(found.items())

        # A document is kept as it came, and another writer's may hold a comment, or half a character.
        invalid = b"a document that is not valid JSON"
        return dict(bisect(list(keys), some, lambda key, _: [(key, invalid)], UnreadableReplyError))

    def unchanged(self, entries: Mapping[str, Entry]) -> list[str]:
        return [] if self.rebuilding else super().unchanged(entries)

    def authorship(self, keys: Sequence[str]) -> dict[str, bool]:
        """In another's index, only we give documents a version that is MySQL's clock since the claim."""
        versions = {key: each._version for key, each in self._get(keys, _source="false") if each._version}
        if not (versions and self.index) or self.index.is_wholly_ours:
            return dict.fromkeys(versions, True)
        earliest = max(claim.since if (claim := self.index.claim) else 0, _EARLIEST_MICROS)
        latest = clock_micros(self._query.database) + _SET_BACK_MICROS
        return {key: earliest <= version <= latest for key, version in versions.items()}

    def _is_all_ours(self) -> bool:
        return all(all(self.authorship(page).values()) for page in self.stored_keys())

    def _get(self, keys: Sequence[str], **parameters: str) -> list[tuple[str, _Stored]]:
        if self.index is None:
            self.look()
        keys_by_id = {name: key for key in keys if (name := self.name_of(key))}
        if self.index is None or not keys_by_id:
            return []
        path = "/".join(filter(None, (self.spec.index, self.index.type, "_mget")))
        places = [
            {"_id": it, "routing": routing} for routing in self._each_shard(self.index) for it in keys_by_id
        ]
        request = {"docs": places} if places else {"ids": list(keys_by_id)}
        # With no `filter_path`: the server spends more on filtering than we do on skipping.
        reply = self.client.request("POST", f"/{path}", request, absent=(), form=_Fetched, **parameters)
        found: list[_Stored] = reply.docs
        if errors := [each.error for each in found if each.error]:
            raise self.client.failure(503, errors[0])
        if len(found) < len(places or keys_by_id):
            raise self.client.failure(503, "some documents could not be looked up")
        return [(keys_by_id[each._id], each) for each in found]

    def claim(self) -> Claim | None:
        self.look()
        if self.index is None:
            return None
        self.index.reread_meta()
        return self.index.claim

    def store_claim(self, claim: Claim) -> None:
        index = self._found_or_created()
        with self._editing_meta():
            index.store_claim(claim)

    def is_marked_by_another(self) -> bool:
        return bool(self.index and self.index.filled_by not in (None, self.spec.fingerprint()))

    def stored_keys(self) -> Iterator[list[str]]:
        return self._matching({"match_all": {}})

    def can_search(self, field: str) -> bool:
        self.forget()  # a document may have added the field
        self.look()
        mapped = (self.index.fields if self.index else by_path(self.spec.mapping)).get(field, {})
        is_cut_short = mapped.get("ignore_above", _LONGEST_NUMBER) < _LONGEST_NUMBER
        return (
            mapped.get("type") in (*INTEGER_BITS, "keyword")
            and is_on(mapped.get("index", True))
            and not is_cut_short
        )

    def keys_holding(self, field: str, values: Sequence[str]) -> Iterator[list[str]]:
        kind = self.ensure_index().fields.get(field, {}).get("type", "long")
        if bits := INTEGER_BITS.get(kind):
            # A value that the field cannot hold would fail the whole search.
            values = [
                each for each in values if re.fullmatch("-?[0-9]{1,20}", each) and abs(int(each)) < 1 << bits
            ]
        return self._matching({"terms": {field: values}}) if values else iter(())

    def memo(self) -> Memo | None:
        self.look()
        if self.index is None:
            return None
        self.index.reread_meta()
        self.is_adopted = not self.index.is_ours
        return self.index.memo

    def store_memo(self, memo: Memo) -> None:
        index = self._found_or_created()
        with self._editing_meta():
            index.store_memo(memo)

    def identity(self) -> str:
        return self.index.uuid if self.index else ""

    def stamp(self) -> int:
        """Lower for another's index that is new to the view, as one is that a late write has made."""
        index = self.index
        is_new = (
            index and not index.is_ours and not ((memo := index.memo) and (memo.is_fed or memo.backfill_id))
        )
        return 1 if is_new else 2 if index else 0

    def make_visible(self) -> None:
        self.client.refresh(self.spec.index)

    def loss(self) -> BackfillRequest | None:
        index = self.ensure_index()
        if index.is_ours and index.filled_by != self.spec.fingerprint():
            index.reread_meta()  # another worker may have dealt with it
        if index.is_ours and index.filled_by is None:
            return BackfillRequest("the index is new", bool(self.spec.id))  # or has ids of another form
        if index.is_ours and index.filled_by != self.spec.fingerprint():
            return BackfillRequest("the view was edited", True)
        if index.is_ours and not index.is_fitted and self._would_write_otherwise(index):
            return BackfillRequest("values are now fitted to the mapping", False)
        return None

    def loss_on_sight(self, is_first: bool) -> BackfillRequest | None:
        if self.is_adopted and not is_first:
            return BackfillRequest("the index was replaced", True)
        has_any = any(self.stored_keys()) if self.views[1:] else self.client.count(self.spec.index)
        return None if has_any else BackfillRequest("the index is empty", False)

    def _would_write_otherwise(self, index: Index) -> bool:
        if self._has_weighed_refit:
            return False
        try:
            differs = self._documents_for(index).fits_more_than_dates() or self._selection.is_rewritten
        except OutageError:  # the table of an optional view may not exist
            return False
        self._has_weighed_refit = not differs
        return differs

    def note_backfill(self) -> None:
        assert self.index
        if self.index.is_ours:
            with self._editing_meta():
                self.index.mark_filled()

    def _own_keys(self, ids: list[str]) -> list[str]:
        """An id that is no key's is a stray, unless another view could have made it."""
        others = [ids_of(each, self._query.database) for each in self.views[1:]]
        others += (each.could_make for each in (self.index.ids_of_others if self.index else ()))
        if self._naming.is_the_key and not others:
            return ids
        keys, is_canonical = [], self._query.key_type.is_canonical
        for name in ids:
            if (key := self._naming.key_in(name)) is not None and is_canonical(key):
                keys.append(key)
            elif not any(could_make(name) for could_make in others):
                keys.append(name if self._naming.is_the_key else STRAY + name)
        return keys

    def _matching(self, query: dict[str, Any]) -> Iterator[list[str]]:
        self.look()
        if self.index is None:
            return
        self.client.refresh(self.spec.index)
        request = self.client.request
        options: Any = {"filter_path": "_scroll_id,_shards,timed_out,hits.hits._id"}
        path = "/".join(filter(None, (self.spec.index, self.index.type, "_search")))
        search = {"query": query, "_source": False, "sort": ["_doc"], "size": _SCROLL_SIZE}
        reply = request("POST", f"/{path}", search, scroll=_SCROLL_KEPT, **options)
        try:
            while True:
                self.client.require_every_shard(reply)
                ids = [hit["_id"] for hit in reply.get("hits", {}).get("hits", ())]
                yield from paged(self._own_keys(ids))
                if len(ids) < _SCROLL_SIZE:
                    return
                more = {"scroll": _SCROLL_KEPT, "scroll_id": reply["_scroll_id"]}
                reply = request("POST", "/_search/scroll", more, **options)
        finally:
            with suppress(CdcError):  # it also expires by itself
                request("DELETE", "/_search/scroll", {"scroll_id": [reply.get("_scroll_id")]})
