"""`cdc init --from`, `cdc explain`, and what `cdc check` says of a view."""

import shutil
import tomllib

import httpx
import pytest

from cdc.errors import ConfigError
from cdc.sandbox import free_port
from tests.apply.catalogue import count, document
from tests.plan.rentals import FILMS
from tests.support.waiting import wait_until


def test_from_an_empty_folder_to_a_live_index(rentals, opensearch, redis_server, search, cleanup):
    project = rentals.project
    rentals.sql("""
        CREATE TABLE `odd one` (`the key` BINARY(16) PRIMARY KEY, _id TINYINT(1), `a.b` JSON,
            价格 DECIMAL(9, 2), seen TIMESTAMP, place POINT, big BIGINT UNSIGNED, `"` BLOB, y YEAR, t TIME);
        INSERT INTO `odd one`
        VALUES (UNHEX(REPEAT('ab', 16)), 7, '[1, "x"]', 1.5, NOW(), POINT(500, 1), ~0, 'x', 2020, '01:00')
    """)
    cleanup.callback(
        httpx.delete, f"{opensearch.url}/film,stock,odd_one?ignore_unavailable=true", trust_env=False
    )
    shutil.rmtree(project.path)
    project.path.mkdir()
    tables = [
        word for name in ("film", "stock", "odd one") for word in ("--table", f"{rentals.database}.{name}")
    ]
    rentals.cdc(
        "init",
        "--from",
        rentals.mysql.url,
        *tables,
        "--elasticsearch",
        opensearch.url,
        "--redis",
        redis_server.url,
    )
    assert (project.path / "cdc.toml").stat().st_mode & 0o077 == 0
    films = tomllib.loads((project.path / "listeners/film.toml").read_text())["view"]["film"]
    assert (films.keys(), films["mapping"]["released"]) == ({"index", "query", "mapping"}, "date")
    assert "changgou" not in "".join(each.read_text() for each in project.path.rglob("*.toml"))
    assert "Nothing stands in the way" in rentals.cdc("check")
    rentals.daemon = project.start(env={"CDC_HTTP__LISTEN": f"127.0.0.1:{free_port()}"})
    rentals.change("UPDATE stock SET copies = 9")
    assert (count(search, "film"), document(search, "stock", "1:2")["copies"]) == (3, 9)
    assert rentals.entry("odd_one:abababab-abab-abab-abab-abababababab")["a_b"] == [1, "x"]
    assert rentals.cdc("verify").count("all equal") == 6
    wait_until(lambda: count(search, "odd_one") == 1)


def test_init_says_what_it_lacks(rentals, tmp_path):
    rentals.sql("CREATE TABLE log (line TEXT)")
    url = rentals.mysql.url
    for arguments, words in [
        (["--from", url], "both --from and --table"),
        (["--from", "root:s3cret@host", "--table", "a.b"], "mysql://"),
        (["--from", url, "--table", f"{rentals.database}.flim"], "Did you mean `shop.film`?"),
        (["--from", url, "--table", f"{rentals.database}.log"], "no primary key"),
    ]:
        said = rentals.cdc("init", tmp_path / "new", *arguments, code=2)
        assert (words in said, "s3cret" in said) == (True, False), said
    assert not (tmp_path / "new").exists()


def test_explain_shows_the_plan_and_an_entry_and_writes_nothing(rentals):
    rentals.declare(films={"query": FILMS, "shape": "row"})
    rentals.cache.set("films:3", '{"title":"old"}')
    said = rentals.cdc("explain", "films", "3", "77")
    for words in [
        "Its key is id, from shop.film (id).",
        "update of id, language_id, title, as the query reads it as `f`",
        "One query takes id to shop.film_actor by actor_id.",
        "Takes a pass",
        'films:3: stale\n  would write  {"title":"Low Tide",',
        '  stored       {"title":"old"}',
        "films:77: up to date",
    ]:
        assert words in said, said
    assert rentals.cache.keys() == ["films:3"]
    assert "not a whole number" in rentals.cdc("explain", "films", "x", code=2)


def test_check_names_every_problem_of_a_view_and_groups_advice(rentals, index):
    rentals.sql(
        "CREATE FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n; GRANT EXECUTE ON shop.* TO cdc"
    )
    by_minutes = "SELECT title FROM shop.film WHERE minutes = :id"
    rentals.declare(
        bad={
            "index": index,
            "numbers": "titel",
            "routing": "{nope}",
            "query": "SELECT title, title, RAND(), shop.twice(id) AS n FROM shop.film WHERE id = :id",
        },
        many={"query": "SELECT a.name FROM shop.film f, shop.actor a WHERE f.id = :id", "shape": "row"},
        first=by_minutes,
        second=by_minutes,
    )
    said = rentals.cdc("check", code=1)
    for words in (
        "RAND()",
        "stored function `twice`",
        "two columns named `title`",
        "`titel`",
        "`nope`",
        "gave 3 rows",
    ):
        assert words in said, said
    assert (said.count("scans all of shop.film"), said.count("ADD INDEX (`minutes`)")) == (2, 1)
    assert "`many` is read whole after a change to shop.actor" in said


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT title FROM shop.film WHERE id = :id ORDER BY RAND()", "uses RAND()"),
        ("SELECT @n AS n FROM shop.film WHERE id = :id", "uses @n"),
        ("SELECT title /*!50000 , price */ FROM shop.film WHERE id = :id", "cannot tell what it depends on"),
        (
            "SELECT (SELECT COUNT(*) FROM information_schema.processlist) AS n FROM shop.film WHERE id = :id",
            "not in the binlog",
        ),
        ("SELECT n FROM (SELECT minutes + 1 AS n FROM shop.film) f WHERE n = :id", "keys cannot be listed"),
    ],
)
def test_what_cannot_be_followed_is_refused_until_it_is_declared(rentals, query, words):
    rentals.declare(v=query)
    with pytest.raises(ConfigError, match=words.replace("()", "")) as refusal:
        rentals.open_view().probe()
    assert "`table`" in refusal.value.hint
    rentals.declare(v={"query": query, "table": "shop.film", "key": "id"})
    rentals.open_view().probe()
