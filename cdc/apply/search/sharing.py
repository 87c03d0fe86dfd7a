"""Whether two views may write to one index."""

import re
from collections.abc import Callable

from cdc.apply.search.mapping import by_path, type_of
from cdc.apply.search.spec import SearchViewSpec
from cdc.mysql.database import Database
from cdc.plan.catalog import Catalog
from cdc.plan.planner import plan_for


def conflict_between(one: SearchViewSpec, other: SearchViewSpec, database: Database) -> str | None:
    """The fix, if they may not."""
    if not _ids_differ(one, other, database):
        example = ":".join([one.name, *(f"{{{name}}}" for name in one.parameters)])
        return f'Their ids could collide. Give each an `id` with a start of its own, such as "{example}".'
    ours, theirs = by_path(one.mapping), by_path(other.mapping)
    for path in sorted(ours.keys() & theirs.keys()):
        if ours[path] != theirs[path] and {type_of(ours[path]), type_of(theirs[path])} != {"object"}:
            return f"Their mappings differ on `{path}`, and an index has one. Make them alike, or rename one."
    return None


def _ids_differ(one: SearchViewSpec, other: SearchViewSpec, database: Database) -> bool:
    if not (one.id or other.id):  # the index has one set of marks for views with none
        return False
    first, second = one.naming(), other.naming()
    if not (first.slots and second.slots):
        fixed, rest = (second, first) if first.slots else (first, second)
        if not rest.could_make(fixed.prefix):
            return True
    starts_differ = not (first.prefix.startswith(second.prefix) or second.prefix.startswith(first.prefix))
    ends_differ = not (
        first.texts[-1].endswith(second.texts[-1]) or second.texts[-1].endswith(first.texts[-1])
    )
    return (
        starts_differ
        or ends_differ
        or _lacks_a_character(one, other, database)
        or _lacks_a_character(other, one, database)
    )


def ids_of(spec: SearchViewSpec, database: Database) -> Callable[[str], object]:
    """Tells whether the view could make an id."""
    if not spec.id and _has_only_numbers(spec, database):
        return re.compile("[0-9:-]+").fullmatch
    return spec.naming().could_make


def _lacks_a_character(spec: SearchViewSpec, other: SearchViewSpec, database: Database) -> bool:
    """Whether each of the other's ids has a character that none of its own has."""
    foreign = set(re.sub("[0-9-]", "", other.naming().pattern(""))) - set(spec.naming().pattern(""))
    return bool(foreign) and _has_only_numbers(spec, database)


def _has_only_numbers(spec: SearchViewSpec, database: Database) -> bool:
    sources = plan_for(spec, Catalog(database)).key_sources
    is_plain = not (spec.shard_part or any(slot.spelling for slot in spec.key_slots))
    return is_plain and bool(sources) and all(each.family == "integer" for each in sources[0].columns)
