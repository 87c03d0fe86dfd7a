"""Writes that a slow worker cannot undo.

Before its SELECT a worker adds a random token to the key's fence. It may write only while that token
stands, and its write removes the token and all that came before it. So an older read never replaces a
newer one, and a flush, which takes the tokens with it, cannot let one through. A worker whose token is
gone reads again: it never counts on another to finish. The fence goes with its last token.

The same step keeps a signature beside each entry, by which the view tells its own from an application's.
"""

import secrets
from collections.abc import Mapping, Sequence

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

# A key may have expired or been flushed while a reader holds a copy, so a deletion is always announced.
_WRITE = f"""
local token, ttl, author, lost = ARGV[1], ARGV[2], ARGV[3], {{}}
local function set(name, value)
  local changed = redis.pcall('GET', name) ~= value
  if ttl ~= '0' then redis.call('SET', name, value, 'PX', ttl)
  elseif changed then redis.call('SET', name, value)
  else redis.call('PERSIST', name) end
  return changed
end
for i = 1, #KEYS / 3 do
  local name, fence, signature = KEYS[3 * i - 2], KEYS[3 * i - 1], KEYS[3 * i]
  local action, value = ARGV[2 * i + 2], ARGV[2 * i + 3]
  local tokens = redis.call('GET', fence) or ''
  local first, last = string.find(tokens, token, 1, true)
  if first then
    local rest, changed = string.sub(tokens, last + 1), false
    if action == '{_SET}' then
      changed = set(name, value)
      set(signature, author)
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
    lost[#lost + 1] = name
  end
end
return lost"""

_DROP = f"""
for i = 1, #KEYS, 3 do
  redis.call('DEL', KEYS[i], KEYS[i + 1], KEYS[i + 2])
  redis.call('PUBLISH', '{CHANNEL}', KEYS[i])
end"""


def take_token(client: RedisClient, names: Sequence[str]) -> str:
    token = f"{secrets.token_hex(8)};"
    client.run(_TAKE, [([client.beside(name, _FENCE_PREFIX)], []) for name in names], token)
    return token


def write(
    client: RedisClient,
    token: str,
    names: Sequence[str],
    values: Mapping[str, bytes | None],
    ttl: float | None,
    author: bytes,
) -> list[str]:
    """Store `values`, where None deletes, and give up the token of all `names`. Returns those it had lost."""
    calls = []
    for name in names:
        value = values.get(name)
        action = _SET if value is not None else _DELETE if name in values else _LEAVE
        calls.append((_with_companions(client, name), [action, value or b""]))
    milliseconds = max(1, round(ttl * 1000)) if ttl else 0
    return [name.decode() for name in client.run(_WRITE, calls, token, milliseconds, author)]


def drop(client: RedisClient, names: Sequence[str]) -> None:
    """Delete keys and announce it. Reads that are under way lose their tokens."""
    client.run(_DROP, [(_with_companions(client, name), []) for name in names])


def signature_of(client: RedisClient, name: str) -> str:
    return client.beside(name, _SIGNATURE_PREFIX)


def _with_companions(client: RedisClient, name: str) -> list[str]:
    return [name, client.beside(name, _FENCE_PREFIX), signature_of(client, name)]
