"""What Amazon's and Aliyun's services add to MySQL, made by hand on a real server."""

import pytest

from tests.faults.numbers import Numbers

RDS = """
    CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT);
    CREATE TABLE mysql.rds_sysinfo (name VARCHAR(25) PRIMARY KEY, value VARCHAR(50));
    CREATE TABLE mysql.ha_health_check (id BIGINT, type CHAR(1) PRIMARY KEY);
    CREATE TABLE mysql.rds_configuration (name VARCHAR(99) PRIMARY KEY, value VARCHAR(99), description TEXT);
    INSERT INTO mysql.rds_configuration VALUES ('source delay', 0, ''), ('binlog retention hours', NULL, '');
    CREATE PROCEDURE mysql.rds_show_configuration() SELECT * FROM mysql.rds_configuration
"""
HOUSEKEEPING = """
    SET binlog_format = STATEMENT;
    INSERT INTO mysql.rds_heartbeat2(id, value) values (1,1483041015005) ON DUPLICATE KEY UPDATE value = 1;
    DELETE FROM mysql.rds_sysinfo where name = 'innodb_txn_key';
    USE mysql;
    UPDATE `rds_heartbeat2` SET value = value + 1;
    /* rds internal mark */ INSERT INTO mysql.ha_health_check (id, type) VALUES (1, 'm')
"""


@pytest.fixture
def rds(new_mysql):
    mysql = new_mysql()
    mysql.execute(RDS)
    return mysql


def test_check_reads_the_retention_of_rds(new_project, rds, broker):
    project = new_project(mysql=rds, rabbitmq=broker)

    def check():
        result = project.cdc("check")
        return result.returncode, " ".join(result.stdout.split())

    code, said = check()
    assert code == 1
    assert "`binlog retention hours` is not set" in said and "mysql.rds_set_configuration" in said
    rds.execute("UPDATE mysql.rds_configuration SET value = 24")
    assert "Binlog retention is 24 hours" in check()[1]

    # An account that may read only the heartbeat's table, and then one that may only call the procedure.
    rds.execute("REVOKE SELECT ON *.* FROM cdc; GRANT SELECT ON mysql.rds_heartbeat2 TO cdc")
    code, said = check()
    grant = "GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO 'cdc'@'%';"
    assert (code, grant in said) == (0, True), said
    rds.execute(f"{grant} UPDATE mysql.rds_configuration SET value = 168")
    rds.execute("SET GLOBAL binlog_expire_logs_seconds = 3600")  # which RDS does not go by
    code, said = check()
    assert (code, "`binlog retention hours` is 168" in said, "retention is" in said) == (0, True, False), said


def test_a_services_own_statements_are_no_gap(new_project, rds, broker):
    project = new_project(mysql=rds, rabbitmq=broker)
    numbers = Numbers(project, rds, broker)
    project.listeners('[listener.all]\ntable = "*.*"\nqueue = "all"\nformat = "json"', "all")
    daemon = project.start()
    rds.execute(HOUSEKEEPING)
    numbers.assert_each_arrives_once()
    assert "Gap" not in daemon.log
    rds.execute(f"""
        SET binlog_format = STATEMENT;
        UPDATE mysql.rds_heartbeat2 h, {numbers.table} t SET t.filler = 'x', h.value = 0
    """)
    daemon.wait_for_log(f"Gap. {numbers.table}")
