"""Writing files so that a crash or power cut leaves the old content or the new, whole."""

import os
from pathlib import Path
from typing import BinaryIO


def unwritable_part(folder: Path) -> Path | None:
    """The folder, or the nearest above it that exists, if this user can make nothing there."""
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return None if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK) else nearest


def replace_file(path: Path, content: bytes, draft: BinaryIO) -> None:
    """`draft` is open, in the same folder. The rename itself is durable only after `sync_folder`."""
    with draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
