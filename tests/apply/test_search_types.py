"""Each SQL type against each field type: a search finds the value, or `check` refuses the pair with a fix."""

import re

import pytest

pytest_plugins = ["tests.apply.indexed"]

FLAVORS = ["mysql-8.4", "mariadb-10.11"]
TEXTS = ("keyword", "text")
WHOLE = ("byte", "integer", "long")
FRACTIONAL = ("float", "double", "scaled_float")
DATES = ("date", "date_nanos")
FIELD_TYPES = (
    *TEXTS, *WHOLE, *FRACTIONAL, *DATES, "boolean", "ip", "geo_point", "geo_shape", "object", "nested",
)  # fmt: skip


def number(value, kinds, instant):
    return dict.fromkeys((*TEXTS, *kinds), value) | dict.fromkeys(DATES, instant) | {"boolean": True}


def moment(printed, instant):
    return dict.fromkeys(TEXTS, printed) | dict.fromkeys(DATES, instant)


def text(value, **others):
    return dict.fromkeys(TEXTS, value) | others


SQUARE = "POLYGON ((10 50, 11 50, 11 51, 10 51, 10 50))"
SMALL = number(7, WHOLE + FRACTIONAL, "1970-01-01T00:00:00.007Z")
HALF = number(7.5, FRACTIONAL, "1970-01-01T00:00:00.007Z")
# A column's type and value, and what to search for in each type of field that must take it. The server's zone
# is +08:00.
COLUMNS = [
    ("TINYINT(1)", "7", SMALL),
    ("INT(5) ZEROFILL", "7", SMALL),
    ("BIT(4)", "7", SMALL),
    ("BIGINT", "1709265600000", number(1709265600000, ("long", *FRACTIONAL), "2024-03-01T04:00:00Z")),
    ("DECIMAL(9, 1)", "7.5", HALF),
    ("DOUBLE", "7.5", HALF),
    ("YEAR", "2024", number(2024, ("integer", "long", *FRACTIONAL), "2024-01-01T00:00:00Z")),
    ("DATE", "'2024-03-01'", moment("2024-03-01", "2024-03-01T00:00:00Z")),
    ("DATETIME(3)", "'2024-03-01 12:00:00.5'", moment("2024-03-01 12:00:00.500", "2024-03-01T12:00:00.5Z")),
    ("TIMESTAMP", "'2024-03-01 12:00:00'", moment("2024-03-01 12:00:00", "2024-03-01T04:00:00Z")),
    ("TIME", "'12:00:00'", text("12:00:00")),
    ("VARCHAR(20)", "'10.0.0.1'", text("10.0.0.1", ip="10.0.0.1")),
    ("TEXT", "'Big hat'", text("Big hat")),
    ("ENUM('Y', 'N')", "'Y'", text("Y", boolean=True)),
    ("SET('a', 'b')", "'a,b'", text("a,b")),
    ("VARBINARY(9)", "0xFFFE", text("//4=")),
    ("JSON", "'[10.5, 50.5]'", number(10.5, FRACTIONAL, "1970-01-01T00:00:00.010Z") | {"geo_point": True}),
    ("JSON", """'{"a": 7}'""", {"object": 7, "nested": 7, "text": "7", "keyword": None}),
    ("POINT", "POINT(10.5, 50.5)", text("POINT (10.5 50.5)", geo_point=True, geo_shape=True)),
    ("POLYGON", f"ST_GeomFromText('{SQUARE}')", text(SQUARE, geo_shape=True)),
]  # fmt: skip


def search_for(name, kind, value):
    if kind == "geo_point":
        return {"geo_distance": {"distance": "1m", name: [10.5, 50.5]}}
    if kind == "geo_shape":
        return {
            "geo_shape": {name: {"shape": {"type": "envelope", "coordinates": [[10.4, 50.6], [10.6, 50.4]]}}}
        }
    if kind in ("object", "nested"):
        inner = {"term": {f"{name}.a": value}}
        return {"nested": {"path": name, "query": inner}} if kind == "nested" else inner
    if value is None:  # the servers space an object differently
        return {"wildcard": {name: '{"a":*7}'}}
    if kind in DATES:
        return {"range": {name: {"gte": value, "lt": f"{value}||+1s"}}}
    return {"match_phrase" if kind == "text" else "term": {name: value}}


def declare(shop, pairs):
    fields = {"scaled_float": {"type": "scaled_float", "scaling_factor": 10}}
    columns = ", ".join(f"c{column} AS c{column}_{kind}" for column, kind in pairs)
    shop.declare(columns, {f"c{column}_{kind}": fields.get(kind, kind) for column, kind in pairs})


@pytest.mark.parametrize("flavor", FLAVORS)
def test_each_pair_is_found_by_a_search_or_refused_by_check(indexed, flavor):
    shop = indexed(flavor=flavor)
    shop.set_time_zone("+08:00")
    definitions = ", ".join(f"c{place} {kind} NULL" for place, (kind, _, _) in enumerate(COLUMNS))
    shop.execute(f"""
        CREATE TABLE t (id INT PRIMARY KEY, {definitions});
        INSERT INTO t VALUES (1, {", ".join(value for _, value, _ in COLUMNS)})
    """)
    kinds = [kind for kind in FIELD_TYPES if shop.search.has_field_type(kind)]
    pairs = [(column, kind) for column in range(len(COLUMNS)) for kind in kinds]
    suited = [(column, kind) for column, kind in pairs if kind in COLUMNS[column][2]]
    # Elasticsearch 5 takes any text for true.
    lenient = ["boolean"] if shop.search.version == "5.6" else []
    others = [pair for pair in pairs if pair not in suited and pair[1] not in lenient]
    declare(shop, others)
    (problem,) = shop.findings()
    assert {f"c{column}_{kind}" for column, kind in others} == set(re.findall(r"`(c\d+_\w+)", problem))
    declare(shop, suited)
    assert shop.findings() == []
    shop.written(1)
    for column, kind in suited:
        query = search_for(f"c{column}_{kind}", kind, COLUMNS[column][2][kind])
        assert shop.matching(query) == ["1"], (COLUMNS[column][0], kind)
