import secrets

import pytest

from tests.apply.conftest import cache, index, open_view, search  # noqa: F401
from tests.plan.rentals import Rentals


@pytest.fixture
def schema_on(mysql_flavor, project, cleanup):
    """`schema_on(flavor)` is a server and the name of a new database."""

    def create(flavor="mysql-8.4"):
        server, name = mysql_flavor(flavor), f"db_{secrets.token_hex(4)}"
        server.execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        cleanup.callback(server.execute, f"DROP DATABASE {name}")
        project.use(mysql=server)
        return server, name

    return create


@pytest.fixture
def rentals_on(schema_on, project, redis_server, cache, open_view):  # noqa: F811
    project.use(redis=redis_server)
    return lambda flavor: Rentals(project, *schema_on(flavor), cache, open_view)


@pytest.fixture
def rentals(rentals_on):
    return rentals_on("mysql-8.4")
