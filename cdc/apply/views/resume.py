"""Lets an interrupted `cdc sync` go on from where it was."""

import time
from collections.abc import Generator
from contextlib import suppress

import structlog

from cdc.apply.views.sync import Step, sync
from cdc.apply.views.view import View
from cdc.errors import CdcError
from cdc.state.store import DamagedStateError, Document, FolderStore, state_folder

log = structlog.get_logger()

_SAVE_SECONDS = 1
_WITNESSES_ASKED = 100  # if none of them has an entry, the next save asks again


class SyncProgress(Document):
    declaration: str
    after: str
    keys_done: int
    witness: str | None  # a key that was written. If it is gone, so may be all that was done.


class ResumableSync:
    def __init__(self, view: View, *, restart: bool) -> None:
        self._view = view
        self._store = FolderStore(state_folder(view.pipeline.settings))
        self._name = f"sync.{view.spec.name.encode('punycode').decode()}".removesuffix("-")
        # One that did not adopt has passed over what this one must remove.
        self._declaration = view.spec.fingerprint() + " adopt" * view.adopts
        self._saved = None if restart else self._load()
        self.keys_done = self._saved.keys_done if self._saved else 0

    def steps(self, rate: float | None) -> Generator[Step, None, None]:
        """Does the work as it is iterated."""
        view, saved = self._view, self._saved
        after, witness = (saved.after, saved.witness) if saved else (None, None)
        saved_at, may_save = time.monotonic(), True
        for step in sync(view, remove_extras=True, after=after, rate=rate):
            self.keys_done += step.size
            yield step
            # A key that was refused must come up again, so nothing after it counts as done.
            may_save = may_save and not step.rejected
            if may_save and step.resume_after is not None and time.monotonic() - saved_at > _SAVE_SECONDS:
                witness = witness or next(iter(view.target.fetch(step.keys[:_WITNESSES_ASKED])), None)
                may_save = self._save(
                    SyncProgress(self._declaration, step.resume_after, self.keys_done, witness)
                )
                saved_at = time.monotonic()
        with suppress(CdcError):
            self._store.delete(self._name)

    def _load(self) -> SyncProgress | None:
        try:
            saved = self._store.load(self._name, SyncProgress)
        except DamagedStateError:
            log.warning("starting from the beginning", damaged=self._store.describe(self._name))
            return None
        if saved and saved.declaration == self._declaration and saved.witness is not None:
            return saved if self._view.target.fetch([saved.witness]) else None
        return None

    def _save(self, progress: SyncProgress) -> bool:
        try:
            self._store.save(self._name, progress)
        except CdcError as error:
            log.warning("this sync cannot be resumed if it is interrupted", reason=error.message)
            return False
        return True
