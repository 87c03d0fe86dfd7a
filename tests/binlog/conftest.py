from contextlib import closing

import pytest

from tests.binlog.session import SETTING_NAMES, SETTINGS, SqlSession


@pytest.fixture
def session_on(mysql_flavor, cleanup):
    """`session_on("mysql-8.4", full=True)` is an SqlSession on the shared server of that flavor."""

    def open_session(flavor="mysql-8.4", full=False):
        session = cleanup.enter_context(closing(SqlSession(mysql_flavor(flavor))))
        if full:
            session.set_global("binlog_row_metadata", "FULL")
        return session

    return open_session


@pytest.fixture(params=SETTINGS, ids=SETTING_NAMES)
def any_session(request, session_on):
    """On each server, under each setting of its row metadata."""
    return session_on(*request.param)
