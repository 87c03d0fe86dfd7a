-- MySQL 5.7 cuts a label at a zero byte
-- on: mysql-5.7
-- expect: {"key": {"id": 1}, "after": {"id": 1, "state": "on"}}
CREATE TABLE item (id INT PRIMARY KEY, state ENUM('off', 'on\0x'));
INSERT INTO item VALUES (1, 2);
