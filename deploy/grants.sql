-- The least that cdc needs. Choose a password, and narrow '%' to the machines that run cdc.
CREATE USER 'cdc'@'%' IDENTIFIED BY 'choose-a-password';

-- SELECT may be narrowed to the databases that listeners and views name. The other two exist only ON *.*.
GRANT SELECT, SHOW VIEW, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO 'cdc'@'%';

-- Only with state_table = "cdc.state":
-- CREATE DATABASE cdc;
-- GRANT CREATE, SELECT, INSERT, DELETE ON cdc.* TO 'cdc'@'%';

-- Only on Amazon RDS or Aurora, if SELECT was narrowed. With it, `cdc check` can read the binlog's retention:
-- GRANT EXECUTE ON PROCEDURE mysql.rds_show_configuration TO 'cdc'@'%';
