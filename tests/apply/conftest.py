import secrets
from contextlib import closing

import pytest
import redis

from cdc import backends
from cdc.config.views import views_of
from cdc.load import load_pipeline, load_settings
from tests.apply.catalogue import Catalogue
from tests.support.search import SearchClient


@pytest.fixture
def open_view(project, cleanup):
    """`open_view()` is the project's first view, in this process and with connections of its own."""

    def open_view(name=None, **options):
        pipeline = load_pipeline(load_settings(project.path / "cdc.toml"))
        views = views_of(pipeline)
        return cleanup.enter_context(
            backends.open_view(views[name or next(iter(views))], pipeline, **options)
        )

    return open_view


@pytest.fixture
def cache(redis_server):
    """A client of the shared Redis, emptied."""
    with closing(redis.Redis.from_url(redis_server.url, decode_responses=True)) as client:
        client.flushall()
        yield client


@pytest.fixture
def search(opensearch):
    with SearchClient(opensearch) as client:
        yield client


@pytest.fixture
def index(search):
    """A name for an index of this test's own."""
    name = f"index_{secrets.token_hex(4)}"
    yield name
    search.delete(f"/{name}*")


@pytest.fixture
def catalogue(project, mysql, database):
    """`catalogue(products=3)` makes the tables."""
    return lambda products=3: Catalogue(project, mysql, database, products)
