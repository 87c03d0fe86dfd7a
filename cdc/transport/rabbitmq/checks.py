"""RabbitMQ, and the queues and exchanges that the pipeline names."""

from collections.abc import Iterator

from cdc.config.declarations import Pipeline
from cdc.findings import Finding, advice, ok, problem
from cdc.transport.base import Backlog
from cdc.transport.rabbitmq.connection import Connection
from cdc.transport.rabbitmq.conversion import is_outdated
from cdc.transport.rabbitmq.queues import (
    DEFAULT_DELIVERY_LIMIT,
    DeclaredQueue,
    describe_queue,
    exchange_difference,
)
from cdc.transport.rabbitmq.topology import RabbitTopology

_LIFT_BY_POLICY = 'Give it a policy with {"delivery-limit": -1}, or a dead-letter exchange.'


def check_broker(topology: RabbitTopology) -> Iterator[Finding]:
    connection, pipeline = topology.connection, topology.pipeline
    yield ok(f"Connected to {connection.address}, virtual host `{connection.address.path or '/'}`.")
    found = {queue: topology.backlog(queue) for queue in pipeline.queues()}
    yield from _backlogs(pipeline, found)
    declared = {queue: describe_queue(connection, queue) for queue, state in found.items() if state}
    yield from _types(connection, declared, will_create=not all(found.values()))
    if dead := topology.backlog(topology.dead_letters):
        declared[topology.dead_letters] = describe_queue(connection, topology.dead_letters)
    for queue, each in declared.items():
        yield from _losses(topology, queue, each) if each else [_undescribed(queue)]
    yield from _exchanges(pipeline, connection, topology)
    if dead and dead.records:
        yield advice(f"Dead letters are waiting: {dead.records}.", "See `cdc dead list`.")


def _backlogs(pipeline: Pipeline, found: dict[str, Backlog | None]) -> Iterator[Finding]:
    if missing := [queue for queue, state in found.items() if not state]:
        yield from _to_create("queues", missing)
    read_by_cdc = {queue for consumer in pipeline.consumers for queue in consumer.input_queues()}
    for queue, state in found.items():
        messages, consumers = state or (0, 0)
        if not consumers and queue not in read_by_cdc:
            yield advice(
                f"Nothing reads the queue `{queue}`, so messages pile up unread ({messages} now).",
                "Start its consumer, or take the queue out of its listener.",
            )


def _types(
    connection: Connection, declared: dict[str, DeclaredQueue | None], will_create: bool
) -> Iterator[Finding]:
    by_kind: dict[str, list[str]] = {}
    for queue, each in declared.items():
        if each:
            by_kind.setdefault(each.kind, []).append(queue)
    for kind, queues in by_kind.items():
        yield ok(f"These are {kind} queues: {', '.join(queues)}.")
    wanted = connection.settings.queue_type
    if wanted == "quorum":
        for queue in by_kind.get("classic", ()):
            yield advice(
                f"The queue `{queue}` exists as a classic queue. Only a quorum queue survives a power cut.",
                "Delete it once it is empty; cdc then declares a quorum queue.",
            )
    # With no `queue_type`, the queues that exist show the virtual host's default.
    elif "classic" in by_kind or (will_create and (wanted or not by_kind)):
        yield advice(
            "A classic queue keeps confirmed messages through a restart of the broker; "
            "only a quorum queue keeps them through a power cut.",
            'For queues that cdc creates, set `queue_type = "quorum"` in [rabbitmq]. '
            "Other programs that declare those queues must then say the same.",
        )


def _losses(topology: RabbitTopology, queue: str, declared: DeclaredQueue) -> Iterator[Finding]:
    if refusal := topology.refusal(queue, declared):
        yield problem(refusal.message, refusal.hint)
    elif is_outdated(topology, queue, declared):
        yield advice(
            f"An earlier release declared `{queue}` as a {declared.kind} queue that can lose messages. "
            "cdc converts it when it starts, and keeps what it holds.",
            "Stop the pipeline's processes of that release first.",
        )
    elif not declared.is_lasting:
        yield advice(
            f"The queue `{queue}` is not durable, or deletes itself, and its messages go with it.",
            "Delete it once it is empty; cdc then declares a durable one.",
        )
    elif (limit := declared.delivery_limit) is not None:
        is_default = declared.declared_limit is None
        origin = "RabbitMQ's default, unless a policy sets another" if is_default else "x-delivery-limit"
        yield advice(
            f"The quorum queue `{queue}` has a delivery limit of {limit} ({origin}): "
            "the broker drops a message that is redelivered more often.",
            _LIFT_BY_POLICY if is_default else "Declare it again without that argument, once it is empty.",
        )
    elif declared.kind == "quorum" and declared.declared_limit is None:
        yield advice(
            f"RabbitMQ 4 will give the quorum queue `{queue}` a delivery limit of {DEFAULT_DELIVERY_LIMIT}. "
            "It has none now, unless a policy sets one.",
            f"After that upgrade, and not before: {_LIFT_BY_POLICY}",
        )


def _undescribed(queue: str) -> Finding:
    return advice(
        f"The broker does not tell cdc the type or the delivery limit of the queue `{queue}`.",
        "See `rabbitmqctl list_queues name type arguments`.",
    )


def _exchanges(pipeline: Pipeline, connection: Connection, topology: RabbitTopology) -> Iterator[Finding]:
    declaring = [listener for listener in pipeline.listeners if listener.declares_exchange]
    kinds = {each.exchange: each.exchange_type for each in declaring if each.exchange}
    never_waits = {each.exchange for each in declaring if each.queues or each.unroutable == "drop"}
    missing = [exchange for exchange in kinds if not topology.has_exchange(exchange)]
    if missing:
        yield from _to_create("exchanges", missing)
    for exchange, kind in kinds.items():
        if exchange not in never_waits:
            yield advice(
                f"No listener binds a queue to `{exchange}`. While nothing else does, capture waits.",
                "Name a queue in the listener's `queues`, or start the program that binds its own.",
            )
        difference = None if exchange in missing else exchange_difference(connection, exchange, kind)
        if difference == "type":
            yield advice(
                f"The exchange `{exchange}` exists, and is not of the type {kind}. It is used as it is.",
                "Set `exchange_type` and `routing_key` to suit it.",
            )
        elif difference in ("durable", "auto_delete"):
            yield advice(
                f"The exchange `{exchange}` is not durable, or deletes itself, and its bindings go with it.",
                "Delete it; cdc then declares a durable one.",
            )


def _to_create(kind: str, names: list[str]) -> Iterator[Finding]:
    for name in names:
        if name.startswith("amq."):
            yield problem(f"`{name}` cannot be created: RabbitMQ keeps `amq.` for itself.", "Rename it.")
    yield ok(f"cdc will create these {kind}: {', '.join(names)}.")
