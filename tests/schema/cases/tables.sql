-- The swap of gh-ost
CREATE TABLE t (id INT PRIMARY KEY, a INT);
create /* gh-ost */ table `ddl`.`_t_gho` like `ddl`.`t`;
alter /* gh-ost */ table `ddl`.`_t_gho` drop a, add b text first;
rename /* gh-ost */ table `ddl`.`t` to `ddl`.`_t_del`, `ddl`.`_t_gho` to `ddl`.`t`;
-- effects: _t_del replaced, _t_gho dropped, t replaced
-- undone
drop /* gh-ost */ table if exists `ddl`.`_t_del`;
-- effects: _t_del dropped

-- Renames
CREATE TABLE a (a INT);
CREATE TABLE b (b INT);
RENAME TABLES a TO tmp, b TO a, tmp TO b;
-- undone
ALTER TABLE a RENAME c;
-- effects: a dropped, c replaced
ALTER TABLE c ADD x INT, RENAME TO d, ADD y INT;
-- undone
ALTER TABLE d RENAME AS d;
-- effects:
CREATE DATABASE ddl_2;
RENAME TABLE d TO ddl_2.d;
USE ddl_2;
ALTER TABLE ddl.b RENAME TO e;
CREATE VIEW v AS SELECT 1;
RENAME TABLE v TO w;
-- effects:

-- Tables that come from a database that is not watched
CREATE DATABASE elsewhere;
CREATE TABLE elsewhere.t (a INT);
-- effects:
CREATE TABLE u (LIKE elsewhere.t);
-- catalog
RENAME TABLE elsewhere.t TO t;
-- catalog
-- effects: t replaced
RENAME TABLE t TO elsewhere.t;
-- effects: t dropped

-- Creating what exists, dropping what does not, and emptying
CREATE TABLE IF NOT EXISTS t (a INT);
CREATE TABLE IF NOT EXISTS t (b TEXT);
-- effects:
-- undone
TRUNCATE t;
-- effects: t truncated
truncate table `ddl` . `t`;
-- effects: t truncated
CREATE TABLE u SELECT 1 AS a, 'x' AS b, NOW() AS c;
-- effects: u altered
DROP TABLE IF EXISTS t, nothing, u CASCADE;
-- effects: t dropped, u dropped
DROP SCHEMA ddl;
-- effects: * dropped

-- A DROP that fails part-way
CREATE TABLE t (a INT);
CREATE TABLE u (a INT);
DROP TABLE t, nothing;
-- fails
-- catalog

-- OR REPLACE
-- on: mariadb-10.11
CREATE TABLE t (a INT);
CREATE OR REPLACE TABLE t (b TEXT);
-- effects: t dropped, t altered
CREATE OR REPLACE TABLE t SELECT 1 AS c;
RENAME TABLE IF EXISTS nothing TO u, t TO v;
CREATE OR REPLACE DATABASE ddl CHARSET gbk;
-- effects: * dropped

-- What mysqldump writes
/*!40000 DROP DATABASE IF EXISTS `ddl`*/;
CREATE DATABASE /*!32312 IF NOT EXISTS*/ `ddl` /*!40100 DEFAULT CHARACTER SET gbk */ /*!80016 DEFAULT ENCRYPTION='N' */;
USE ddl;
DROP TABLE IF EXISTS `t`;
-- effects:
CREATE TABLE `t` (
  `id` bigint(20) unsigned NOT NULL AUTO_INCREMENT COMMENT '主键; ID',
  `name` varchar(100) DEFAULT NULL /*!80023 INVISIBLE */,
  PRIMARY KEY (`id`) USING BTREE,
  KEY `name` (`name`) /*!80000 INVISIBLE */
) /*!50100 TABLESPACE `innodb_file_per_table` */ ENGINE=InnoDB AUTO_INCREMENT=7
/*!50100 PARTITION BY HASH (`id`) PARTITIONS 2 */;
/*!40000 ALTER TABLE `t` DISABLE KEYS */;
-- effects:
/*!50001 CREATE TABLE `v` (`id` tinyint NOT NULL) ENGINE=MyISAM */;
/*!50001 DROP TABLE IF EXISTS `v`*/;
/*!50001 CREATE ALGORITHM=UNDEFINED */ /*!50013 SQL SECURITY DEFINER */ /*!50001 VIEW `v` AS select 1 AS `id` */;
-- effects:

-- Labels in a dump, and in a definition that the server wrote
SET character_set_client = utf8;
CREATE TABLE `t` (
  `a` enum('男','x')
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;
SET NAMES utf8mb4;
CREATE TABLE u (a ENUM('😀', 'x')) ENGINE InnoDB CHARSET utf8mb4 SELECT '😀' AS a;
-- catalog

-- Comments, case and quoting
/* app: migrate */ cReAtE # drop table t
  TaBlE/**/t(a/* ) */INT,-- b INT,
  c INT /*!50100 ,d INT*//*!99999 ,e INT */ /*!80000 ,f INT*/ /*M!100100 ,g INT */ /*M!999999 ,h INT */);
/*M!100100 DROP TABLE t */ /*!80000 ALTER TABLE t ADD i INT */;
CREATE TABLE `a``b c.d` (`select` INT, `x``y` INT, `1` INT, 1st INT, 1e INT, 0xg INT, $a INT, naïve INT, `,` INT,
  first INT, after INT, text TEXT, date DATE, comment INT, x INT, n INT, charset INT, 全角　空格 INT, `a\` INT);
ALTER TABLE ddl.`a``b c.d` MODIFY first INT AFTER after, CHANGE comment status INT FIRST, DROP charset;
CREATE TABLE ddl.2024_log (id INT);
CREATE TABLE ddl.select (id INT);
CREATE TABLE Mixed (id INT);
SET sql_mode = 'ANSI_QUOTES';
CREATE TABLE "quoted" ("a""b" INT, `c` ENUM('"'), PRIMARY KEY ("a""b"));

-- Statements that name tables and change none
CREATE TABLE t (a INT);
CREATE PROCEDURE p() ALTER TABLE t DROP a;
-- effects:
CREATE TRIGGER r BEFORE INSERT ON t FOR EACH ROW SET NEW.a = 1;
-- effects:
ANALYZE TABLE t;
-- effects:
GRANT SELECT ON ddl.t TO cdc;
-- effects:
REVOKE SELECT ON ddl.t FROM cdc;
