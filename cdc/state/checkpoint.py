"""Where capture resumes. Everything before it has been confirmed by the broker."""

import secrets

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


class Checkpoint(Document, kw_only=True):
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
