"""How stored entries differ from what MySQL says now."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from cdc.apply.views.paging import KeyPage
from cdc.apply.views.target import Entry, Rejected
from cdc.apply.views.view import View

Kind = Literal["missing", "stale", "extra", "unfit"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_ABSENT: Any = object()
_FOREIGN = "this view did not write it, so only --adopt removes it"


class Difference(msgspec.Struct):
    key: str
    kind: Kind
    expected: Any = None
    found: Any = None
    reason: str | None = None  # why it cannot be made right
    repaired: bool = False
    foreign: bool = False  # it is another program's, so a repair leaves it

    def fields(self) -> dict[str, dict[str, Any]]:
        """For a stale entry, each differing field's `expected` and `found` value, where it has one."""
        return dict(_differing(self.expected, self.found, "")) if self.kind == "stale" else {}


class Comparison(NamedTuple):
    differences: dict[str, Difference]
    stored_keys: list[str]


def compare(view: View, page: KeyPage) -> Comparison:
    unfit, whole = Rejected(), Comparison({}, [])
    for part in view.in_parts(page, lambda some: [_compare(view, some)], unfit):
        whole.differences.update(part.differences)
        whole.stored_keys.extend(part.stored_keys)
    if unfit:
        stored = view.target.fetch(list(unfit))
        whole.differences.update(_unfit(view, unfit, stored))
        whole.stored_keys.extend(stored)
    return whole


def _compare(view: View, page: KeyPage) -> Comparison:
    target, unfit = view.target, Rejected()
    # MySQL first, as its limit on a page's size then bounds what is fetched too.
    entries = view.entries(page, unfit)
    stored = target.fetch(page.keys)
    differences = _unfit(view, unfit, stored)
    for key, entry in entries.items():
        if entry == (held := stored.get(key)) or (held is None and target.may_lack_entries):
            continue
        expected, found = _content(view, entry), _content(view, held)
        if any(_differing(expected, found, "")):
            kind: Kind = (
                "missing" if held is None else "extra" if entry in (None, target.nothing) else "stale"
            )
            differences[key] = Difference(key, kind, expected, found)
    _note_foreign(view, [each for each in differences.values() if each.found is not None])
    return Comparison(differences, list(stored))


def _content(view: View, entry: Entry) -> Any:
    return None if entry is None else view.target.content(entry)


def _unfit(view: View, unfit: Rejected, stored: dict[str, bytes]) -> dict[str, Difference]:
    return {
        key: Difference(key, "unfit", None, _content(view, stored.get(key)), why)
        for key, why in unfit.items()
        if key in stored or not view.target.may_lack_entries
    }


def _note_foreign(view: View, differences: list[Difference]) -> None:
    """Another's entry may be replaced by a row's, and is never removed."""
    authorship = view.authorship([each.key for each in differences])
    others = [each for each in differences if not authorship.get(each.key, True)]
    rowless = set(view.without_rows([each.key for each in others]))
    for each in others:
        if each.key in rowless or (each.kind == "extra" and each.expected is None):
            each.kind, each.foreign, each.reason = "extra", True, _FOREIGN


def _differing(expected: Any, found: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(expected, list) and isinstance(found, list):
        expected, found = dict(enumerate(expected)), dict(enumerate(found))
    if isinstance(expected, dict) and isinstance(found, dict):
        for name in expected | found:
            inner = f"{path}[{name}]" if isinstance(name, int) else f"{path}.{name}" if path else name
            yield from _differing(expected.get(name, _ABSENT), found.get(name, _ABSENT), inner)
    elif expected != found or isinstance(expected, bool) != isinstance(found, bool):  # to Python, 1 is True
        sides = {"expected": expected, "found": found}
        yield path or "value", {side: value for side, value in sides.items() if value is not _ABSENT}
