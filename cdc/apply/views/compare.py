"""How stored entries differ from what MySQL says now."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from cdc.apply.views.target import Entry, Rejected
from cdc.apply.views.view import View

Kind = Literal["missing", "stale", "extra", "unfit"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_ABSENT: Any = object()


class Difference(msgspec.Struct):
    key: str
    kind: Kind
    expected: Any = None
    found: Any = None
    reason: str | None = None  # why it cannot be made right
    repaired: bool = False

    def fields(self) -> dict[str, dict[str, Any]]:
        """For a stale entry, each differing field's `expected` and `found` value, where it has one."""
        return dict(_differing(self.expected, self.found, "")) if self.kind == "stale" else {}


class Comparison(NamedTuple):
    differences: dict[str, Difference]
    stored_keys: list[str]


def compare(view: View, keys: Sequence[str]) -> Comparison:
    target, unfit = view.target, Rejected()
    stored = target.fetch(keys)
    if target.may_lack_entries:
        keys = list(stored)
    entries = view.entries(keys, unfit)

    def content(entry: Entry) -> Any:
        return None if entry is None else target.content(entry)

    differences = {
        key: Difference(key, "unfit", None, content(stored.get(key)), why) for key, why in unfit.items()
    }
    for key, entry in entries.items():
        if entry != stored.get(key) and (expected := content(entry)) != (found := content(stored.get(key))):
            is_nothing = entry in (None, target.nothing)
            kind: Kind = "missing" if found is None else "extra" if is_nothing else "stale"
            differences[key] = Difference(key, kind, expected, found)
    return Comparison(differences, list(stored))


def _differing(expected: Any, found: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if expected == found:
        return
    if isinstance(expected, list) and isinstance(found, list):
        expected, found = dict(enumerate(expected)), dict(enumerate(found))
    if isinstance(expected, dict) and isinstance(found, dict):
        for name in expected | found:
            inner = f"{path}[{name}]" if isinstance(name, int) else f"{path}.{name}" if path else name
            yield from _differing(expected.get(name, _ABSENT), found.get(name, _ABSENT), inner)
    else:
        sides = {"expected": expected, "found": found}
        yield path or "value", {side: value for side, value in sides.items() if value is not _ABSENT}
