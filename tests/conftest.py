"""Fixtures for all tests. Servers are real, and start when a test first asks for them.

    def test_an_insert_is_published(project, mysql, database, broker):
        mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY)")
        project.listeners(f'''
            [listener.t]
            table = "{database}.t"
            queue = "q"
            body = "{{id}}"
        ''')
        project.start()
        mysql.execute(f"INSERT INTO {database}.t VALUES (7)")
        assert broker.take("q")[0].text == "7"

`project` has a section in its cdc.toml for each of `mysql`, `broker`, `redis_server` and `opensearch`
that the test uses. `project.use(mysql=other)` points it elsewhere, and `project.configure` sets any key.

Shared servers keep what tests leave in them, so use `database`, `broker` and names of your own. A test
may kill or freeze one: the next test finds it running. For other lasting harm, use a `new_…` server.

Wait with `tests.support.waiting`. Each module of tests/support/ says what its objects can do.
"""

import re
import secrets
from contextlib import ExitStack, closing, suppress

import pymysql
import pytest

from cdc.sandbox import MySQL, RabbitMQ, Redis, Server
from tests.support.broker import Broker
from tests.support.certificates import Certificates
from tests.support.http_target import HttpTarget
from tests.support.project import Project
from tests.support.proxy import Proxy
from tests.support.replication import follow
from tests.support.search import EXPECTED_FAILURES, SEARCH_SERVERS
from tests.support.servers import open_pool
from tests.support.shop import Shop

# A section of cdc.toml, and the fixtures that fill it, the most specific first.
SECTIONS = {
    "mysql": ["mysql"],
    "rabbitmq": ["broker", "rabbitmq"],
    "redis": ["redis_server"],
    "elasticsearch": ["opensearch"],
}
LONG_FILES_IN = {"apply", "broker", "demo", "edge", "faults", "freshness", "plan", "shop", "sinks", "upgrade"}
PROJECTS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption(
        "--search-server",
        choices=SEARCH_SERVERS,
        default="opensearch-2",
        help="The server that the fixture `opensearch` gives.",
    )


def pytest_configure():
    Server.is_frugal = True


def pytest_collection_modifyitems(config, items):
    # So that no worker begins a long file when the others are nearly done.
    items.sort(key=lambda item: item.path.parent.name not in LONG_FILES_IN)
    for pattern, reason in EXPECTED_FAILURES.get(config.option.search_server, {}).items():
        for item in items:
            if re.search(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(scope="session")
def servers():
    """`servers.get(OpenSearch, 3)` is the session's server of that kind, with those arguments."""
    with open_pool() as pool:
        yield pool


@pytest.fixture(scope="session")
def mysql_flavor(servers):
    """`mysql_flavor("mysql-5.7", "--binlog-checksum=NONE")`, shared by all tests that ask for the same."""
    return lambda flavor, *options: servers.get(MySQL, flavor, *options)


@pytest.fixture(scope="session")
def mysql(mysql_flavor):
    """MySQL 8.4 with its default binlog settings."""
    return mysql_flavor("mysql-8.4")


@pytest.fixture(scope="session")
def rabbitmq(servers):
    return servers.get(RabbitMQ)


@pytest.fixture(scope="session")
def redis_server(servers):
    return servers.get(Redis)


@pytest.fixture(scope="session")
def opensearch(request, servers):
    """OpenSearch 2, unless `--search-server` names another."""
    return servers.get(*SEARCH_SERVERS[request.config.option.search_server])


@pytest.fixture(scope="session")
def certificates():
    return Certificates()


@pytest.fixture(autouse=True)
def _revive_shared_servers(request):
    yield
    for name in {"mysql", "rabbitmq", "redis_server", "opensearch"}.intersection(request.fixturenames):
        server = request.node.funcargs.get(name)
        if server:
            server.thaw()
            server.start()


@pytest.fixture
def cleanup():
    """An ExitStack that closes after the test: `cleanup.enter_context(Redis("--appendonly", "yes"))`."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_mysql(cleanup):
    """`new_mysql(flavor, *options)` is a server for this test alone."""
    return lambda flavor="mysql-8.4", *options: cleanup.enter_context(MySQL(flavor, *options))


@pytest.fixture
def new_replica(new_mysql):
    """`new_replica(source, *options)` follows `source` and logs what it applies."""

    def create(source, *options):
        renamed = source.flavor in ("mysql-8.0", "mysql-8.4", "mysql-9")
        log_updates = "--log-replica-updates" if renamed else "--log-slave-updates"
        replica = new_mysql(source.flavor, *source.options, log_updates, *options)
        follow(replica, source)
        return replica

    return create


@pytest.fixture
def database(mysql):
    """The name of a new, empty database in `mysql`."""
    name = f"db_{secrets.token_hex(4)}"
    mysql.execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
    yield name
    mysql.thaw()
    if mysql.is_running():
        # A transaction that a failed test left open must not hang the session.
        with suppress(pymysql.OperationalError):
            mysql.execute(f"SET lock_wait_timeout = 2; DROP DATABASE IF EXISTS {name}")


@pytest.fixture
def broker(rabbitmq):
    """A new, empty virtual host in `rabbitmq`."""
    with closing(Broker(rabbitmq)) as broker:
        yield broker


@pytest.fixture
def new_project(request, tmp_path, cleanup):
    """`new_project(mysql=server, rabbitmq=broker)` is a further folder, as on another machine."""
    projects = request.node.stash.setdefault(PROJECTS, [])

    def create(kind=Project, **servers):
        project = kind(tmp_path / f"project-{len(projects) + 1}", **servers)
        projects.append(cleanup.enter_context(closing(project)))
        return project

    return create


@pytest.fixture
def project(request, new_project):
    servers = {}
    for section, fixtures in SECTIONS.items():
        if used := [name for name in fixtures if name in request.fixturenames]:
            servers[section] = request.getfixturevalue(used[0])
    with closing(new_project(**servers)) as project:
        yield project


@pytest.fixture
def shop(new_project, mysql, broker, redis_server, opensearch):
    """The shipped shop with nothing in it. `shop.start()` runs the daemon."""
    servers = {"mysql": mysql, "broker": broker, "redis_server": redis_server, "opensearch": opensearch}
    with closing(new_project(Shop, **servers)) as shop:
        yield shop


@pytest.fixture
def proxy(cleanup):
    """`link = proxy(mysql)`, then `project.use(mysql=link)` and `link.cut()`."""
    return lambda target: cleanup.enter_context(closing(Proxy(target)))


@pytest.fixture
def http_target():
    with closing(HttpTarget()) as target:
        yield target


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for project in item.stash.get(PROJECTS, []):
            for daemon in project.daemons:
                report.sections.append((str(daemon.log_file), daemon.log[-8000:]))
    return report
