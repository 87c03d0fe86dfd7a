"""The way from a changed row back to the keys that it bears on.

A route is walked after the change, when other rows on it may have changed too. Each of those sends its own
old values along a route that is shorter, so the one nearest to the key always arrives. That is why every
route ends at one table that has the whole key: were its parts in two, each could wait for the other.
"""

import hashlib
import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import count
from typing import NamedTuple

from cdc.config.names import TablePattern
from cdc.plan.catalog import ANY_DATABASE, ANY_TABLE, Column
from cdc.plan.occurrences import MOST_ALTERNATIVES, Block, Branch, Derived, Equality, Occurrence, Variable

_COST_OF_A_LOOSE_HOP = 4  # by columns that identify no row on either side, such as a tenant's id


class Way(StrEnum):
    KEYS = "keys"  # the values are the key
    LOOKUP = "lookup"  # a query finds the keys
    JOIN = "join"  # as `LOOKUP`, by a `join` that the user declared
    # The rows are gone, so these three look in the target.
    PART = "part"  # the values are part of the key
    FIELD = "field"  # the entries hold the value
    PASS = "pass"


class Hop(NamedTuple):
    """Finds the rows of a table that have some values, and goes on with others of theirs."""

    table: TablePattern
    entered_by: tuple[Column, ...]
    left_by: tuple[Column, ...]


@dataclass(frozen=True)
class Route:
    way: Way
    sources: tuple[Column, ...] = ()  # whose values it starts with. A lookup with none looks for NULL.
    hops: tuple[Hop, ...] = ()
    places: tuple[int, ...] = ()  # of the values in the key, or the number of the join
    entry_field: str = ""
    reason: str = field(default="", compare=False, repr=False)  # for a pass

    @cached_property
    def name(self) -> str:
        """The same in every process. One whose plan has no such route knows that it is out of date."""
        text = repr(self).replace(ANY_DATABASE, "*").replace(ANY_TABLE, "*")
        return f"{self.way}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"

    @property
    def looks_in_target(self) -> bool:
        return self.way in (Way.PART, Way.FIELD, Way.PASS)

    def after(self, sources: Sequence[Column], table: TablePattern, entered_by: Sequence[Column]) -> "Route":
        """From values that lead to the rows from which this one starts."""
        return Route(Way.LOOKUP, tuple(sources), (Hop(table, tuple(entered_by), self.sources), *self.hops))


def full_pass(reason: str) -> Route:
    return Route(Way.PASS, reason=reason)


class Context:
    """Rows that exist, and what is equal among them, whenever a row of some block bears on the result."""

    def __init__(
        self, blocks: list[Block], equal: list[Equality], same: list[Equality], merges: bool
    ) -> None:
        self.blocks, self.merges_spellings = blocks, merges
        self._leaders: dict[Variable, Variable] = {}
        for pair in same:
            self._unite(*pair)
        self._columns = {self._leader(it): _column(it) for pair in equal + same for it in pair if _column(it)}
        self._compared = {self._leader(it) for pair in equal for it in pair if not all(x.owner for x in pair)}
        self._stated = {it for pair in equal + same for it in pair if self._leader(it) in self._compared}
        kinds = [[self._columns.get(self._leader(it)) for it in pair] for pair in equal]
        self._loose: list[Equality] = []
        for pair, (one, other) in zip(equal, kinds, strict=True):
            if not (pair[0].owner and pair[1].owner) or (one and other and _are_identical(one, other)):
                self._unite(*pair)
            elif one and other and _are_comparable(one, other):
                self._loose.append(pair)
        self._members: defaultdict[Variable, list[Variable]] = defaultdict(list)
        for variable in dict.fromkeys(it for pair in equal + same for it in pair):
            if isinstance(variable.owner, Occurrence):
                self._members[self._leader(variable)].append(variable)

    def key_in(self, occurrence: Occurrence, parameters: Sequence[str]) -> tuple[Column, ...] | None:
        """Its columns that hold the key, if it has them all."""
        found = [self.columns_like(Variable(None, name), occurrence) for name in parameters]
        return tuple(each[0] for each in found) if all(found) else None

    def columns_like(self, variable: Variable, occurrence: Occurrence) -> list[Column]:
        members = self._members.get(self._leader(variable), [variable])
        own = sorted(
            (each for each in members if each.owner is occurrence), key=lambda it: it not in self._stated
        )
        return [occurrence.table.columns[each.name] for each in own]

    def anchors(self, parameters: Sequence[str]) -> list[Occurrence]:
        """Those that have the whole key. First come those that the query itself compares with it."""
        members = self._members.get(self._leader(Variable(None, parameters[0])), [])
        owners = [each.owner for each in sorted(members, key=lambda each: each not in self._stated)]
        return [
            it for it in dict.fromkeys(owners) if isinstance(it, Occurrence) and self.key_in(it, parameters)
        ]

    def links(self, occurrence: Occurrence) -> dict[Occurrence, dict[Column, Column]]:
        """For each other that it is tied to: which of its own columns gives each of the other's."""
        groups = [(members, members) for members in self._members.values()]
        for pair in self._loose:
            ones, others = (self._members[self._leader(each)] for each in pair)
            groups += [(ones, others), (others, ones)]
        found: defaultdict[Occurrence, dict[Column, Column]] = defaultdict(dict)
        for ones, others in groups:
            for own in (_column(each) for each in ones if each.owner is occurrence):
                for other in others:
                    theirs = _column(other)
                    is_tied = (
                        own and theirs and _are_comparable(own, theirs) and other.owner is not occurrence
                    )
                    if is_tied and own and theirs and isinstance(other.owner, Occurrence):
                        found[other.owner].setdefault(theirs, own)
        return found

    def routes(self, start: Occurrence, parameters: Sequence[str]) -> list[Route]:
        if not (route := self._cheapest(start, parameters)):
            return []
        table, key = (
            (route.hops[-1].table, route.hops[-1].left_by) if route.hops else (start.name, route.sources)
        )
        if self.merges_spellings and not all(column.is_exact for column in key):
            # The group that holds the row may go by another row's spelling.
            return [route, Route(Way.LOOKUP, route.sources, (*route.hops, Hop(table, key, key)))]
        return [route]

    def _cheapest(self, start: Occurrence, parameters: Sequence[str]) -> Route | None:
        order, seen = count(), set[Occurrence]()
        paths: list[tuple[int, int, list[tuple[Occurrence, dict[Column, Column]]]]] = [(0, 0, [(start, {})])]
        while paths:
            cost, _, path = heapq.heappop(paths)
            if (here := path[-1][0]) in seen:
                continue
            seen.add(here)
            if (key := self.key_in(here, parameters)) is not None:
                exits = [*(tuple(pairs.values()) for _, pairs in path[1:]), key]
                steps = zip(path[1:], exits[1:], strict=True)
                hops = tuple(Hop(each.name, tuple(pairs), left_by) for (each, pairs), left_by in steps)
                return Route(Way.LOOKUP if hops else Way.KEYS, exits[0], hops)
            for other, pairs in self.links(here).items():
                is_tight = _identifies(here, list(pairs.values())) or _identifies(other, list(pairs))
                step = 1 if is_tight else _COST_OF_A_LOOSE_HOP
                heapq.heappush(paths, (cost + step, next(order), [*path, (other, pairs)]))
        return None

    def _leader(self, variable: Variable) -> Variable:
        while variable in self._leaders:
            variable = self._leaders[variable]
        return variable

    def _unite(self, one: Variable, other: Variable) -> None:
        if (one := self._leader(one)) != (other := self._leader(other)):
            self._leaders[one] = other


class _Draft(NamedTuple):
    blocks: tuple[Block, ...] = ()
    branches: tuple[Branch, ...] = ()  # that each derived table's row is known to come from
    equal: tuple[Equality, ...] = ()
    same: tuple[Equality, ...] = ()  # a derived table's column, and what it hands on. Both may be NULL.
    conditions_met: int = 0


def contexts(block: Block) -> list[Context]:
    """One for each alternative, as an OR or a UNION gives. Past a limit, further ones are left out."""
    draft, inner = _Draft(), Block(block)
    while inner.parent:
        inner = inner.parent
        draft = draft._replace(blocks=(*draft.blocks, inner))
        if inner.branch:
            draft = _from_branch(draft, inner.branch, is_outwards=True)
    found: list[Context] = []
    drafts = [draft]
    while drafts:
        draft = drafts.pop()
        if more := _extended(draft, room=MOST_ALTERNATIVES - len(found) - len(drafts)):
            drafts += reversed(more)
        else:
            merges = any(branch.merges_rows for branch in draft.branches if branch.derived.block.parent)
            found.append(Context([*draft.blocks], [*draft.equal], [*draft.same], merges))
    return found


def _extended(draft: _Draft, room: int) -> list[_Draft]:
    """By one step. Nothing if it is complete."""
    conditions = [condition for block in draft.blocks for condition in block.conditions]
    if draft.conditions_met < len(conditions):
        alternatives = conditions[draft.conditions_met]
        draft = draft._replace(conditions_met=draft.conditions_met + 1)
        return [_meeting(draft, each) for each in alternatives] if len(alternatives) <= room else [draft]
    # A column that equals something is not NULL, so its side of an outer join has a row.
    for owner in (variable.owner for variable in _not_null(draft)):
        if owner and owner.block not in draft.blocks:
            return [_with_block(draft, owner.block)]
        is_open = isinstance(owner, Derived) and all(each.derived is not owner for each in draft.branches)
        if is_open and isinstance(owner, Derived) and 0 < len(branches := owner.branches) <= room:
            return [
                _from_branch(draft, each) if each.always_has_a_row else _with_block(draft, each.block)
                for each in branches
            ]
    return []


def _meeting(draft: _Draft, facts: list[Equality | Block]) -> _Draft:
    for fact in facts:
        draft = (
            _with_block(draft, fact)
            if isinstance(fact, Block)
            else draft._replace(equal=(*draft.equal, fact))
        )
    return draft


def _with_block(draft: _Draft, block: Block | None) -> _Draft:
    while block and block not in draft.blocks:
        draft = draft._replace(blocks=(*draft.blocks, block))
        draft, block = _from_branch(draft, block.branch) if block.branch else draft, block.parent
    return draft


def _from_branch(draft: _Draft, branch: Branch, is_outwards: bool = False) -> _Draft:
    same = (
        (Variable(branch.derived, name), output.variable)
        for place, (name, output) in enumerate(zip(branch.derived.names, branch.outputs, strict=False))
        if output.variable and (output.is_separate if is_outwards else output.is_kept)
        if branch.derived.names.index(name) == place
    )
    return draft._replace(branches=(*draft.branches, branch), same=(*draft.same, *same))


def _not_null(draft: _Draft) -> Iterator[Variable]:
    found = list(dict.fromkeys(variable for pair in draft.equal for variable in pair))
    for variable in found:
        yield variable
        found += (each for pair in draft.same if variable in pair for each in pair if each not in found)


def _column(variable: Variable) -> Column | None:
    return variable.owner.table.columns[variable.name] if isinstance(variable.owner, Occurrence) else None


def _are_identical(one: Column, other: Column) -> bool:
    return one.is_exact and one.family == other.family


def _are_comparable(one: Column, other: Column) -> bool:
    """Whether a value of one, written as a literal, finds at least the rows that their equality does."""
    families = {one.family, other.family}
    return None not in families and (
        len(families) == 1 or families in ({"text", "enum"}, {"integer", "decimal"}, {"integer", "text"})
    )


def _identifies(occurrence: Occurrence, columns: list[Column]) -> bool:
    key = occurrence.table.primary_key
    return bool(key) and key <= {column.name.lower() for column in columns}
