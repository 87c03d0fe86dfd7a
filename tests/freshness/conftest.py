from contextlib import closing

import pytest

from tests.apply.conftest import index, search  # noqa: F401
from tests.freshness.library import Library


@pytest.fixture
def new_library(new_project, mysql, database, redis_server, cleanup):
    def create(broker=None, **options):
        return cleanup.enter_context(
            closing(Library(new_project(), mysql, database, redis_server, broker, **options))
        )

    return create


@pytest.fixture(params=["local", "rabbitmq"])
def library(request, new_library):
    """Once on each transport."""
    return new_library(request.getfixturevalue("broker") if request.param == "rabbitmq" else None)


@pytest.fixture
def local_library(new_library):
    return new_library()


@pytest.fixture
def broker_library(new_library, broker):
    return new_library(broker)
