"""A key of any number of parts as one text, and as the name of its entry. No two keys share either."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from urllib.parse import unquote

from cdc.apply.views.keys import KeyType
from cdc.config.views import ViewSpec

# Marks, in place of a key, the name of something in the target that no key leads to.
STRAY = "\0"


class Joiner:
    """Puts values between fixed texts, and finds them there again.

    The last value that is free text stays as it is. In any earlier one, the character that follows it in the
    template is percent-encoded, or `a:b` and `c` would make the same text as `a` and `b:c`.
    """

    def __init__(self, texts: Sequence[str], patterns: Sequence[str | None]) -> None:
        self._texts = texts
        free = [place for place, pattern in enumerate(patterns) if pattern is None]
        self._escaped = {place: texts[place + 1][0] for place in free[:-1]}
        groups = (
            f"([^{re.escape(self._escaped[place])}]*)" if place in self._escaped else f"({pattern or '.*'})"
            for place, pattern in enumerate(patterns)
        )
        form = "".join(re.escape(text) + group for text, group in zip(texts, [*groups, ""], strict=True))
        self._match = re.compile(form, re.DOTALL | re.ASCII).fullmatch

    def join(self, values: Sequence[str]) -> str:
        if self._escaped:
            values = [
                _escape(it, self._escaped[at]) if at in self._escaped else it for at, it in enumerate(values)
            ]
        return (
            "".join([text + value for text, value in zip(self._texts, values, strict=False)])
            + self._texts[-1]
        )

    def split(self, text: str) -> list[str] | None:
        if not (found := self._match(text)):
            return None
        values = list(found.groups())
        for place, mark in self._escaped.items():
            values[place] = re.sub(f"%25|{_code(mark)}", lambda code: unquote(code[0]), values[place])
        return values if not self._escaped or self.join(values) == text else None


def _code(mark: str) -> str:
    return "".join(f"%{byte:02X}" for byte in mark.encode())


def _escape(value: str, mark: str) -> str:
    return re.sub(f"%(?=25|{_code(mark)[1:3]})", "%25", value).replace(mark, _code(mark))


class Key:
    """The parts are joined by `:`. A view with none has the one key ``."""

    def __init__(self, parts: Sequence[KeyType]) -> None:
        self.parts = parts
        self._joiner = Joiner(
            ["", *":" * (len(parts) - 1), ""][: len(parts) + 1], [it.pattern for it in parts]
        )

    def join(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self._joiner.join(values)

    def split(self, key: str) -> list[str]:
        if (values := [key] if len(self.parts) == 1 else self._joiner.split(key)) is None:
            raise ValueError(
                f"it is not {len(self.parts)} values joined by `:`" if self.parts else "the view has no key"
            )
        return values

    def canonical(self, text: str) -> str:
        """The key as a row would spell it. Raises ValueError if no row can have it."""
        if len(self.parts) == 1:
            return self.parts[0].canonical(text)
        return self.join(
            [kind.canonical(value) for kind, value in zip(self.parts, self.split(text), strict=True)]
        )

    def is_canonical(self, text: str) -> bool:
        try:
            return self.canonical(text) == text and text[:1] != STRAY
        except ValueError:
            return False

    def selected(self, columns: Sequence[str]) -> list[str]:
        return [kind.selected(column) for kind, column in zip(self.parts, columns, strict=True)]

    def from_selected(self, columns: Sequence[list[bytes]]) -> list[str]:
        if not self.parts:
            return [""] * len(columns[0])
        values = [kind.from_selected(column) for kind, column in zip(self.parts, columns, strict=True)]
        return values[0] if len(values) == 1 else list(map(self.join, zip(*values, strict=True)))

    def among(self, columns: Sequence[str], keys: Sequence[str]) -> str:
        if len(self.parts) == 1:
            return self.parts[0].among(columns[0], keys)
        return among(self.parts, columns, list(map(self.split, keys)))


def among(kinds: Sequence[KeyType], columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A condition: the columns have the values of one of the rows. MySQL plans `(a, b) IN …` less well."""
    if not (kinds and rows):
        return "TRUE" if rows else "FALSE"
    lasts: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for *firsts, last in rows:
        lasts[tuple(firsts)].append(last)
    groups = (
        [kind.among(column, [value]) for kind, column, value in zip(kinds, columns, firsts, strict=False)]
        + [kinds[-1].among(columns[-1], values)]
        for firsts, values in lasts.items()
    )
    return f"({' OR '.join(' AND '.join(group) for group in groups)})"


class Naming:
    """Between a view's keys and the names of its entries. Only one of several parts needs their types."""

    def __init__(self, spec: ViewSpec, key: Callable[[], Key]) -> None:
        self._template, self._key = spec.naming(), key
        order = [slot.name for slot in spec.key_slots]
        self._places = [order.index(slot.name.lower()) for slot in self._template.slots]
        self._prefix, self._suffix = self._template.prefix, "".join(self._template.texts[1:])
        self.is_the_key = self._places == sorted(self._places) and self._template.pattern("{}") == ":".join(
            ["{}"] * len(order)
        )
        self._is_simple = len(order) < 2 or self.is_the_key

    def name_of(self, key: str) -> str:
        if key[:1] == STRAY:
            return key[1:]
        if self._is_simple:
            return f"{self._prefix}{key}{'' if self.is_the_key else self._suffix}"
        values = self._key().split(key)
        return self._joiner.join([values[place] for place in self._places])

    def key_in(self, name: str) -> str | None:
        """The key that `name_of` turns into this, if there is one."""
        if self.is_the_key:
            return name
        if self._is_simple:
            key = name[len(self._prefix) : len(name) - len(self._suffix)]
            return key if self.name_of(key) == name and (self._places or not key) else None
        if (values := self._joiner.split(name)) is None:
            return None
        return self._key().join([value for _, value in sorted(zip(self._places, values, strict=True))])

    @cached_property
    def _joiner(self) -> Joiner:
        return Joiner(self._template.texts, [self._key().parts[place].pattern for place in self._places])
