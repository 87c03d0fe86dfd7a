"""Redis behind Sentinel, TLS and passwords. The cluster is among the targets of test_targets.py."""

import re

import pytest

from cdc.apply.redis.client import GRANTS
from cdc.errors import ConfigError, OutageError
from cdc.sandbox import Redis, Valkey, free_port
from tests.apply.catalogue import wait_for_json
from tests.apply.redis_groups import client_of, cluster, cluster_node, sentinel
from tests.support.project import REPOSITORY
from tests.support.waiting import wait_until

VIEW = 'redis = "p:{id}"\nshape = "row"'


def test_a_failover_is_followed_and_the_writes_that_it_lost_are_made_again(
    catalogue, project, broker, cleanup
):
    master = cleanup.enter_context(Redis("--repl-diskless-sync-delay", "0"))
    replica = cleanup.enter_context(Redis("--replicaof", master.host, str(master.port)))
    wait_until(lambda: client_of(replica).info("replication")["master_link_status"] == "up")
    watcher = cleanup.enter_context(sentinel(master, "Shop-Cache"))
    sentinels = [f"127.0.0.1:{free_port()}", f"127.0.0.1:{watcher.port}"]
    project.configure(redis={"url": "redis://Shop-Cache", "sentinels": sentinels})
    shop = catalogue()
    shop.declare_view(VIEW, "name")
    project.start()
    wait_for_json(client_of(replica), "p:1", {"name": "product 1"})
    wait_until(lambda: client_of(watcher).sentinel_slaves("Shop-Cache"))

    # What the replica lacks when it takes over, as after asynchronous replication.
    client_of(replica).config_set("replica-read-only", "no")
    client_of(replica).set("p:1", '{"name":"behind"}')
    master.kill()
    shop.execute("UPDATE product SET name = 'new' WHERE id = 2")
    wait_for_json(client_of(replica), "p:2", {"name": "new"})
    wait_for_json(client_of(replica), "p:1", {"name": "product 1"})


def test_tls_and_passwords(catalogue, project, certificates, cleanup, open_view):
    port = free_port()
    files = {"cert-file": certificates.cert, "key-file": certificates.key, "ca-cert-file": certificates.ca}
    options = [word for name, file in files.items() for word in (f"--tls-{name}", str(file))]
    cleanup.enter_context(Redis("--tls-port", str(port), "--requirepass", "p@ss/#", *options))
    catalogue().declare_view(VIEW, "name")
    right = {"url": f"rediss://:p@ss/#@127.0.0.1:{port}/3", "ca_file": certificates.ca}
    right |= {"cert_file": certificates.client_cert, "key_file": certificates.client_key}

    project.configure(redis=right)
    view = open_view()
    view.refresh(["1"])
    assert view.target.fetch(["1"]) == {"1": b'{"name":"product 1"}'}
    for wrong, problem in [
        ({"ca_file": certificates.other_ca}, "certificate"),
        ({"ca_file": "nowhere.pem"}, "TLS files"),
        ({"url": f"rediss://:p@ss/x@127.0.0.1:{port}"}, "password"),
        ({"url": f"rediss://127.0.0.1:{port}"}, "password"),
        ({"url": f"rediss://:p@ss/#@127.0.0.1:{port}/99"}, "no database 99"),
        ({"url": f"rediss://:p@ss/#@127.0.0.1:{port}/cache"}, "database number"),
    ]:
        project.configure(redis=right | wrong)
        with pytest.raises(ConfigError, match=problem) as refusal:
            open_view().probe()
        assert "p@ss" not in f"{refusal.value.message} {refusal.value.hint}"


def test_a_wrong_cluster_setting_is_named(catalogue, project, redis_server, cleanup, open_view):
    catalogue().declare_view(VIEW)
    project.configure(redis={"cluster": True})
    with pytest.raises(ConfigError, match="is not a cluster"):
        open_view().probe()
    project.configure(redis={"url": cleanup.enter_context(cluster_node()).url, "cluster": False})
    with pytest.raises(ConfigError, match="is a cluster"):
        open_view().probe()


def test_valkey_is_understood(catalogue, project, cleanup, open_view):
    catalogue().declare_view(VIEW, "name")
    project.use(redis=cleanup.enter_context(Valkey()))
    assert "3 written" in project.cdc("sync").stdout
    assert project.cdc("verify").returncode == 0
    for options, problem in [
        (["--sentinel"], "is a Sentinel"),
        (["--cluster-enabled", "yes", "--cluster-port", str(free_port())], "is a cluster"),
    ]:
        project.use(redis=cleanup.enter_context(Valkey(*options)))
        with pytest.raises(ConfigError, match=problem):
            open_view().probe()


def test_a_full_redis_is_an_outage_and_its_error_holds_no_row(catalogue, cache, cleanup, open_view):
    catalogue().declare_view(VIEW)
    view = open_view()
    cleanup.callback(cache.config_set, "maxmemory", 0)

    def read_and_fill_up(render):
        cache.config_set("maxmemory", 1)
        return {"1": b"a secret"}

    with pytest.raises(OutageError, match="maxmemory") as outage:
        view.target.update(["1"], read_and_fill_up)
    assert "secret" not in outage.value.message


def documented_grants():
    """The rules of each `ACL SETUSER` line in the manual, in order."""
    lines = re.findall(r"^ACL SETUSER cdc (.*)", (REPOSITORY / "docs/views.md").read_text(), re.MULTILINE)
    return [line.partition("#")[0].replace("brand:*", "p:*").split() for line in lines]


@pytest.mark.parametrize("is_cluster", [False, True])
def test_the_documented_grants_are_enough(catalogue, project, broker, cleanup, is_cluster):
    server = cleanup.enter_context(cluster_node() if is_cluster else Redis())
    cache = cleanup.enter_context(cluster(server)) if is_cluster else client_of(server)
    views, members, shapes, clustered = documented_grants()
    assert set(GRANTS.split()) < set(views)
    client_of(server).execute_command("ACL SETUSER cdc", *views, *members, *clustered * is_cluster)
    project.configure(redis={"url": f"redis://cdc:PASSWORD@127.0.0.1:{server.port}", "cluster": is_cluster})
    shop = catalogue()
    shop.declare_view(VIEW, "name")
    shop.declare("""
        [consumer.listed]
        table = "shop.product"
        delete = "p:set:{id}"
        members = "p:member:{member}"
    """)
    cache.sadd("p:set:2", "a")
    assert project.cdc("check").returncode == 0
    daemon = project.start()
    wait_for_json(cache, "p:2", {"name": "product 2"})
    shop.execute("UPDATE product SET views = 1; DELETE FROM product WHERE id = 2")
    wait_for_json(cache, "p:2", None)
    wait_until(lambda: not cache.exists("p:set:2"))
    cache.set("p:9", "{}")
    assert project.cdc("sync", "--adopt").returncode == project.cdc("verify").returncode == 0
    client_of(server).execute_command("ACL SETUSER cdc", *shapes)
    shop.declare_view('redis = "p:hash:{id}"\nshape = "hash"\nttl = "1h"', name="hashes")
    shop.declare_view('redis = "p:all"\nshape = "sorted_set"', name="prices")
    assert project.cdc("sync").returncode == project.cdc("verify").returncode == 0
    assert '"failed"' not in daemon.log


def test_a_missing_grant_is_named(catalogue, project, cleanup):
    server = cleanup.enter_context(Redis())
    client_of(server).execute_command("ACL SETUSER cdc", *documented_grants()[0], "-del")
    project.use(redis=f"redis://cdc:PASSWORD@127.0.0.1:{server.port}")
    catalogue().declare_view(VIEW, "name")
    refused = project.cdc("sync")
    assert (refused.returncode, "ACL SETUSER cdc" in refused.stderr) == (78, True)
