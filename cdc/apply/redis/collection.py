"""One set or sorted set, to which each of a view's keys gives its members.

A hash beside it has what each key gave, under `k:KEY`, so that a change can take just that away. Under
`m:MEMBER` it counts the keys that give each score, since several may give one member. The highest stands.
"""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from cdc.apply.redis import fencing
from cdc.apply.redis.spec import RedisViewSpec
from cdc.apply.redis.target import RedisTarget
from cdc.apply.views.naming import STRAY
from cdc.apply.views.paging import PAGE_SIZE, paged
from cdc.apply.views.query import ViewQuery
from cdc.apply.views.target import Entry, Target
from cdc.config.declarations import Pipeline
from cdc.transport.backfills import BackfillRequest

_SCORES = """
local function scores(entry)
  local found = entry and cjson.decode(entry) or {}
  if kind == 'zset' then return found end
  local members = {}
  for _, member in ipairs(found) do members[member] = '0' end
  return members
end
local function counts_of(givers, member)
  return cjson.decode(redis.call('HGET', givers, 'm:' .. member) or '{}')
end
local function highest(counts)
  local best
  for score in pairs(counts) do
    if not best or tonumber(score) > tonumber(best) then best = score end
  end
  return best
end"""

# A collection that went while its givers stayed is noted as lost, before a write makes it look whole.
_WRITE = fencing.write_script(
    _SCORES
    + """
local function put(name, givers, value)
  local key, entry = unpack(cjson.decode(value))
  local signature, changed = redis.pcall('GET', givers), false
  if type(signature) == 'string' then redis.call('DEL', givers, signature == author and name or givers) end
  if redis.call('TYPE', name).ok ~= kind then
    redis.call('DEL', name)
    if redis.call('DEL', givers) == 1 then redis.call('HSET', givers, 'lost', 1) end
  end
  local stray = string.byte(key) == 0
  local old, new = scores(redis.call('HGET', givers, 'k:' .. key)), scores(entry)
  local function settle(member)
    local counts = counts_of(givers, member)
    local was, now = old[member], new[member]
    if was then counts[was] = (counts[was] or 1) > 1 and counts[was] - 1 or nil end
    if now then counts[now] = (counts[now] or 0) + 1 end
    local best, count = highest(counts)
    if best then
      redis.call('HSET', givers, 'm:' .. member, cjson.encode(counts))
      count = kind == 'zset' and redis.call('ZADD', name, 'CH', best, member)
        or redis.call('SADD', name, member)
    else
      redis.call('HDEL', givers, 'm:' .. member)
      count = redis.call(kind == 'zset' and 'ZREM' or 'SREM', name, member)
    end
    changed = changed or count > 0
  end
  for member in pairs(new) do settle(member) end
  for member in pairs(old) do if not new[member] then settle(member) end end
  if stray then settle(string.sub(key, 2)) end
  if entry then redis.call('HSET', givers, 'k:' .. key, entry)
  else redis.call('HDEL', givers, 'k:' .. key) end
  return changed
end"""
)

# For each key, its members that are there. One has the key's own score, unless the stored one is wrong.
_READ = f"""
local kind, found = ARGV[1], {{}}
{_SCORES}
for i = 2, #ARGV do
  local name, givers, key, flat = KEYS[1], KEYS[2], ARGV[i], {{}}
  local entry = redis.pcall('HGET', givers, 'k:' .. key)
  local own = string.byte(key) == 0 and {{[string.sub(key, 2)] = '0'}}
    or scores(type(entry) == 'string' and entry)
  for member, score in pairs(redis.call('TYPE', name).ok == kind and own or {{}}) do
    local stored = kind == 'zset' and redis.call('ZSCORE', name, member)
    if stored or (kind == 'set' and redis.call('SISMEMBER', name, member) == 1) then
      flat[#flat + 1] = member
      if stored then
        local is_right = tonumber(stored) == tonumber(highest(counts_of(givers, member)) or '')
        flat[#flat + 1] = is_right and score or stored
      end
    end
  end
  found[#found + 1] = {{key, flat}}
end
return found"""

_IS_LOST = """
if redis.call('TYPE', KEYS[2]).ok ~= 'hash' then return {} end
local is_there = redis.call('TYPE', KEYS[1]).ok == ARGV[1]
local is_lost = not is_there or redis.call('HGET', KEYS[2], 'lost')
if ARGV[2] == 'forget' and is_there then redis.call('HDEL', KEYS[2], 'lost')
elseif ARGV[2] == 'forget' then redis.call('DEL', KEYS[2]) end
return is_lost and {1} or {}"""


def open_target(spec: RedisViewSpec, pipeline: Pipeline, query: ViewQuery) -> Target:
    return (CollectionTarget if spec.is_collection else RedisTarget)(spec, pipeline, query)


class CollectionTarget(RedisTarget):
    def __init__(self, spec: RedisViewSpec, pipeline: Pipeline, query: ViewQuery) -> None:
        super().__init__(spec, pipeline, query)
        self._name = spec.redis.prefix
        self._givers = fencing.signature_of(self.client, self._name)
        self._script = _WRITE

    def _place(self, key: str) -> fencing.Place:
        place = fencing.place_of(self.client, self._name)
        return place._replace(fence=f"{place.fence}\n{key}")

    def _values(self, entries: Mapping[str, Entry]) -> Mapping[str, Entry]:
        return {
            key: msgspec.json.encode([key, bool(it) and (it or b"").decode()]) for key, it in entries.items()
        }

    def fetch(self, keys: Sequence[str]) -> dict[str, bytes]:
        found = self.client.run(
            _READ, [([self._name, self._givers], [key]) for key in keys], self._shape.type
        )
        return {key.decode(): entry for key, flat in found if (entry := self._shape.stored(flat))}

    def stored_keys(self) -> Iterator[list[str]]:
        with self.client.commands() as client:
            kinds = [client.type(name).decode() for name in (self._name, self._givers)]
            given = client.hscan_iter(self._givers, "k:*", PAGE_SIZE) if kinds[1] == "hash" else ()
            yield from paged(field[2:].decode() for field, _ in given)
            if kinds[0] == self._shape.type:
                scan = client.sscan_iter if kinds[0] == "set" else client.zscan_iter
                for page in paged(scan(self._name, count=PAGE_SIZE)):
                    members = [each if kinds[0] == "set" else each[0] for each in page]
                    fields = [b"m:" + member for member in members]
                    counts = client.hmget(self._givers, fields) if kinds[1] == "hash" else [None] * len(page)
                    strays = (member for member, count in zip(members, counts, strict=True) if not count)
                    yield [STRAY + member.decode(errors="replace") for member in strays]

    def authorship(self, keys: Sequence[str]) -> dict[str, bool]:
        with self.client.commands() as client:
            is_kept = client.type(self._givers) == b"hash"
            given = (
                client.hmget(self._givers, [f"k:{key}" for key in keys]) if is_kept else [None] * len(keys)
            )
        return {key: bool(entry) for key, entry in zip(keys, given, strict=True) if entry or key[:1] == STRAY}

    def loss(self) -> BackfillRequest | None:
        found = super().loss()
        return found or (BackfillRequest("its collection was deleted", False) if self._is_lost("") else None)

    def note_backfill(self) -> None:
        super().note_backfill()
        self._is_lost("forget")

    def _is_lost(self, then: str) -> bool:
        return bool(self.client.run(_IS_LOST, [([self._name, self._givers], [])], self._shape.type, then))
