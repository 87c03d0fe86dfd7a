"""Finds the items at fault when work on many fails as a whole."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

Item = TypeVar("Item")
T = TypeVar("T")
E = TypeVar("E", bound=Exception)


def bisect(
    items: list[Item],
    work: Callable[[list[Item]], Iterable[T]],
    alone: Callable[[Item, E], Iterable[T]],
    kind: type[E],
    largest_part: Callable[[E], int | None] = lambda failure: None,
) -> Iterator[T]:
    """What `work` gives. A part for which it raises `kind` is halved, in order, until an item fails `alone`.

    A failure that comes of a part's size gives the `largest_part` into which all that is left is cut.
    """
    waiting = [items] if items else []  # the next is the last
    while waiting:
        try:
            yield from work(part := waiting.pop())
            continue
        except kind as error:
            failure = error  # dealt with outside, so that it is not the context of later errors
        if not (half := len(part) // 2):
            yield from alone(part[0], failure)
        elif most := largest_part(failure):
            rest, size = list(chain(part, *reversed(waiting))), min(most, half)
            waiting = [rest[start : start + size] for start in reversed(range(0, len(rest), size))]
        else:
            waiting += part[half:], part[:half]
