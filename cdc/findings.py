"""What a check can say."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from cdc.errors import CdcError

_MOST_ALIKE = 5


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


def grouped(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Advice that has the same fix is given once, last, with each thing that it is for."""
    by_fix: dict[str | None, dict[str, None]] = {}
    for finding in findings:
        if finding.level == "advice":
            by_fix.setdefault(finding.fix, {})[finding.message] = None
        else:
            yield finding
    for fix, messages in by_fix.items():
        more = [f"And {rest} more of the kind."] if (rest := len(messages) - _MOST_ALIKE) > 0 else []
        yield advice("\n".join([*list(messages)[:_MOST_ALIKE], *more]), fix)
