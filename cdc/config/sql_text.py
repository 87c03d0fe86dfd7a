"""The names that a view's SQL may hold: `:name` for a key, and `{table}` and `{database}` for a shard."""

import re
from collections.abc import Callable
from functools import cache

SHARD_NAMES = ("table", "database")
PARAMETER = r":(?P<name>\w+)"
SHARD = r"""(?P<quote>['"`]?)\{(?P<name>table|database)\}(?P=quote)"""
_QUOTED = (
    r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|`[^`]*+`?"""
    r"|/\*.*?(?:\*/|\Z)|(?:--\s|\#)[^\n]*|\w+"
)


def found_in(sql: str, pattern: str) -> list[re.Match[str]]:
    """Outside strings, quoted names and comments, and not in the middle of a word."""
    return [match for match in _lexer(pattern).finditer(sql) if match["wanted"]]


def rewritten(sql: str, pattern: str, replacement: Callable[[re.Match[str]], str]) -> str:
    return _lexer(pattern).sub(lambda match: replacement(match) if match["wanted"] else match[0], sql)


def parameters_of(sql: str) -> tuple[str, ...]:
    """In lower case, in the order of their first use."""
    return tuple(dict.fromkeys(match["name"].lower() for match in found_in(sql, PARAMETER)))


@cache
def _lexer(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?P<wanted>{pattern})|{_QUOTED}", re.DOTALL | re.IGNORECASE)
