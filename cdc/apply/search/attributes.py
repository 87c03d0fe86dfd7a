"""A column that spells an object, such as {'colour': 'red'}, as a field that an index can take."""

import pyjson5

from cdc.apply.views.json_rows import NULL, encode_json
from cdc.mysql.results import utf8

_MAX_NESTING = 16
_MOST_REMEMBERED_BYTES = 4 << 20
_BYTES_TO_REMEMBER_ONE = 160  # beside its two texts


class _Remembered(dict[bytes | None, bytes]):
    """Many products have the same attributes. Threads share it, and a race costs only some parsing."""

    _size = 0

    def __missing__(self, text: bytes | None) -> bytes:
        parsed = _parsed(text) if text else NULL
        if self._size > _MOST_REMEMBERED_BYTES:
            self._size = 0
            self.clear()
        self._size += len(text or b"") + len(parsed) + _BYTES_TO_REMEMBER_ONE
        self[text] = parsed
        return parsed


# As JSON, which is `null` for text that is no object.
attributes_in = _Remembered().__getitem__


def _parsed(text: bytes) -> bytes:
    """All values become text: the first to arrive fixes a field's type for every later document."""
    try:
        parsed = pyjson5.decode(utf8(text), _MAX_NESTING)
        if type(parsed) is not dict:
            return NULL
        found = {}
        for name, value in parsed.items():
            # A dot would nest the field, and a blank name fails the whole document.
            if value is not None and name.strip():
                found[name.replace(".", "_")] = value if type(value) is str else encode_json(value).decode()
        return encode_json(found)
    except (pyjson5.Json5Exception, ValueError):  # also for an escape that spells half a character
        return NULL
