"""What a check can say."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from cdc.errors import CdcError


class Finding(NamedTuple):
    level: Literal["ok", "advice", "problem"]  # only a problem fails the check
    message: str
    fix: str | None = None


def ok(message: str) -> Finding:
    return Finding("ok", message)


def advice(message: str, fix: str | None) -> Finding:
    return Finding("advice", message, fix)


def problem(message: str, fix: str | None) -> Finding:
    return Finding("problem", message, fix)


def findings_of(check: Iterable[Finding | CdcError], if_sound: str | None = None) -> Iterator[Finding]:
    """Run a lazy check to its end. An error that ends it is one more problem, and hides no other check."""
    is_sound = True
    try:
        for found in check:
            finding = problem(found.message, found.hint) if isinstance(found, CdcError) else found
            is_sound &= finding.level != "problem"
            yield finding
    except CdcError as error:
        yield problem(error.message, error.hint)
    else:
        if is_sound and if_sound:
            yield ok(if_sound)
