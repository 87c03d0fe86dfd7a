"""A view writes only to a target that no other holds, and removes only what it wrote."""

import json
import zlib

import pytest

from cdc.load import load_pipeline, load_settings
from cdc.sandbox import Redis
from tests.apply.catalogue import count
from tests.apply.redis_groups import client_of
from tests.support.replication import GTID_OPTIONS, promote, wait_for_replica
from tests.support.waiting import wait_for_value, wait_until

QUERY = "SELECT u.id FROM {0}.user u JOIN {0}.team t ON t.id = u.team_id WHERE u.name = :name"


class InRedis:
    def __init__(self, request):
        self.cache = request.getfixturevalue("cache")
        self.servers = {"redis": request.getfixturevalue("redis_server")}
        self.declared = 'redis = "user:{name}"\nshape = "row"'

    def keys(self):
        return {name.removeprefix("user:") for name in self.cache.keys("user:*")}

    def plant(self, key):
        self.cache.set(f"user:{key}", '{"id":5}')


class InIndex:
    """It is there before the view, as one that another program fills is."""

    def __init__(self, request):
        self.search, self.index = request.getfixturevalue("search"), request.getfixturevalue("index")
        self.servers = {"elasticsearch": request.getfixturevalue("opensearch")}
        self.declared = f'index = "{self.index}"'
        self.search.put(f"/{self.index}", json={"mappings": {"_meta": {"team": "search"}}}).raise_for_status()

    def keys(self):
        count(self.search, self.index)
        return {hit["_id"] for hit in self.search.get(f"/{self.index}/_search").json()["hits"]["hits"]}

    def plant(self, key):
        self.search.put(f"/{self.index}/_doc/{key}", json={"id": 5}).raise_for_status()


class InFolder:
    def __init__(self, request):
        root = request.getfixturevalue("tmp_path")
        self.folder, self.servers = root / "pages", {}
        self.folder.mkdir()
        (root / "page.html").write_text("{{ id }}")
        self.declared = f'file = "{self.folder}/{{name}}.html"\ntemplate = "{root}/page.html"'

    def keys(self):
        return {path.stem for path in self.folder.glob("*.html")}

    def plant(self, key):
        (self.folder / f"{key}.html").write_text("5")


@pytest.fixture(params=[InRedis, InIndex, InFolder])
def place(request):
    return request.param(request)


def make_users(mysql, database, *names):
    rows = ", ".join(f"({number}, '{name}', 1)" for number, name in enumerate(names, 1))
    mysql.execute(f"""
        CREATE DATABASE IF NOT EXISTS {database}; USE {database};
        CREATE TABLE team (id INT PRIMARY KEY); INSERT INTO team VALUES (1);
        CREATE TABLE user (id INT PRIMARY KEY, name VARCHAR(20), team_id INT); INSERT INTO user VALUES {rows}
    """)


@pytest.fixture
def pipeline(new_project, mysql, database, broker):
    def create(place, server=mysql, view="users", name=None):
        project = new_project(mysql=server, rabbitmq=broker, **place.servers)
        if name:
            project.configure(name=name)
        declare(project, place, database, view)
        return project

    return create


def declare(project, place, database, view):
    project.listeners(f"""
        [view.{view}]
        table = "{database}.user"
        key = "name"
        query = "{QUERY.format(database)}"
        join = {{ table = "{database}.team", column = "id", via = "team_id" }}
        {place.declared}
    """)


def passes(daemon, number):
    daemon.wait_for_log('"event": "filled"', number)
    lines = [json.loads(line) for line in daemon.log.splitlines() if '"event": "filled"' in line]
    return [(line["written"], line["removed"], line["foreign"]) for line in lines]


def test_another_pipeline_is_refused_and_told_who_holds_the_target(place, pipeline, mysql, database):
    make_users(mysql, database, "ann", "bob")
    holder, other = pipeline(place), pipeline(place, view="people")
    daemon = holder.start()
    wait_for_value(place.keys, {"ann", "bob"})

    for command, code in (("check", 1), ("sync", 78), ("run", 78)):
        refused = other.cdc(command)
        assert refused.returncode == code
        assert f"the view `users` of the pipeline `{holder.name}`" in refused.stdout + refused.stderr

    assert other.cdc("sync", "--adopt").returncode == 0
    wait_for_value(lambda: daemon.get("/readyz").json(), {"capture": "working", "users": "failed"})
    assert f"of the pipeline `{other.name}`" in daemon.log


def test_entries_of_others_stay_until_they_are_adopted(place, pipeline, mysql, database):
    make_users(mysql, database, "ann", "bob", "cy")
    mysql.execute(f"INSERT INTO {database}.user VALUES (8, 'loner', NULL), (9, 'leaver', NULL)")
    for key in ("settings", "loner", "leaver"):
        place.plant(key)
    project = pipeline(place)
    project.start("--only", "capture").stop()
    assert project.cdc("position", "set", "now").returncode == 0
    daemon = project.start()
    wait_until(lambda: "left 3 entries alone" in daemon.log)
    wait_until(lambda: (3, 0, 3) in passes(daemon, 1))

    mysql.execute(f"DELETE FROM {database}.user WHERE name = 'leaver'")
    wait_for_value(place.keys, {"ann", "bob", "cy", "settings", "loner"})
    mysql.execute(f"TRUNCATE {database}.team")
    wait_until(lambda: (0, 3, 2) in passes(daemon, 1))
    assert place.keys() == {"settings", "loner"}
    daemon.stop()

    assert "0 written, 0 removed" in project.cdc("sync").stdout
    listed = project.cdc("verify", "--repair", "--json")
    *found, summary = map(json.loads, listed.stdout.splitlines())
    assert {(each["key"], each["foreign"]) for each in found} == {("settings", True), ("loner", True)}
    assert (listed.returncode, summary["foreign"], "--adopt" in listed.stderr) == (1, 2, True)
    assert place.keys() == {"settings", "loner"}
    assert "0 written, 2 removed" in project.cdc("sync", "--adopt").stdout
    assert place.keys() == set()


def test_a_renamed_view_keeps_its_target_and_its_entries(place, pipeline, mysql, database):
    make_users(mysql, database, "ann", "bob")
    project = pipeline(place)
    assert project.cdc("sync").returncode == 0
    declare(project, place, database, "people")
    mysql.execute(f"DELETE FROM {database}.user WHERE name = 'bob'")
    assert "1 written, 1 removed" in project.cdc("sync").stdout


def test_an_applications_json_outlives_a_restart_of_redis(request, pipeline, mysql, database, cleanup):
    server = cleanup.enter_context(Redis("--appendonly", "yes", "--appendfsync", "always"))
    place = InRedis(request)
    place.servers, place.cache = {"redis": server}, client_of(server)
    place.declared = 'redis = "user:{name}"'
    theirs = {"user:settings": '{"theme":"dark"}', "user:ann:cart": '[{"id":1}]', "user:bob:cart": "[]"}
    place.cache.mset(theirs)
    make_users(mysql, database, "ann")
    daemon = pipeline(place).start()
    passes(daemon, 1)
    server.stop()
    server.start()
    daemon.wait_for_log("left 2 entries alone")
    assert place.cache.mget(theirs) == list(theirs.values())
    assert place.cache.keys("cdc:own*") == ["cdc:own:user:ann"]


@pytest.mark.parametrize(
    ("flavor", "options"), [("mysql-8.4", GTID_OPTIONS), ("mariadb-10.11", ("--server-id=1",))]
)
def test_another_server_is_another_source_and_a_replica_is_not(
    request, pipeline, database, new_mysql, new_replica, flavor, options
):
    place, primary = InRedis(request), new_mysql(flavor, *options)
    replica, stranger = new_replica(primary, "--server-id=2"), new_mysql(flavor, *options)
    for server in (primary, stranger):
        make_users(server, database, "ann")
    assert pipeline(place, primary, name="one").cdc("sync").returncode == 0

    refused = pipeline(place, stranger, name="one").cdc("sync")
    assert refused.returncode == 78
    assert f"from MySQL at {primary.host}:{primary.port}" in refused.stderr

    wait_for_replica(replica, primary)
    primary.kill()
    promote(replica)
    assert pipeline(place, replica, name="one").cdc("sync").returncode == 0


def test_a_pipeline_that_is_moved_to_another_server_keeps_its_target(
    request, pipeline, mysql, database, mysql_flavor
):
    place, restored = InRedis(request), mysql_flavor("mysql-5.7")
    make_users(mysql, database, "ann", "bob")
    make_users(restored, database, "ann")
    project = pipeline(place)
    daemon = project.start()
    wait_for_value(place.keys, {"ann", "bob"})
    daemon.stop()
    project.use(mysql=restored)
    assert project.cdc("sync").returncode == 78
    assert project.cdc("position", "set", "now").returncode == 0
    project.start()
    wait_for_value(place.keys, {"ann"})


def make_state_as_in_format_1(project):
    """Runs capture once, and takes out of its checkpoint what came with claims."""
    project.start("--only", "capture").stop()
    path = project.path / "state" / project.name / "checkpoint.json"
    data = json.loads(path.read_text())["data"]
    text = json.dumps({key: data[key] for key in data.keys() - {"pipeline_id", "predates_claims"}})
    path.write_text(f'{{"format":1,"crc32":{zlib.crc32(text.encode())},"data":{text}}}')


def fingerprint(project):
    return load_pipeline(load_settings(project.path / "cdc.toml")).consumers[0].fingerprint()


def test_redis_as_format_1_left_it_goes_on(request, pipeline, mysql, database):
    place = InRedis(request)
    make_users(mysql, database, "ann", "bob")
    project = pipeline(place)
    make_state_as_in_format_1(project)
    mark = f"1 {place.cache.info('server')['run_id']} {fingerprint(project)}"
    place.cache.mset({f"cdc:filled:{project.name}:users": mark, "user:settings": '{"theme":"dark"}'})
    for key in ("ann", "bob", "gone"):
        place.plant(key)

    daemon = project.start()
    assert passes(daemon, 1) == [(2, 1, 1)]
    place.plant("lookalike")
    mysql.execute(f"TRUNCATE {database}.user")
    wait_for_value(place.keys, {"settings", "lookalike"})


def test_a_folder_as_format_1_left_it_goes_on(request, pipeline, mysql, database):
    place = InFolder(request)
    make_users(mysql, database, "ann", "bob")
    project = pipeline(place)
    (place.folder / "users.cdc-filled").write_text(f"1 {fingerprint(project)}\n")
    for key in ("ann", "bob", "about"):
        place.plant(key)
    assert "has filled" in pipeline(place, view="people").cdc("sync").stderr

    assert passes(project.start(), 1) == [(2, 0, 1)]
    mysql.execute(f"TRUNCATE {database}.user")
    wait_for_value(place.keys, {"about"})


@pytest.mark.parametrize("made_by_cdc", [True, False])
def test_an_index_as_format_1_left_it_goes_on(request, pipeline, mysql, database, made_by_cdc):
    place = InIndex(request)
    make_users(mysql, database, "ann", "bob")
    project = pipeline(place)
    make_state_as_in_format_1(project)
    ((clock,),) = mysql.execute("SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS UNSIGNED)")
    for key in ("ann", "bob"):
        path = f"/{place.index}/_doc/{key}?version={clock}&version_type=external"
        place.search.put(path, json={"id": 1}).raise_for_status()
    place.plant("theirs")
    if made_by_cdc:
        meta = {"_meta": {"cdc": {"format": 1, "filled_by": fingerprint(project)}}}
        place.search.put(f"/{place.index}/_mapping", json=meta).raise_for_status()
        other = pipeline(place)
        other.listeners((other.path / "listeners/test.toml").read_text().replace("u.id FROM", "1 AS n FROM"))
        assert "has filled" in other.cdc("sync").stderr

    project.start()
    mysql.execute(f"TRUNCATE {database}.user")
    wait_for_value(place.keys, set() if made_by_cdc else {"theirs"})


def test_a_document_with_a_clock_for_its_version_is_not_ours_for_that(request, pipeline, mysql, database):
    place = InIndex(request)
    make_users(mysql, database, "ann")
    ((clock,),) = mysql.execute("SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS UNSIGNED)")
    for key, version in {"millis": clock // 1000, "micros": clock, "nanos": clock * 1000}.items():
        path = f"/{place.index}/_doc/{key}?version={version}&version_type=external"
        place.search.put(path, json={"id": 1}).raise_for_status()
    assert "left 3 entries alone" in pipeline(place).cdc("sync").stdout
    meta = place.search.get(f"/{place.index}/_mapping").json()[place.index]["mappings"]["_meta"]
    assert meta["team"] == "search"


def test_a_rebuild_does_not_take_the_documents_of_others_with_the_old_index(
    request, pipeline, mysql, database
):
    place = InIndex(request)
    make_users(mysql, database, "ann")
    place.plant("theirs")
    project = pipeline(place)
    refused = project.cdc("sync", "users", "--rebuild")
    assert (refused.returncode, "--adopt" in refused.stderr) == (1, True)
    assert place.keys() == {"theirs"}
    assert project.cdc("sync", "users", "--rebuild", "--adopt").returncode == 0
    assert place.keys() == {"ann"}
    assert "the view `users` of" in pipeline(place).cdc("sync").stderr


def test_a_claim_of_a_later_format_is_not_overwritten(request, pipeline, mysql, database):
    place = InRedis(request)
    make_users(mysql, database, "ann")
    project = pipeline(place)
    assert project.cdc("sync").returncode == 0
    claim = json.loads(place.cache.get("cdc:claim:user:{}"))
    place.cache.set("cdc:claim:user:{}", json.dumps(claim | {"format": 2}))
    assert "has format 2" in project.cdc("sync").stderr


def test_two_views_of_a_pipeline_cannot_share_an_index_by_its_alias(request, pipeline, mysql, database):
    place = InIndex(request)
    make_users(mysql, database, "ann")
    project = pipeline(place)
    assert project.cdc("sync").returncode == 0
    place.search.put(f"/{place.index}/_alias/{place.index}_too").raise_for_status()
    declared = (project.path / "listeners/test.toml").read_text()
    project.listeners(
        declared.replace("view.users", "view.twin").replace(place.index, f"{place.index}_too"), "twin"
    )
    assert "the view `users` of" in project.cdc("sync", "twin").stderr
