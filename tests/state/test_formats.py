"""What a release has stored must open, whole, in every later one. Never edit the samples: add new ones."""

import json
from fnmatch import fnmatch
from pathlib import Path

import msgspec
import pytest

from cdc.apply.views.backfill import SyncProgress
from cdc.schema.journal import EntryPage, Head, SnapshotPart
from cdc.state.checkpoint import Checkpoint
from cdc.state.snapshots import SnapshotProgress
from cdc.state.store import FolderStore
from cdc.transport.dead_letters import DeadLetter

SAMPLES = Path(__file__).parent / "format-1"
KINDS = {
    "checkpoint": Checkpoint,
    "schema-*-head": Head,
    "schema-*-part-*": SnapshotPart,
    "schema-*-entries": EntryPage,
    "snapshot-*": SnapshotProgress,
    "sync.*": SyncProgress,
}


def holds(loaded, stored):
    """A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in loaded and holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) >= len(stored) and all(map(holds, loaded, stored))
    return loaded == stored


@pytest.mark.parametrize("pattern", KINDS)
def test_stored_documents_open_whole(pattern):
    store = FolderStore(SAMPLES)
    names = [name for name in store.names() if fnmatch(name, pattern)]
    assert names
    for name in names:
        loaded = json.loads(msgspec.json.encode(store.load(name, KINDS[pattern])))
        assert holds(loaded, json.loads((SAMPLES / f"{name}.json").read_bytes())["data"])


def test_a_dead_lettered_dead_letter_opens_whole():
    stored = (SAMPLES / "dead-letter.msgpack").read_bytes()
    letter = msgspec.msgpack.decode(stored, type=DeadLetter)
    assert (letter.source, letter.table, letter.key) == ("items", "shop.item", {"id": 7})
    assert holds(msgspec.structs.asdict(letter), msgspec.msgpack.decode(stored))
