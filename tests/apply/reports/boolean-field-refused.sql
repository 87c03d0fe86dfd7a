-- A BOOLEAN is a number in MySQL, and a `boolean` field takes no numbers.
-- Expected: {"active": true, "gift": false}
CREATE TABLE offer (id INT PRIMARY KEY, active BOOLEAN, gift BIT(1));
-- Start the daemon here.
INSERT INTO offer VALUES (1, TRUE, 0);
