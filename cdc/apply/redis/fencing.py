"""Writes that a slow worker cannot undo.

Before its SELECT a worker adds a random token to the key's fence. It may write only while that token
stands, and its write removes the token and all that came before it. So an older read never replaces a
newer one, and a flush, which takes the tokens with it, cannot let one through. A worker whose token is
gone reads again: it never counts on another to finish. The fence goes with its last token.

The same step keeps a signature beside each entry, by which the view tells its own from an application's.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cdc.apply.redis.client import RedisClient

CHANNEL = "cdc:invalidate"

_FENCE_PREFIX, _SIGNATURE_PREFIX = "cdc:fence", "cdc:own"
_FENCE_SECONDS = 300  # clears up after a worker that died; longer than any SELECT may take
_SET, _DELETE, _LEAVE = "set", "delete", "leave"

# The 32 newest tokens are kept, so that retries during an outage of MySQL do not pile up.
_TAKE = f"""
for _, fence in ipairs(KEYS) do
  local tokens = redis.call('GET', fence) or ''
  redis.call('SET', fence, string.sub(tokens, -31 * #ARGV[1]) .. ARGV[1], 'EX', {_FENCE_SECONDS})
end"""


class Place(NamedTuple):
    """An entry's Redis key, and its companions in the same cluster slot."""

    name: str
    fence: str
    signature: str


class Terms(NamedTuple):
    """What the entries of one write share."""

    token: str
    ttl_milliseconds: int  # or 0
    author: bytes
    type: str


def write_script(put: str) -> str:
    """`put` defines put(name, signature, value), which stores one entry and says whether that changed it."""
    # A key may have expired or been flushed while a reader holds a copy, so a deletion is always announced.
    return f"""
local token, ttl, author, kind, lost = ARGV[1], ARGV[2], ARGV[3], ARGV[4], {{}}
{put}
for i = 1, #KEYS / 3 do
  local name, fence, signature = KEYS[3 * i - 2], KEYS[3 * i - 1], KEYS[3 * i]
  local action, value = ARGV[2 * i + 3], ARGV[2 * i + 4]
  local tokens = redis.call('GET', fence) or ''
  local first, last = string.find(tokens, token, 1, true)
  if first then
    local rest, changed = string.sub(tokens, last + 1), false
    if action == '{_SET}' then
      changed = put(name, signature, value)
    elseif action == '{_DELETE}' then
      redis.call('DEL', name, signature)
      changed = true
    else
      rest = string.sub(tokens, 1, first - 1) .. rest
    end
    if changed then redis.call('PUBLISH', '{CHANNEL}', name) end
    if rest == '' then redis.call('DEL', fence)
    else redis.call('SET', fence, rest, 'EX', {_FENCE_SECONDS}) end
  elseif action ~= '{_LEAVE}' then
    lost[#lost + 1] = fence
  end
end
return lost"""


_SET_STRING = """
local function set(name, value)
  local changed = redis.pcall('GET', name) ~= value
  if ttl ~= '0' then redis.call('SET', name, value, 'PX', ttl)
  elseif changed then redis.call('SET', name, value)
  else redis.call('PERSIST', name) end
  return changed
end"""
WRITE_STRINGS = write_script(f"""{_SET_STRING}
local function put(name, signature, value)
  set(signature, author)
  return set(name, value)
end""")
# Lua can hand a command only a few thousand arguments.
WRITE_STRUCTURES = write_script(f"""{_SET_STRING}
local function put(name, signature, value)
  local items = cjson.decode(value)
  if kind == 'hash' or kind == 'zset' then
    local flat = {{}}
    for key, item in pairs(items) do
      flat[#flat + 1] = kind == 'hash' and key or item
      flat[#flat + 1] = kind == 'hash' and item or key
    end
    items = flat
  end
  local command = ({{hash = 'HSET', list = 'RPUSH', set = 'SADD', zset = 'ZADD'}})[kind]
  set(signature, author)
  redis.call('DEL', name)
  for first = 1, #items, 1000 do
    redis.call(command, name, unpack(items, first, math.min(first + 999, #items)))
  end
  if ttl ~= '0' then redis.call('PEXPIRE', name, ttl) end
  return true
end""")

_DROP = f"""
for i = 1, #KEYS, 3 do
  redis.call('DEL', KEYS[i], KEYS[i + 1], KEYS[i + 2])
  redis.call('PUBLISH', '{CHANNEL}', KEYS[i])
end"""


def take_token(client: RedisClient, places: Iterable[Place]) -> str:
    token = f"{secrets.token_hex(8)};"
    client.run(_TAKE, [([place.fence], []) for place in places], token)
    return token


def write(
    client: RedisClient,
    script: str,
    terms: Terms,
    places: Mapping[str, Place],
    values: Mapping[str, bytes | None],
) -> set[str]:
    """Store `values`, where None deletes, and give up the token of all keys. Returns those that lost it."""
    calls = []
    for key, place in places.items():
        value = values.get(key)
        action = _SET if value is not None else _DELETE if key in values else _LEAVE
        calls.append((place, [action, value or b""]))
    lost = {fence.decode() for fence in client.run(script, calls, *terms)}
    return {key for key, place in places.items() if place.fence in lost} if lost else lost


def drop(client: RedisClient, names: Sequence[str]) -> None:
    """Delete keys and announce it. Reads that are under way lose their tokens."""
    client.run(_DROP, [(place_of(client, name), []) for name in names])


def signature_of(client: RedisClient, name: str) -> str:
    return client.beside(name, _SIGNATURE_PREFIX)


def place_of(client: RedisClient, name: str) -> Place:
    return Place(name, client.beside(name, _FENCE_PREFIX), signature_of(client, name))
