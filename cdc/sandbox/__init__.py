"""Real, throwaway servers on loopback, for `cdc demo`, the tests and the benchmarks.

with MySQL("mysql-8.4") as mysql, Redis() as redis:
    print(mysql.url, redis.url)
"""

from cdc.sandbox.elasticsearch import Elasticsearch
from cdc.sandbox.kafka import Kafka
from cdc.sandbox.mysql import FLAVORS, MySQL
from cdc.sandbox.opensearch import OpenSearch
from cdc.sandbox.packages import SandboxError
from cdc.sandbox.rabbitmq import RabbitMQ
from cdc.sandbox.redis import Redis, Valkey
from cdc.sandbox.server import Server, free_port

__all__ = [
    "FLAVORS",
    "Elasticsearch",
    "Kafka",
    "MySQL",
    "OpenSearch",
    "RabbitMQ",
    "Redis",
    "SandboxError",
    "Server",
    "Valkey",
    "free_port",
]
