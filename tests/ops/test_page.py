"""The status page in Chromium. The scenes share one daemon and one browser, as both are slow to start.

Each leaves screenshots in the test's folder.
"""

import re
from contextlib import closing

import pytest

from tests.ops.browser import ENTER, ESCAPE, TAB, Browser
from tests.support.waiting import wait_for_value, wait_until

MARKUP = "<img src=x onerror=alert(1)>"
SECRET = "13800138000"
HEALTHY = "Everything is keeping up"
VIEWS = 100
STOCK_ROWS = 20_000
TABLES = """
    CREATE TABLE {db}.t (id INT PRIMARY KEY, name VARCHAR(200));
    CREATE TABLE {db}.brand (id INT PRIMARY KEY, name VARCHAR(200));
    CREATE TABLE {db}.product (id INT PRIMARY KEY, brand_id INT, price INT, tags TEXT, KEY (brand_id));
    CREATE TABLE {db}.stock (id INT PRIMARY KEY);
    CREATE TABLE {db}.orders (id INT PRIMARY KEY);
    INSERT INTO {db}.brand VALUES (1, 'a');
    INSERT INTO {db}.product VALUES (1, 1, 10, '[]'), (2, 1, 20, '[]');
    INSERT INTO {db}.stock VALUES {stock};
    ANALYZE TABLE {db}.stock
"""


def declarations(db):
    def view(name, query, more=""):
        return f'[view.{name}]\nredis = "{db}:{name}:{{id}}"\nquery = "SELECT {query}"\n{more}\n'

    # Half of its keys wait for a lock, so a test can hold its backfill in the middle.
    gate = f"IF(id > {STOCK_ROWS // 2}, IF(GET_LOCK('{db}', 600), RELEASE_LOCK('{db}'), 0), 1) AS open"
    views = [
        view(
            "products", f"b.name FROM {db}.product p JOIN {db}.brand b ON b.id = p.brand_id WHERE p.id = :id"
        ),
        view("prices", f"price FROM {db}.product WHERE id = :id"),
        view("tags", f"JSON_LENGTH(tags) AS n FROM {db}.product WHERE id = :id"),
        view("stock", f"{gate} FROM {db}.stock WHERE id = :id", 'refresh_every = "1h"'),
        view("coupons", f"code FROM {db}.coupon WHERE id = :id", "optional = true"),
        view("orders", f"id FROM {db}.orders WHERE id = :id", f'queues = "{MARKUP}"'),
    ]
    views += (view(f"names_{n}", f"name FROM {db}.t WHERE id = :id") for n in range(VIEWS - len(views)))
    return (
        "".join(views) + f'[listener.new_orders]\ntable = "{db}.orders"\nqueue = "{MARKUP}"\nbody = "{{id}}"'
    )


class Page:
    def __init__(self, browser, folder):
        self.browser, self.texts, self._folder = browser, browser.texts, folder

    def says(self, verdict):
        wait_for_value(lambda: self.texts("#verdict"), [verdict], timeout=120)

    def row(self, name, part="summary"):
        return "".join(self.texts(f'[data-key$="/{name}"] {part}'))

    def names(self):
        return self.texts("#outputs > :not([hidden]) b")

    def problem(self, words):
        return wait_until(lambda: next((each for each in self.texts("#problems li") if words in each), None))

    def open_first(self, words):
        self.browser.press(f"/{words}")
        wait_for_value(lambda: len(self.names()), 1)
        self.browser.press(TAB + ENTER)

    def clear_filter(self):
        self.browser.press("/" + ESCAPE + TAB)
        wait_for_value(lambda: len(self.names()), VIEWS + 2)

    def check(self, scene):
        """At both widths, the verdict and each row's state are within the window, and nothing is amiss."""
        for width in (390, 1280):
            self.browser.resize(width)
            self.browser.evaluate("scrollTo(0, 0)")
            (self._folder / f"{scene}-{width}.png").write_bytes(self.browser.screenshot())
            edges = "[...document.querySelectorAll('main *')].map((it) => it.getBoundingClientRect().right)"
            assert (
                self.browser.evaluate(f"Math.max(document.documentElement.scrollWidth, ...{edges})") <= width
            )
            assert (
                self.browser.evaluate("document.querySelector('#verdict').getBoundingClientRect().top") < 200
            )
        assert self.browser.evaluate("document.images.length") == 0
        assert "`" not in self.texts("main")[0]
        assert self.browser.complaints() == []


@pytest.mark.timeout(600)
def test_the_page_through_a_bad_day_with_a_hundred_views(
    project, mysql, database, broker, redis_server, http_target, proxy, tmp_path, cleanup
):
    mysql.execute(TABLES.format(db=database, stock=", ".join(f"({n})" for n in range(STOCK_ROWS))))
    gate = cleanup.enter_context(mysql.connect())
    gate.query(f"DO GET_LOCK('{database}', 0)")
    project.use(redis=(to_redis := proxy(redis_server)))
    project.configure(transport="local")
    project.listeners(declarations(database))
    project.listeners(f'[consumer.crm]\ntable = "{database}.brand"\nurl = "{http_target.url}/hook"', "crm")
    page = Page(cleanup.enter_context(closing(Browser(tmp_path / "profile"))), tmp_path)
    daemon = project.start()
    page.browser.open(daemon.url)

    a_backfill_shows_its_progress(page, gate)
    rows_say_what_feeds_them(page, database)
    the_keyboard_reaches_everything(page, project)
    a_selection_outlasts_refreshes(page, mysql, database)
    a_paused_target_is_one_problem(page, mysql, database, to_redis)
    a_dead_letter_shows_its_key_and_no_value(page, project, mysql, database)
    a_failed_view_comes_first(page, project, mysql, database)
    many_problems_are_folded(page, mysql, database)
    worker = project.start("--only", "apply")
    a_worker_alone_is_not_healthy(page, project, daemon, worker)
    lost_contact_says_since_when(page, worker)


def a_backfill_shows_its_progress(page, gate):
    wait_until(lambda: re.search(r"backfilling.*[\d,]+ of about [\d,]+ keys", page.row("stock"), re.DOTALL))
    assert page.texts("#verdict") != [HEALTHY]
    gate.query("DO RELEASE_ALL_LOCKS()")
    page.says(HEALTHY)


def rows_say_what_feeds_them(page, db):
    fed = f"From {db}.product, {db}.brand to "
    wait_until(lambda: page.row("products", ".feeds").startswith(fed))
    assert page.row("crm", ".feeds") == f"From {db}.brand"
    assert page.row("new_orders", ".feeds") == f"From {db}.orders to the queue {MARKUP}"
    wait_for_value(lambda: page.row("coupons", ".state"), "idle")
    assert len(page.names()) == VIEWS + 2
    wait_until(lambda: "L" in page.browser.evaluate("document.querySelector('.line').getAttribute('d')"))
    page.check("healthy")


def the_keyboard_reaches_everything(page, project):
    page.open_first("brand view")
    assert (page.names(), page.texts("#matches")) == (["products"], [f"1 of {VIEWS + 2}"])
    explained = project.cdc("explain", "products").stdout.strip().replace("`", "")
    wait_for_value(lambda: page.row("products", ".plan"), explained)
    page.check("open")
    page.browser.press(ENTER)  # the focus has outlasted the refreshes
    wait_for_value(lambda: page.row("products", ".plan"), "")
    page.clear_filter()


def a_selection_outlasts_refreshes(page, mysql, db):
    def figures():
        return page.texts('#capture [data-key="Rows a second"] dd')

    select = "getSelection().selectAllChildren(document.querySelector('#capture .copied'))"
    position = page.browser.evaluate(f"{select}, getSelection().toString()")
    mysql.execute(f"INSERT INTO {db}.orders VALUES (1)")
    wait_until(lambda: (shown := figures())[1] == "1 read" and 0 < float(shown[0]) < 1)
    assert page.browser.evaluate("getSelection().toString()") == position
    page.browser.evaluate("getSelection().empty()")
    wait_until(lambda: page.texts("#capture .copied") != [position])


def a_paused_target_is_one_problem(page, mysql, db, to_redis):
    to_redis.freeze()
    mysql.execute(f"UPDATE {db}.product SET price = 11 WHERE id = 1")
    wait_until(lambda: page.row("prices", ".state:not(.ok)") and page.texts("#verdict") != [HEALTHY])
    to_redis.cut(refuse=True)
    mysql.execute(f"INSERT INTO {db}.t VALUES (1, 'a')")
    wait_until(lambda: re.search(r"and \d\d more\n+Redis at .*\n+Fix: ", "".join(page.texts("#problems li"))))
    assert sum("Redis at" in each for each in page.texts("#problems li")) <= 1
    assert page.texts("#verdict") != [HEALTHY]
    wait_until(
        lambda: any(re.search(r"ongoing.* \d\d more", each, re.DOTALL) for each in page.texts("#errors li"))
    )
    page.check("outage")
    to_redis.thaw()
    page.says(HEALTHY)
    assert set(page.texts("#errors .state")) == {"past"}
    assert all(re.search(r"\d\d:\d\d:\d\d \w+", each) for each in page.texts("#errors .when"))


def a_dead_letter_shows_its_key_and_no_value(page, project, mysql, db):
    mysql.execute(f"UPDATE {db}.product SET tags = 'tel {SECRET}' WHERE id = 2")
    page.says("1 view needs attention")
    assert re.match(r"tags\n.*cdc dead retry.*cdc dead drop", page.problem("1 dead letter"), re.DOTALL)
    page.open_first("tags")
    wait_until(lambda: "key '2': " in page.row("tags", ".letter"))
    assert SECRET not in page.browser.evaluate("document.body.textContent")
    page.check("dead-letter")
    page.clear_filter()


def a_failed_view_comes_first(page, project, mysql, db):
    mysql.execute(f"ALTER TABLE {db}.product DROP COLUMN price")
    page.says("1 view is held up")
    wait_until(lambda: page.names()[:2] == ["prices", "tags"] and page.row("prices", ".state") == "failed")
    assert page.problem("Unknown column").startswith("prices\n")
    page.check("failed")
    wait_until(
        lambda: re.search(r"(?s)CRITICAL: 1 view is held up.*\n- prices: ", project.cdc("status").stdout)
    )
    mysql.execute(f"CREATE TABLE {db}.coupon (id INT PRIMARY KEY, code INT)")
    mysql.execute(f"INSERT INTO {db}.coupon VALUES (1, 1)")
    wait_for_value(lambda: page.row("coupons", ".state"), "fresh")


def many_problems_are_folded(page, mysql, db):
    for table, column in (("brand", "name"), ("product", "tags"), ("coupon", "code")):
        mysql.execute(f"ALTER TABLE {db}.{table} DROP COLUMN {column}")
    wait_until(
        lambda: page.texts("#more") == ["Show all 5 problems"] and len(page.texts("#problems li")) == 4
    )
    page.browser.evaluate("document.querySelector('#more').click()")
    wait_for_value(lambda: len(page.texts("#problems li")), 5)


def a_worker_alone_is_not_healthy(page, project, daemon, worker):
    page.browser.open(worker.url)
    wait_until(lambda: "In another process." in page.texts("#capture dd"))
    daemon.stop()
    page.says("Nothing is capturing")
    assert "cdc run" in page.problem("No process reads the binlog")
    assert page.texts("main .state.ok") == []
    page.check("stopped")
    said, port = (
        r"not ready at .*\nVerdict +CRITICAL: Nothing is capturing",
        {"CDC_HTTP__LISTEN": worker.listen},
    )
    wait_until(lambda: re.search(said, project.cdc("status", env=port).stdout))


def lost_contact_says_since_when(page, worker):
    worker.freeze()  # a refused connection would be an error of the browser's own
    page.says("No contact with the daemon")
    assert re.search(
        r"since \d{4}-\d\d-\d\d \d\d:\d\d:\d\d \w+.*cdc status", page.problem("No answer"), re.DOTALL
    )
    page.check("lost")
    worker.thaw()
    page.says("Nothing is capturing")
