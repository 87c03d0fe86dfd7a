"""A lending library, with a view in each kind of target, a Python consumer and a Canal port."""

import json
from contextlib import closing

import httpx
import redis

from cdc.sandbox import free_port

TABLES = """
    CREATE TABLE author (id INT PRIMARY KEY, name TEXT);
    CREATE TABLE book (id INT PRIMARY KEY, title TEXT, author_id INT, year VARCHAR(9));
    CREATE TABLE notice (id INT PRIMARY KEY, text TEXT);
    CREATE TABLE fine (id INT PRIMARY KEY, amount DECIMAL(5, 2), due DATE);
    CREATE TABLE loan (id INT PRIMARY KEY)
"""
BOOK_VIEW = """
    [view.{name}]
    table = "{database}.book"
    key = "id"
    query = '''
    SELECT b.title, a.name AS author {columns}
    FROM {database}.book b JOIN {database}.author a ON a.id = b.author_id WHERE b.id = :id
    '''
    join = [{{ table = "{database}.author", column = "id", via = "author_id" }}]
    {target}
"""
OTHERS = """
    [view.notice]
    table = "{database}.notice"
    key = "id"
    query = "SELECT text FROM {database}.notice WHERE id = :id"
    index = "{database}_notice"

    [canal.example]
    table = "{database}.loan"
    listen = "127.0.0.1:{port}"
"""
CONSUMER = """
    from pathlib import Path

    from cdc import Reject, consumer

    @consumer(table="{database}.fine")
    def billing(changes):
        if Path("till-is-closed").exists():
            raise Reject("the till is closed")
        with open("bills", "a") as file:
            for change in changes:
                print(repr((change.op, change.before, change.after)), file=file)
"""


class Library:
    """The views of books are named for their targets: `redis`, `index` and `folder`."""

    def __init__(self, project, mysql, database, redis_server, opensearch, cleanup):
        self._project, self._mysql, self._database = project, mysql, database
        self._cache = cleanup.enter_context(closing(redis.Redis.from_url(redis_server.url)))
        self._search = cleanup.enter_context(
            httpx.Client(base_url=opensearch.url, trust_env=False, verify=False, timeout=60)
        )
        cleanup.callback(self._search.delete, f"/{database}_*")
        # In an index that cdc did not create, it must still know the release's documents as its own.
        self._search.put(f"/{database}_notice").raise_for_status()
        self.canal_port = free_port()
        self.execute(TABLES)
        for name, columns, target in [
            ("redis", "", f'redis = "{database}:{{id}}"\nshape = "row"'),
            ("index", ", b.year", f'index = "{database}_book"\nmapping = {{ year = "integer" }}'),
            ("folder", "", 'file = "../pages/{id}.html"\ntemplate = "../page.html"'),
        ]:
            view = BOOK_VIEW.format(name=name, database=database, columns=columns, target=target)
            project.listeners(view, name)
        project.write("page.html", "{{ title }} by {{ author }}")
        project.listeners(OTHERS.format(database=database, port=self.canal_port))
        project.listeners(CONSUMER.format(database=database), "billing.py")

    def execute(self, sql):
        return self._mysql.execute(f"USE {self._database}; {sql}")

    def execute_unlogged(self, sql):
        """No message tells of this, so only a backfill or a retry can bring it to a target."""
        self.execute(f"SET sql_log_bin = 0; {sql}")

    def books(self):
        rows = self.execute("SELECT b.id, title, name FROM book b JOIN author a ON a.id = author_id")
        return {key: f"{title} by {author}" for key, title, author in rows}

    def entries(self):
        """What each target holds, in the form of `books`."""
        line = "{title} by {author}".format_map
        cached = {name: self._cache.get(name) for name in self._cache.keys(f"{self._database}:*")}
        return {
            "redis": {int(name.split(b":")[1]): line(json.loads(row)) for name, row in cached.items() if row},
            "index": {key: line(document) for key, document in self.documents("book").items()},
            "folder": {int(page.stem): page.read_text() for page in self._project.path.glob("pages/*.html")},
        }

    def documents(self, index):
        path = f"/{self._database}_{index}"
        self._search.post(f"{path}/_refresh").raise_for_status()
        hits = self._search.get(f"{path}/_search?size=100").json()["hits"]["hits"]
        return {int(hit["_id"]): hit["_source"] for hit in hits}

    def bills(self):
        file = self._project.path / "bills"
        return file.read_text().splitlines() if file.exists() else []

    def dead_letters(self):
        listing = self._project.cdc("dead", "list", "--json", check=True)
        return [json.loads(line) for line in listing.stdout.splitlines()]
