"""Loads one key of a Redis view for a reader that missed it."""

from contextlib import suppress
from typing import NamedTuple

from cdc.apply.redis.target import RedisTarget
from cdc.apply.views.query import QueryFailedError
from cdc.apply.views.target import Entry, Rejected, Render
from cdc.apply.views.view import View, is_canonical
from cdc.errors import CdcError, OutageError


class Answer(NamedTuple):
    value: bytes | None
    is_real: bool  # the key has rows


def read_through(view: View, key: str, *, store: bool = True) -> Answer:
    """The key's value by one query of MySQL: None for no entry, which a list of rows writes as `[]`.

    It is also stored, unless a newer value got there first or Redis is away. A key with no rows is never
    stored, so made-up keys cost Redis nothing. Raises if MySQL cannot answer, or the key's rows fail.
    """
    target, source = view.target, view.source
    assert isinstance(target, RedisTarget)
    nothing = target.nothing
    if not is_canonical(source.key_type, key):
        return Answer(nothing, False)
    answers: list[Answer] = []
    unfit = Rejected()

    def read(render: Render) -> dict[str, Entry]:
        entry = view.entries([key], unfit, render).get(key, nothing)
        # A query such as COUNT(*) has a row for any key at all.
        is_real = entry != nothing and (source.query.takes_many or bool(source.keys.existing([key])))
        answers.append(Answer(entry, is_real))
        return {key: entry} if is_real else {}

    try:
        if store:
            view.claimant.hold()
            list(view.in_parts([key], lambda keys: [target.store(keys, read)], unfit))
    except OutageError as outage:
        if outage.server != "redis":
            raise
    if not (answers or unfit):
        list(view.in_parts([key], lambda keys: [read(target.render)], unfit))
    if not unfit:
        return answers[0]
    with suppress(QueryFailedError):  # the column cannot even hold this key
        if source.keys.existing([key]):
            raise CdcError(f"That key has rows, and cannot have an entry: {unfit[key]}")
    return Answer(nothing, False)
