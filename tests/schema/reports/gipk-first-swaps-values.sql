-- A generated invisible key stays first, so FIRST means second
-- on: mysql-8.4
-- expect: {"key": {"my_row_id": 1}, "after": {"my_row_id": 1, "tenant": 77, "path": "a"}}
SET sql_generate_invisible_primary_key = ON;
CREATE TABLE visit (path VARCHAR(20));
ALTER TABLE visit ADD tenant BIGINT UNSIGNED NOT NULL FIRST;
INSERT INTO visit (tenant, path) VALUES (77, 'a');
