from contextlib import closing

import pytest

from cdc.sandbox import RabbitMQ
from tests.support.broker import Broker, RabbitMQ3


@pytest.fixture
def use_broker(project, servers, cleanup):
    """`use_broker("3.13", default="quorum")` points the project at a new virtual host, and returns that."""

    def use(version, default=None, queue_type=None):
        server = servers.get({"3.13": RabbitMQ3, "4": RabbitMQ}[version])
        broker = cleanup.enter_context(closing(Broker(server, default)))
        project.configure(rabbitmq={"url": broker.url, "queue_type": queue_type})
        return broker

    return use
