"""Chooses the back end. A back end's libraries are loaded only when it is used."""

from cdc.config.declarations import Pipeline
from cdc.transport.base import Transport
from cdc.transport.rabbitmq.settings import RabbitMQSettings

SECTIONS = [RabbitMQSettings]
TITLE = "RabbitMQ"


def connect(pipeline: Pipeline, purpose: str) -> Transport:
    """`purpose` names the connection for the server's operators."""
    from cdc.transport.rabbitmq.transport import RabbitMQ

    return RabbitMQ(pipeline, purpose)
