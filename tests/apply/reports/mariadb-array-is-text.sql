-- MariaDB sends JSON as text.
-- Expected: {"skus": ["a", "b"]}
CREATE TABLE IF NOT EXISTS basket (id INT PRIMARY KEY);
CREATE TABLE line (id INT PRIMARY KEY, basket_id INT, sku VARCHAR(9), added DATETIME, KEY (basket_id));
-- Start the daemon here.
INSERT INTO basket VALUES (1);
INSERT INTO line VALUES (1, 1, 'a', '2024-03-01 12:00:00'), (2, 1, 'b', '2024-03-02 12:00:00');
