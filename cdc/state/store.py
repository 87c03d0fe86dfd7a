"""Named documents that outlive the process. Each carries its format version and a checksum."""

import zlib
from abc import ABC, abstractmethod
from typing import ClassVar, TypeVar

import msgspec

from cdc.errors import FatalError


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
                raise FatalError(
                    f"{self.describe(name)} has format {envelope.format}; this release reads {kind.FORMAT}.",
                    "Run the release that wrote it, or a later one.",
                )
            if not envelope.is_whole:
                raise ValueError("its checksum is wrong")
            return msgspec.json.decode(envelope.data, type=kind)
        except ValueError as error:
            raise DamagedStateError(
                f"{self.describe(name)} is damaged: {error}.",
                "Restore it from a backup. Or start again with `cdc position set FILE:POS` (or `now`), "
                "then run `cdc verify --repair`.",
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
