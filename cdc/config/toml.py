"""Parses TOML, once it is known to be within limits.

tomllib's time and memory grow with the square of a key's parts, and it keeps about a kilobyte for each
table and list. So a file of a few kilobytes could otherwise take gigabytes.
"""

import re
import tomllib
from typing import Any

MAX_CHARACTERS = 1 << 20
_MAX_DEPTH = 32  # of a key's dotted parts, and of brackets
_MAX_CONTAINERS = 50_000
_MAX_WORD_CHARACTERS = 1000

# No branch can fail once it has begun, so a text is read once. tomllib refuses a string with no end.
_TOKEN = re.compile(
    r"""
      "{3} (?: [^"\\]++ | \\. | "(?!"") )*+ "{0,5}
    | '{3} (?: [^']++ | '(?!'') )*+ '{0,5}
    | " (?: [^"\\\n]++ | \\. )*+ "?
    | ' [^'\n]*+ '?
    | \# [^\n]*+
    | (?P<word> [\w-]++ )
    | (?P<mark> [][{}.=,\n] )
    """,
    re.VERBOSE | re.DOTALL,
)


class TooLargeError(ValueError):
    """Its text follows the name of the file or key."""


def parse_toml(text: str) -> dict[str, Any]:
    if len(text) > MAX_CHARACTERS:
        raise TooLargeError(f"is over the limit of {MAX_CHARACTERS} characters")
    _check_limits(text)
    return tomllib.loads(text)


def _check_limits(text: str) -> None:
    dots = depth = containers = 0
    for token in _TOKEN.finditer(text):
        if mark := token["mark"]:
            depth += (mark in "[{") - (mark in "]}")
            # Each dot of a key or a header makes a table.
            containers += (mark in "[{") + dots * (mark in "=]")
            dots = dots + 1 if mark == "." else 0
        if dots >= _MAX_DEPTH:
            problem = f"has a key of over {_MAX_DEPTH} dotted parts"
        elif depth > _MAX_DEPTH:
            problem = f"nests lists or tables too deeply (the limit is {_MAX_DEPTH})"
        elif containers > _MAX_CONTAINERS:
            problem = f"has over {_MAX_CONTAINERS} tables and lists"
        elif len(token["word"] or "") > _MAX_WORD_CHARACTERS:
            problem = f"has a key or number of over {_MAX_WORD_CHARACTERS} characters"
        else:
            continue
        line = text.count("\n", 0, token.start()) + 1
        raise TooLargeError(f"{problem}, at line {line}")
