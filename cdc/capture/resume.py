"""Finds where a checkpoint lies on the server that answers now, or says why it cannot."""

from msgspec.structs import replace

from cdc.binlog.gtid import GtidSet, parse_gtid
from cdc.binlog.source import Source, position_after_gtids, position_of_gtid, usable_position
from cdc.config.settings import Settings
from cdc.errors import CdcError, FatalError, OutageError
from cdc.logs import log
from cdc.mysql.position import FIRST_OFFSET, Position
from cdc.state.checkpoint import Checkpoint, Prepared, load_checkpoint, save_checkpoint, with_pipeline_id
from cdc.state.lease import Lease
from cdc.state.store import DamagedStateError, open_store

_AFTER_A_JUMP = (
    "Views then repair themselves (`cdc verify` checks them); `cdc sync LISTENER` sends other consumers "
    "the present rows."
)


def checkpoint_at(source: Source, position: Position) -> Checkpoint:
    return Checkpoint(
        position=position, server=source.server.identity, file_created=source.file_created(position.file)
    )


def move_checkpoint(settings: Settings, position: Position | None) -> Position:
    """None is the binlog's end. This is also the way out of a damaged or lost checkpoint."""
    with Lease(settings) as lease, Source(settings.mysql) as source:
        if not lease.acquire(seconds=2):
            raise CdcError(
                f"A daemon is capturing for `{settings.name}`, so its checkpoint cannot be moved.",
                "Stop it and its standbys first. To send a range again while it runs, use `cdc replay`.",
            )
        moved = checkpoint_at(source, usable_position(source, position) if position else source.end())
        store = open_store(settings, lease.query)
        try:
            if old := load_checkpoint(store):
                moved = replace(
                    moved,
                    listeners=old.listeners,
                    queues=old.queues,
                    consumers=old.consumers,
                    views_need_repair=True,
                    pipeline_id=old.pipeline_id,
                    predates_claims=old.predates_claims,
                )
        except DamagedStateError:
            moved = replace(moved, views_need_repair=True)
        save_checkpoint(store, with_pipeline_id(moved))
        if not all(store.is_whole(name) for name in store.names("schema-")):
            for name in store.names("schema-"):
                store.delete(name)
        for name in store.names("snapshot-"):
            if not store.is_whole(name):
                store.delete(name)
        return moved.position


def resume_point(source: Source, checkpoint: Checkpoint) -> Checkpoint:
    if checkpoint.server != source.server.identity:
        return _after_failover(source, checkpoint)
    _require_same_log(source, checkpoint)
    if not source.server.has_gtids:
        return replace(checkpoint, gtids=None)
    if checkpoint.gtids is None:
        return replace(checkpoint, gtids=str(source.gtids_at(checkpoint.position)))
    return checkpoint


def _require_same_log(source: Source, checkpoint: Checkpoint) -> None:
    position, address = checkpoint.position, source.database.address
    oldest = Position(source.files()[0].file, FIRST_OFFSET)
    if source.has(position):
        if checkpoint.file_created in (None, source.file_created(position.file)):
            return
    elif position < oldest:
        raise FatalError(
            f"The checkpoint is {position}, but {address} has purged its logs up to {oldest}. "
            "The changes between the two are lost.",
            f"Run `cdc position set {oldest}` and start cdc again. {_AFTER_A_JUMP}",
        )
    raise FatalError(
        f"The checkpoint is {position}, but the logs on {address} were reset or cut short: they now run "
        f"from {oldest} to {source.end()}. Changes after the checkpoint may be lost.",
        f"Run `cdc position set {oldest}` (or `now`) and start cdc again. {_AFTER_A_JUMP}",
    )


def _after_failover(source: Source, checkpoint: Checkpoint) -> Checkpoint:
    def refusal(difference: str) -> FatalError:
        return FatalError(
            f"{source.database.address} is now the server {source.server.identity}, and the checkpoint "
            f"{checkpoint.position} belongs to {checkpoint.server}. {difference}",
            "Point [mysql] url back at that server, or at a replica that has logged all of its GTIDs. "
            f"To go on here with a gap, run `cdc position set now`. {_AFTER_A_JUMP}",
        )

    if checkpoint.gtids is None or not source.server.has_gtids:
        raise refusal("Without GTIDs on both, the same place cannot be found here.")
    handled = GtidSet(checkpoint.gtids)
    if lacking := handled - source.executed_gtids():
        raise refusal(f"This server lacks the transactions {lacking}, which cdc has already read.")
    try:
        position = position_after_gtids(source, handled)
        prepared = {
            xid: Prepared(position_of_gtid(source, parse_gtid(each.gtid)), each.gtid)
            for xid, each in checkpoint.prepared.items()
            if each.gtid
        }
    except OutageError:
        raise
    except CdcError as error:
        raise refusal(error.message) from None
    log.warning("following a failover", server=source.server.identity, position=str(position))
    return replace(
        checkpoint,
        position=position,
        server=source.server.identity,
        file_created=source.file_created(position.file),
        prepared=prepared,
    )
