from tests.support.waiting import wait_until


def purge_old_logs(mysql):
    """PURGE does nothing, and says nothing, while a reader or MariaDB's binlog checkpoint holds a file."""
    newest = mysql.position().split(":")[0]
    wait_until(lambda: mysql.execute(f"PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS")[0][0] == newest)
