"""Random CREATE and ALTER statements from all three grammars. A server refuses many, and is the judge.

Columns have few names, so that the clauses of one statement often act on one another.
"""

NAMES = ("a", "b", "c", "d", "E", "first", "period", "`charset`", "列")
CHARSETS = ("latin1", "utf8", "utf8mb4", "gbk", "utf16", "binary", "'koi8r'")
COLLATIONS = ("latin1_bin", "utf8_bin", "`gbk_bin`", "utf8mb4_general_ci", "binary")

NUMBERS = """
    TINYINT | BOOL | SMALLINT(3.9) | MIDDLEINT | INT | INT(0) | INT8 | BIGINT | DECIMAL | DEC(12.2)
    | FIXED(0,0) | NUMERIC(7,2) | DECIMAL(007.) | FLOAT | FLOAT(0) | FLOAT(24.9) | FLOAT(25)
    | FLOAT(6,2) | FLOAT(0,0) | REAL | DOUBLE PRECISION(9,3) | FLOAT8 PRECISION | YEAR | YEAR(4.0)
    | YEAR(2)"""
TEXTS = r"""
    CHAR | CHAR(2.5) | CHARACTER VARYING(7) | VARCHAR(0) | VARCHAR(80) | VARCHAR(17000)
    | VARCHAR(65533) | TEXT | TEXT(0) | TEXT(70) | TEXT(255.5) | TINYTEXT | MEDIUMTEXT | LONG
    | LONG VARCHARACTER | LONGTEXT | ENUM('a', 'b ') | ENUM('on\0x', '\Z\a\_\'', "q") | SET('é', '男')
    | ENUM('😀', '?') | SET(x'41', 0x4220, b'1000011')"""
OTHERS = """
    DATE | TIME | TIME(2) | DATETIME(6) | TIMESTAMP | TIMESTAMP(3) | BIT | BIT(0) | BIT(9.9) | BINARY
    | BINARY(3) | VARBINARY(5) | BLOB | BLOB(0) | BLOB(300) | TINYBLOB | LONG VARBINARY | JSON | POINT
    | SERIAL | NCHAR(2) | NATIONAL VARCHAR(3) BINARY | NCHAR VARCHARACTER(2)"""
MARIADB_TYPES = """
    INET6 | UUID | NUMBER | NUMBER(5,1) | VARCHAR2(4) | RAW(3) | CLOB | oracle_schema.DATE
    | mariadb_schema.DATE | maxdb_schema.TIMESTAMP(2) | mariadb_schema.DOUBLE PRECISION
    | TEXT COMPRESSED | POINT REF_SYSTEM_ID=0 | VARCHAR(9) COMPRESSED=zlib CHARSET gbk"""
ATTRIBUTES = r"""
    NULL | NOT NULL | NOT NULL | DEFAULT NULL | DEFAULT \N | DEFAULT 1 | DEFAULT -.1e+1
    | DEFAULT 1.NOT NULL | DEFAULT _latin1 0x31 | DEFAULT N'1' '' | DEFAULT (1--1)
    | DEFAULT DATE'2020-01-01' | DEFAULT NOW() | ON UPDATE CURRENT_TIMESTAMP | COMMENT 'NULL \' FIRST'
    | UNIQUE | KEY | PRIMARY KEY | AUTO_INCREMENT UNIQUE | SERIAL DEFAULT VALUE | INVISIBLE | VISIBLE
    | COLUMN_FORMAT DYNAMIC | STORAGE DEFAULT | AS (NULL) | GENERATED ALWAYS AS (NULL) STORED
    | CHECK (1 > 0) | /*!50100 NOT NULL */ | /*!99999 NOT NULL */ | /*M!100100 NULL*/ | /*+ x */
    | COLLATE gbk_bin | COLLATE binary"""
MARIADB_ATTRIBUTES = """
    WITH SYSTEM VERSIONING | WITHOUT SYSTEM VERSIONING | NOT NULL ENABLE | DEFAULT {d '2020-01-01'}
    | x=y | DEFAULT CASE WHEN 1 THEN CASE 1 WHEN 1 THEN NULL END END | DEFAULT CAST(1 AS CHAR)
    | DEFAULT @@server_id | DEFAULT CURRENT_DATE | COLLATE uca1400_ai_ci"""
OPTIONS = """
    ENGINE InnoDB | ENGINE = 'MyISAM' | COMMENT 'CHARSET gbk' | AUTO_INCREMENT 9 | ROW_FORMAT DEFAULT
    | CHECKSUM 1 | TABLE_CHECKSUM 0 | PASSWORD 'x' | STATS_PERSISTENT = DEFAULT | INSERT_METHOD FIRST
    | ENGINE_ATTRIBUTE ''"""
IDLE_CLAUSES = """
    FORCE | ALGORITHM COPY | LOCK = DEFAULT | DISABLE KEYS | WITH VALIDATION | DROP PRIMARY KEY
    | DROP INDEX `PRIMARY` | ALTER my_row_id SET VISIBLE | ALTER COLUMN MY_ROW_ID SET INVISIBLE
    | DROP my_row_id"""
MARIADB_CLAUSES = """
    ADD SYSTEM VERSIONING | DROP SYSTEM VERSIONING | WITH SYSTEM VERSIONING
    | DROP CONSTRAINT PRIMARY KEY | DROP INDEX IF EXISTS `PRIMARY`
    | DROP CONSTRAINT IF EXISTS `PRIMARY` | DROP PERIOD IF EXISTS FOR p | DROP s, DROP t
    | DROP s, DROP t, DROP SYSTEM VERSIONING | RENAME COLUMN t TO t2 | PAGE_CHECKSUM 1
    | ADD f DATE, ADD g DATE, ADD PERIOD FOR p (f, g) | MODIFY f DATE FIRST | RENAME COLUMN g TO g2"""
ROW_ID = "my_row_id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT"
PERIOD = """
    s TIMESTAMP(6) AS ROW START | t TIMESTAMP(6) GENERATED ALWAYS AS ROW END
    | PERIOD FOR SYSTEM_TIME (s, t)"""
MODES = """
    REAL_AS_FLOAT | NO_BACKSLASH_ESCAPES | ANSI | MAXDB | ORACLE | IGNORE_BAD_TABLE_OPTIONS | MSSQL
    | MYSQL40 | NO_FIELD_OPTIONS"""


def each_of(choices):
    return [choice.strip() for choice in choices.split("|")]


class RandomDdl:
    def __init__(self, random, flavor):
        self.random = random
        self.mariadb = flavor.startswith("mariadb")
        self.mysql_8 = not self.mariadb and flavor != "mysql-5.7"

    def pick(self, choices, of_mariadb=""):
        return self.random.choice(each_of(choices) + each_of(of_mariadb) * bool(self.mariadb and of_mariadb))

    def maybe(self, text, chance=0.3):
        return text if self.random.random() < chance else ""

    def if_mariadb(self, text, chance=0.3):
        return self.maybe(text, chance * self.mariadb)

    def setting(self):
        settings = [
            "sql_mode = ''",
            f"sql_mode = '{self.pick(MODES)}'",
            f"explicit_defaults_for_timestamp = {self.pick('ON | OFF')}",
            f"character_set_connection = {self.pick('utf8mb4 | utf8mb4 | gbk | latin1')}",
            f"sql_generate_invisible_primary_key = {self.pick('ON | OFF')}",
        ]
        return f"SET {self.random.choice(settings)}"

    def charset(self):
        charset, collation = self.random.choice(CHARSETS), self.random.choice(COLLATIONS)
        return self.pick(f"CHARSET {charset} | CHAR SET {charset} | COLLATE {collation}")

    def default_charset(self):
        inherited = self.pick("CHARSET DEFAULT | COLLATE = DEFAULT", "COLLATE uca1400_ai_ci")
        return f"{self.maybe('DEFAULT')} {self.maybe(inherited, 0.4 * (not self.mysql_8)) or self.charset()}"

    def conversion(self):
        charset = self.random.choice((*CHARSETS, "DEFAULT", "DEFAULT"))
        collation = self.pick("DEFAULT | DEFAULT | gbk_bin | utf8mb4_bin", "uca1400_ai_ci")
        return f"CONVERT TO CHARSET {charset} {self.maybe(f'COLLATE {collation}', 0.2)}"

    def definition(self):
        number = f"{self.pick(NUMBERS)} {self.maybe(self.pick('SIGNED | UNSIGNED | ZEROFILL'))}"
        short = self.pick("ASCII | BINARY UNICODE | BYTE | BINARY", "COLLATE DEFAULT")
        text = f"{self.pick(TEXTS)} {self.maybe(self.charset(), 0.4) or self.maybe(short, 0.2)}"
        kind = self.random.choice((number, text, text, self.pick(OTHERS, MARIADB_TYPES)))
        # With a default that is no geometry, MariaDB can make a change, report an error and log nothing.
        # A key on a very long VARCHAR, beside CONVERT TO, crashes MySQL 9.
        is_risky = kind.startswith(("POINT", "VARCHAR(17000)"))
        count = 0 if is_risky else self.random.choice((0, 0, 0, 0, 1, 1, 2))
        return " ".join([kind, *(self.pick(ATTRIBUTES, MARIADB_ATTRIBUTES) for _ in range(count))])

    def key(self, names):
        parts = self.random.sample(names, min(len(names), self.random.randint(1, 2)))
        parts += filter(None, [self.if_mariadb("p WITHOUT OVERLAPS", 0.2)])
        kind = self.pick("PRIMARY KEY | CONSTRAINT k PRIMARY KEY | UNIQUE | INDEX")
        return f"{kind} {self.if_mariadb('IF NOT EXISTS')} ({', '.join(parts)})"

    def create(self, table):
        names = self.random.sample(NAMES, self.random.randint(2, 4))
        elements = [f"{name} {self.definition()}" for name in names]
        is_versioned = self.if_mariadb("WITH SYSTEM VERSIONING")
        elements += each_of(PERIOD) if is_versioned and self.random.random() < 0.6 else []
        elements += filter(None, [self.maybe(self.key(names))])
        self.random.shuffle(elements)
        if self.mysql_8 and self.random.random() < 0.2:
            elements.insert(0, f"{ROW_ID} {self.maybe('INVISIBLE', 0.7)} PRIMARY KEY")
        options = [self.maybe(self.default_charset()), self.maybe(self.pick(OPTIONS)), is_versioned]
        options.append(self.maybe(self.default_charset(), 0.15))
        options.append(self.maybe("SELECT 'x' AS z FROM DUAL WHERE FALSE", 0.2))
        return f"CREATE TABLE {table} ({', '.join(elements)}) {' '.join(options)}"

    def clause(self, present):
        """`present` are names that the table has, or that an earlier clause gave it."""
        choice = self.random.choice
        absent = [name for name in NAMES if name.strip("`") not in present] or NAMES
        old = choice(NAMES) if self.random.random() < 0.1 else f"`{choice(present)}`"
        new = choice(NAMES if self.random.random() < 0.3 else absent)
        place = choice(("", "", "FIRST", f"AFTER `{choice(present)}`"))
        column, if_exists = self.maybe("COLUMN"), self.if_mariadb("IF EXISTS")
        add = f"ADD {column} {self.if_mariadb('IF NOT EXISTS')}"
        clause = choice(
            (
                *[f"{add} {new} {self.definition()} {place}"] * 3,
                f"{add} ({new} {self.definition()}, {choice(absent)} {self.definition()})",
                *[f"MODIFY {column} {if_exists} {old} {self.definition()} {place}"] * 2,
                *[f"CHANGE {column} {if_exists} {old} {new} {self.definition()} {place}"] * 2,
                f"RENAME COLUMN {if_exists} {old} TO {new}",
                *[f"DROP {column} {if_exists} {old} {self.maybe('CASCADE')}"] * 3,
                f"ALTER {old} DROP DEFAULT",
                f"ADD {self.key([old, new])}",
                self.default_charset(),
                self.conversion(),
                self.pick(OPTIONS),
                *[self.pick(IDLE_CLAUSES, MARIADB_CLAUSES)] * 2,
                f"{self.pick('ADD | MODIFY')} {ROW_ID} INVISIBLE {self.maybe('KEY', 0.5)} FIRST",
            )
        )
        if f" {new} " in f"{clause} ":
            present.append(new.strip("`"))
        return clause

    def alter(self, table, columns):
        present = [column.name for column in columns]
        clauses = [self.clause(present) for _ in range(self.random.randint(1, 4))]
        ending = self.pick("PARTITION BY KEY () | REMOVE PARTITIONING | , ORDER BY a, b")
        return f"ALTER TABLE {table} {', '.join(clauses)} {self.maybe(ending, 0.05)}"
