-- A POINT comes as bytes, which a `geo_point` field would take for a geohash.
-- Expected: {"spot": {"lat": 50.5, "lon": 10.5}}
CREATE TABLE store (id INT PRIMARY KEY, spot POINT);
-- Start the daemon here.
INSERT INTO store VALUES (1, POINT(10.5, 50.5));
