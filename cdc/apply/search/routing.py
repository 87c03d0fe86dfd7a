"""Documents that are routed by their own values.

An id is unique only within a shard, so a document whose routing changes would leave a twin. Each write is
therefore followed by a deletion on every shard, with the same version. The shard that has just taken the
document refuses it. The others drop any twin, and remember the version, so that an older write cannot
bring one back.
"""

import re
from collections.abc import Mapping
from itertools import count

from cdc.apply.search.client import SearchClient
from cdc.apply.search.index import Index
from cdc.apply.views.query_result import QueryResult, encode_json, plain_texts, typed
from cdc.apply.views.target import Entry, Rejected
from cdc.config.spelling import SPELLINGS
from cdc.config.template import Template
from cdc.errors import OutageError

_MOST_TRIES_A_SHARD = 100
_OPENING = b'{"_routing":'
_routing_in = re.compile(rb'\{"_routing":("(?:[^"\\]|\\.)*+"),?').match
_by_uuid: dict[str, list[str]] = {}


def routings_to_each_shard(client: SearchClient, index: Index) -> list[str]:
    """The server is asked where some lead, as its rule differs between versions."""
    if index.uuid not in _by_uuid:
        shards, found = int(index.settings.get("number_of_shards", 1)), dict[int, str]()
        for routing in count():
            if len(found) == shards:
                break
            if routing > _MOST_TRIES_A_SHARD * shards:
                raise OutageError("elasticsearch", f"No routing leads to some shards of `{index.name}`.")
            reply = client.request("GET", f"/{index.name}/_search_shards", routing=str(routing))
            found |= {copies[0]["shard"]: str(routing) for copies in reply["shards"] if copies}
        _by_uuid[index.uuid] = list(found.values())
    return _by_uuid[index.uuid]


def routed(
    entries: Mapping[str, Entry], found: QueryResult, template: Template, rejected: Rejected
) -> dict[str, Entry]:
    """An entry has its routing as a first member, which is taken out when it is written."""
    columns = []
    for slot in template.slots:
        column = found.columns[slot.name]
        if slot.spelling:
            columns.append([it if it is None else SPELLINGS[slot.spelling](it) for it in typed(column)])
        else:
            columns.append([it.decode() if it else None for it in plain_texts(column)])
    rows = dict(zip(found.keys, zip(*columns, strict=True), strict=True))
    result = dict(entries)
    for key, entry in entries.items():
        if entry and not all(rows[key]):
            rejected[key] = "a column of its `routing` is NULL or empty"
            del result[key]
        elif entry:
            pieces = zip(template.texts, [*rows[key], ""], strict=True)
            result[key] = with_routing(entry, "".join(text + value for text, value in pieces))
    return result


def with_routing(document: bytes, routing: str) -> bytes:
    members = document.lstrip()[1:].lstrip()
    return _OPENING + encode_json(routing) + b"," * (members[:1] != b"}") + members


def without_routing(entry: bytes) -> tuple[bytes, bytes]:
    """What its line in a bulk request gains, and the document."""
    found = _routing_in(entry)
    return (b',"routing":' + found[1], b"{" + entry[found.end() :]) if found else (b"", entry)
