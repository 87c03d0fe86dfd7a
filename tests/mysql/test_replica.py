import json

import pytest

from tests.support.replication import wait_for_replica
from tests.support.waiting import wait_for_value


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mariadb-10.11"])
def test_status_tells_a_stopped_replica_from_a_promoted_one(new_mysql, new_replica, project, flavor):
    replica = new_replica(primary := new_mysql(flavor))
    primary.execute("CREATE DATABASE library")
    wait_for_replica(replica, primary)
    project.use(mysql=replica)

    def seen():
        found = json.loads(project.cdc("status", "--json").stdout)["binlog"]["replica"]
        return found and (found["is_applying"], found["is_receiving"])

    sees_receiver = flavor.startswith("mysql")
    wait_for_value(seen, (True, sees_receiver or None))
    replica.execute("SET GLOBAL read_only = ON; STOP SLAVE")
    assert seen() == (False, False if sees_receiver else None)
    replica.execute("SET GLOBAL read_only = OFF")
    assert seen() is None
