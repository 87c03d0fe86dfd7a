"""Carries out the clauses of a CREATE or ALTER on a table as the server does, and undoes those it can."""

from msgspec.structs import replace

from cdc.binlog.charsets import as_stored
from cdc.binlog.shape import Column
from cdc.schema.datatypes import CHARACTER_TYPES, converted, in_charset
from cdc.schema.operations import INHERITED, ColumnClause, Edits
from cdc.schema.table import IMPLICIT_ROW_END, Table, Uncertain

_NOT_ASCII_BASED = {"ucs2", "utf16", "utf16le", "utf32"}


def edited(table: Table, edits: Edits, database_charset: str | None) -> Table:
    """All clauses name the old columns, except that AFTER and a new key name the new ones."""
    convert_to = database_charset if edits.convert_to == INHERITED else edits.convert_to
    if edits.convert_to and not convert_to:
        raise Uncertain
    charset = edits.charset or convert_to or table.charset
    charset = database_charset if charset == INHERITED else charset

    clauses = _clauses_in_force(table, edits)
    columns = _arrange(table, edits, clauses, charset, convert_to)
    key = _primary_key(table, edits, clauses, columns)
    required = {name.lower() for name in (*key, *edits.required)}
    row_end = _row_end(table, edits, clauses)
    return Table(
        tuple(replace(c, nullable=False) if c.name.lower() in required else c for c in columns),
        tuple(name for name in key if name != row_end),
        charset,
        row_end,
        table.hashed_keys or edits.adds_hashable_key,
    )


def unedited(table: Table, edits: Edits) -> Table:
    """The table before these edits. Uncertain unless they only added and renamed columns."""
    lost_something = edits.dropped or edits.dropped_if_present or edits.drops_key or edits.convert_to
    if lost_something or edits.key or edits.required or edits.versioned is not None:
        raise Uncertain
    old_names: dict[str, str | None] = {}
    for clause in edits.columns:
        if clause.optional or (clause.replaces and not clause.only_renames):
            raise Uncertain
        _index(table.columns, clause.column.name)
        old_names[clause.column.name.lower()] = clause.replaces
    added = {name for name, old_name in old_names.items() if old_name is None}
    if added & {name.lower() for name in old_names.values() if name} & set(map(str.lower, table.primary_key)):
        raise Uncertain  # the added column may have taken over the key from the one whose name it got
    columns = [(column, old_names.get(column.name.lower(), column.name)) for column in table.columns]
    key = [old_names.get(name.lower(), name) for name in table.primary_key]
    return replace(
        table,
        columns=tuple(replace(column, name=name) for column, name in columns if name),
        primary_key=tuple(name for name in key if name),
        charset=None if edits.charset else table.charset,
        hashed_keys=table.hashed_keys or edits.drops_hashable_key,
    )


def _clauses_in_force(table: Table, edits: Edits) -> list[ColumnClause]:
    """MariaDB judges IF [NOT] EXISTS by the old table, and by the columns that earlier clauses name."""
    old = {column.name.lower() for column in table.columns}
    named = set()
    clauses = []
    for clause in edits.columns:
        name = clause.column.name.lower()
        applies = clause.replaces.lower() in old if clause.replaces else name not in old and name not in named
        if applies or not clause.optional:
            clauses.append(clause)
            named.add(name)
    return clauses


def _arrange(
    table: Table, edits: Edits, clauses: list[ColumnClause], charset: str | None, convert_to: str | None
) -> list[Column]:
    for name in edits.dropped:
        _index(table.columns, name)
    dropped = {name.lower() for name in (*edits.dropped, *edits.dropped_if_present)}
    redefining = {clause.replaces.lower(): clause for clause in clauses if clause.replaces}
    columns = []
    in_place = set()
    for column in table.columns:
        if column.name.lower() in dropped:
            continue
        clause = redefining.get(column.name.lower())
        if clause and convert_to and column.type.endswith("text"):
            raise Uncertain  # MySQL 8 may widen it even so
        if clause and not clause.only_renames:
            column = _defined(clause, charset, convert_to)
        elif convert_to:
            column = _converted(column, convert_to)
        if clause:
            column = replace(column, name=clause.column.name)
            in_place.add(id(clause))
        columns.append(column)

    for clause in clauses:
        if id(clause) in in_place:
            if not (clause.first or clause.after):
                continue
            column = columns.pop(_index(columns, clause.column.name))
        elif clause.replaces:
            raise Uncertain
        else:
            column = _defined(clause, charset, convert_to)
        place = 0 if clause.first else _index(columns, clause.after) + 1 if clause.after else len(columns)
        columns.insert(place, column)
    if len({column.name.lower() for column in columns}) < len(columns):
        raise Uncertain
    return columns


def _defined(clause: ColumnClause, table_charset: str | None, convert_to: str | None) -> Column:
    column = clause.column
    if column.type not in CHARACTER_TYPES:
        return column
    charset = "binary" if column.charset == "binary" else convert_to or column.charset or table_charset
    if charset is None:
        raise Uncertain
    if charset != "binary":
        labels = tuple(as_stored(charset, (label or "").rstrip(" ")) for label in column.labels)
        if None in labels:
            raise Uncertain
        column = replace(column, labels=labels)
    return in_charset(column, charset, clause.text_characters)


def _converted(column: Column, charset: str) -> Column:
    """CONVERT TO keeps the bytes of labels, which garbles them unless the two sets agree."""
    if column.labels and column.charset not in (None, charset):
        compatible = (column.charset, charset) == ("utf8mb3", "utf8mb4")
        if not (compatible or all(label is not None and label.isascii() for label in column.labels)):
            raise Uncertain
        if {column.charset, charset} & _NOT_ASCII_BASED:
            raise Uncertain
    return converted(column, charset)


def _primary_key(table: Table, edits: Edits, clauses: list[ColumnClause], columns: list[Column]) -> list[str]:
    old_names = {clause.column.name.lower(): clause.replaces for clause in clauses if clause.replaces}
    # A part of the key goes to the first column that had its name, or that was added under it.
    heirs = {old_names.get(c.name.lower(), c.name).lower(): c.name for c in reversed(columns)}
    kept = [
        heirs[name] for name in map(str.lower, table.primary_key) if name in heirs and not edits.drops_key
    ]
    # A second key is in the log only behind MariaDB's IF NOT EXISTS, and then the first one stays.
    key = kept or edits.key or [clause.column.name for clause in clauses if clause.primary]
    return [columns[_index(columns, name)].name for name in key]


def _row_end(table: Table, edits: Edits, clauses: list[ColumnClause]) -> str | None:
    if edits.versioned is False:
        return None
    for clause in clauses:
        if clause.ends_row or (table.row_end and (clause.replaces or "").lower() == table.row_end.lower()):
            return clause.column.name
    return table.row_end or (IMPLICIT_ROW_END if edits.versioned else None)


def _index(columns: list[Column] | tuple[Column, ...], name: str) -> int:
    """A statement that names a column we do not have shows that our shape was wrong."""
    name = name.lower()
    for index, column in enumerate(columns):
        if column.name.lower() == name:
            return index
    raise Uncertain
