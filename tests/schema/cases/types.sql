-- Numbers and their aliases
CREATE TABLE t (
  a TINYINT, b BOOL, c BOOLEAN NOT NULL, d INT1, e INT2 UNSIGNED, f INT3, g MIDDLEINT, h INT4, i INT8,
  j INTEGER(5) ZEROFILL, k BIGINT(20) SIGNED, l SMALLINT UNSIGNED ZEROFILL, m SERIAL, n BIT, o BIT(64),
  p DECIMAL, q DEC(7), r NUMERIC(65, 30), s FIXED(5,2) ZEROFILL, u DECIMAL(0), v FLOAT, w FLOAT(24),
  x FLOAT(25), y FLOAT(7,2) UNSIGNED, z DOUBLE PRECISION(12,4), aa REAL, ab FLOAT4, ac FLOAT8, ad REAL(6,1)
);
SET sql_mode = 'REAL_AS_FLOAT';
ALTER TABLE t ADD ae REAL;

-- Dates and times
CREATE TABLE t (a DATE, b TIME, c TIME(3), d DATETIME(0), e DATETIME(6), f YEAR, g YEAR(4),
  h TIMESTAMP(3) NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3));
SET sql_mode = '';
SET explicit_defaults_for_timestamp = OFF;
ALTER TABLE t ADD i TIMESTAMP DEFAULT NOW(), ADD j TIMESTAMP NULL;
SET explicit_defaults_for_timestamp = ON;
ALTER TABLE t ADD k TIMESTAMP;

-- Strings and their aliases
CREATE TABLE t (
  a CHAR, b CHARACTER(3), c CHAR(0), d CHAR VARYING(4), e CHARACTER VARYING(5), f VARCHARACTER(6), g NCHAR(2),
  h NATIONAL CHAR(2), i NVARCHAR(3), j NATIONAL VARCHAR(3), k NCHAR VARYING(3), l NATIONAL CHAR VARYING(3),
  m BINARY, n BINARY(9), o VARBINARY(9), p CHAR(4) BYTE, q CHAR(4) ASCII, r CHAR(4) UNICODE, s CHAR(4) BINARY,
  u LONG, v LONG VARCHAR, w LONG VARBINARY, x TINYTEXT, y TEXT, z MEDIUMTEXT, aa LONGTEXT, ab TINYBLOB,
  ac BLOB, ad MEDIUMBLOB, ae LONGBLOB, af JSON, ag NCHAR VARCHAR(2), ah LONG CHAR VARYING
);

-- A size picks the smallest TEXT or BLOB that holds it
CREATE TABLE t (a TEXT(63), b TEXT(64), c TEXT(255) CHARSET latin1, d TEXT(20000), e BLOB(255), f BLOB(256),
  g BLOB(70000), h BLOB(20000000), k TEXT(10) CHARSET binary);
SET sql_mode = '';
ALTER TABLE t ADD l VARCHAR(70000) CHARSET latin1, ADD m VARCHAR(20000), ADD n VARBINARY(70000);
CREATE TABLE u (a VARCHAR(65533) CHARSET latin1 NOT NULL);

-- Geometry
CREATE TABLE t (a GEOMETRY, b POINT NOT NULL, c LINESTRING, d POLYGON, e MULTIPOINT, f MULTILINESTRING,
  g MULTIPOLYGON, h GEOMETRYCOLLECTION, SPATIAL KEY (b));

-- Labels
CREATE TABLE t (
  a ENUM('a,b', 'it''s', "say ""x""", 'back\\slash', 'q\'', 'tab\there', '100\%', 'line\nbreak', 'pad  ', '', ')'),
  b SET('z', 'm', ' a') NOT NULL DEFAULT 'z,m', c ENUM('thé', '€') CHARSET latin1, d ENUM('男', '女') CHARSET gbk,
  e ENUM('x ', 'y') CHARSET binary, f ENUM('/* no */', '-- no', '/*!50100 no */', '?') CHARSET latin1
);
SET sql_mode = 'NO_BACKSLASH_ESCAPES';
ALTER TABLE t ADD g ENUM('c:\', 'a\nb') COMMENT 'ends in \';

-- Labels that the catalog masks
-- on: mysql-8.0 mysql-8.4 mysql-9 mariadb-10.11
CREATE TABLE t (a ENUM('😀', '?', 'a😎?'), b SET('x', '🙂', '?') NOT NULL, c ENUM('😀') CHARSET utf16);

-- Labels in hex and bits, and with escapes
CREATE TABLE t (a ENUM(x'41', 0x4220, b'1000011', 0xe9) CHARSET latin1, b SET(x'41', 0x7537) CHARSET utf16);
ALTER TABLE t ADD c ENUM('\a\f\v\x', '\Z\b\_');

-- MySQL 5.7 cuts a label at a zero byte
CREATE TABLE t (a ENUM('on\0x', 'a \0b', '\0c'), b SET('on\0x') CHARSET utf16, c SET('a\0b', 'c'));

-- Sizes with a fraction, and sizes of zero
CREATE TABLE t (a DECIMAL(12.2), b CHAR(3.9), c INT(4.), d FLOAT(25.5), e BIT(9.1), f TEXT(63.9), g VARBINARY(007.0));
ALTER TABLE t ADD h TEXT(0), ADD i BLOB(0), ADD j FLOAT(0);

-- Sizes that only MariaDB takes
-- on: mariadb-10.11
SET sql_mode = '';
CREATE TABLE t (a BIT(0), b FLOAT(0,0), c DOUBLE(0,0), d YEAR(2.5), e VARCHAR(65533) CHARSET latin1);

-- Modes that give the name of a type another meaning
-- on: mysql-5.7 mariadb-10.11
SET sql_mode = MAXDB;
CREATE TABLE t (a TIMESTAMP(3), b DATE);

-- Labels with characters that their character set lacks
SET sql_mode = '';
CREATE TABLE t (a ENUM('男', 'x', 'é女 ') CHARSET latin1, b SET('语1', 'é', '男') CHARSET ujis);
ALTER TABLE t ADD c ENUM('a😀', '€') CHARSET utf8, ADD d ENUM('😀b', '男') CHARSET gbk, ADD e SET('😀') CHARSET ucs2;

-- Defaults and other attributes
CREATE TABLE parent (id INT PRIMARY KEY, first INT, UNIQUE (first));
CREATE TABLE t (
  a INT DEFAULT -1 NOT NULL, b DOUBLE DEFAULT -.5e-3 COMMENT 'NOT NULL, first', c DECIMAL(4,1) DEFAULT +1. NOT NULL,
  d VARCHAR(9) DEFAULT _utf8'a' 'b' COLLATE latin1_bin, e BIT(2) DEFAULT b'01', f BINARY(1) DEFAULT x'00',
  g BINARY(1) DEFAULT 0x1f NOT NULL, h DATE DEFAULT '2020-01-01', i BOOL DEFAULT TRUE, j CHAR(2) DEFAULT N'a',
  k INT DEFAULT NULL UNIQUE KEY, l INT CHECK (l IS NOT NULL OR l > 0), m INT AS (a + 1), o BINARY(1) DEFAULT x'',
  n VARCHAR(9) GENERATED ALWAYS AS (CONCAT(a, ')')) STORED, p BIGINT SERIAL DEFAULT VALUE,
  q INT REFERENCES parent (first) ON DELETE SET NULL ON UPDATE NO ACTION,
  CONSTRAINT c1 FOREIGN KEY (a) REFERENCES parent (id), CONSTRAINT UNIQUE (b), INDEX USING BTREE (c), FULLTEXT (d)
);

-- MySQL 8 attributes
-- on: mysql-8.0 mysql-8.4 mysql-9
CREATE TABLE t (a INT INVISIBLE, b POINT NOT NULL SRID 4326, c JSON DEFAULT (JSON_ARRAY()), d GEOMCOLLECTION,
  e INT CONSTRAINT positive CHECK (e > 0) NOT ENFORCED NOT NULL, f INT COLUMN_FORMAT FIXED STORAGE DISK,
  KEY ((a + 1)));
ALTER TABLE t ALTER a SET VISIBLE, ALTER COLUMN e SET DEFAULT (1 + 1), ALTER CHECK positive ENFORCED;
-- effects:
ALTER TABLE t DROP CHECK positive, ADD g INT, ALGORITHM = COPY;

-- A spatial reference system is no index
-- on: mysql-8.4
CREATE TABLE t (a INT);
CREATE OR REPLACE SPATIAL REFERENCE SYSTEM 1004326 NAME 'ddl' DEFINITION 'GEOGCS["ddl",DATUM["d",SPHEROID["s",6378137,298]],PRIMEM["p",0],UNIT["degree",0.017453292519943278],AXIS["Lat",NORTH],AXIS["Lon",EAST]]';
-- effects:
DROP SPATIAL REFERENCE SYSTEM 1004326;

-- Vectors
-- on: mysql-9
CREATE TABLE t (a VECTOR, b VECTOR(3) NOT NULL);

-- MariaDB's types and attributes
-- on: mariadb-10.11
CREATE SEQUENCE s;
CREATE TABLE t (a INET4, b INET6, c UUID DEFAULT uuid(), d YEAR(2), e TEXT COMPRESSED, f INT INVISIBLE,
  g VARCHAR(100) COMPRESSED=zlib CHARSET latin1, h INT AS (f) PERSISTENT, i BIGINT DEFAULT NEXT VALUE FOR s,
  j POINT REF_SYSTEM_ID=4326, k VARCHAR(5) COLLATE uca1400_ai_ci, l mariadb_schema.DATE, m INT DEFAULT f);
SET sql_mode = ORACLE;
CREATE TABLE u (a DATE, b VARCHAR2(4), c NUMBER, d NUMBER(5,1), e RAW(3), f CLOB, g BLOB, h BLOB(9),
  i mariadb_schema.DATE, j maxdb_schema.TIMESTAMP);
SET sql_mode = 'MSSQL,IGNORE_BAD_TABLE_OPTIONS';
CREATE TABLE [v w] ([a]]b] INT NOT NULL ENABLE, c INT x=y, d DATE DEFAULT {d '2020-01-01'}, e INT DEFAULT @@server_id,
  f INT DEFAULT CASE WHEN c THEN 1 END NOT NULL, g INT DEFAULT \N, h oracle_schema.DATE);
SET STATEMENT sql_mode = 'NO_BACKSLASH_ESCAPES' FOR CREATE TABLE x (a ENUM('a\tb'));
-- catalog
DROP TABLE t;
DROP SEQUENCE s;
