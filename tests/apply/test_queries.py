"""A view's query means the same for many keys at once as it does for one."""

import re
from contextlib import closing
from decimal import Decimal

import pytest

from cdc.apply.views import paging
from cdc.apply.views.paging import KeyPage
from cdc.plan.sql import Query
from tests.binlog.session import SqlSession

ROWS = [("a", 1), ("a", 2), ("a", 2), ("b", 5), ("A", 70), ("a ", 900)]
# Each with whether it is asked for many keys at once. `{t}` is the table.
QUERIES = {
    "SELECT n FROM {t} WHERE k = :k ORDER BY n DESC": True,
    "select * from {t} x where (x.`k`=:K and n > 1) order by 1; -- :other": True,
    "SELECT n, K FROM {t} WHERE k = :k ORDER BY id": True,
    "SELECT n AS k, x.k 'the key' FROM {t} x WHERE x.k = :k ORDER BY id": True,
    "SELECT k AS ` padded`, n AS cdc_key FROM {t} WHERE k = :k ORDER BY id": True,
    "SELECT x.*, k AS again FROM {t} x WHERE k = :k ORDER BY id": True,
    "SELECT DISTINCT k FROM {t} WHERE k = :k": True,
    "SELECT DISTINCT n > 0 AS positive FROM {t} WHERE {t}.k = :k": True,
    "SELECT k, n, COUNT(*) AS c FROM {t} WHERE k = :k GROUP BY n ORDER BY n": True,
    "SELECT n, (SELECT MAX(n) FROM {t}) AS top, EXTRACT(YEAR FROM '2020-01-01') AS y FROM {t} "
    "WHERE k = :k AND '100% :k' <> 'FROM' ORDER BY id": True,
    "WITH big AS (SELECT * FROM {t} WHERE n > 1) SELECT n FROM big WHERE k = :k ORDER BY id": True,
    "SELECT n FROM {t} WHERE :k = k ORDER BY id": True,
    "SELECT n, :k AS asked FROM {t} WHERE k = :k ORDER BY id": False,
    "SELECT n FROM {t} WHERE k = :k ORDER BY n LIMIT 1": False,
    "SELECT COUNT(*) AS c, SUM(n) AS s FROM {t} WHERE k = :k": False,
    "SELECT GROUP_CONCAT(n ORDER BY n) AS g FROM {t} WHERE k = :k": False,
    "SELECT JSON_LENGTH(JSON_ARRAYAGG(n)) AS j FROM {t} WHERE k = :k": False,
    "SELECT JSON_LENGTH(JSON_OBJECTAGG(id, n)) AS j FROM {t} WHERE k = :k": False,
    "SELECT STD(n) > 1 AS spread FROM {t} WHERE k = :k": False,
    "SELECT BIT_OR(n) AS bits FROM {t} WHERE k = :k": False,
    "SELECT ROW_NUMBER() OVER (ORDER BY id) AS r FROM {t} WHERE k = :k": False,
    "SELECT n, COUNT(*) AS c FROM {t} WHERE k = :k GROUP BY n WITH ROLLUP": False,
    "SELECT n FROM {t} WHERE k = :k OR n = 5 ORDER BY id": False,
    "SELECT n FROM {t} WHERE id IN (SELECT id FROM {t} WHERE k = :k) ORDER BY id": False,
    "SELECT n FROM {t} WHERE k = :k UNION SELECT 0 ORDER BY n": False,
}


@pytest.fixture
def view_of(project, database, redis_server, open_view):
    def declare(query, key="k"):
        project.listeners(f"""
            [view.v]
            table = "{database}.t"
            key = "{key}"
            redis = "v:{{{key}}}"
            query = '''{query.format(t=f"{database}.t")} '''
        """)
        return open_view()

    return declare


def rows_by_key(source, keys):
    page = keys if isinstance(keys, KeyPage) else KeyPage(keys)
    return {key: rows for found in source.read(page) for key, rows in found.by_key(found.rows()).items()}


def test_each_form_of_query_gives_each_key_the_rows_spelt_exactly_like_it(mysql, database, view_of):
    values = ", ".join(f"(NULL, '{key}', {number})" for key, number in ROWS)
    mysql.execute(f"""
        CREATE TABLE {database}.t (id SERIAL, k VARCHAR(9) CHARSET utf8 COLLATE utf8_general_ci, n INT);
        INSERT INTO {database}.t VALUES {values};
        CREATE TABLE {database}.exact (id SERIAL, k VARCHAR(9) COLLATE utf8mb4_0900_bin, n INT);
        INSERT INTO {database}.exact VALUES {values}
    """)
    keys = ["a", "b", "A", "a ", "B", "none"]
    for query, takes_many in QUERIES.items():
        source = view_of(query).query
        assert source.sql.takes_many == takes_many, query
        found = rows_by_key(source, keys)
        for key in keys:
            plain = query.format(t=f"{database}.exact").partition(";")[0]
            plain = re.sub(r"(?i)(?<!% ):k", f"'{key}'", plain)
            assert [tuple(row.values()) for row in found[key]] == mysql.execute(plain), (query, key)


def test_a_page_is_read_as_a_range_only_on_the_keys_own_column(mysql, database, view_of):
    mysql.execute(f"""
        USE {database}; CREATE TABLE t (k VARCHAR(9)); CREATE TABLE numbered (k INT);
        INSERT INTO t VALUES ('10'), ('2'), ('9'); INSERT INTO numbered SELECT * FROM t
    """)
    for column, is_range in (("t.k", True), ("n.k", False)):
        joined = f"{{t}} JOIN {database}.numbered n USING (k)"
        source = view_of(f"SELECT n.k FROM {joined} WHERE {column} = :k").query
        (page,) = source.keys.walk()
        assert ("BETWEEN" in source.statements(page)[0]) == is_range
        assert rows_by_key(source, page) == {key: [{"k": int(key)}] for key in ("10", "2", "9")}


@pytest.mark.parametrize("column", ["BIGINT", "VARCHAR(20)"])
def test_neighbouring_ids_of_19_digits_stay_apart(mysql, database, view_of, column):
    first = 1_148_477_873_158_365_001
    mysql.execute(f"CREATE TABLE {database}.t (k {column} PRIMARY KEY, n INT)")
    mysql.execute(f"INSERT INTO {database}.t VALUES ({first}, 1), ({first + 1}, 2), ({first + 2}, 3)")
    source = view_of("SELECT n FROM {t} WHERE k = :k").query
    assert rows_by_key(source, [str(first), str(first + 2)]) == {
        str(first): [{"n": 1}],
        str(first + 2): [{"n": 3}],
    }


@pytest.mark.parametrize(
    ("column", "values", "keys"),
    [
        (
            "VARCHAR(9) CHARSET utf8",
            "'a','A','a','a ','b','B','c',NULL,''",
            ["", "a", "A", "a ", "b", "B", "c"],
        ),
        ("VARCHAR(9) CHARSET gbk", "'华','为','a'", ["华", "为", "a"]),
        ("INT(4) ZEROFILL", "10,9,9,9,9,0,200", ["0", "9", "10", "200"]),
        ("ENUM('z','b','y','a')", "'a','b','z','y','z'", ["a", "b", "y", "z"]),
        ("DATE", "'2020-01-02','2020-01-01','2021-01-01'", ["2020-01-01", "2020-01-02", "2021-01-01"]),
        ("BINARY(2)", "x'00ff',x'ff00',x'2700'", ["AP8=", "/wA=", "JwA="]),
    ],
)
def test_the_walk_visits_each_key_once_across_pages(
    mysql, database, view_of, monkeypatch, column, values, keys
):
    for limit in ("_FIRST_KEYS", "_FEWEST_KEYS", "_MOST_KEYS", "PAGE_SIZE"):
        monkeypatch.setattr(paging, limit, 2)
    rows = ", ".join(f"({value})" for value in values.split(","))
    mysql.execute(f"CREATE TABLE {database}.t (k {column}); INSERT INTO {database}.t VALUES {rows}")
    source = view_of("SELECT 1 AS one FROM {t} WHERE k = :k").query
    assert sorted(key for page in source.keys.walk() for key in page.keys) == sorted(keys)
    assert all(rows_by_key(source, keys).values())
    assert all(all(rows_by_key(source, page).values()) for page in source.keys.walk())


def test_values_keep_their_types_and_decimals_their_digits(mysql, database, view_of, cache):
    mysql.execute(f"""
        CREATE TABLE {database}.t
            (k INT, d DECIMAL(30, 2), f DOUBLE, b BIT(4), j JSON, w DATETIME, x BLOB, z INT);
        INSERT INTO {database}.t
        VALUES (1, 1234567890123456789012.50, 0.1, b'101', '{{"a": [1]}}',
            '2027-01-02 08:00:00', x'00ff', NULL)
    """)
    view = view_of("SELECT * FROM {t} WHERE k = :k")
    assert rows_by_key(view.query, ["1"])["1"][0]["d"] == Decimal("1234567890123456789012.50")
    view.refresh(["1"])
    assert cache.get("v:1") == (
        '[{"k":1,"d":1234567890123456789012.50,"f":0.1,"b":5,"j":{"a":[1]},'
        '"w":"2027-01-02 08:00:00","x":"AP8=","z":null}]'
    )


def test_a_small_decimal_is_not_written_with_an_exponent(catalogue, project, cache, open_view):
    shop, column = catalogue(), "CAST(0 AS DECIMAL(9, 8)) AS fee"
    project.write("fee.txt", "{{ fee }}")
    shop.declare_view('redis = "fee:{id}"\nshape = "value"', column, "cached")
    shop.declare_view('file = "../fees/{id}.txt"\ntemplate = "../fee.txt"', column, "filed")
    for name in ("cached", "filed"):
        open_view(name).refresh(["1"])
    assert cache.get("fee:1") == (project.path / "fees/1.txt").read_text() == "0.00000000"


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mariadb-10.11"])
def test_stored_surrogates_are_read_as_capture_reads_them(
    project, mysql_flavor, redis_server, cache, cleanup, open_view, flavor
):
    server = mysql_flavor(flavor)
    session = cleanup.enter_context(closing(SqlSession(server)))
    session.run("""
        CREATE TABLE t (k INT, pair VARCHAR(9), lone VARCHAR(9)) CHARSET utf8;
        INSERT INTO t VALUES (1, x'EDA0BDEDB880', x'61EDA0BD')
    """)
    project.use(mysql=server)
    project.listeners(f"""
        [view.v]
        table = "{session.database}.t"
        key = "k"
        redis = "v:{{k}}"
        query = "SELECT pair, lone FROM {session.database}.t WHERE k = :k"
    """)
    assert open_view().refresh(["1"]) == {}
    assert cache.get("v:1") == '[{"pair":"😀","lone":"a\ufffd"}]'


def test_a_key_that_mysql_refuses_is_singled_out(mysql, database, view_of, cache):
    mysql.execute(f"""
        CREATE TABLE {database}.t (k VARCHAR(9) CHARSET utf8, j TEXT);
        INSERT INTO {database}.t VALUES ('good', '[1]'), ('bad', '{{'), ('fine', '[]')
    """)
    view = view_of("SELECT JSON_LENGTH(j) AS n FROM {t} WHERE k = :k")
    assert set(view.refresh(["good", "😀", "bad", "fine"])) == {"😀", "bad"}
    assert sorted(cache.keys("v:*")) == ["v:fine", "v:good"]


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("SELECT 1 FROM t", "never uses `:id`"),
        ("SELECT 1 FROM t WHERE id = ':id'", "never uses `:id`"),
        ("SELECT 1 FROM t WHERE id = :key", "uses `:key`"),
        ("SELECT 1 FROM t WHERE id > :id", "in the form `column = :id`"),
        ("SELECT 1 FROM t WHERE :id = id + 1", "in the form `column = :id`"),
        ("SELECT 1 FROM t WHERE a + id = :id", "in the form `column = :id`"),
        ("SELECT 1 FROM t WHERE id = :id + 1", "in the form `column = :id`"),
        ("SELECT 1 FROM t WHERE LOWER(id) = :id", "in the form `column = :id`"),
        ("SELECT 1 FROM t WHERE id = :id; SELECT 2", "several statements"),
        ("SELECT 'a FROM t WHERE id = :id", "not closed"),
        ("DELETE FROM t WHERE id = :id", "needs to be a SELECT"),
        (" ", "never uses `:id`"),
    ],
)
def test_a_query_that_cannot_be_keyed_is_refused(query, problem):
    with pytest.raises(ValueError, match=problem):
        Query(query, ["id"])


def test_a_probe_does_not_scan_the_table_for_a_join(catalogue, cache, open_view):
    catalogue(2000).declare_view(
        'redis = "p:{id}"\njoin = { table = "shop.brand", column = "id", via = "brand_id" }'
    )
    view = open_view()
    view.probe()
    counts = view.query.database.query("SHOW SESSION STATUS LIKE 'Handler_read%next'")
    assert sum(int(count) for _, count in counts) < 2000
