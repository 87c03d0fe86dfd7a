"""Where capture resumes. Everything before it is confirmed, or is owed to a consumer that it names."""

import secrets
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from cdc.config.settings import Settings
from cdc.mysql.database import Database
from cdc.mysql.position import Position
from cdc.state.store import DamagedStateError, Document, FolderStore, Store, open_store, state_folder

_NAME = "checkpoint"


class Prepared(msgspec.Struct, frozen=True):
    """Where the rows of an XA transaction that awaits its commit can be read again."""

    position: Position
    gtid: str | None


class Place(msgspec.Struct, frozen=True):
    """A point between two transactions, with all that a reader needs to start there."""

    position: Position
    server: str
    file_created: int | None
    gtids: str | None
    prepared: dict[str, Prepared]


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far one view or consumer has got."""

    behind: Place | None = None  # it has finished all before this. None is all that capture has read.
    behind_since: float | None = None  # when the oldest change that it has not finished was committed
    is_local: bool = False
    # The rest is for views.
    state: str = "working"
    backfill: tuple[str, bool] | None = None  # a request that no worker has taken over yet
    stamp: int = 0  # the highest that a worker has left in the target
    dead_keys: tuple[str, ...] = ()


class Checkpoint(Document, kw_only=True):
    FORMAT: ClassVar[int] = 2  # format 1 has no `consumers`. A release that ignored them would lose changes.

    position: Position
    server: str  # the identity of the server that `position` belongs to
    file_created: int | None = None  # tells this file from one of the same name after a reset
    gtids: str | None = None  # all that is before `position`; None if the server has no GTIDs
    schema_version: int | None = None
    prepared: dict[str, Prepared] = msgspec.field(default_factory=dict)
    listeners: tuple[str, ...] = ()  # those that have had their first start
    queues: tuple[str, ...] | None = None  # those that capture has declared, if it has stored them
    views_need_repair: bool = False  # a person moved the checkpoint, so changes may have been passed over
    pipeline_id: str | None = None  # random, and kept for life: views know their claims in targets by it
    predates_claims: bool = False  # it ran before it had an id, so its targets may hold unclaimed entries
    consumers: dict[str, Progress] | None = None

    @property
    def place(self) -> Place:
        return Place(self.position, self.server, self.file_created, self.gtids, self.prepared)

    @classmethod
    def at(cls, place: Place) -> "Checkpoint":
        return cls(**msgspec.structs.asdict(place))


def with_pipeline_id(checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint.pipeline_id:
        return checkpoint
    return replace(checkpoint, pipeline_id=secrets.token_hex(16), predates_claims=bool(checkpoint.listeners))


def load_checkpoint(store: Store) -> Checkpoint | None:
    """None only for a pipeline that has never started."""
    checkpoint = store.load(_NAME, Checkpoint)
    # A first start writes the checkpoint before anything else, so look again in case one just did.
    if checkpoint is None and store.names("schema-") and not (checkpoint := store.load(_NAME, Checkpoint)):
        raise DamagedStateError(
            f"{store.describe(_NAME)} is missing, though this pipeline has run before.",
            "Restore it from a backup. Or start again with `cdc position set FILE:POS` (or `now`).",
        )
    return checkpoint


def save_checkpoint(store: Store, checkpoint: Checkpoint) -> None:
    store.save(_NAME, checkpoint)


def stored_checkpoint(settings: Settings) -> Checkpoint | None:
    if not settings.state_table:
        return load_checkpoint(FolderStore(state_folder(settings)))
    with Database(settings.mysql) as database:
        return load_checkpoint(open_store(settings, database.query))
