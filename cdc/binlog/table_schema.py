"""What must be known of a table, beyond its table map, to read its rows as `SELECT` would."""

import msgspec

# Values as a `json` message has them, except that binary ones are still bytes. A column that the
# event leaves out, or that nobody asked for, has no key: absent is not NULL.
Value = int | float | str | bytes | None
Row = dict[str, Value]

# As a table map numbers them. The last is another name for the one before it.
GEOMETRIES = (
    *("geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon"),
    *("geomcollection", "geometrycollection"),
)
IMPLICIT_PERIOD = ("row_start", "row_end")  # of MariaDB's system versioning
# The column that Aliyun RDS adds to a table with no key. Its catalog hides it from most accounts.
ALIYUN_ROW_ID = "__#alibaba_rds_row_id#__"


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: str  # as information_schema's DATA_TYPE: "int", "varchar", "longblob", "inet6"
    length: int | None = None  # as declared: characters, bits, digits, or digits after the seconds
    scale: int | None = None
    unsigned: bool = False
    zerofill: bool = False
    nullable: bool = True
    charset: str | None = None  # MySQL's name for it; None for binary strings and all that is not text
    labels: tuple[str | None, ...] = ()  # of an ENUM or SET; None for one that could not be learnt


class TableSchema(msgspec.Struct, frozen=True, omit_defaults=True):
    database: str
    table: str
    columns: tuple[Column, ...]  # all that information_schema lists, invisible and generated ones too
    primary_key: tuple[str, ...] = ()
    # MariaDB logs columns of its own after these: an implicit period, then hashes of long UNIQUE keys.
    row_end: str | None = None  # of a system-versioned table; not in `columns` if the period is implicit
    hashed_keys: bool = False  # whether there may be such hashes
    # Where in a row an implicit period starts and ends, if not right after `columns` and in that order.
    period_at: tuple[int, ...] = ()
    aliyun_row_id: bool = False  # whether that column may follow `columns`

    def __str__(self) -> str:
        return f"{self.database}.{self.table}"

    @property
    def has_implicit_period(self) -> bool:
        return self.row_end is not None and all(column.name != self.row_end for column in self.columns)

    def with_implicit_period(self) -> list[Column]:
        """The columns in the order of a logged row, up to its hashes."""
        columns = list(self.columns)
        if self.has_implicit_period:
            places = self.period_at or (len(columns), len(columns) + 1)
            for place, name in sorted(zip(places, IMPLICIT_PERIOD, strict=True)):
                columns.insert(place, Column(name, "timestamp", 6))
        return columns
