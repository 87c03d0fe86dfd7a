"""MySQL or MariaDB with its binlog on, the account `cdc` (password `cdc`), and `root` (no password)."""

import hashlib
import os
import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

import pymysql
from pymysql.constants import CLIENT

from cdc.sandbox.packages import SandboxError, cached, install
from cdc.sandbox.server import Server

MARIADB = "mariadb-10.11"
FLAVORS = ("mysql-5.7", "mysql-8.0", "mysql-8.4", "mysql-9", MARIADB)
ACCOUNTS = """\
SET sql_log_bin = 0;
CREATE USER IF NOT EXISTS cdc@'%' IDENTIFIED BY 'cdc';
GRANT SELECT, SHOW VIEW, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc@'%';
"""
# A data directory works only with the values that it was initialised with.
INITIALISATION_OPTIONS = ("--lower-case-table-names", "--innodb-page-size")


class MySQL(Server):
    """`options` are added to mysqld's command line at each start. `url` is the `cdc` account."""

    url_form = "mysql://cdc:cdc@{host}:{port}"

    def __init__(self, flavor: str = "mysql-8.4", *options: str) -> None:
        self.program = _find_mariadb() if flavor == MARIADB else install(flavor) / "bin/mysqld"
        super().__init__(flavor)
        self.flavor = flavor
        self.options = list(options)
        self.data_directory = self.directory / "data"
        fixed = [option for option in options if option.replace("_", "-").startswith(INITIALISATION_OPTIONS)]
        digest = hashlib.sha256(repr((fixed, self.program.stat().st_mtime)).encode()).hexdigest()[:8]
        template = cached(f"{flavor}-data-{digest}", lambda folder: self._initialise(folder, fixed))
        shutil.copytree(template, self.data_directory)
        self.write("accounts.sql", ACCOUNTS)

    @property
    def root_url(self) -> str:
        return f"mysql://root@{self.host}:{self.port}"

    def connect(self, **options: Any) -> "pymysql.Connection[Any]":
        """A root connection with autocommit, in utf8mb4. `options` go to PyMySQL."""
        options = {"user": "root", "autocommit": True, "charset": "utf8mb4", **options}
        return pymysql.connect(host=self.host, port=self.port, **options)

    def execute(self, sql: str, args: Any = None) -> list[tuple[Any, ...]]:
        """Runs one or more statements as root, on a new connection. Returns the last one's rows."""
        # The socket file needs no TLS handshake, even where the server requires secure transport.
        connection = self.connect(
            unix_socket=f"{self.directory}/socket", ssl_disabled=True, client_flag=CLIENT.MULTI_STATEMENTS
        )
        with connection, connection.cursor() as cursor:
            cursor.execute(sql, args)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return list(rows)

    def position(self) -> str:
        """The end of the binlog, as FILE:POS."""
        name = "BINARY LOG" if self.flavor in ("mysql-8.4", "mysql-9") else "MASTER"
        file, offset, *_ = self.execute(f"SHOW {name} STATUS")[0]
        return f"{file}:{offset}"

    def load_shop_schema(self) -> None:
        self.execute(files(__package__).joinpath("shop.sql").read_text(encoding="utf-8"))

    def command(self) -> list[str]:
        # The 5.7 build looks for its error texts in the wrong folder.
        messages = [f"--lc-messages-dir={self.program.parents[1]}/share/mysql"]
        return [
            str(self.program),
            *self._storage_options(),
            f"--bind-address={self.host}",
            f"--port={self.port}",
            f"--socket={self.directory}/socket",
            f"--init-file={self.directory}/accounts.sql",
            f"--secure-file-priv={self.directory}",
            "--loose-mysqlx=OFF",
            f"--server-id={self.port}",
            "--log-bin=binlog",
            "--relay-log=relay",
            "--binlog-format=ROW",
            *(["--loose-innodb-log-writer-threads=OFF"] if self.is_frugal else []),
            *(messages if self.flavor == "mysql-5.7" else []),
            *self.options,
        ]

    def is_ready(self) -> bool:
        try:
            self.connect(read_timeout=10).close()
        except pymysql.OperationalError:
            return False
        return True

    def _storage_options(self) -> list[str]:
        small_redo_log = "--innodb-redo-log-capacity=16M"
        if self.flavor in ("mysql-5.7", MARIADB):
            small_redo_log = "--innodb-log-file-size=16M"
        return [
            "--no-defaults",
            f"--datadir={self.data_directory}",
            "--innodb-use-native-aio=OFF",  # the kernel has contexts for only a few dozen servers
            small_redo_log,
        ]

    def _initialise(self, template: Path, options: list[str]) -> None:
        if self.flavor == MARIADB:
            program = self.program.parents[1] / "bin/mariadb-install-db"
            options = [*options, "--auth-root-authentication-method=normal", "--skip-test-db", "--force"]
        else:
            program, options = self.program, [*options, "--initialize-insecure"]
        self.run([str(program), *self._storage_options(), *options])
        # Without auto.cnf, each copy draws a server UUID of its own.
        shutil.copytree(self.data_directory, template, ignore=shutil.ignore_patterns("auto.cnf"))
        shutil.rmtree(self.data_directory)


def _find_mariadb() -> Path:
    program = shutil.which("mariadbd", path=f"/usr/sbin{os.pathsep}{os.environ.get('PATH', '')}")
    if program is None:
        raise SandboxError(
            "MariaDB is not installed, and conda-forge has no build of it.",
            hint="On Debian 12: apt-get install mariadb-server-core mariadb-client-core",
        )
    return Path(program)
