-- One column can make a table system-versioned
-- on: mariadb-10.11
-- expect: {"key": {"id": 1}, "after": {"id": 1, "price": null, "old": null}}
-- expect: {"key": {"id": 2}, "after": {"id": 2, "price": null}}
SET system_versioning_alter_history = KEEP;
CREATE TABLE item (id INT PRIMARY KEY, price INT WITH SYSTEM VERSIONING, old INT);
INSERT INTO item (id) VALUES (1);
ALTER TABLE item DROP old;
INSERT INTO item (id) VALUES (2);
