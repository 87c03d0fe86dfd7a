"""What is refused before any server is asked, and the names that tables lead to."""

import pytest

from cdc.binlog.table_schema import Column, TableSchema
from cdc.errors import ConfigError
from cdc.listeners.binding import Binding
from cdc.load import load_pipeline, load_settings
from cdc.transport.choice import Transports

LISTENER = '[listener.x]\ntable = "shop.*"\n'
WEBHOOK = '[consumer.x]\ntable = "shop.*"\n'


def load(project, text):
    project.listeners(text)
    return load_pipeline(load_settings(project.path / "cdc.toml"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (LISTENER + 'topic = "t"\nqueue = "q"\nformat = "json"', "only one of them"),
        (LISTENER + 'topic = "a:{table}"\nformat = "json"', "ASCII letters"),
        (LISTENER + 'topic = "{id}"\nformat = "json"', "only {database} and {table}"),
        (LISTENER + 'stream = "s:{id}"\nformat = "json"', "only {database} and {table}"),
        (LISTENER + 'topic = "t"\nformat = "json"\nmax_length = 5', "goes with `stream`, not with `topic`"),
        (LISTENER + 'stream = "s"\nformat = "json"\npartitions = 5', "goes with `queue` or `topic`"),
        (LISTENER + 'topic = "t"\nformat = "canal"\npartition_by = "key"', 'can have "none"'),
        (LISTENER + 'topic = "t"\nformat = "canal"\npartition_by = "table"', "needs `partitions`"),
        (LISTENER + 'topic = "t"\nformat = "json"\nkey_columns = "id"', 'format = "debezium"'),
        (LISTENER + 'topic = "t"\nformat = "json"', "needs [kafka]"),
        (LISTENER + 'stream = "s"\nformat = "json"', "needs [redis]"),
        (WEBHOOK + 'url = "http://127.0.0.1/{id}"', "changes go in the body"),
        (WEBHOOK + 'url = "127.0.0.1/hook"', "starts with http://"),
        (WEBHOOK + 'url = "http://127.0.0.1/"\ndecimals = "string"', 'format = "debezium"'),
    ],
)
def test_a_mistake_in_a_declaration_is_named(project, text, said):
    with pytest.raises(ConfigError) as refusal:
        Transports(load(project, text))
    assert said in refusal.value.message


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"url": ["kafka://127.0.0.1", "kafkas://127.0.0.1"]}, "all brokers need the same"),
        ({"url": "kafka://127.0.0.1/orders"}, "named by its listener"),
        ({"password": "s3cret"}, "SASL needs both"),
        ({"ca_file": "ca.pem"}, "kafkas://"),
        ({"properties": {"acks": 1}}, "no change is lost"),
        ({"properties": {"linger": {"ms": 1}}}, "goes in quotes"),
    ],
)
def test_a_mistake_in_the_kafka_section_is_named(project, keys, said):
    project.configure(kafka={"url": "kafka://127.0.0.1"} | keys)
    with pytest.raises(ConfigError) as refusal:
        load(project, "")
    assert said in refusal.value.message


def test_a_tables_name_is_made_fit_for_a_topic(project):
    [listener] = load(project, LISTENER + 'topic = "db1.{database}.{table}"\nformat = "json"').listeners
    assert listener.sink_destination("shop", "Sku 表/{x}").name == "db1.shop.Sku____x_"
    assert listener.known_sink_destinations() == []


def test_a_withheld_column_cannot_be_a_key(project):
    keys = 'topic = "t"\nformat = "debezium"\nkey_columns = "pin"\nexclude_columns = "pin"'
    [listener] = load(project, LISTENER + keys).listeners
    with pytest.raises(ConfigError, match="uses the column `pin`"):
        Binding(listener, TableSchema("shop", "t", (Column("id", "int"), Column("pin", "int"))))
