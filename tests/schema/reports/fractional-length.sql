-- A length may have a fraction
-- on: mysql-8.4 mariadb-10.11
-- expect: {"key": {"id": 1}, "after": {"id": 1, "price": null, "old": null}}
-- expect: {"key": {"id": 2}, "after": {"id": 2, "price": null}}
CREATE TABLE item (id INT PRIMARY KEY, price DECIMAL(12.2), old INT);
INSERT INTO item (id) VALUES (1);
ALTER TABLE item DROP old;
INSERT INTO item (id) VALUES (2);
