"""Named documents that outlive the process. Each carries its format version and a checksum.

They are JSON files in a folder that only its owner can read, or rows of a MySQL table, which daemons on
several machines can share.
"""

import os
import stat
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec
from pymysql.constants import ER

from cdc.atomic_file import replace_file, sync_folder
from cdc.config.settings import Settings
from cdc.errors import CdcError, ConfigError, FatalError, NewerFormatError, OutageError
from cdc.mysql.database import Arguments, QueryError, quote_name


class Document(msgspec.Struct):
    """Raise FORMAT, with a migration, for any change that older documents would not decode under."""

    FORMAT: ClassVar[int] = 1


D = TypeVar("D", bound=Document)


class DamagedStateError(FatalError):
    pass


class _Envelope(msgspec.Struct):
    format: int
    crc32: int
    data: msgspec.Raw

    @property
    def is_whole(self) -> bool:
        return zlib.crc32(self.data) == self.crc32


class Store(ABC):
    """A write is atomic and durable. Names hold only letters, digits, `_`, `-` and `.`."""

    def load(self, name: str, kind: type[D]) -> D | None:
        if (stored := self._read(name)) is None:
            return None
        try:
            envelope = msgspec.json.decode(stored, type=_Envelope)
            if envelope.format > kind.FORMAT:
                raise NewerFormatError(self.describe(name), envelope.format, kind.FORMAT)
            if not envelope.is_whole:
                raise ValueError("its checksum is wrong")
            return msgspec.json.decode(envelope.data, type=kind)
        except ValueError as error:
            raise DamagedStateError(
                f"{self.describe(name)} is damaged: {error}.",
                "Restore it from a backup. Or start again with `cdc position set FILE:POS` (or `now`), "
                "which backfills the views.",
            ) from None

    def is_whole(self, name: str) -> bool:
        try:
            return msgspec.json.decode(self._read(name) or b"", type=_Envelope).is_whole
        except ValueError:
            return False

    def save(self, name: str, document: Document) -> None:
        data = msgspec.json.encode(document)
        self._write(
            name, msgspec.json.encode(_Envelope(document.FORMAT, zlib.crc32(data), msgspec.Raw(data)))
        )

    @abstractmethod
    def names(self, prefix: str = "") -> list[str]:
        """Sorted."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def describe(self, name: str) -> str:
        """Where a person finds the document."""

    @abstractmethod
    def _read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def _write(self, name: str, stored: bytes) -> None: ...


FILE_MODE = 0o600
_FOLDER_MODE = 0o700
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def state_folder(settings: Settings) -> Path:
    return settings.state_dir / settings.name


def create_private_folder(folder: Path) -> None:
    """Also creates `state_dir`. One that exists keeps its mode, as it may hold more than state."""
    for each in (folder.parent, folder):
        if not each.is_dir():
            each.mkdir(_FOLDER_MODE, parents=True, exist_ok=True)
            give_to_folders_owner(each)
    restrict_to_owner(folder)


def restrict_to_owner(folder: Path) -> None:
    """Earlier releases left the folder and its files as the umask made them."""
    with suppress(OSError):  # it may be missing
        for path in (folder.resolve(), *folder.iterdir()):
            # Only an owner can change a mode, and some file systems have none.
            with suppress(OSError):
                mode = path.lstat().st_mode
                if mode & _OTHERS and not stat.S_ISLNK(mode):
                    path.chmod(stat.S_IMODE(mode) & ~_OTHERS)


def give_to_folders_owner(path: Path) -> None:
    """Else what a command run by root leaves behind would be closed to the daemon."""
    if os.geteuid() == 0:
        with suppress(OSError):
            folder = path.parent.stat()
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


class FolderStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._is_private = False

    def names(self, prefix: str = "") -> list[str]:
        with disk_errors(self.folder):
            return sorted(file.stem for file in self.folder.glob(f"{prefix}*.json"))

    def delete(self, name: str) -> None:
        with disk_errors(self.folder):
            self._path(name).unlink(missing_ok=True)

    def describe(self, name: str) -> str:
        return str(self._path(name))

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def _read(self, name: str) -> bytes | None:
        with disk_errors(self.folder):
            try:
                return self._path(name).read_bytes()
            except FileNotFoundError:
                return None

    def _write(self, name: str, stored: bytes) -> None:
        draft = self.folder / f".{name}.new"
        with disk_errors(self.folder):
            if not (self._is_private and self.folder.is_dir()):
                create_private_folder(self.folder)
                self._is_private = True
            with open(draft, "wb", opener=_open_privately) as file:
                give_to_folders_owner(draft)
                replace_file(self._path(name), stored, file)
            sync_folder(self.folder)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, FILE_MODE)


@contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CdcError(
            f"The state folder {folder} cannot be used: {error.strerror}.",
            "Run cdc as the user that owns it, and give it free space. The last good checkpoint is kept.",
        ) from None


Query = Callable[[str, Arguments], list[tuple[Any, ...]]]

_ABSENT = (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR)
_DENIED = (ER.TABLEACCESS_DENIED_ERROR, ER.DBACCESS_DENIED_ERROR, ER.BAD_DB_ERROR)
_COLUMNS = (
    "pipeline VARCHAR(48) NOT NULL, name VARCHAR(128) NOT NULL, document LONGBLOB NOT NULL,"
    " PRIMARY KEY (pipeline, name)"
)


class TableStore(Store):
    def __init__(self, query: Query, table: str, pipeline: str) -> None:
        self._query = query
        self._database, _, name = table.partition(".")
        self._table = quote_name(self._database, name).replace("%", "%%")
        self._pipeline = pipeline

    def names(self, prefix: str = "") -> list[str]:
        rows = self._run(f"SELECT name FROM {self._table} WHERE pipeline = %s")
        return sorted(name for (name,) in rows if name.startswith(prefix))

    def delete(self, name: str) -> None:
        self._run(f"DELETE FROM {self._table} WHERE pipeline = %s AND name = %s", name)

    def describe(self, name: str) -> str:
        return f"the row `{name}` of {self._table}"

    def _read(self, name: str) -> bytes | None:
        rows = self._run(f"SELECT document FROM {self._table} WHERE pipeline = %s AND name = %s", name)
        return rows[0][0] if rows else None

    def _write(self, name: str, stored: bytes) -> None:
        self._run(f"REPLACE INTO {self._table} VALUES (%s, %s, %s)", name, stored, creating=True)

    def _run(self, sql: str, *arguments: object, creating: bool = False) -> list[tuple[Any, ...]]:
        try:
            try:
                return self._query(sql, (self._pipeline, *arguments))
            except QueryError as error:
                if error.code not in _ABSENT:
                    raise
                if not creating:
                    return []
            options = "ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
            self._query(f"CREATE TABLE IF NOT EXISTS {self._table} ({_COLUMNS}) {options}", ())
            return self._query(sql, (self._pipeline, *arguments))
        except QueryError as error:
            if error.code not in _DENIED:
                raise OutageError("mysql", f"The state table cannot be used. {error.message}") from None
            raise state_table_denied(self._database, error) from None


def state_table_denied(database: str, error: QueryError) -> ConfigError:
    return ConfigError(
        f"The state table cannot be used. {error.message}",
        f"CREATE DATABASE IF NOT EXISTS {quote_name(database)}; "
        f"GRANT CREATE, SELECT, INSERT, DELETE ON {quote_name(database)}.* TO the account in [mysql] url.",
    )


def open_store(settings: Settings, query: Query) -> Store:
    """`query` is used only for a state table. To write capture's own documents, give the lease's."""
    if settings.state_table:
        return TableStore(query, settings.state_table, settings.name)
    return FolderStore(state_folder(settings))
