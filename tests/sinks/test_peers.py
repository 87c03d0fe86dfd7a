"""Topics that cdc writes, beside those of the real Debezium and the real Maxwell on the same binlog."""

import json
import re
from decimal import Decimal

from cdc.mysql.position import Position
from tests.listeners import every_type
from tests.support.kafka_peers import MAXWELL_MYSQL, DebeziumConnect, Maxwell
from tests.support.waiting import wait_until

# Primary keys whose bytes decide a partition. The names are those of their tables.
KEYS = {
    "whole": ("id BIGINT", ["1", "-7", "9007199254740993"]),
    "words": ("id VARCHAR(20)", ["'plain'", "'华为'", "'😀'", r"'q\"\\u00e9\n'", "x'611f'", "''"]),
    "uuids": ("id BINARY(4)", ["x'00ff41e9'", "x'41420000'"]),
    "money": ("id DECIMAL(8,2)", ["9.5", "-0.01"]),
    "moments": ("id DATETIME(3)", ["'2025-03-01 08:00:00.12'"]),
    "doubles": ("id DOUBLE", ["1e10", "0.5"]),
    "labels": ("id ENUM('s','m')", ["'m'"]),
}
KEY_ROWS = sum(len(values) for _, values in KEYS.values())


def create_keyed_tables(mysql, database):
    for table, (column, _) in KEYS.items():
        mysql.execute(f"CREATE TABLE {database}.{table} ({column} PRIMARY KEY, v INT)")
    mysql.execute(f"CREATE TABLE {database}.pairs (b VARCHAR(9), A INT, v INT, PRIMARY KEY (A, b))")


def fill_keyed_tables(mysql, database):
    for table, (_, values) in KEYS.items():
        mysql.execute(f"INSERT INTO {database}.{table} VALUES {', '.join(f'({it}, 0)' for it in values)}")


def by_key(records):
    """Each key's partitions, and its records in order."""
    found = {}
    for record in records:
        partitions, some = found.setdefault(record.key, (set(), []))
        partitions.add(record.partition)
        some.append(record)
    return found


def outline(record):
    """All but what tells the writers apart."""
    headers = {name: text for name, text in record.headers.items() if name.endswith(("newkey", "oldkey"))}
    body = record.json and {field: record.json[field] for field in ("op", "before", "after")}
    return record.partition, record.key, headers, body


def test_cdc_takes_over_debeziums_topics_with_the_same_keys_on_the_same_partitions(
    project, mysql, database, kafka
):
    create_keyed_tables(mysql, database)
    mysql.execute(f"""
        CREATE TABLE {database}.`odd name$` (id INT PRIMARY KEY, v INT);
        CREATE TABLE {database}.uniques (v INT, code INT NOT NULL, UNIQUE KEY (code));
        CREATE TABLE {database}.counts (id INT PRIMARY KEY, v INT)
    """)
    tables = [*KEYS, "pairs", "odd name$", "counts"]
    project.listeners(f"""
        [listener.all]
        table = {json.dumps([f"{database}.{table}" for table in tables])}
        topic = "db1.{{database}}.{{table}}"
        format = "debezium"

        [listener.uniques]
        table = "{database}.uniques"
        key_columns = "code"
        topic = "db1.{{database}}.{{table}}"
        format = "debezium"
    """)
    records_a_round = {table: 3 * len(values) for table, (_, values) in KEYS.items()}
    records_a_round |= {"pairs": 7, "odd_name_": 3, "uniques": 3}

    def play_round():
        """Leaves the tables empty, so that each writer gets the same changes."""
        fill_keyed_tables(mysql, database)
        mysql.execute(f"""
            USE {database};
            INSERT INTO pairs VALUES ('x', 1, 0); UPDATE pairs SET v = 1; UPDATE pairs SET A = 2;
            INSERT INTO `odd name$` VALUES (1, 0); INSERT INTO uniques VALUES (0, 7);
            {"; ".join(f"DELETE FROM `{table}`" for table in (*KEYS, "pairs", "odd name$", "uniques"))}
        """)

    def count_up(times):
        mysql.execute(";".join([f"UPDATE {database}.counts SET v = v + 1"] * times))

    def read(table, count):
        return kafka.read(f"db1.{database}.{table}", count)

    with DebeziumConnect(mysql, kafka, "db1", rf"{database}\..*") as debezium:
        play_round()
        mysql.execute(f"INSERT INTO {database}.counts VALUES {', '.join(f'({n}, 0)' for n in range(20))}")
        after_round = Position.parse(mysql.position())
        count_up(3)
        read("counts", 80)
        theirs = {table: read(table, count) for table, count in records_a_round.items()}
        wait_until(lambda: debezium.position() >= after_round)
        # From here on, as docs/migrating.md says.
        debezium.stop_connector()
        position = str(debezium.position())
    count_up(3)  # while neither runs
    if (refusal := project.cdc("position", "set", position)).returncode:
        nearest = re.findall(r"\S+\.\d{6}:\d+", refusal.stderr)
        project.cdc("position", "set", next(it for it in nearest if it != position), check=True)
    daemon = project.start()
    count_up(3)
    play_round()
    read("uniques", 2 * records_a_round["uniques"])
    assert daemon.stop() == 0

    for table, count in records_a_round.items():
        ours = [each for each in read(table, 2 * count) if "x-cdc-id" in each.headers]
        assert (table, list(map(outline, ours))) == (table, list(map(outline, theirs[table])))
    counts = by_key(read("counts", 200))
    assert len(counts) == 20
    for partitions, records in counts.values():
        assert len(partitions) == 1
        assert list(dict.fromkeys(each.json["after"]["v"] for each in records)) == list(range(10))
        assert ["x-cdc-id" in records[at].headers for at in (0, -1)] == [False, True]


VARIANTS = 6
# As docs/formats.md lists them: the column's type or table, what we send, and what Maxwell does.
KNOWN_DIFFERENCES = [
    ("binary(3)", "QQAA", "QQ=="),
    ("date", "2025-03-00", "0000-00-00"),
    ("time", "838:59:59", "22:59:59"),
    ("time(6)", "-01:02:03.000004", "15:02:16.777212"),
    ("uuids", "QUIAAA==", "QUI="),
]


def exact(record):
    return json.loads(record.value, parse_float=Decimal)


def test_messages_keys_and_partitions_equal_those_of_real_maxwell(new_project, new_mysql, cluster, cleanup):
    mysql, database = new_mysql(MAXWELL_MYSQL), "shop"
    mysql.execute(f"CREATE DATABASE {database} CHARACTER SET utf8mb4")
    create_keyed_tables(mysql, database)
    table = f"{database}.t"
    mysql.execute(
        f"{every_type.LENIENT}; {every_type.create(table)}; CREATE TABLE {database}.keyless (v INT)"
    )
    project, ways = new_project(mysql=mysql, kafka=cluster), ("database", "table", "primary_key")
    for way in ways:
        for writer in ("ours", "theirs"):
            cluster.create(f"{writer}.{way}", partitions=7)
        options = {"producer_partition_by": way} if way != "database" else {}
        cleanup.enter_context(Maxwell(mysql, cluster, database, f"theirs.{way}", options))
        keys = f'table = "{database}.*"\ntopic = "ours.{way}"\nformat = "maxwell"'
        project.listeners(f"[listener.{way}]\n{keys}\n" + f'partition_by = "{way}"' * bool(options), way)
    project.start()
    mysql.execute(every_type.insert(table))
    for variant in range(VARIANTS):
        mysql.execute(every_type.insert(table, 10 + variant, variant))
    fill_keyed_tables(mysql, database)
    mysql.execute(f"""
        {every_type.LENIENT}; USE {database};
        BEGIN; INSERT INTO pairs VALUES ('x', 1, 0), ('y', 1, 0); INSERT INTO keyless VALUES (1); COMMIT;
        UPDATE t SET c0 = 5, c10 = NULL WHERE id IN (1, 10);
        UPDATE pairs SET A = 2 WHERE b = 'x';
        TRUNCATE keyless;
        DELETE FROM pairs
    """)
    count = 1 + VARIANTS + KEY_ROWS + 8

    for way in ways:
        ours, theirs = (cluster.read(f"{writer}.{way}", count) for writer in ("ours", "theirs"))
        assert list(map(placed, ours)) == list(map(placed, theirs))
        assert len(ours) == count
    found = set()
    for our, their in zip(map(exact, ours), map(exact, theirs), strict=True):
        assert list(our) == list(their)
        # Ours is the commit's time, and theirs the statement's.
        assert abs(our.pop("ts") - their.pop("ts")) < 30
        for image in ("data", "old"):
            our_row, their_row = our.pop(image, {}), their.pop(image, {})
            assert list(our_row) == list(their_row)
            for name, value in our_row.items():
                if value != their_row[name]:
                    case = every_type.BY_COLUMN.get(name)
                    found.add((case.definition if case else our["table"], str(value), str(their_row[name])))
        assert our == their
    assert sorted(found) == KNOWN_DIFFERENCES


def placed(record):
    """Maxwell's UUID, for a table with no primary key, is random."""
    return record.partition, re.sub(r'(?<="_uuid":")[0-9a-f-]{36}', "", record.key)
