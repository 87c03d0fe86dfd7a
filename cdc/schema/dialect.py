"""Which of the three grammars a server speaks: MySQL 5.7's, that of MySQL 8 and later, or MariaDB's."""

from typing import NamedTuple, Self

from cdc.binlog.source import Source
from cdc.schema.datatypes import charset_name


class Dialect(NamedTuple):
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
