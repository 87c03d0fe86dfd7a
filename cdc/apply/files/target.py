"""A view's entries as files in one folder.

A lock on the folder is held from before the SELECT until after the write, so writes land in the order of
their reads. A page is written beside its place and renamed into it: a reader sees the old one or the new.
Before that, an empty file of the same name in a hidden folder signs the page as the view's own.
"""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import msgspec
from filelock import FileLock

from cdc.apply.files.page import page_of
from cdc.apply.files.spec import FileViewSpec
from cdc.apply.views.naming import Naming
from cdc.apply.views.paging import paged
from cdc.apply.views.query import ViewQuery
from cdc.apply.views.query_result import QueryResult
from cdc.apply.views.target import STAMP_LEAP, Claim, Entry, Memo, Outcome, Read, Rejected, Target, key_by_key
from cdc.atomic_file import replace_file, sync_folder, unwritable_part
from cdc.errors import ConfigError, OutageError
from cdc.transport.backfills import BackfillRequest

_MARK_FORMAT = 1
# What would leave the folder, hide the file, or make two keys share a name.
_UNSAFE = re.compile(r"^\.|[\x00-\x1f\x7f%/\\]")
_CAUSED_BY_THE_NAME = {errno.ENAMETOOLONG, errno.EISDIR, errno.EILSEQ}


class FileTarget(Target):
    spec: FileViewSpec
    holds_json = False

    def __init__(self, spec: FileViewSpec, pipeline: object, query: ViewQuery) -> None:
        self.spec = spec
        self._naming = Naming(spec, lambda: query.key_type)
        self._folder, self._is_composite = spec.folder, len(spec.key_slots) > 1
        # Not hidden, so that `rm folder/*` takes it too.
        self._mark = self._folder / f"{spec.name}.cdc-filled"
        self._claim = self._folder / ".cdc-claim"
        self._memo, self._stamp = self._folder / ".cdc-memo", self._folder / ".cdc-stamp"
        self._signatures = self._folder / ".cdc-own"
        # Format 1 signed nothing. No page's name has a first dot.
        self._signing = self._signatures / ".begun"

    def close(self) -> None:
        """Nothing stays open."""

    def fingerprint(self) -> str:
        return self.spec.fingerprint(sorted(page_of(self.spec).sources.items()))

    def misfits(self, fields: Sequence[str]) -> Iterator[ConfigError]:
        try:
            page_of(self.spec).check(fields)
        except ConfigError as problem:
            yield problem

    def probe(self, is_sound: bool) -> None:
        spec = self.spec
        if nearest := unwritable_part(self._folder.resolve()):
            raise spec.error(
                f"cannot make files in {nearest}.", "Let this user write there, or change `file`."
            )

    def render(self, found: QueryResult, rejected: Rejected) -> dict[str, Entry]:
        return key_by_key(found.by_key(found.rows()), page_of(self.spec).render, rejected)

    def update(self, keys: Sequence[str], read: Read) -> Outcome:
        outcome = Outcome()
        with self._locked():
            for key, page in read(self.render).items():
                try:
                    self._write_page(self._path(key), page)
                except OSError as error:
                    if error.errno not in _CAUSED_BY_THE_NAME:
                        raise
                    if page is not None:
                        outcome.rejected[key] = f"its file cannot be made: {error.strerror}"
        return outcome

    def fetch(self, keys: Sequence[str]) -> dict[str, bytes]:
        with self._errors():
            return {key: page for key in keys if (page := _content_of(self._path(key))) is not None}

    def stored_keys(self) -> Iterator[list[str]]:
        with self._errors(), suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            names = (entry.name for entry in entries if not entry.is_dir(follow_symlinks=False))
            keys = (key for name in names if (key := self._own_key(name)) is not None)
            yield from paged(keys)

    def authorship(self, keys: Sequence[str]) -> dict[str, bool]:
        paths = {key: self._path(key) for key in keys}
        # Unlike `Path.exists`, this takes a name that is too long for one that is not there.
        is_there = os.path.lexists
        return {key: is_there(self._signatures / path.name) for key, path in paths.items() if is_there(path)}

    def claim(self) -> Claim | None:
        with self._errors():
            stored = _content_of(self._claim)
        return Claim.parse(stored, str(self._claim)) if stored else None

    def store_claim(self, claim: Claim) -> None:
        with self._locked():
            self._write(self._claim, msgspec.json.encode(claim))
            self._claim.chmod(0o640)  # it has MySQL's address, and a web server serves this folder

    def memo(self) -> Memo | None:
        with self._errors():
            stored = _content_of(self._memo)
        return Memo.parse(stored, str(self._memo)) if stored else None

    def store_memo(self, memo: Memo) -> None:
        with self._locked():
            self._write(self._memo, msgspec.json.encode(memo))
            self._memo.chmod(0o640)

    def stamp(self) -> int:
        with self._errors():
            return int(_content_of(self._stamp) or 0)

    def advance_stamp(self, known: int, *, force: bool = False) -> int:
        with self._locked():
            if not 0 < (stamp := self.stamp()) < known or force:
                stamp = max(stamp, known) + (STAMP_LEAP if force or not stamp else 1)
                self._write(self._stamp, b"%d" % stamp)
            return stamp

    def is_marked_by_another(self) -> bool:
        with self._errors():
            return not self._mark.exists() and any(self._folder.glob("*.cdc-filled"))

    def loss(self) -> BackfillRequest | None:
        with self._errors():
            mark = _content_of(self._mark)
        if mark is None:
            return BackfillRequest("its folder is new or was emptied", False)
        if mark != self._wanted_mark():
            return BackfillRequest("the view or its template was edited", True)
        return (
            None if os.path.lexists(self._signing) else BackfillRequest("its pages are not signed yet", True)
        )

    def note_backfill(self) -> None:
        with self._locked():
            self._signing.touch()
            self._write(self._mark, self._wanted_mark())

    def _wanted_mark(self) -> bytes:
        return f"{_MARK_FORMAT} {self.fingerprint()}\n".encode()

    def name_of(self, key: str) -> str:
        return str(self._path(key))

    def _path(self, key: str) -> Path:
        name_of = self._naming.name_of
        return self._folder / (_escaped(name_of(key)) if self._is_composite else name_of(_escaped(key)))

    def _own_key(self, name: str) -> str | None:
        key = self._naming.key_in(unquote(os.fsencode(name)) if self._is_composite else name)
        if key and not self._is_composite:
            key = unquote(os.fsencode(key))
        return key if key is not None and self._path(key).name == name else None

    def _write_page(self, path: Path, page: Entry) -> None:
        signature = self._signatures / path.name
        if page is None:
            path.unlink(missing_ok=True)
            signature.unlink(missing_ok=True)
        else:
            signature.touch()
            self._write(path, page)

    def _write(self, path: Path, content: bytes) -> None:
        if content != _content_of(path):  # an unchanged page keeps its time, and so its ETag
            draft = self._folder / ".cdc-draft"
            draft.unlink(missing_ok=True)
            replace_file(path, content, draft.open("xb"))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """What was written inside is on disk when this ends."""
        with self._errors():
            self._signatures.mkdir(parents=True, exist_ok=True)
            with FileLock(self._folder / ".cdc-lock"):
                yield
                sync_folder(self._signatures)
                sync_folder(self._folder)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutageError(
                "files",
                f"The folder {self._folder} cannot be used: {error.strerror}.",
                "Check its permissions, and the free space of its disk.",
            ) from None


def _escaped(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _content_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError as error:
        if error.errno not in {errno.ENOENT, *_CAUSED_BY_THE_NAME}:
            raise
        return None
