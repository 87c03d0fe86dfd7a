-- A column inherits from its table, and that from its database
ALTER DATABASE CHARACTER SET gbk;
CREATE TABLE t (a CHAR(1), b CHAR(1) CHARACTER SET utf8, c CHAR(1) COLLATE utf8mb4_bin, d TEXT CHAR SET 'latin1');
ALTER SCHEMA ddl DEFAULT COLLATE = latin2_bin;
ALTER TABLE t ADD e CHAR(1);
ALTER TABLE t MODIFY b CHAR(1), ADD f TEXT, DEFAULT CHARSET = ascii;
ALTER TABLE t ENGINE = InnoDB COLLATE `cp1251_bin`;
-- undone
ALTER TABLE t ADD g ENUM('я');
CREATE TABLE u (a CHAR(1), b VARCHAR(2), c TEXT, d ENUM('x')) CHARSET binary;
CREATE TABLE v LIKE t;
CREATE TABLE w (a CHAR(1)) COMMENT = 'CHARSET gbk';

-- A database inherits from the session's server collation
SET collation_server = koi8r_general_ci;
CREATE DATABASE ddl_2;
CREATE TABLE ddl_2.t (a CHAR(1));
CREATE DATABASE IF NOT EXISTS ddl_2 CHARSET gbk;
CREATE TABLE ddl_2.u (a CHAR(1));

-- CONVERT TO widens TEXT and leaves binary columns alone
CREATE TABLE t (a CHAR(2), b TINYTEXT, c TEXT, d MEDIUMTEXT, e LONGTEXT, f BLOB, g VARBINARY(2), h ENUM('x'),
  i TEXT CHARSET utf8mb4, j JSON) CHARSET latin1;
ALTER TABLE t CONVERT TO CHARACTER SET utf8 COLLATE utf8_bin;
ALTER TABLE t CONVERT TO CHARSET utf8mb4, ADD k TEXT, ADD l TEXT CHARSET gbk, MODIFY a CHAR(3);
ALTER TABLE t CONVERT TO CHARACTER SET gbk, MODIFY b TINYTEXT;
ALTER TABLE t CONVERT TO CHARACTER SET latin1;
ALTER TABLE t CONVERT TO CHARACTER SET binary;

-- CONVERT TO with labels, and with a default of its own
CREATE TABLE t (a ENUM('é', 'x'), b CHAR(1)) CHARSET latin1;
ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4;
-- catalog
CREATE TABLE v (a ENUM('男', '女')) CHARSET utf8;
ALTER TABLE v CONVERT TO CHARACTER SET utf8mb4;
CREATE TABLE u (a CHAR(1)) CHARSET latin1;
ALTER TABLE u CONVERT TO CHARACTER SET DEFAULT;
ALTER TABLE u CONVERT TO CHARACTER SET gbk, DEFAULT CHARSET gbk, ADD b CHAR(1);

-- The character set DEFAULT
-- on: mysql-5.7 mariadb-10.11
CREATE TABLE t (a CHAR(1)) CHARSET gbk;
ALTER TABLE t CHARSET DEFAULT, ADD b CHAR(1);
CREATE TABLE u (a TEXT) CHARSET gbk COLLATE DEFAULT;
CREATE TABLE v (a TEXT) CHARSET gbk;
ALTER TABLE v COLLATE = DEFAULT, ADD b TEXT;
ALTER TABLE v CHARSET latin2;
ALTER TABLE v CONVERT TO CHARSET gbk, COLLATE DEFAULT, ADD c TEXT;
ALTER TABLE v CHARSET utf8, CONVERT TO CHARSET latin1;
ALTER DATABASE ddl CHARSET gbk COLLATE DEFAULT;

-- To MySQL, CONVERT TO DEFAULT means the session's database
CREATE DATABASE ddl_2 CHARSET gbk;
CREATE TABLE ddl_2.t (a TEXT) CHARSET latin1;
ALTER TABLE ddl_2.t CONVERT TO CHARSET DEFAULT;

-- MariaDB lets a collation make text of any string
-- on: mariadb-10.11
CREATE TABLE t (a BLOB COLLATE latin1_bin, b VARBINARY(3) COLLATE uca1400_ai_ci, c JSON COLLATE gbk_bin);
ALTER TABLE t CONVERT TO CHARSET gbk, DEFAULT CHARSET utf8, ADD d TEXT COLLATE DEFAULT, ADD e TEXT,
  ADD g TEXT BINARY;
ALTER TABLE t CONVERT TO CHARSET latin1, DEFAULT CHARSET binary, ADD f TEXT;

-- Labels pass through the connection's character set
SET sql_mode = '', character_set_connection = latin1;
CREATE TABLE t (a ENUM('é', 'a男'));
SET character_set_connection = binary;
CREATE TABLE u (a ENUM('é') CHARSET latin1);
SET character_set_client = binary, character_set_connection = latin1;
CREATE TABLE v (a ENUM('é'));

-- A client that speaks GBK, where a second byte can be a backslash or a backtick
-- client: gbk
CREATE TABLE 商品 (`名称` VARCHAR(9) COMMENT '誠', 性别 ENUM('男', '誠'), `乣` INT);
ALTER TABLE `商品` CHANGE 名称 标题 TEXT;
CREATE TABLE copied SELECT * FROM 商品;
-- catalog
DROP TABLE 商品;
-- effects: 商品 dropped

-- A client that speaks latin1
-- client: latin1
CREATE TABLE t (`prix€` INT, café ENUM('thé'));
