"""Versioned writes by `_bulk`, and what the answer means for each of them."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any

import msgspec

from cdc.apply.search.client import RequestRefusedError, SearchClient
from cdc.apply.search.mapping import parents
from cdc.apply.search.routing import without_routing
from cdc.apply.views.paging import paged
from cdc.apply.views.query_result import encode_json, encoded
from cdc.apply.views.target import BusyError, Entry, Outcome

_MAX_ID_BYTES = 512
_MAX_REQUEST_BYTES = 5 << 20
_CREATED, _CONFLICT, _TOO_LARGE = 201, 409, 413
_VERSIONED = b',"version":%d,"version_type":"external"}}\n'
_STORED_VERSION = re.compile(r"current (?:version )?\[(\d+)\]")


class _Reply(msgspec.Struct):
    errors: bool
    items: msgspec.Raw  # seldom needed


class Bulk:
    """Gathers what became of the writes of one update. A refusal names no field that is not in `names`."""

    def __init__(
        self,
        client: SearchClient,
        version: int,
        higher_versions: Mapping[str, int],
        names: Collection[str],
        **parameters: str,
    ) -> None:
        self._client, self._version, self._higher_versions = client, version, higher_versions
        self._names, self._parameters = names, parameters
        self._replies: list[tuple[list[str], _Reply]] = []
        self.outcome = Outcome()
        self.stored_versions: dict[str, int] = {}
        self.refused_fields: dict[str, str | None] = {}

    def write(self, path: str, entries: Mapping[str, Entry], each_shard: Sequence[str] = ()) -> None:
        """By id. With a routing to `each_shard`, no other copy of a document stays."""
        # One such id would fail the whole request.
        keys = [key for key in entries if 0 < len(key.encode()) <= _MAX_ID_BYTES]
        if len(keys) < len(entries):
            reason = f"not a key: a document's id needs 1 to {_MAX_ID_BYTES} bytes"
            self.outcome.rejected |= dict.fromkeys(entries.keys() - keys, reason)
        if written := [key for key in keys if entries[key] is not None] if each_shard else keys:
            self._send(path, written, lambda some: self._lines(some, entries, bool(each_shard)))
        failed = self.outcome.again | self.outcome.rejected.keys()
        if swept := [(key, routing) for key in keys if key not in failed for routing in each_shard]:
            for some in paged(swept):
                self._post(
                    path, [key for key, _ in some], b"".join(starmap(self._deletion, some)), is_sweep=True
                )

    def created(self) -> Iterator[str]:
        for keys, reply in self._replies:
            yield from (key for key, result in _results(keys, reply) if result["status"] == _CREATED)

    def _lines(self, keys: list[str], entries: Mapping[str, Entry], is_routed: bool) -> bytes:
        usual = _VERSIONED % self._version
        higher = {key: _VERSIONED % version for key, version in self._higher_versions.items()}
        pieces: list[bytes] = []
        for key, quoted in zip(keys, encoded(keys).texts, strict=True):
            if (entry := entries[key]) is None:
                pieces += b'{"delete":{"_id":', quoted, higher.get(key, usual)
            else:
                routing, entry = without_routing(entry) if is_routed else (b"", entry)
                pieces += b'{"index":{"_id":', quoted, routing, higher.get(key, usual), entry, b"\n"
        return b"".join(pieces)

    def _deletion(self, key: str, routing: str) -> bytes:
        place = b'{"delete":{"_id":%b,"routing":%b' % (encode_json(key), encode_json(routing))
        return place + _VERSIONED % self._higher_versions.get(key, self._version)

    def _send(self, path: str, keys: list[str], lines: Callable[[list[str]], bytes]) -> None:
        body = lines(keys)
        size = len(body)
        if (size <= _MAX_REQUEST_BYTES or len(keys) == 1) and self._post(path, keys, body):
            return
        del body
        if len(keys) == 1:
            self.outcome.rejected[keys[0]] = f"{self._client.name} refuses {size} bytes as too large"
            return
        step = max(1, len(keys) // (size // _MAX_REQUEST_BYTES + 2))
        for first in range(0, len(keys), step):
            self._send(path, keys[first : first + step], lines)

    def _post(self, path: str, keys: list[str], body: bytes, is_sweep: bool = False) -> bool:
        """False if it is too large for the server."""
        shown = "errors,items.*.status,items.*.error"
        reply = self._client.request(
            "POST",
            f"{path}/_bulk",
            body,
            absent=[_TOO_LARGE],
            form=_Reply,
            filter_path=shown,
            **self._parameters,
        )
        if reply is None and is_sweep:
            raise self._client.failure(_TOO_LARGE, f"{len(keys)} deletions are too many for one request")
        if reply is None:
            return False
        self._replies.append((keys, reply))
        for key, result in _results(keys, reply) if reply.errors else ():
            if "error" in result and not (is_sweep and self._has_just_written(key, result)):
                self._note_failure(key, result["status"], result["error"])
        return True

    def _has_just_written(self, key: str, result: dict[str, Any]) -> bool:
        stored = result["status"] == _CONFLICT and _STORED_VERSION.search(str(result["error"]))
        return bool(stored and int(stored[1]) == self._higher_versions.get(key, self._version))

    def _note_failure(self, key: str, status: int, error: Any) -> None:
        if status == _CONFLICT:
            # A higher version does not prove a newer read: the clock may have been set back.
            self.outcome.again.add(key)
            if stored := _STORED_VERSION.search(str(error)):
                self.stored_versions[key] = max(int(stored[1]), self.stored_versions.get(key, 0))
            return
        failure = self._client.failure(status, without_values(error, self._names))
        if isinstance(failure, BusyError):
            self.outcome.again.add(key)
            self.outcome.busy = failure
        elif isinstance(failure, RequestRefusedError):
            self.outcome.rejected[key] = failure.reason
            self.refused_fields[key] = refused_field(error, self._names)
        else:
            raise failure


def _results(keys: list[str], reply: _Reply) -> Iterator[tuple[str, dict[str, Any]]]:
    for key, item in zip(keys, msgspec.json.decode(reply.items), strict=True):
        (result,) = item.values()
        yield key, result


# These are about the cluster or the account, and their texts help.
_NOT_ABOUT_THE_DOCUMENT = {
    "cluster_block_exception", "index_closed_exception", "index_not_found_exception", "security_exception",
    "unavailable_shards_exception",
}  # fmt: skip
# Faults that the type of the error does not tell apart.
_PHRASES = ("Limit of total fields", "Limit of mapping depth", "immense term", "out of range")
_FIELD_NAME = re.compile(
    r"""(?:field|parse|mapper|mapping for|within|introduction of|object|name) \[([^\]]+)\]|field="([^"]+)\""""
)


def without_values(error: Any, names: Collection[str]) -> Any:
    """The error of a bulk item in the same form. Only a field that is in `names` is named.

    The server's own texts quote values, and name fields whose names came from rows.
    """
    if not isinstance(error, dict):
        return {"type": "unknown", "reason": "the document is refused"}
    if error.get("type") in _NOT_ABOUT_THE_DOCUMENT:
        return {key: error.get(key) for key in ("type", "reason")}
    field = refused_field(error, names)
    subject = "the document" if field is None else f"the field `{field}`"
    kinds = [str(each.get("type")) for each in list(_chain(error))[1:]]
    causes = ", ".join([*kinds, *(phrase.lower() for phrase in _PHRASES if phrase in str(error))])
    return {"type": error.get("type"), "reason": f"{subject} is refused{f' ({causes})' if causes else ''}"}


def refused_field(error: Any, names: Collection[str]) -> str | None:
    """The field that the error is about, or the nearest one around it that is in `names`."""
    for cause in _chain(error):
        # The last names the object that the first was met in.
        found = ["".join(groups) for groups in _FIELD_NAME.findall(str(cause.get("reason")))]
        for path in found[::-1] if cause.get("type") == "strict_dynamic_mapping_exception" else found:
            if known := [each for each in (*parents(path), path) if each in names]:
                return known[-1]
    return None


def _chain(error: Any) -> Iterator[dict[str, Any]]:
    while isinstance(error, dict):
        yield error
        error = error.get("caused_by")
