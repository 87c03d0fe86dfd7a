-- Queries for Canal's adapter select the key as `_id`, which no document may hold.
-- Expected: {"title": "a"}
CREATE TABLE article (id INT PRIMARY KEY, title TEXT);
-- Start the daemon here.
INSERT INTO article VALUES (1, 'a');
