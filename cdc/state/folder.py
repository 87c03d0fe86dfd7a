"""State as JSON files in a folder that only its owner can read."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cdc.atomic_file import replace_file, sync_folder
from cdc.config.settings import Settings
from cdc.errors import CdcError
from cdc.state.store import Store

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
