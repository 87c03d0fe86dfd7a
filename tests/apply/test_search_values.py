"""Each value is fitted to its field, at any depth."""

import json
import signal

import pytest

from cdc.apply.views.backfill import backfill
from cdc.errors import ConfigError
from tests.apply.catalogue import document
from tests.support.waiting import wait_for_value, wait_until

pytest_plugins = ["tests.apply.indexed"]

FLAVORS = ["mysql-8.4", "mariadb-10.11"]
ALL_FLAVORS = [*FLAVORS, "mysql-5.7"]
# 02:30 comes twice on that day in Berlin.
FIRST, SECOND = "2024-10-27T00:30:00.000Z", "2024-10-27T01:30:00.000Z"
SUMMER_TIME = """
    SET sql_log_bin = 0;
    REPLACE INTO mysql.time_zone VALUES (9000, 'N');
    REPLACE INTO mysql.time_zone_name VALUES ('Test/Berlin', 9000);
    REPLACE INTO mysql.time_zone_transition_type VALUES (9000, 0, 3600, 0, 'CET'), (9000, 1, 7200, 1, 'CEST');
    REPLACE INTO mysql.time_zone_transition VALUES (9000, 1711846800, 1), (9000, 1729990800, 0)
"""
TIMES = """
    CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL, never TIMESTAMP NULL, plain DATETIME);
    CREATE TABLE line (t_id INT, at TIMESTAMP NULL, plain DATETIME);
    CREATE VIEW seen AS SELECT id, at FROM t;
    SET time_zone = '+00:00';
    INSERT INTO t VALUES (1, '2024-10-27 00:30:00', NULL, '2024-10-27 00:30:00'),
                         (2, '2024-10-27 01:30:00', NULL, '2024-10-27 01:30:00');
    INSERT INTO line SELECT id, at, plain FROM t
"""
WITH_AT = [
    "at",
    "plain AS at",
    "DISTINCT t.at `at`",
    "COALESCE(never, at) AS at",
    "IF(id > 0, at, plain) at",
    "CASE WHEN id > 0 THEN at END AS at",
    "(SELECT MAX(l.at) FROM shop.line l WHERE l.t_id = t.id) AS at",
    "SELECT * FROM shop.t WHERE id = :id",
    "SELECT t.*, l.t_id FROM shop.t JOIN shop.line l ON l.t_id = t.id WHERE t.id = :id",
    "WITH w AS (SELECT * FROM shop.t), x AS (SELECT id, at FROM w) SELECT * FROM x WHERE id = :id",
    "SELECT at FROM (SELECT t_id, MAX(at) at FROM shop.line GROUP BY t_id) d WHERE t_id = :id",
    "(SELECT MAX(at) FROM (SELECT t_id, at FROM shop.line) d WHERE t_id = t.id) AS at",
    "SELECT SQL_NO_CACHE at -- a comment\n FROM shop.t WHERE id = :id AND EXISTS (SELECT 1)",
    "SELECT MAX(at) AS at FROM shop.t WHERE id = :id GROUP BY id",
    "SELECT d.x AS at FROM (SELECT id, at AS x FROM shop.t) d WHERE d.id = :id",
    "SELECT at FROM shop.t WHERE id = :id HAVING HOUR(at) = 2 ORDER BY at LIMIT 1",
    "SELECT at FROM shop.t WHERE id = :id UNION ALL SELECT at FROM shop.line WHERE t_id = :id AND FALSE",
]
WITH_AT_IN_JSON = [
    "JSON_OBJECT('at', at, 'plain', plain) AS o",
    "JSON_ARRAY(JSON_OBJECT('at', COALESCE(never, t.at))) AS o",
    "(SELECT JSON_ARRAYAGG(JSON_OBJECT('at', at)) FROM shop.line WHERE t_id = t.id) AS o",
    "(SELECT JSON_OBJECTAGG('at', at) FROM shop.line WHERE t_id = t.id) AS o",
    "SELECT JSON_OBJECT('at', x) AS o FROM (SELECT id, at AS x FROM shop.t) d WHERE id = :id",
    """SELECT d.o FROM shop.t JOIN (SELECT t_id, JSON_ARRAYAGG(JSON_OBJECT('at', l.at)) AS o FROM shop.line l
       GROUP BY t_id) d ON d.t_id = t.id WHERE t.id = :id""",
]


def in_berlin(indexed, flavor):
    shop = indexed(TIMES, flavor)
    shop.server.execute(SUMMER_TIME)
    shop.set_time_zone("Test/Berlin")
    return shop


@pytest.mark.parametrize("flavor", FLAVORS)
def test_a_timestamp_is_its_instant_even_in_the_hour_that_repeats(indexed, flavor):
    shop = in_berlin(indexed, flavor)
    for query in WITH_AT:
        shop.declare(query, {"at": "date"})
        documents = shop.written(1, 2)
        assert [each["at"] for each in documents] == [FIRST, SECOND], query
        assert not [name for name in documents[0] if name.startswith("cdc")]


@pytest.mark.parametrize("flavor", FLAVORS)
def test_a_timestamp_inside_json_is_its_instant(indexed, flavor):
    shop = in_berlin(indexed, flavor)
    for query in WITH_AT_IN_JSON:
        shop.declare(query, {"o": {"type": "nested", "properties": {"at": {"type": "date"}}}})
        shop.written(1, 2)
        for key, instant in (("1", FIRST), ("2", SECOND)):
            assert shop.matching({"nested": {"path": "o", "query": {"term": {"o.at": instant}}}}) == [key], (
                query
            )


@pytest.mark.parametrize("flavor", FLAVORS)
def test_a_timestamp_that_cannot_be_traced_to_its_table_is_still_in_utc(indexed, flavor):
    shop = in_berlin(indexed, flavor)
    for query in (
        "SELECT at FROM shop.seen WHERE id = :id",
        "SELECT COALESCE(never, at) AS at FROM shop.t WHERE id = :id GROUP BY 1",
        "SELECT a AS at FROM (SELECT id, at AS a FROM shop.t UNION SELECT 0, NULL) d WHERE id = :id",
        "WITH w (id, at) AS (SELECT id, at FROM shop.t) SELECT at FROM w WHERE id = :id",
        "NULLIF(at, '2001-01-01') AS at",
    ):
        shop.declare(query, {"at": "date"})
        assert shop.written(1) == [{"at": FIRST}], query


@pytest.mark.parametrize("flavor", ALL_FLAVORS)
def test_the_query_itself_still_works_in_the_servers_zone(indexed, flavor):
    shop = indexed(TIMES, flavor)
    shop.set_time_zone("+08:00")
    columns = """at, at AS printed, at + INTERVAL 1 DAY AS later, JSON_ARRAY(at) AS list, HOUR(at) AS hour,
                 TIMESTAMPDIFF(HOUR, UTC_TIMESTAMP(), NOW()) AS ahead"""
    shop.declare(columns, {"at": "date", "printed": "keyword", "later": "date", "list": "date"})
    assert shop.written(1) == [
        {
            "at": FIRST,
            "printed": "2024-10-27 08:30:00",
            "later": "2024-10-28T00:30:00.000Z",
            "list": [FIRST],
            "hour": 8,
            "ahead": 8,
        }
    ]


def test_a_column_that_becomes_a_timestamp_is_noticed_at_once(indexed, open_view, search, index):
    shop = indexed(TIMES)
    shop.set_time_zone("+08:00")
    shop.declare("plain", {"plain": "date"})
    view = open_view()
    view.refresh(["1"])
    shop.execute("ALTER TABLE t MODIFY plain TIMESTAMP NULL")
    view.refresh(["1"])
    assert document(search, index, 1) == {"plain": "2024-10-26T16:30:00.000Z"}
    shop.execute("ALTER TABLE t MODIFY plain DATETIME")
    view.refresh(["1"])
    assert document(search, index, 1) == {"plain": FIRST}


@pytest.mark.parametrize("flavor", FLAVORS)
def test_a_date_that_no_calendar_has_is_null(indexed, flavor):
    shop = indexed(
        """
        SET sql_mode = ALLOW_INVALID_DATES;
        CREATE TABLE t (id INT PRIMARY KEY, d DATE, dt DATETIME, ts TIMESTAMP NULL, y YEAR);
        INSERT INTO t VALUES (1, '2024-02-30', '2024-00-00 10:00:00', '0000-00-00', 0)
        """,
        flavor,
    )
    shop.declare(
        "d, dt, ts, y, JSON_ARRAY(d, dt, ts) AS j", dict.fromkeys(("d", "dt", "ts", "y", "j"), "date")
    )
    assert shop.written(1) == [{"d": None, "dt": None, "ts": None, "y": None, "j": [None] * 3}]


@pytest.mark.parametrize(
    ("field", "column", "written"),
    [
        ({"format": "epoch_second"}, "1729989000", 1729989000),
        ({"format": "basic_date"}, "20241027", 20241027),
        ({"format": "yyyy-MM-dd||yyyy-MM-dd HH:mm:ss"}, "plain", "2024-10-27 00:30:00"),
        ({"type": "date_nanos"}, "plain + INTERVAL 7 MICROSECOND", "2024-10-27T00:30:00.000007Z"),
        ({}, "'1701011200000'", "1701011200000"),
    ],
)
def test_a_time_keeps_its_unit_and_its_precision(indexed, field, column, written):
    shop = indexed(TIMES)
    shop.declare(f"{column} AS x", {"x": {"type": "date"} | field})
    assert shop.written(1) == [{"x": written}]


@pytest.mark.parametrize("flavor", ALL_FLAVORS)
def test_values_are_fitted_inside_objects_arrays_and_dotted_names(indexed, flavor):
    shop = indexed(
        """
        CREATE TABLE t (id INT PRIMARY KEY, flag BOOL, bit BIT(1), d DATE, spot POINT, lat DECIMAL(9, 6),
                        lon DOUBLE, stored_json TEXT);
        INSERT INTO t VALUES (1, 2, 1, '2024-03-01', POINT(10.5, 50.5), 50.5, 10.5, '{"flag": 1}'),
                             (2, 0, 0, NULL, NULL, NULL, 10.5, '')
        """,
        flavor,
    )
    inner = {"flag": "boolean", "bit": "boolean", "d": "date", "spot": "geo_point", "shape": "geo_shape"}
    inner = {"properties": {name: {"type": kind} for name, kind in inner.items()}}
    shop.declare(
        """JSON_OBJECT('in', JSON_ARRAY(JSON_OBJECT('flag', flag, 'bit', bit, 'd', d, 'spot', spot,
                                                    'shape', spot))) AS deep,
           flag AS `dotted.flag`, lat AS `dotted.spot.lat`, lon AS `dotted.spot.lon`, stored_json AS parsed,
           flag AS `one.flag`, d AS `one.d`, lat AS `spot.lat`, lon AS `spot.lon`""",
        {
            "deep": {"properties": {"in": inner}},
            "dotted": inner,
            "parsed": inner,
            "one": inner | {"type": "nested"},
            "spot": "geo_point",
        },
    )
    assert shop.findings() == []
    shop.written(1, 2)
    near = {"lat": 50.5, "lon": 10.5}
    both = {"bool": {"must": [{"term": {"one.flag": True}}, {"term": {"one.d": "2024-03-01"}}]}}
    around = {"type": "envelope", "coordinates": [[10, 51], [11, 50]]}
    for query in (
        *({"term": {path: True}} for path in ("deep.in.flag", "deep.in.bit", "dotted.flag", "parsed.flag")),
        *(
            {"geo_distance": {"distance": "1m", path: near}}
            for path in ("deep.in.spot", "dotted.spot", "spot")
        ),
        {"term": {"deep.in.d": "2024-03-01"}},
        {"geo_shape": {"deep.in.shape": {"shape": around}}},
        {"nested": {"path": "one", "query": both}},
    ):
        assert shop.matching(query) == ["1"], query


@pytest.mark.parametrize(
    "point",
    [
        "ST_GeomFromText('POINT(50.5 100.5)', 4326)",
        "ST_GeomFromText('POINT(100.5 50.5)', 4326, 'axis-order=long-lat')",
        "ST_GeomFromText('POINT(50.5 100.5)', 4490)",
        "ST_GeomFromText('MULTIPOINT(100.5 50.5, 1 2)')",
        "ST_Transform(ST_GeomFromText('POINT(50.5 100.5)', 4326), 3857)",
    ],
)
def test_a_place_is_where_mysql_means_it_whatever_the_srid(indexed, point):
    shop = indexed(f"CREATE TABLE t (id INT PRIMARY KEY, g GEOMETRY); INSERT INTO t VALUES (1, {point})")
    shop.declare("g AS point, g AS shape", {"point": "geo_point", "shape": "geo_shape"})
    shop.written(1)
    box = {"type": "envelope", "coordinates": [[100.49, 50.51], [100.51, 50.49]]}
    assert shop.matching({"geo_distance": {"distance": "1m", "point": [100.5, 50.5]}}) == ["1"]
    assert shop.matching({"geo_shape": {"shape": {"shape": box}}}) == ["1"]


def test_a_shape_in_metres_is_refused_and_not_wrapped_around_the_globe(indexed, open_view):
    shop = indexed("""
        CREATE TABLE t (id INT PRIMARY KEY, g GEOMETRY);
        INSERT INTO t VALUES (1, ST_GeomFromText('POINT(500000 5600000)', 25832))
    """)
    shop.declare("g", {"g": "geo_shape"})
    (problem,) = shop.findings()
    assert "ST_Transform" in problem
    assert "`g` (geo_shape) needs degrees" in open_view().refresh(["1"])["1"]


@pytest.mark.parametrize("flavor", FLAVORS)
def test_json_is_embedded_and_text_that_looks_like_it_is_not(indexed, flavor):
    shop = indexed(
        """
        CREATE TABLE t (id INT PRIMARY KEY, list JSON, pairs JSON, looks TEXT);
        CREATE VIEW seen AS SELECT id, list AS through_view FROM t;
        INSERT INTO t VALUES (1, '["a",\n"b"]', '{"a": 1}', '[1, 2]')
        """,
        flavor,
    )
    query = """SELECT list, pairs, looks, through_view, looks AS unmapped, looks AS counts, pairs AS spelt,
               JSON_KEYS(pairs) AS names FROM shop.t JOIN shop.seen USING (id) WHERE t.id = :id"""
    shop.declare(query, {"list": "keyword", "looks": "keyword", "counts": "long", "spelt": "text"})
    (written,) = shop.written(1)
    assert json.loads(written.pop("spelt")) == {"a": 1}
    assert written == {
        "list": ["a", "b"],
        "pairs": {"a": 1},
        "looks": "[1, 2]",
        "through_view": ["a", "b"],
        "unmapped": "[1, 2]",
        "counts": [1, 2],
        "names": ["a"],
    }


def test_attributes_are_fitted_to_fields_that_are_not_text(indexed):
    shop = indexed(TIMES)
    fields = {"properties": {"new": {"type": "boolean"}, "size": {"type": "keyword"}}}
    shop.declare("'{new: 1, size: 1}' AS spec", {"parts": fields}, attributes={"parts": "spec"})
    assert shop.findings() == []
    assert shop.written(1)[0]["parts"] == {"new": True, "size": "1"}


def test_id_is_left_out_and_other_metadata_names_are_refused(indexed, open_view):
    shop = indexed(TIMES)
    shop.declare("id AS _id")
    assert shop.written(1) == [{}]
    for name in ("_routing", "_index", "_version"):
        shop.declare(f"id AS {name}")
        with pytest.raises(ConfigError, match=f"selects `{name}`"):
            open_view().probe()


def test_a_date_with_no_mapping_is_a_date_in_our_own_index(indexed):
    shop = indexed(TIMES)
    shop.declare("at, plain, DATE(plain) AS day, JSON_OBJECT('plain', plain) AS o, '2024-01-01' AS words")
    shop.written(1, 2)
    for path in ("plain", "o.plain"):
        assert shop.matching({"range": {path: {"gt": "2024-10-27T01:00:00Z"}}}) == ["2"]
    types = {name: field.get("type") for name, field in shop.mapping()["properties"].items()}
    assert types == {"at": "date", "plain": "date", "day": "date", "o": None, "words": "text"}


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_field_added_to_the_mapping_is_mapped_before_a_document_has_it(indexed, is_ours):
    shop = indexed(TIMES)
    lines = {"type": "nested", "properties": {"a": {"type": "keyword"}}}
    if not is_ours:
        shop.create_index({"lines": lines})
    shop.declare("JSON_OBJECT('a', id) AS `lines`", {"lines": lines})
    shop.written(1)
    lines["properties"]["b"] = {"type": "boolean"}
    name = {"type": "text", "analyzer": ["ik_smart", "cjk"]}
    mapping = {"lines": lines, "sku": "keyword", "name": name}
    shop.declare("JSON_OBJECT('a', id, 'b', id) AS `lines`, 'A-1' AS sku, 'x' AS name", mapping)
    before = shop.mapping()
    assert (shop.findings(), shop.findings("advice"), shop.mapping()) == ([], [], before)
    shop.written(1)
    assert shop.mapping()["properties"] == {
        "lines": lines,
        "sku": {"type": "keyword"},
        "name": name | {"analyzer": "cjk"},
    }


def test_a_reload_maps_the_new_field_before_its_backfill(indexed, project, broker, search, index):
    shop = indexed(TIMES)
    shop.declare("id")
    daemon = project.start()
    wait_until(lambda: document(search, index, 2))
    shop.declare("id, 'A-1' AS sku", {"sku": "keyword"})
    daemon.signal(signal.SIGHUP)
    wait_for_value(lambda: document(search, index, 2), {"id": 2, "sku": "A-1"})
    assert shop.mapping()["properties"]["sku"] == {"type": "keyword"}


@pytest.mark.parametrize(("column", "is_refilled"), [("at", True), ("plain", False)])
def test_an_index_that_an_earlier_release_filled_is_filled_again_if_that_changes_it(
    indexed, open_view, search, index, column, is_refilled
):
    shop = indexed(TIMES)
    shop.declare(f"{column} AS x", {"x": "date"})
    view = open_view()
    shop.create_index(
        {"x": {"type": "date"}}, _meta={"cdc": {"format": 1, "filled_by": view.spec.fingerprint()}}
    )
    search.put(f"/{index}/_doc/1", json={"x": "2024-10-27T08:30:00.000Z"}).raise_for_status()
    assert bool(view.target.loss()) == is_refilled
    if is_refilled:
        view.target.note_backfill()
        list(backfill(view, remove_extras=False))
        assert document(search, index, 1) == {"x": FIRST}
    assert open_view().target.loss() is None
