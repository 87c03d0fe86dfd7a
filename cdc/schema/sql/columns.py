"""The grammar of a column definition. A word that it does not know makes the column uncertain."""

import re
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from cdc.binlog.charsets import as_stored, encoded, text_decoder
from cdc.binlog.statement import Statement
from cdc.binlog.table_schema import Column
from cdc.schema import datatypes
from cdc.schema.operations import INHERITED, UNCHANGED, ColumnClause, Dialect, Label
from cdc.schema.sql.tokens import NO_BACKSLASH_ESCAPES, Kind, TokenCursor
from cdc.schema.table import UncertainDdlError

_REAL_AS_FLOAT = 1 << 0
_ORACLE = 1 << 9
_MAXDB = 1 << 12
_SIZE = re.compile(r"(?=.)([0-9]*)(\.[0-9]*)?")  # the server drops a fraction

_ORACLE_TYPES = {"varchar2": "varchar", "raw": "varbinary", "clob": "longtext"}
_AS_DATETIME = {"oracle_schema": "date", "maxdb_schema": "timestamp"}
_TYPE_PHRASES = {
    "DOUBLE PRECISION": "double",
    "FLOAT8 PRECISION": "double",
    "CHAR VARYING": "varchar",
    "CHARACTER VARYING": "varchar",
    "LONG VARBINARY": "mediumblob",
    "LONG VARCHAR": "mediumtext",
    "LONG VARCHARACTER": "mediumtext",
    "LONG CHAR VARYING": "mediumtext",
    "LONG CHARACTER VARYING": "mediumtext",
    "LONG": "mediumtext",
}
_CHARSET_WORDS = {"ASCII": "latin1", "UNICODE": "ucs2", "BYTE": "binary"}
_IDLE_WORDS = (
    "SIGNED", "VIRTUAL", "STORED", "PERSISTENT", "GENERATED ALWAYS", "ENABLE",
    "ENFORCED", "NOT ENFORCED", "NOT SECONDARY", "WITHOUT SYSTEM VERSIONING",
)  # fmt: skip
_IDLE_SETTINGS = (
    "COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "REF_SYSTEM_ID", "ENGINE_ATTRIBUTE",
    "SECONDARY_ENGINE_ATTRIBUTE",
)  # fmt: skip
_NESTING = {"CASE": 1, "END": -1, "{": 1, "}": -1}
_REFERENCE_ACTIONS = ("RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION")


class SessionSettings(NamedTuple):
    statement: Statement
    dialect: Dialect

    def in_mode(self, mode: int) -> bool:
        return bool(self.statement.sql_mode & mode)


def parse_column(cursor: TokenCursor, session: SessionSettings) -> ColumnClause:
    """A name, a type, and attributes up to the cursor's end."""
    name = column_name(cursor)
    if cursor.accept("SERIAL"):
        clause = ColumnClause(Column(name, "bigint", unsigned=True, nullable=False), unique=True)
        clause.auto_increment = True
    else:
        clause = _parse_type(cursor, name, session)
    while cursor:
        if changes := _parse_attribute(cursor, clause, session):
            clause.column = replace(clause.column, **changes)
    column = clause.column
    if column.type not in datatypes.SIGNED_TYPES:
        column = replace(column, unsigned=False, zerofill=False)
    if column.type not in datatypes.CHARACTER_TYPES:
        column = replace(column, charset=None)
    if not session.statement.spells_for_certain(name):
        raise UncertainDdlError
    clause.column = column
    return clause


def column_name(cursor: TokenCursor) -> str:
    cursor.accept(".")
    name = cursor.name()
    while cursor.accept("."):  # 5.7 and MariaDB allow table.column
        name = cursor.name()
    return name


def parse_charset(cursor: TokenCursor, dialect: Dialect) -> str | None:
    """A CHARACTER SET or COLLATE, if one comes next: a name, INHERITED or UNCHANGED."""
    collates = cursor.accept("COLLATE")
    if not (collates or cursor.accept("CHARACTER SET", "CHAR SET", "CHARSET")):
        return None
    cursor.accept("=")
    name = cursor.name()
    charset = dialect.utf8 if name.lower().partition("_")[0] == "utf8" else datatypes.charset_name(name)
    return UNCHANGED if collates and dialect.mariadb and charset in (INHERITED, "uca1400") else charset


def _parse_type(cursor: TokenCursor, name: str, session: SessionSettings) -> ColumnClause:
    kind, charset = _parse_type_name(cursor, session)
    implicitly_required = kind == "timestamp" and not session.statement.explicit_defaults_for_timestamp
    column = Column(name, kind, charset=charset, nullable=not implicitly_required)
    arguments = cursor.group().split() if cursor.word == "(" else []
    if kind in ("enum", "set"):
        return ColumnClause(column, tuple(_label(argument, session.statement) for argument in arguments))
    sizes = list(map(_size, arguments))
    if kind in ("text", "blob") and sizes and (sizes[0] or session.dialect.mysql_8):
        column = replace(column, type="text", charset="binary" if kind == "blob" else None)
        return ColumnClause(column, text_characters=sizes[0])
    if kind == "varbinary":  # like a VARCHAR, it can be too long to stay one
        column = replace(column, type="varchar", charset="binary")
    return ColumnClause(datatypes.sized(column, sizes))


def _parse_type_name(cursor: TokenCursor, session: SessionSettings) -> tuple[str, str | None]:
    """The type, and the character set that it implies."""
    schema = _parse_type_schema(cursor, session)
    if cursor.accept("NVARCHAR", "NCHAR VARCHAR", "NCHAR VARCHARACTER", "NCHAR VARYING"):
        return "varchar", "utf8mb3"
    if cursor.accept("NCHAR"):
        return "char", "utf8mb3"
    if cursor.accept("REAL"):
        return "float" if session.in_mode(_REAL_AS_FLOAT) else "double", None
    if session.dialect.mariadb and cursor.accept("JSON"):
        return "longtext", "utf8mb4"
    charset = "utf8mb3" if cursor.accept("NATIONAL") else None
    for phrase, kind in _TYPE_PHRASES.items():
        if cursor.accept(phrase):
            return kind, charset
    word = cursor.name().lower()
    if session.dialect.mariadb and session.in_mode(_ORACLE):
        has_size = cursor.word == "("
        by_size = {"number": "decimal" if has_size else "double", "blob": "blob" if has_size else "longblob"}
        word = (_ORACLE_TYPES | by_size).get(word, word)
    if (kind := datatypes.ALIASES.get(word, word)) not in datatypes.TYPES:
        raise UncertainDdlError
    return "datetime" if kind == _AS_DATETIME.get(schema) else kind, charset


def _parse_type_schema(cursor: TokenCursor, session: SessionSettings) -> str:
    """MariaDB's name for whose meaning a type has. MySQL 5.7 has MaxDB's too."""
    if cursor.peek(1).word == ".":
        schema = cursor.name().lower()
        cursor.take()
        return schema
    if session.dialect.mariadb and session.in_mode(_ORACLE):
        return "oracle_schema"
    return "maxdb_schema" if session.in_mode(_MAXDB) else ""


def _size(cursor: TokenCursor) -> int:
    if not (size := _SIZE.fullmatch(cursor.take().word)) or cursor:
        raise UncertainDdlError
    return int(size[1].lstrip("0")[:20] or 0)


def _label(cursor: TokenCursor, statement: Statement) -> Label:
    token = cursor.take()
    if token.kind is Kind.BYTES and not cursor:
        return Label(None, bytes.fromhex(token.text), is_binary=True)
    if cursor or token.kind is not Kind.STRING:
        raise UncertainDdlError
    if not statement.spells_for_certain(token.text):
        return Label(None, None)
    client, connection = statement.client_charset, statement.connection_charset
    if statement.may_be_rewritten:
        # The server writes with escapes and in utf8mb3, whatever the session's settings.
        is_escaped = "\\" in token.text and statement.sql_mode & NO_BACKSLASH_ESCAPES
        if is_escaped or not (
            token.text.isascii() or (client.startswith("utf8") and connection.startswith("utf8"))
        ):
            return Label(None, None)
        return Label(token.text, token.text.encode(), may_be_masked="?" in token.text)
    if "binary" not in (client, connection):
        text = token.text if client == connection else as_stored(connection, token.text)
        return Label(text, None if text is None else encoded(connection, text))
    # To and from `binary`, nothing is converted.
    raw = token.text.encode() if client == "binary" else encoded(client, token.text)
    with suppress(UnicodeDecodeError):
        if raw is not None and connection != "binary":
            return Label(text_decoder(connection)(raw), raw)
    return Label(None, raw, is_binary=connection == "binary")


def _parse_attribute(
    cursor: TokenCursor, clause: ColumnClause, session: SessionSettings
) -> dict[str, object] | None:
    """Reads one attribute, and returns what it changes in the column."""
    if cursor.accept("NOT NULL"):
        return {"nullable": False}
    if cursor.accept("NULL", "\\N"):
        return {"nullable": True}
    if cursor.accept("UNSIGNED"):
        return {"unsigned": True}
    if cursor.accept("ZEROFILL"):
        return {"unsigned": True, "zerofill": True}
    if charset := parse_charset(cursor, session.dialect):
        return _collated(clause, None if charset == UNCHANGED else charset)
    if cursor.word in _CHARSET_WORDS:
        return _collated(clause, _CHARSET_WORDS[cursor.take().word])
    if cursor.accept("BINARY"):  # a collation that fits any character set
        clause.follows_table = session.dialect.mariadb and clause.column.charset is None
        return None
    if cursor.accept("AUTO_INCREMENT"):
        clause.auto_increment = True
    elif cursor.accept("SERIAL DEFAULT VALUE"):
        clause.auto_increment = clause.unique = True
    elif cursor.accept("AS ROW START"):
        clause.starts_row = True
    elif cursor.accept("AS ROW END"):
        clause.ends_row = True
    elif cursor.accept("AS"):
        cursor.group()
        return {"nullable": True} if session.dialect.mariadb else None  # even a TIMESTAMP
    else:
        _parse_flag(cursor, clause)
        return None
    return {"nullable": False}


def _collated(clause: ColumnClause, charset: str | None) -> dict[str, object]:
    """MariaDB lets a collation override what a type implies, so that a BLOB becomes a TEXT."""
    column = clause.column
    is_national = column.charset == "utf8mb3"
    if charset is None and (clause.names_charset or is_national):
        return {}
    clause.names_charset, clause.follows_table = charset is not None, charset is None
    return {"type": datatypes.TEXT_TWINS.get(column.type, column.type), "charset": charset}


def _parse_flag(cursor: TokenCursor, clause: ColumnClause) -> None:
    if cursor.accept("PRIMARY KEY", "KEY"):
        clause.primary = True
    elif cursor.accept("UNIQUE KEY", "UNIQUE"):
        clause.unique = True
    elif cursor.word in ("VISIBLE", "INVISIBLE"):
        clause.invisible = cursor.take().word == "INVISIBLE"
    elif cursor.accept("WITH SYSTEM VERSIONING"):
        clause.versioned = True
    elif cursor.accept("FIRST"):
        clause.first = True
    elif cursor.accept("AFTER"):
        clause.after = cursor.name()
    else:
        _skip_attribute(cursor)


def _skip_attribute(cursor: TokenCursor) -> None:
    if cursor.accept("DEFAULT", "ON UPDATE"):
        _skip_value(cursor)
    elif cursor.accept(*_IDLE_SETTINGS):
        cursor.accept("=")
        cursor.take()
    elif cursor.peek(1).word == "=":  # COMPRESSED, or an option of one of MariaDB's engines
        for _ in range(3):
            cursor.take()
    elif cursor.accept("CONSTRAINT"):
        cursor.until(("CHECK", "REFERENCES"))
    elif cursor.accept("CHECK"):
        cursor.group()
    elif cursor.accept("REFERENCES"):
        cursor.table()
        if cursor.word == "(":
            cursor.group()
        if cursor.accept("MATCH"):
            cursor.take()
        while cursor.accept("ON DELETE", "ON UPDATE"):
            cursor.expect(*_REFERENCE_ACTIONS)
    else:
        cursor.expect("COMPRESSED", *_IDLE_WORDS)


def _skip_value(cursor: TokenCursor) -> None:
    """A literal such as -.5 or _utf8'a' 'b', a call, or an expression that shows where it ends."""
    if cursor.accept("NEXT VALUE FOR", "PREVIOUS VALUE FOR"):
        cursor.table()
        return
    while cursor.accept("-", "+", "@"):
        pass
    depth = 0
    while (depth := depth + _NESTING.get(cursor.word, 0)) > 0:
        cursor.skip()
    cursor.skip()
    if cursor.word == "(":
        cursor.skip()
    while cursor.peek().kind in (Kind.STRING, Kind.BYTES):
        cursor.take()
