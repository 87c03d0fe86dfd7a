"""A mistake in a view or consumer gets one clear error, from the file alone or from the first probe."""

import subprocess
import sys

import pytest

from cdc.errors import CdcError, ConfigError
from cdc.sandbox import free_port
from tests.support.project import REPOSITORY

RIGHT = {
    "table": '"shop.product"',
    "key": '"id"',
    "redis": '"p:{id}"',
    "query": '"SELECT name FROM shop.product WHERE id = :id"',
}
INDEX = {"redis": None, "index": '"no_such_index"'}
VIEW_MISTAKES = [
    ({"redis": None}, "needs exactly one of `redis`, `index`"),
    ({"redis": None, "reddis": '"p:{id}"'}, "Did you mean `redis`?"),
    ({"index": '"i"'}, "needs exactly one of"),
    ({"tll": "5"}, "Did you mean `ttl`?"),
    ({"query": None}, "`view.v.query` is missing"),
    ({"table": '"shop.*"'}, "write {table} for their name"),
    ({"redis": '"p"'}, "needs each part of its key in `redis`: {id}"),
    ({"redis": '"p:{id:uid}"'}, "Did you mean `uuid`?"),
    ({"redis": '"p:{id:uuid}"'}, "a bigint, as a UUID"),
    ({"redis": '"p"', "shape": '"set"', "ttl": "5"}, "one collection for all keys"),
    ({"table": None, "query": '"SELECT 1 FROM {table} WHERE id = :id"'}, "name the shards"),
    (
        {"key": None, "redis": '"p:{id}{name}"', "query": '"SELECT 1 WHERE id = :id AND name = :name"'},
        "needs a separator",
    ),
    ({"redis": '"p:{name}"'}, "needs its key there, {id}"),
    ({"redis": '"{id}"'}, "needs text before the key"),
    ({"queues": '["q", "q"]'}, "names the queue `q` twice"),
    ({"join": '{ table = "shop.brand", column = "id" }'}, "either `via` or `where`"),
    (INDEX | {"index": '"Products,*"'}, "lower-case letters"),
    ({"query": '"SELECT name FROM shop.product"'}, "never uses `:id`"),
    ({"table": '"shop.prodcut"'}, "prodcut, which does not exist"),
    ({"join": '{ table = "shop.barnd", column = "id", via = "brand_id" }'}, "barnd, which does not"),
    ({"query": '"SELECT nmae FROM shop.product WHERE id = :id"'}, "Unknown column 'nmae'"),
    ({"query": '"SELECT name FROM product WHERE id = :id"'}, "Names need their database"),
    ({"query": '"SELECT name, FROM shop.product WHERE id = :id"'}, "error in your SQL syntax"),
    ({"query": '"SELECT name, name FROM shop.product WHERE id = :id"'}, "two columns named `name`"),
    (
        {"key": '"ID2"', "redis": '"p:{ID2}"', "query": '"SELECT 1 FROM shop.product WHERE id = :id2"'},
        "`id`?",
    ),
    (
        {
            "key": '"price"',
            "redis": '"p:{price}"',
            "query": '"SELECT 1 FROM shop.product WHERE price = :price"',
        },
        "a decimal(9,2), as a key",
    ),
    ({"join": '{ table = "shop.brand", column = "id", via = "brand" }'}, "Did you mean `brand_id`?"),
    ({"join": '{ table = "shop.brand", column = "id", where = "brand = :id" }'}, "Unknown column 'brand'"),
    ({"refresh_at": '"ends"'}, "Unknown column 'ends'"),
    ({"shape": '"value"', "query": '"SELECT * FROM shop.product WHERE id = :id"'}, "needs one"),
    (INDEX | {"numbers": '"nam"'}, "Did you mean `name`?"),
]
CONSUMER_MISTAKES = [
    ('queues = "q"', "needs exactly one of `url`, `delete`"),
    ('url = "http://127.0.0.1/{id}"', "`consumer.c.queues` is missing"),
    ('queues = "q"\nurl = "http://ann:s3cret@127.0.0.1/update"', "exactly one {name}"),
    ('queues = "q"\nurl = "http://ann:s3cret@{host}/update"', "in the path or query"),
    ('queues = "q"\nurl = "http://127.0.0.1:{port}"', "in the path or query"),
    ('queues = "q"\nurl = "127.0.0.1/{id}"', "http://"),
    ('queues = "q"\nurl = "http://127.0.0.1/{id}"\nheaders = { a = "s3cret\\nb" }', "headers"),
    ('table = "shop.product"\ndelete = "{id}"', "needs text before"),
]


def refusal(open_view):
    with pytest.raises(CdcError) as raised:
        open_view().probe()
    return raised.value


def test_mistakes_in_a_view(catalogue, redis_server, opensearch, open_view):
    shop = catalogue()
    for changes, words in VIEW_MISTAKES:
        keys = (f"{key} = {value}\n" for key, value in (RIGHT | changes).items() if value)
        shop.declare(f"[view.v]\n{''.join(keys)}")
        error = refusal(open_view)
        assert isinstance(error, ConfigError)
        assert "test.toml" in error.message
        assert words in f"{error.message} {error.hint}"


def test_views_share_no_queue_and_no_destination(catalogue, redis_server, opensearch, open_view):
    shop = catalogue()
    for first, second, words in [
        ('redis = "a:{id}"\nqueues = "q"', 'redis = "b:{id}"\nqueues = "q"', "reads the queue `q`"),
        ('redis = "a:{id}"', 'redis = "a:{ID}"', "writes to the Redis keys `a:*`"),
        ('index = "i"', 'index = "i"', "writes to the index `i`"),
    ]:
        shop.declare_view(first, name="first")
        shop.declare_view(second, name="second")
        assert words in refusal(open_view).message


@pytest.mark.parametrize(("keys", "words"), CONSUMER_MISTAKES)
def test_mistakes_in_a_consumer(project, open_view, keys, words):
    project.listeners(f"[consumer.c]\n{keys}")
    message = refusal(open_view).message
    assert words in message
    assert "s3cret" not in message


def test_a_wrong_server_is_named(catalogue, project, redis_server, http_target, open_view):
    catalogue().declare_view('index = "i"')
    for url, words in [
        (f"http://127.0.0.1:{free_port()}", "does not answer: "),
        (http_target.url, "does not answer as Elasticsearch"),
    ]:
        project.use(elasticsearch=url)
        assert words in refusal(open_view).message
    project.configure(elasticsearch=None)
    assert "needs [elasticsearch]" in refusal(open_view).message


def test_a_first_start_with_a_wrong_query_exits_with_one_error(catalogue, project, broker, redis_server):
    catalogue().declare_view('redis = "p:{id}"', "nmae")
    result = project.cdc("run")
    assert result.returncode == 78
    assert "Unknown column 'nmae'" in result.stderr
    assert "Traceback" not in result.stderr


def test_loading_the_shop_imports_no_client_library():
    script = """if True:
        import sys
        import cdc.apply.search.manager, cdc.ops.schedule
        from cdc.load import load_settings
        from cdc.load import load_pipeline
        assert len(load_pipeline(load_settings()).consumers) == 3
        print(*{"redis", "httpx", "sqlglot", "pyjson5", "numpy"}.intersection(sys.modules), end="")
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY, text=True) == ""
