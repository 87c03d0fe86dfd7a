"""What statements do to tables, with the syntax taken away."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from cdc.binlog.source import Source
from cdc.binlog.table_schema import Column
from cdc.schema.datatypes import charset_name
from cdc.schema.table import Name


class Dialect(NamedTuple):
    """Which of the three grammars a server speaks: MySQL 5.7's, that of MySQL 8 and later, or MariaDB's."""

    mariadb: bool = False
    mysql_5: bool = False
    utf8: str = "utf8mb3"  # what that name stands for

    @classmethod
    def of(cls, source: Source) -> Self:
        server = source.server
        if not server.is_mariadb:
            return cls(mysql_5=server.version < (8,))
        # It depends on old_mode, which the binlog does not have.
        return cls(mariadb=True, utf8=charset_name(source.database.value("SELECT CHARSET(_utf8'')")))

    @property
    def mysql_8(self) -> bool:
        return not (self.mariadb or self.mysql_5)


# In place of a character set.
INHERITED = "default"  # that of the database
UNSTATED = "unstated"  # one that the statement leaves out
UNCHANGED = "unchanged"  # that of the table, as after a collation that fits any


class Label(NamedTuple):
    """Of an ENUM or SET, before it is put in the column's character set. None stands for unknown."""

    text: str | None
    raw: bytes | None  # as the connection has it
    is_binary: bool = False  # its bytes are stored as they are
    may_be_masked: bool = False  # a `?` in it may stand for what utf8mb3 cannot hold


@dataclass(slots=True)
class ColumnClause:
    """Adds a column, or redefines the one that it `replaces`."""

    column: Column  # of a character type with no charset: the table's applies
    labels: tuple[Label, ...] = ()
    names_charset: bool = False  # and its type does not merely imply one
    follows_table: bool = False  # MariaDB gives it the table's character set, even beside CONVERT TO
    text_characters: int | None = None  # the n of TEXT(n)
    replaces: str | None = None
    only_renames: bool = False
    optional: bool = False  # IF EXISTS, or IF NOT EXISTS
    first: bool = False
    after: str | None = None
    primary: bool = False
    unique: bool = False
    invisible: bool = False
    auto_increment: bool = False
    starts_row: bool = False
    ends_row: bool = False
    versioned: bool = False


class PrimaryKey(NamedTuple):
    columns: tuple[str, ...]
    optional: bool  # IF NOT EXISTS
    has_period: bool = False  # WITHOUT OVERLAPS


@dataclass(slots=True)
class Edits:
    """All that one CREATE or ALTER says about a table's schema."""

    dialect: Dialect
    columns: list[ColumnClause] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    dropped_if_present: list[str] = field(default_factory=list)
    drops_key: bool = False
    keys: list[PrimaryKey] = field(default_factory=list)  # a second is behind IF NOT EXISTS
    period: tuple[str, ...] | None = None  # empty if it is dropped
    charset: str | None = None
    convert_to: str | Name | None = None  # a character set, or the database that has it
    row_id_invisible: bool | None = None
    innodb: bool | None = None
    partitioned: bool | None = None
    versioned: bool | None = None
    adds_hashable_key: bool = False  # MariaDB keeps a long UNIQUE key as a hidden column
    drops_hashable_key: bool = False


@dataclass(slots=True)
class Operation:
    name: Name

    @property
    def names(self) -> tuple[Name, ...]:
        return (self.name,)


@dataclass(slots=True)
class CreateDatabase(Operation):
    charset: str | None
    if_absent: bool


@dataclass(slots=True)
class AlterDatabase(Operation):
    charset: str | None


@dataclass(slots=True)
class Drop(Operation):
    """A table or a database."""


@dataclass(slots=True)
class Create(Operation):
    source: Edits | Name | None  # its definition, the table that it is LIKE, or None if that cannot be told
    if_absent: bool = False

    @property
    def names(self) -> tuple[Name, ...]:
        return (self.name, self.source) if isinstance(self.source, Name) else (self.name,)


@dataclass(slots=True)
class Alter(Operation):
    edits: Edits


@dataclass(slots=True)
class Rename(Operation):
    target: Name
    if_present: bool = False

    @property
    def names(self) -> tuple[Name, ...]:
        return (self.name, self.target)


@dataclass(slots=True)
class UnknownChange(Operation):
    """Anything may have happened to the table, or to all in the database."""


@dataclass(slots=True)
class Truncate(Operation):
    pass


@dataclass(slots=True)
class Write(Operation):
    """Rows change, and the binlog does not say which."""


def is_idle(operation: Operation) -> bool:
    """An ALTER that, by its text, leaves the table's schema alone."""
    return isinstance(operation, Alter) and operation.edits == Edits(operation.edits.dialect)
