"""Redis behind Sentinel, TLS and passwords. The cluster is among the targets of test_targets.py."""

import pytest

from cdc.errors import ConfigError, Outage
from cdc.sandbox import Redis, free_port
from tests.apply.catalogue import wait_for_json
from tests.apply.redis_groups import client_of, cluster_node, sentinel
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


def test_a_full_redis_is_an_outage_and_its_error_holds_no_row(catalogue, cache, cleanup, open_view):
    catalogue().declare_view(VIEW)
    view = open_view()
    cleanup.callback(cache.config_set, "maxmemory", 0)

    def read_and_fill_up(render):
        cache.config_set("maxmemory", 1)
        return {"1": b"a secret"}

    with pytest.raises(Outage, match="maxmemory") as outage:
        view.target.update(["1"], read_and_fill_up)
    assert "secret" not in outage.value.message
