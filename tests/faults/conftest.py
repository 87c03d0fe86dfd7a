import pytest

from tests.apply.conftest import index, open_view, search  # noqa: F401
from tests.faults.numbers import Numbers
from tests.freshness.conftest import broker_library, local_library, new_library  # noqa: F401


@pytest.fixture
def numbers(project, mysql, database, broker):
    return Numbers(project, mysql, broker, database)


@pytest.fixture
def numbers_on(new_project, broker):
    """The same, on a MySQL server of the test's choosing."""
    return lambda mysql, **options: Numbers(
        new_project(mysql=mysql, rabbitmq=broker), mysql, broker, **options
    )
