"""A table `t` on any server, and a view of it in an index."""

import secrets
from contextlib import ExitStack, closing

import pytest
import tomli_w

from cdc.apply.search.checks import check_search
from cdc.apply.views.checks import check_view
from cdc.apply.views.connections import PooledDatabase
from cdc.apply.views.paging import KeyPage
from cdc.apply.views.verify import compare
from cdc.backends import open_view
from cdc.load import load_pipeline, load_settings
from tests.apply.catalogue import document


class Indexed(ExitStack):
    def __init__(self, server, project, search, index, open_view):
        super().__init__()
        self.server, self.project, self.search, self.index = server, project, search, index
        self.open_view = open_view
        self.database = f"db_{secrets.token_hex(4)}"
        server.execute(f"CREATE DATABASE {self.database} CHARACTER SET utf8mb4")
        self.callback(server.execute, f"DROP DATABASE {self.database}")
        project.use(mysql=server)

    def execute(self, sql):
        return self.server.execute(f"USE {self.database}; {sql}")

    def set_time_zone(self, zone):
        self.server.execute("SET GLOBAL time_zone = %s", [zone])
        self.callback(self._close_pooled_connections)
        self.callback(self.server.execute, "SET GLOBAL time_zone = SYSTEM")
        self._close_pooled_connections()

    def _close_pooled_connections(self):
        """A session keeps the zone that it began with."""
        with closing(PooledDatabase(load_settings(self.project.path / "cdc.toml").mysql, False)) as pooled:
            pooled.reset()

    def create_index(self, properties=None, settings=None, **mapping):
        """As another program would."""
        body = {"mappings": {"properties": properties or {}, **mapping}, "settings": settings or {}}
        self.search.put(f"/{self.index}", json=body).raise_for_status()

    def declare(self, query, mapping=None, **keys):
        """`query` may be just the columns. `shop.` in it stands for this database."""
        if ":id" not in query:
            query = f"SELECT {query} FROM shop.t WHERE id = :id"
        view = {"table": "shop.t", "key": "id", "index": self.index, "query": query, "mapping": mapping or {}}
        text = tomli_w.dumps({"view": {"v": view | keys}})
        self.project.listeners(text.replace("shop.", f"{self.database}."))

    def written(self, *keys):
        """The documents, once they are written and a second worker agrees with them."""
        keys = [str(key) for key in keys]
        with closing(self.open_view()) as view:
            assert view.refresh(keys) == {}
        with closing(self.open_view()) as view:
            assert compare(view, KeyPage(keys)).differences == {}
        return [document(self.search, self.index, key) for key in keys]

    def matching(self, query):
        self.search.post(f"/{self.index}/_refresh")
        reply = self.search.post(f"/{self.index}/_search", json={"query": query})
        assert reply.is_success, reply.text
        return sorted(hit["_id"] for hit in reply.json()["hits"]["hits"])

    def mapping(self):
        return self.search.mapping(self.index)

    def findings(self, level="problem"):
        """What `cdc check` says of the view and its index, each with its fix."""
        pipeline = load_pipeline(load_settings(self.project.path / "cdc.toml"))
        with open_view(pipeline.consumers[0], pipeline) as view:
            found = [*check_view(view), *check_search(pipeline)]
        assert all(each.fix for each in found if each.level == "problem")
        return [f"{each.message} {each.fix}" for each in found if each.level == level]


@pytest.fixture
def indexed(mysql_flavor, project, search, index, open_view, cleanup):
    """`indexed(sql, flavor)` runs the SQL in a new database."""

    def create(sql="", flavor="mysql-8.4"):
        created = cleanup.enter_context(Indexed(mysql_flavor(flavor), project, search, index, open_view))
        if sql:
            created.execute(sql)
        return created

    return create
