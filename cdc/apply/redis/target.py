"""A view's entries as Redis keys, one for each."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import msgspec

from cdc.apply.redis import fencing
from cdc.apply.redis.client import RedisClient
from cdc.apply.redis.shapes import SHAPES
from cdc.apply.redis.spec import RedisSettings, RedisViewSpec
from cdc.apply.views.naming import Naming
from cdc.apply.views.paging import paged
from cdc.apply.views.query import ViewQuery
from cdc.apply.views.query_result import QueryResult
from cdc.apply.views.target import (
    STAMP_LEAP,
    Claim,
    Entry,
    Memo,
    Outcome,
    Read,
    Rejected,
    Target,
    key_by_key,
)
from cdc.config.declarations import Pipeline
from cdc.config.views import views_of
from cdc.errors import ConfigError, WorkerFailedError
from cdc.logs import log
from cdc.pools import Share
from cdc.transport.backfills import BackfillRequest

_MARK_FORMAT = 2
_OUR_PREFIXES = ("cdc:fence", "cdc:filled:", "cdc:own", "cdc:claim:", "cdc:memo:", "cdc:stamp:")
_VALUES_AT_ONCE = 20  # of others, which may be large

# For each key that exists: its name, and a string's first two bytes and its last.
_ENDS = """
local found = {}
for _, name in ipairs(KEYS) do
  local first = redis.pcall('GETRANGE', name, 0, 1)
  if type(first) ~= 'string' then
    found[#found + 1] = {name, false}
  elseif first ~= '' or redis.call('GET', name) then
    found[#found + 1] = {name, first .. redis.call('GETRANGE', name, -1, -1)}
  end
end
return found"""

_READ = """
local found = {}
for _, name in ipairs(KEYS) do
  if redis.call('TYPE', name).ok == ARGV[1] then found[#found + 1] = {name, redis.call(%s)} end
end
return found"""

_ADVANCE_STAMP = f"""
local stamp, known = tonumber(redis.call('GET', KEYS[1]) or 0), tonumber(ARGV[1])
if stamp == 0 or stamp >= known or ARGV[2] == '1' then
  stamp = math.max(stamp, known) + ((stamp == 0 or ARGV[2] == '1') and {STAMP_LEAP} or 1)
  redis.call('SET', KEYS[1], stamp)
end
return stamp"""


class RedisTarget(Target):
    spec: RedisViewSpec

    def __init__(self, spec: RedisViewSpec, pipeline: Pipeline, query: ViewQuery) -> None:
        self.spec = spec
        self._share = Share(RedisClient, pipeline.settings.section(RedisSettings))
        self.client = self._share.client
        self._shape = SHAPES[spec.shape]
        self._script = fencing.WRITE_STRUCTURES if self._shape.read else fencing.WRITE_STRINGS
        self._naming = Naming(spec, lambda: query.key_type)
        self.nothing = self._shape.entry_of([])
        self.holds_json = spec.shape != "value"
        self.on_demand = spec.on_demand
        self.may_lack_entries = spec.on_demand or spec.ttl is not None
        self._others = [
            other
            for other in views_of(pipeline).values()
            if isinstance(other, RedisViewSpec) and other != spec
        ]
        self._fields = query.field_names
        pattern, pipeline_name = spec.redis.pattern("{}"), spec.origin.pipeline
        self._claim_name = f"cdc:claim:{pattern}"
        self._memo_name, self._stamp_name = f"cdc:memo:{pattern}", f"cdc:stamp:{pattern}"
        self._author = b"%d" % zlib.crc32(f"{pipeline_name} {pattern}".encode())  # a number takes least room
        # Format 1 had this name for its marks, and signed nothing.
        self._old_mark_name = f"cdc:filled:{pipeline_name}:{spec.name}"
        self._marks: dict[str, bytes] = {}
        self._removals: dict[tuple[str, bytes], tuple[int, int]] = {}  # when each mark was known to stand

    def close(self) -> None:
        self._share.close()

    def misfits(self, fields: Sequence[str]) -> Iterator[ConfigError]:
        spec, needed = self.spec, self._shape.columns
        if needed and len(fields) != len(needed):
            count = ("one", "two")[len(needed) - 1]
            yield spec.error(
                f"selects {len(fields)} column{'s' * (len(fields) > 1)}; shape "
                f'= "{spec.shape}" needs {count}: '
                f"{', then '.join(needed)}."
            )

    def probe(self, is_sound: bool) -> None:
        self.client.run_ids()

    def render(self, found: QueryResult, rejected: Rejected) -> dict[str, Entry]:
        return key_by_key(found.by_key(self._shape.rows(found)), self._shape.entry_of, rejected)

    def update(self, keys: Sequence[str], read: Read) -> Outcome:
        if not self.on_demand:
            return self.store(keys, read)
        fencing.drop(self.client, list(map(self.name_of, keys)))
        return Outcome()

    def store(self, keys: Sequence[str], read: Read) -> Outcome:
        places = {key: self._place(key) for key in keys}
        token = fencing.take_token(self.client, places.values())
        terms = fencing.Terms(
            token, round(max(1, 1000 * ttl)) if (ttl := self.spec.ttl) else 0, self._author, self._shape.type
        )
        write = partial(fencing.write, self.client, self._script, terms, places)
        try:
            entries = read(self.render)
        except WorkerFailedError:
            write({})
            raise
        return Outcome(again=write(self._values(entries)))

    def name_of(self, key: str) -> str:
        return self._naming.name_of(key) if self.spec.redis.slots else self.spec.redis.prefix

    def _place(self, key: str) -> fencing.Place:
        return fencing.place_of(self.client, self._naming.name_of(key))

    def _values(self, entries: Mapping[str, Entry]) -> Mapping[str, Entry]:
        """As the script takes them."""
        return entries

    def fetch(self, keys: Sequence[str]) -> dict[str, bytes]:
        shape, by_name = self._shape, {self.name_of(key): key for key in keys}
        if shape.read:
            found = self.client.run(_READ % shape.read, [([name], ()) for name in by_name], shape.type)
            return {by_name[name.decode()]: entry for name, items in found if (entry := shape.stored(items))}
        values = self.client.get(list(by_name))
        return {key: value for key, value in zip(by_name.values(), values, strict=True) if value is not None}

    def stored_keys(self) -> Iterator[list[str]]:
        template = self.spec.redis
        glob = "*".join(map(_glob_escaped, template.texts))
        for page in paged(self.client.scan(glob) if template.slots else [template.prefix.encode()]):
            keys = [key for name in page if (key := self._own_key(name)) is not None]
            signed = self._signed(keys)
            unsigned = self._ends([key for key in keys if key not in signed])
            if self._shape.read:
                yield [*signed, *self.fetch([key for key, ends in unsigned.items() if ends is None])]
            else:
                yield [*signed, *(key for key, ends in unsigned.items() if self._could_be_an_entry(ends))]

    def authorship(self, keys: Sequence[str]) -> dict[str, bool]:
        present = [key for key, ends in self._ends(keys).items() if not self._is_nothing(ends)]
        signed = dict.fromkeys(present, False) | dict.fromkeys(self._signed(present), True)
        unsigned = [key for key, is_ours in signed.items() if not is_ours]
        for key in set(unsigned) - self._ends(unsigned).keys():  # deleted meanwhile, with its signature
            del signed[key]
        if unsigned and self.spec.shape in ("rows", "row") and any(self.client.get(self._old_marks())):
            fields = self._fields()
            for start in range(0, len(unsigned), _VALUES_AT_ONCE):
                for key, entry in self.fetch(unsigned[start : start + _VALUES_AT_ONCE]).items():
                    signed[key] = self._has_fields(entry, fields)
        return signed

    def claim(self) -> Claim | None:
        (stored,) = self.client.get([self._claim_name])
        return Claim.parse(stored, f"the Redis key `{self._claim_name}`") if stored else None

    def store_claim(self, claim: Claim) -> None:
        with self.client.commands() as client:
            client.set(self._claim_name, msgspec.json.encode(claim))

    def memo(self) -> Memo | None:
        (stored,) = self.client.get([self._memo_name])
        return Memo.parse(stored, f"the Redis key `{self._memo_name}`") if stored else None

    def store_memo(self, memo: Memo) -> None:
        with self.client.commands() as client:
            client.set(self._memo_name, msgspec.json.encode(memo))

    def stamp(self) -> int:
        return int(self.client.get([self._stamp_name])[0] or 0)

    def advance_stamp(self, known: int, *, force: bool = False) -> int:
        with self.client.commands() as client:
            return int(client.eval(_ADVANCE_STAMP, 1, self._stamp_name, known, int(force)))

    def loss(self) -> BackfillRequest | None:
        """Each master holds a mark, which names the server's run and the declaration that filled it."""
        declared = self.spec.fingerprint()
        self._marks = {
            suffix: f"{_MARK_FORMAT} {run} {declared}".encode()
            for suffix, run in self.client.run_ids().items()
        }
        found = dict(zip(self._marks, self.client.get(list(map(self._mark_name, self._marks))), strict=True))
        if any(found[suffix] not in (None, mark) for suffix, mark in self._marks.items()):
            # A snapshot, or a replica, may be behind the writes that were acknowledged.
            return BackfillRequest("Redis restarted or failed over, or the view was edited", True)
        missing = [suffix for suffix, mark in found.items() if mark is None]
        if missing and any(self.client.get(self._old_marks())):
            return BackfillRequest("its entries are not signed yet", True)
        if not all(map(self._was_evicted, missing)):
            return BackfillRequest("Redis is new or was emptied", False)
        if missing:
            log.warning("Redis is full, and evicts this view's entries", view=self.spec.name)
            self.note_backfill()
        elif self._removals.keys() != self._marks.items():
            self._count_removals()
        return None

    def note_backfill(self) -> None:
        self._count_removals()
        with self.client.commands() as client:
            for suffix, mark in self._marks.items():
                client.set(self._mark_name(suffix), mark)

    def note_complete_pass(self) -> None:
        with self.client.commands() as client:
            for name in self._old_marks():
                client.delete(name)

    def _mark_name(self, suffix: str) -> str:
        return f"{self._old_mark_name}:{_MARK_FORMAT}{suffix}"

    def _old_marks(self) -> list[str]:
        return [self._old_mark_name + suffix for suffix in self.client.masters()]

    def _count_removals(self) -> None:
        self._removals = {mark: self.client.removals(mark[0]) for mark in self._marks.items()}

    def _was_evicted(self, suffix: str) -> bool:
        """Backfilling a Redis that is full would only evict the mark again."""
        if not (before := self._removals.get((suffix, self._marks[suffix]))):
            return False
        evictions, flushes = self.client.removals(suffix)
        return evictions > before[0] and flushes == before[1]

    def _signed(self, keys: list[str]) -> set[str]:
        found = self.client.get([fencing.signature_of(self.client, self.name_of(key)) for key in keys])
        return {key for key, author in zip(keys, found, strict=True) if author == self._author}

    def _ends(self, keys: Sequence[str]) -> dict[str, bytes | None]:
        """None for one that is not a string."""
        keys_by_name = {self.name_of(key): key for key in keys}
        found = self.client.run(_ENDS, [([name], ()) for name in keys_by_name])
        return {keys_by_name[name.decode()]: ends for name, ends in found}

    def _is_nothing(self, ends: bytes | None) -> bool:
        return ends is not None and ends[:2] == self.nothing

    def _could_be_an_entry(self, ends: bytes | None) -> bool:
        """A counter or a note that an application keeps under the same prefix is not even reported."""
        if ends is None or not self.holds_json:
            return ends is not None
        return ends[:1] + ends[-1:] in (b"[]", b"{}") and not self._is_nothing(ends)

    def _has_fields(self, entry: bytes, fields: list[str]) -> bool:
        """Until its first pass has signed them, that is how the view knows the entries of format 1."""
        content = self.content(entry)
        rows = content if self.spec.shape == "rows" else [content]
        return isinstance(rows, list) and all(isinstance(row, dict) and list(row) == fields for row in rows)

    def _own_key(self, stored_name: bytes) -> str | None:
        try:
            name = stored_name.decode()
        except UnicodeDecodeError:
            return None
        key = self._naming.key_in(name)
        if key is None or name.startswith(_OUR_PREFIXES):
            return None
        # `user:{name}` leaves `user:ann:orders` to a view of `user:{name}:orders`.
        fixed = len(self.spec.redis.pattern(""))
        rivals = (other.redis for other in self._others)
        return None if any(len(it.pattern("")) >= fixed and it.could_make(name) for it in rivals) else key


def _glob_escaped(text: str) -> str:
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", text)
