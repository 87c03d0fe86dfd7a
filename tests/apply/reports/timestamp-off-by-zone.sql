-- A TIMESTAMP is printed in the server's zone.
-- Time zone: +08:00
-- Expected: {"paid": "2024-03-01T04:00:00.000Z"}
CREATE TABLE payment (id INT PRIMARY KEY, paid TIMESTAMP NULL);
-- Start the daemon here.
INSERT INTO payment VALUES (1, '2024-03-01 12:00:00');
