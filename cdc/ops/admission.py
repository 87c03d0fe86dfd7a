"""What a pipeline must pass before it first runs, or takes the place of a running one."""

from collections.abc import Sequence

from cdc.binlog.source import Source
from cdc.broker.link import Connection
from cdc.broker.topology import Topology
from cdc.capture.requirements import raise_first
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.config.settings import Settings
from cdc.errors import CdcError, ConfigError, OutageError
from cdc.ops.checks.essentials import logging_problems, table_problems
from cdc.state.checkpoint import stored_checkpoint


def has_never_started(settings: Settings) -> bool:
    try:
        return stored_checkpoint(settings) is None
    except OutageError:
        return False  # the state table cannot be asked, and a standby must come up during an outage too


def admit_first_start(pipeline: Pipeline, consumers: Sequence[ConsumerSpec]) -> None:
    """Now, a server that does not answer is a mistake in the settings and not an outage."""
    with Source(pipeline.settings.mysql) as source:
        raise_first(logging_problems(pipeline, source))
        raise_first(table_problems(pipeline, source, started=()))
    Connection(pipeline.settings.rabbitmq, "probe").close()
    for consumer in consumers:
        consumer.probe(pipeline)


def admit_reload(old: Pipeline, new: Pipeline, consumers: Sequence[ConsumerSpec], captures: bool) -> None:
    _require_same_identity(old.settings, new.settings)
    if captures:
        with Source(new.settings.mysql) as source:
            raise_first(logging_problems(new, source))
            raise_first(table_problems(new, source, started=old.listeners))
    for consumer in consumers:
        try:
            consumer.probe(new)
        except CdcError:
            # One that is broken already must not keep the others from being changed.
            if all(_is_sound(each, old) for each in old.consumers if each == consumer):
                raise
    with Connection(new.settings.rabbitmq, "probe") as link:
        # Last, as it alone leaves a trace. Only new queues: a lost one is for capture to notice.
        Topology(link, new).declare(set(new.queues()) - set(old.queues()))


def _is_sound(consumer: ConsumerSpec, pipeline: Pipeline) -> bool:
    try:
        consumer.probe(pipeline)
    except CdcError:
        return False
    return True


def _require_same_identity(old: Settings, new: Settings) -> None:
    pairs = {
        "name": (old.name, new.name),
        "state_dir": (old.state_dir, new.state_dir),
        "state_table": (old.state_table, new.state_table),
        "[mysql]": (old.mysql_section, new.mysql_section),
        "[http] listen": (old.http.listen, new.http.listen),
    }
    for key, (before, after) in pairs.items():
        if before != after:
            raise ConfigError(f"{key} has changed, which a running daemon cannot follow.", "Restart it.")
