-- On MySQL 5.7, COLLATE = DEFAULT gives a table its database's character set
-- on: mysql-5.7
-- expect: {"key": {"id": 1}, "after": {"id": 1, "remark": "café"}}
ALTER DATABASE w_1 CHARACTER SET utf8mb4;
CREATE TABLE item (id INT PRIMARY KEY) CHARACTER SET latin1;
ALTER TABLE item COLLATE = DEFAULT;
ALTER TABLE item ADD remark TEXT;
INSERT INTO item VALUES (1, 'café');
