"""A library's books and authors, with views of them, on either transport."""

import json

import redis

from tests.support.waiting import wait_until


class Library:
    def __init__(self, project, mysql, database, redis_server, broker=None, books=20):
        self.project, self.mysql, self.database, self.broker = project, mysql, database, broker
        self.cache = redis.Redis.from_url(redis_server.url, decode_responses=True)
        self.cache.flushall()
        project.use(mysql=mysql, redis=redis_server, **({"rabbitmq": broker} if broker else {}))
        self.sql("""
            CREATE TABLE author (id INT PRIMARY KEY, name VARCHAR(40));
            CREATE TABLE book (id INT PRIMARY KEY, author_id INT, title VARCHAR(200), KEY (author_id));
            INSERT INTO author VALUES (1, 'Ann'), (2, 'Bo')
        """)
        self.add_books(1, books)

    def close(self):
        self.cache.close()

    def sql(self, statements):
        return self.mysql.execute(f"USE {self.database}; {statements}")

    def add_books(self, first, count, author=1):
        for start in range(first, first + count, 20_000):
            numbers = range(start, min(start + 20_000, first + count))
            self.sql("INSERT INTO book VALUES " + ",".join(f"({n}, {author}, 'new')" for n in numbers))

    def retitle(self, book, title):
        self.sql(f"UPDATE book SET title = '{title}' WHERE id = {book}")

    def declare_view(self, name="books", place=None, more=""):
        place = place or f'redis = "{name}:{{id}}"\nshape = "row"'
        db = self.database
        text = (
            f"""
            [view.{name}]
            table = "{db}.book"
            key = "id"
            join = {{ table = "{db}.author", column = "id", via = "author_id" }}
            query = """
            + f'"SELECT title, name FROM {db}.book b JOIN {db}.author a ON a.id = author_id WHERE b.id = :id"'
        )
        return self.project.listeners(f"{text}\n{place}\n{more}", name)

    def declare_recorder(self, name="log"):
        """A Python consumer that appends each title to a file, unless the file `pause` exists."""
        self.project.listeners(
            f"""
            from pathlib import Path
            from cdc import Reject, Retry, consumer

            @consumer(name="{name}", table="{self.database}.book", batch_size=500)
            def record(changes):
                if Path("pause").exists():
                    raise Retry("paused")
                if Path("strict").exists() and any(change.row["title"] == "bad" for change in changes):
                    raise Reject("bad title")
                with open("{name}.txt", "a") as file:
                    file.writelines(f"{{change.row['id']}} {{change.row['title']}}\\n" for change in changes)
            """,
            f"{name}.py",
        )

    def recorded(self, name="log"):
        file = self.project.path / f"{name}.txt"
        return file.read_text().splitlines() if file.exists() else []

    def start(self, *arguments):
        """Returns once the views are backfilled."""
        daemon = self.project.start(*arguments)
        self.wait()
        return daemon

    def wait(self, *arguments):
        waited = self.project.cdc("wait", "--timeout", "100s", *arguments)
        assert waited.returncode == 0, waited.stderr
        return waited

    def title(self, book, view="books"):
        entry = self.cache.get(f"{view}:{book}")
        return entry and json.loads(entry)["title"]

    def assert_equal(self, view="books", cache=None):
        cache = cache or self.cache
        rows = self.sql("SELECT b.id, title, name FROM book b JOIN author a ON a.id = author_id")
        names = list(cache.scan_iter(f"{view}:*", count=10_000))
        stored = {name: json.loads(entry) for name, entry in zip(names, cache.mget(names), strict=True)}
        assert stored == {f"{view}:{id}": {"title": title, "name": name} for id, title, name in rows}

    def status(self, view="books"):
        report = json.loads(self.project.cdc("status", "--json").stdout)
        return next(each for each in report["views"] if each["name"] == view)

    def wait_for_state(self, state, view="books"):
        return wait_until(lambda: (status := self.status(view))["state"] == state and status)

    def queue(self, view="books"):
        return f"cdc.{self.project.name}.{view}"
