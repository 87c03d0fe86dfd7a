"""Chooses each consumer's back end. A broker's libraries are loaded only when it is used."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from cdc.closing import Closing
from cdc.config.declarations import ConsumerSpec, Declaration, Pipeline
from cdc.config.settings import Section, Settings
from cdc.errors import CdcError
from cdc.transport.base import Transport
from cdc.transport.dead_letters import DeadLetter, DeadLetterQueue
from cdc.transport.kafka.settings import KafkaSettings
from cdc.transport.local.transport import Local
from cdc.transport.rabbitmq.settings import RabbitMQSettings
from cdc.transport.sinks import sinks_in_use

SECTIONS: list[type[Section]] = [RabbitMQSettings, KafkaSettings]
BROKER = "RabbitMQ"


def has_broker(settings: Settings) -> bool:
    return settings.has(RabbitMQSettings) or settings.transport == "rabbitmq"


class Transports:
    """A pipeline in two parts: what runs in capture's process, and what goes through the broker."""

    def __init__(self, pipeline: Pipeline) -> None:
        settings = pipeline.settings
        prefers_broker = has_broker(settings) and settings.transport != "local"
        local = [] if prefers_broker else [each for each in pipeline.consumers if not _named_queues(each)]
        self.local_queues = {queue for consumer in local for queue in consumer.input_queues()}
        feeding = [
            each for each in pipeline.listeners if each.queue in self.local_queues and not each.partitions
        ]
        self.local = replace(pipeline, listeners=feeding, consumers=local)
        self._local_names, feeders = {each.name for each in local}, {each.name for each in feeding}
        rest = replace(
            pipeline,
            listeners=[each for each in pipeline.listeners if not (each.name in feeders or each.sink_kind)],
            consumers=[each for each in pipeline.consumers if not self.is_local(each)],
        )
        self.broker = rest if prefers_broker or rest.listeners or rest.consumers else None
        self.sinks = sinks_in_use(pipeline)
        if not has_broker(settings):
            for consumer in rest.consumers:
                raise _needs_broker(consumer, f"reads the queue `{_named_queues(consumer)[0]}`")
            for listener in rest.listeners:
                place = f"queue `{listener.queue}`" if listener.queue else f"exchange `{listener.exchange}`"
                raise _needs_broker(listener, f"sends to the {place}")

    def is_local(self, consumer: ConsumerSpec) -> bool:
        return consumer.name in self._local_names

    def connect(self, purpose: str, is_local: bool = False) -> Transport:
        """To the broker, if one is used. `purpose` names the connection for its operators."""
        return Local(self.local) if is_local or not self.broker else _rabbit(self.broker, purpose)


def connect(pipeline: Pipeline, purpose: str, consumer: ConsumerSpec | None = None) -> Transport:
    """To the consumer's transport, or else the pipeline's main one."""
    transports = Transports(pipeline)
    return transports.connect(purpose, bool(consumer and transports.is_local(consumer)))


class AllDeadLetters(DeadLetterQueue, Closing):
    """Those of both back ends: a letter stays where it was written, though its consumer may have moved."""

    def __init__(self, pipeline: Pipeline) -> None:
        transports = Transports(pipeline)
        self._local_queues, self._places = transports.local_queues, dict[int, DeadLetterQueue]()
        with ExitStack() as resources:
            self._transports: list[Transport] = [resources.enter_context(Local(transports.local))]
            self._broker = None
            if pipeline.settings.has(RabbitMQSettings):
                self._transports.append(
                    broker := resources.enter_context(_rabbit(transports.broker or pipeline, "dead letters"))
                )
                self._broker = resources.enter_context(broker.dead_letters())
            self._local = resources.enter_context(self._transports[0].dead_letters())
            self._needs_state, self._resources = (
                bool(self._local_queues or not self._broker),
                resources.pop_all(),
            )

    def letters(self) -> list[DeadLetter]:
        found = []
        for queue in filter(None, (self._broker, self._local)):
            # A worker's machine need not be able to read capture's state.
            with suppress(*() if queue is self._broker or self._needs_state else [CdcError]):
                found += (letters := queue.letters())
                self._places |= dict.fromkeys(map(id, letters), queue)
        return found

    def resend(self, letter: DeadLetter) -> None:
        (self._broker if self._broker and letter.queue not in self._local_queues else self._local).resend(
            letter
        )

    def remove(self, letter: DeadLetter) -> None:
        self._places[id(letter)].remove(letter)

    def check(self) -> None:
        for transport in self._transports:
            transport.check()

    def close(self) -> None:
        self._resources.close()


def _rabbit(pipeline: Pipeline, purpose: str) -> Transport:
    from cdc.transport.rabbitmq.transport import RabbitMQ

    return RabbitMQ(pipeline, purpose)


def _named_queues(consumer: ConsumerSpec) -> list[str]:
    return [queue for queue in consumer.input_queues() if not consumer.is_private(queue)]


def _needs_broker(declaration: Declaration, use: str) -> Exception:
    return declaration.error(
        f"{use}, which needs [rabbitmq], and the configuration has none.",
        f'Add [rabbitmq] with url = "{RabbitMQSettings.EXAMPLE_URL}" to cdc.toml, or set CDC_RABBITMQ__URL. '
        "Without it, use `topic` or `stream`, or a view or a consumer with `table` and no `queues`.",
    )
