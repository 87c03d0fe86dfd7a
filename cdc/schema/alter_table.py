"""Carries out the clauses of a CREATE or ALTER on a table as the server does, and undoes those it can."""

from collections.abc import Sequence

from msgspec.structs import replace

from cdc.binlog.table_schema import IMPLICIT_PERIOD, Column
from cdc.schema.datatypes import CHARACTER_TYPES, converted, in_charset, sized_after
from cdc.schema.labels import converted_labels, stored_label
from cdc.schema.operations import INHERITED, UNCHANGED, UNSTATED, ColumnClause, Edits
from cdc.schema.table import IMPLICIT_ROW_END, ROW_ID, RowId, TableDefinition, UncertainDdlError

_HIDDEN = "hidden"  # as the type of a column of an implicit period


def altered_table(
    table: TableDefinition, edits: Edits, database_charset: str | None, convert_to: str | None
) -> TableDefinition:
    """All clauses name the old columns, except that AFTER and a new key name the new ones."""
    named = edits.charset or convert_to or UNCHANGED
    charset = {UNCHANGED: table.charset, INHERITED: database_charset, UNSTATED: None}.get(named, named)
    clauses = _clauses_in_force(table, edits)
    renamed = {clause.replaces.lower(): clause.column.name for clause in clauses if clause.replaces}
    period = edits.period
    if period is None:
        period = tuple(renamed.get(name.lower(), name) for name in table.period)

    arranged = _arrange(table, edits, clauses, charset, convert_to)
    columns = [column for column in arranged if column.type != _HIDDEN]
    row_start, row_end = _system_period(table, edits, clauses, columns)
    key = _primary_key(table, edits, clauses, columns, period)
    last_clauses = {clause.column.name.lower(): clause for clause in clauses}
    marked = (name for name, clause in last_clauses.items() if clause.primary)
    required = {name.lower() for name in (*key, *marked, *period, row_start, row_end) if name}
    return TableDefinition(
        tuple(replace(c, nullable=False) if c.name.lower() in required else c for c in columns),
        tuple(name for name in key if name != row_end),
        charset,
        row_end,
        table.hashed_keys or edits.adds_hashable_key,
        row_start=row_start,
        row_id=_row_id(table, edits, clauses, columns),
        innodb=table.innodb if edits.innodb is None else edits.innodb,
        partitioned=table.partitioned if edits.partitioned is None else edits.partitioned,
        period=period,
        period_at=_period_places(table, arranged) if row_end and not row_start else (),
    )


def unaltered_table(table: TableDefinition, edits: Edits) -> TableDefinition:
    """The table before these edits. Raises unless they only added and renamed columns."""
    lost_something = edits.dropped or edits.dropped_if_present or edits.drops_key or edits.convert_to
    added_columns = {(clause.column.name,) for clause in edits.columns if not clause.replaces}
    adds_key = any(key.columns not in added_columns for key in edits.keys)
    if lost_something or adds_key or edits.period or edits.versioned is not None:
        raise UncertainDdlError
    old_names: dict[str, str | None] = {}
    for clause in edits.columns:
        if clause.optional or (clause.replaces and not clause.only_renames):
            raise UncertainDdlError
        _index(table.columns, clause.column.name)
        old_names[clause.column.name.lower()] = clause.replaces
    added = {name for name, old_name in old_names.items() if old_name is None}
    if added & {name.lower() for name in old_names.values() if name} & set(map(str.lower, table.primary_key)):
        raise UncertainDdlError  # the added column may have taken over the key from the one whose name it got
    columns = [(column, old_names.get(column.name.lower(), column.name)) for column in table.columns]
    key = [old_names.get(name.lower(), name) for name in table.primary_key]
    is_stored_alike = (edits.row_id_invisible, edits.innodb, edits.partitioned) == (None, None, None)
    return replace(
        table,
        columns=tuple(replace(column, name=name) for column, name in columns if name),
        primary_key=tuple(name for name in key if name),
        charset=None if edits.charset else table.charset,
        hashed_keys=table.hashed_keys or edits.drops_hashable_key,
        row_start=old_names.get((table.row_start or "").lower(), table.row_start),
        row_end=old_names.get((table.row_end or "").lower(), table.row_end),
        row_id=table.row_id if is_stored_alike and ROW_ID not in old_names else None,
        period=(),
    )


def _clauses_in_force(table: TableDefinition, edits: Edits) -> list[ColumnClause]:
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
    table: TableDefinition,
    edits: Edits,
    clauses: list[ColumnClause],
    charset: str | None,
    convert_to: str | None,
) -> list[Column]:
    for name in edits.dropped:
        _index(table.columns, name)
    dropped = {name.lower() for name in (*edits.dropped, *edits.dropped_if_present)}
    # While the table stays versioned, dropping the columns of its period only hides them.
    hidden = dict(zip((table.row_start, table.row_end), IMPLICIT_PERIOD, strict=True))
    redefining = {clause.replaces.lower(): clause for clause in reversed(clauses) if clause.replaces}
    columns: list[Column] = []
    in_place: dict[int, Column] = {}
    for old in table.columns:
        if old.name.lower() in dropped:
            if old.name in hidden and edits.versioned is not False:
                columns.append(Column(hidden[old.name], _HIDDEN))
            continue
        clause = redefining.get(old.name.lower())
        if clause and not clause.only_renames:
            column = _defined(clause, edits, charset, convert_to, old)
        else:
            column = _converted(old, edits, convert_to) if convert_to else old
        if clause:
            column = in_place[id(clause)] = replace(column, name=clause.column.name)
        columns.append(column)
    old_columns = set(map(id, columns))

    for clause in clauses:
        if id(clause) in in_place:
            if not (clause.first or clause.after):
                continue
            column = in_place[id(clause)]
            columns = [each for each in columns if each is not column]
        else:
            if clause.replaces:  # MariaDB lets it take the place of a clause that adds the column
                added = columns.pop(_index(columns, clause.column.name))
                if clause.only_renames or id(added) in old_columns:
                    raise UncertainDdlError
            column = _defined(clause, edits, charset, convert_to, None)
        place = 0 if clause.first else _index(columns, clause.after) + 1 if clause.after else len(columns)
        columns.insert(place, column)
    if len({column.name.lower() for column in columns}) < len(columns):
        raise UncertainDdlError
    if any(clause.first for clause in clauses) and ROW_ID not in dropped and _keeps_key_first(table, edits):
        columns.insert(0, columns.pop(_index(columns, ROW_ID)))
    return columns


def _keeps_key_first(table: TableDefinition, edits: Edits) -> bool:
    """MySQL does so with a generated invisible key, and with any column that is declared just like one."""
    if not edits.dialect.mysql_8 or [name.lower() for name in table.primary_key] != [ROW_ID]:
        return False
    first = table.columns[0]
    if (first.name.lower(), first.type, first.unsigned) != (ROW_ID, "bigint", True):
        return False
    if table.row_id is None:
        raise UncertainDdlError
    is_supported = table.innodb and edits.innodb is not False and not (table.partitioned or edits.partitioned)
    return is_supported and table.row_id.invisible and table.row_id.auto_increment


def _row_id(
    table: TableDefinition, edits: Edits, clauses: list[ColumnClause], columns: list[Column]
) -> RowId | None:
    if all(column.name.lower() != ROW_ID for column in columns):
        return None
    row_id = table.row_id
    for clause in clauses:
        if clause.column.name.lower() == ROW_ID:
            row_id = None if clause.only_renames else RowId(clause.invisible, clause.auto_increment)
    if row_id and edits.row_id_invisible is not None:
        return replace(row_id, invisible=edits.row_id_invisible)
    return row_id


def _defined(
    clause: ColumnClause, edits: Edits, table_charset: str | None, convert_to: str | None, old: Column | None
) -> Column:
    column = clause.column
    if column.type in CHARACTER_TYPES:
        charset = column.charset or table_charset
        if convert_to and charset != "binary" and not clause.follows_table:
            charset = convert_to
        if charset is None:
            raise UncertainDdlError
        labels = tuple(stored_label(label, charset, edits.dialect) for label in clause.labels)
        column = in_charset(
            replace(column, labels=labels), charset, clause.text_characters, edits.dialect.mariadb
        )
    is_sized = clause.text_characters is not None
    if old and convert_to and edits.dialect.mysql_8 and not (is_sized or clause.column.type == "varchar"):
        return sized_after(old, column)
    return column


def _converted(old: Column, edits: Edits, charset: str) -> Column:
    if old.charset is None:
        return old
    labels = converted_labels(old.labels, old.charset, charset, edits.dialect)
    column = converted(replace(old, labels=labels), charset, edits.dialect.mariadb)
    return sized_after(old, column) if edits.dialect.mysql_8 else column


def _primary_key(
    table: TableDefinition,
    edits: Edits,
    clauses: list[ColumnClause],
    columns: list[Column],
    period: tuple[str, ...],
) -> list[str]:
    old_names = {clause.column.name.lower(): clause.replaces for clause in clauses if clause.replaces}
    # A part of the key goes to the first column that had its name, or that was added under it.
    heirs = {old_names.get(c.name.lower(), c.name).lower(): c.name for c in reversed(columns)}
    key: Sequence[str] = [
        heirs[name] for name in map(str.lower, table.primary_key) if name in heirs and not edits.drops_key
    ]
    # MariaDB judges IF NOT EXISTS by the old table, whatever else the statement drops.
    offered = (new for new in edits.keys if not (new.optional and table.primary_key))
    if not key and (new := next(offered, None)):
        if new.has_period and not period:
            raise UncertainDdlError
        key = (*new.columns, *reversed(period)) if new.has_period else new.columns
    return [columns[_index(columns, name)].name for name in key]


def _system_period(
    table: TableDefinition, edits: Edits, clauses: list[ColumnClause], columns: list[Column]
) -> tuple[str | None, str | None]:
    """The columns in which a row starts and ends. Of an implicit period, only the end is named."""
    if edits.versioned is False or not (edits.versioned or table.row_end):
        return None, None
    start, end = table.row_start, table.row_end
    for clause in clauses:
        replaced = (clause.replaces or "").lower()
        if clause.starts_row or (table.row_start and replaced == table.row_start.lower()):
            start = clause.column.name
        if clause.ends_row or (table.row_end and replaced == table.row_end.lower()):
            end = clause.column.name
    return (start, end) if any(column.name == end for column in columns) else (None, IMPLICIT_ROW_END)


def _period_places(table: TableDefinition, arranged: list[Column]) -> tuple[int, ...]:
    """Columns that were just hidden stay where they are. The next ALTER moves them to the end."""
    if any(column.type == _HIDDEN for column in arranged):
        places = tuple(_index(arranged, name) for name in IMPLICIT_PERIOD)
        return () if places == (len(arranged) - 2, len(arranged) - 1) else places
    ends_first = table.period_at and table.period_at[0] > table.period_at[1]
    return (len(arranged) + 1, len(arranged)) if ends_first else ()


def _index(columns: list[Column] | tuple[Column, ...], name: str) -> int:
    """A statement that names a column we do not have shows that our schema was wrong."""
    name = name.lower()
    for index, column in enumerate(columns):
        if column.name.lower() == name:
            return index
    raise UncertainDdlError
