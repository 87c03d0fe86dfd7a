"""Random tables with foreign keys, random queries over them, and random writes and DDL.

Values come from a small range, so that most joins find rows and most writes matter. Each query has an order,
or a shape that needs none.
"""

from dataclasses import dataclass, field
from itertools import count, product

VALUES = range(1, 7)
WORDS = ("'a'", "'A'", "'b'", "'c'", "NULL")  # two of them are equal to MySQL
ACTIONS = ("CASCADE", "CASCADE", "SET NULL", "RESTRICT")
FORMULAS = ("a + 1", "b", "a * b % 7", "7 - a")


@dataclass
class Table:
    name: str
    key: tuple[str, ...] = ("id",)
    references: dict[str, str] = field(default_factory=dict)  # by column, a table
    numbers: list[str] = field(default_factory=list)  # columns that can be joined on

    @property
    def is_link(self):
        return len(self.key) > 1


@dataclass
class View:
    query: str
    names: tuple[str, ...]
    shape: str  # one of Redis's, "collection" or "document"

    @property
    def keys(self):
        return list(product(VALUES, repeat=len(self.names)))

    def for_key(self, key):
        query = self.query
        for name, value in zip(self.names, key, strict=True):
            query = query.replace(f":{name}", str(value))
        return query


class Schema:
    def __init__(self, random, database, flavor):
        self.random, self.database = random, database
        self.is_modern = flavor != "mysql-5.7"  # it has CTEs and windows
        self.tables, self.sql_views, self.statements = [], [], []
        self._numbers = count()
        for number in range(7):
            self._add_table(f"t{number}", is_link=number in (3, 6))
        for number in range(3):
            self.sql_views.append(Table(f"v{number}", (), {}, ["x", "y"]))
            self.statements.append(self._sql_view(f"v{number}"))

    def _add_table(self, name, is_link):
        choose, parents = self.random.choice, [each.name for each in self.tables if not each.is_link]
        if is_link:
            table = Table(
                name, ("p", "q"), {"p": choose(parents), "q": choose(parents)}, ["p", "q", "a", "b", "g"]
            )
            keys = "p INT NOT NULL, q INT NOT NULL, PRIMARY KEY (p, q)"
        else:
            references = {"p": choose([*parents, name])} | ({"q": choose(parents)} if parents else {})
            table = Table(name, ("id",), references, ["id", "p", "q", "a", "b", "g"])
            keys = "id INT PRIMARY KEY, p INT, q INT"
        self.tables.append(table)
        links = "".join(f", {self._foreign_key(table, column)}" for column in table.references)
        self.statements.append(
            f"CREATE TABLE {name} ({keys}, a INT, b INT, d DECIMAL(6, 2), s VARCHAR(4), "
            f"g INT AS ({choose(FORMULAS)}) {choose(['VIRTUAL', 'STORED'])}{links})"
        )
        if is_link:
            self.tables.append(Table(f"{name}_child", ("id",), {}, ["id", "p", "q", "a", "b", "g"]))
            self.statements.append(
                f"CREATE TABLE {name}_child (id INT PRIMARY KEY, p INT, q INT, "
                "a INT, b INT, d DECIMAL(6, 2), "
                f"s VARCHAR(4), g INT AS (a) VIRTUAL, FOREIGN KEY (p, q) REFERENCES {name} (p, q) "
                f"ON DELETE {choose(ACTIONS[:3])} ON UPDATE {choose(ACTIONS[:3])})"
            )

    def _foreign_key(self, table, column):
        actions = [each for each in ACTIONS if not (table.is_link and each == "SET NULL")]
        return (
            f"CONSTRAINT {table.name}_{column} FOREIGN KEY ({column}) "
            f"REFERENCES {table.references[column]} (id) "
            f"ON DELETE {self.random.choice(actions)} ON UPDATE {self.random.choice(actions)}"
        )

    def _sql_view(self, name):
        earlier = [each for each in self.sql_views if each.name < name]
        return f"CREATE OR REPLACE VIEW {name} AS {_Query(self, earlier, has_ctes=False).pair(depth=1)}"

    def write(self):
        """It may well be refused."""
        choose, table = self.random.choice, self.random.choice(self.tables)
        columns = [each for each in (*table.numbers, "d", "s") if each != "g"]
        where = f"{choose([table.key[0], *table.numbers])} = {choose(VALUES)}"
        kind = self.random.random()
        if kind < 0.45:
            return self.insert(table, choose(["INSERT"] * 5 + ["REPLACE"]))
        if kind < 0.87:
            changed = self.random.sample(columns, choose([1, 1, 2]))
            values = ", ".join(f"{each} = {self._value(each)}" for each in changed)
            return f"UPDATE {table.name} SET {values} WHERE {where}"
        return f"DELETE FROM {table.name} WHERE {where} LIMIT 2"

    def insert(self, table, verb="INSERT"):
        columns = [each for each in (*table.numbers, "d", "s") if each != "g"]
        return (
            f"{verb} INTO {table.name} ({', '.join(columns)}) VALUES ({', '.join(map(self._value, columns))})"
        )

    def _value(self, column):
        if column == "s":
            return self.random.choice(WORDS)
        if column == "d":
            return f"{self.random.randrange(1000) / 100}"
        return "NULL" if column != "id" and self.random.random() < 0.12 else str(self.random.choice(VALUES))

    def ddl(self):
        """It may well be refused."""
        choose, table = self.random.choice, self.random.choice(self.tables)
        column = choose([*table.references, "p"])
        alter = f"ALTER TABLE {table.name}"
        return choose(
            [
                f"{alter} MODIFY d DECIMAL(6, {choose([0, 1, 2])})",
                f"{alter} MODIFY a {choose(['BIGINT', 'INT', 'SMALLINT'])}",
                f"{alter} MODIFY g INT AS ({choose(FORMULAS)}) {choose(['VIRTUAL', 'STORED'])}",
                f"{alter} ADD COLUMN extra INT DEFAULT {choose(VALUES)} {choose(['', 'FIRST'])}",
                f"{alter} DROP COLUMN extra",
                f"{alter} DROP FOREIGN KEY {table.name}_{column}",
                f"{alter} ADD {self._foreign_key(table, column)}" if table.references else f"{alter} FORCE",
                f"{alter} ADD INDEX ({choose(table.numbers)})",
                f"TRUNCATE {table.name}",
                self._sql_view(choose(self.sql_views).name),
            ]
        )

    def view(self):
        return _Query(self, self.sql_views, self.is_modern).view()

    def alias(self):
        return f"r{next(self._numbers)}"


class _Query:
    def __init__(self, schema, sql_views, has_ctes):
        self._schema, self._sql_views, self._has_ctes = schema, sql_views, has_ctes
        self._choose, self._chance = schema.random.choice, lambda share: schema.random.random() < share
        self._ctes = []

    def view(self):
        names = self._choose([("k",)] * 7 + [("k", "m")] * 2 + [()])
        shapes = (
            ["rows"] * 4
            + ["set", "list", "hash", "document", "document"]
            + ["collection"] * (len(names) == 1)
        )
        shape = self._choose(shapes)
        if shape == "document" and self._chance(0.6):
            names, body = self._document()
        elif shape == "rows" and names and self._chance(0.15):
            table = self._choose(self._schema.tables)
            where = " AND ".join(f"{self._choose(table.numbers)} = :{name}" for name in names)
            body = f"SELECT * FROM {self._name(table)} WHERE {where} ORDER BY {', '.join(table.key)}"
        else:
            body = self.pair(2, names)
            if shape == "rows":
                body += f" ORDER BY 1, 2{' LIMIT 2' * self._chance(0.2)}"
            else:
                totals = "COUNT(*) AS n, SUM(x) AS x, MAX(y) AS y"
                listed = {"set": "x", "list": "y", "collection": "CONCAT(x, '-', y), x"}
                order = " ORDER BY y" * (shape == "list")
                body = f"SELECT {listed.get(shape, totals)} FROM ({body}) whole{order}"
        ctes = f"WITH {'RECURSIVE ' * any('UNION' in each for each in self._ctes)}{', '.join(self._ctes)} "
        return View(ctes * bool(self._ctes) + body, names, shape)

    def _document(self):
        """One row of a table, with what it refers to."""
        table, alias = self._choose(self._schema.tables), self._schema.alias()
        names, seen, joins = ("k", "m")[: len(table.key)], [(alias, table)], ""
        for column, parent in table.references.items():
            if self._chance(0.6):
                seen.append((other := self._schema.alias(), self._table(parent)))
                joins += (
                    f" {self._choose(['', 'LEFT'])} JOIN {self._name(seen[-1][1])} "
                    f"{other} ON {other}.id = {alias}.{column}"
                )
        where = " AND ".join(
            f"{alias}.{column} = :{name}" for column, name in zip(table.key, names, strict=True)
        )
        listed = f"{alias}.p, {alias}.q, {self._column(seen)} AS x, {self._value(seen, 1)} AS y"
        return names, f"SELECT {listed} FROM {self._name(table)} {alias}{joins} WHERE {where}"

    def pair(self, depth, names=()):
        """A query with the columns x and y."""
        if depth and self._chance(0.12):
            kind = self._choose(["UNION", "UNION ALL"])
            return f"{self._select(depth - 1, names)} {kind} {self._select(depth - 1, names)}"
        return self._select(depth, names)

    def _select(self, depth, names):
        tables, seen = self._from(depth)
        conditions = [self._keyed(name, seen, depth) for name in names]
        conditions += [self._condition(seen, depth) for _ in range(self._choose([0, 0, 1]))]
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        x = self._stored(seen)
        if self._chance(0.15):
            total = self._choose(["COUNT(*)", f"MAX({self._column(seen)})"])
            return f"SELECT {x} AS x, {total} AS y FROM {tables}{where} GROUP BY {x}"
        if self._schema.is_modern and self._chance(0.06):
            window = f"COUNT(*) OVER (PARTITION BY {self._column(seen)})"
            return f"SELECT {x} AS x, {window} AS y FROM {tables}{where}"
        return (
            f"SELECT {'DISTINCT ' * self._chance(0.1)}{x} AS x, "
            f"{self._value(seen, depth)} AS y FROM {tables}{where}"
        )

    def _from(self, depth):
        text, first = self._source(depth)
        seen = [first]
        for _ in range(self._choose([0, 1, 1, 2] if depth else [0, 0, 1])):
            source, new = self._source(depth)
            kind = self._choose(["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN"])
            more = f" AND {self._column([new])} < 5" * self._chance(0.2)
            text += f" {kind} {source} ON {self._tie(new, seen)}{more}"
            seen.append(new)
        return text, seen

    def _source(self, depth):
        alias, pair = self._schema.alias(), Table("", (), {}, ["x", "y"])
        if self._sql_views and self._chance(0.12):
            return f"{self._name(self._choose(self._sql_views))} {alias}", (alias, pair)
        if depth and self._has_ctes and self._chance(0.12):
            self._ctes.append(f"{alias}_cte AS ({self.pair(0) if self._chance(0.7) else self._tree(alias)})")
            return f"{alias}_cte {alias}", (alias, pair)
        if depth and self._chance(0.12):
            return f"({self.pair(depth - 1)}{' ORDER BY 1, 2 LIMIT 4' * self._chance(0.25)}) {alias}", (
                alias,
                pair,
            )
        table = self._choose(self._schema.tables)
        return f"{self._name(table)} {alias}", (alias, table)

    def _tree(self, alias):
        table = self._name(self._choose([each for each in self._schema.tables if not each.is_link]))
        return (
            f"SELECT id AS x, p AS y FROM {table} UNION SELECT c.x, t.p FROM "
            f"{alias}_cte c JOIN {table} t ON t.id = c.y"
        )

    def _tie(self, new, seen):
        """By a foreign key if there is one, mostly."""
        (alias, table), (other_alias, other) = new, self._choose(seen)
        ties = [
            f"{alias}.{own} = {other_alias}.id" for own, to in table.references.items() if to == other.name
        ]
        ties += [
            f"{other_alias}.{own} = {alias}.id" for own, to in other.references.items() if to == table.name
        ]
        if ties and self._chance(0.8):
            return self._choose(ties)
        if table.name and other.name and table.key and other.key and self._chance(0.15):
            return f"{alias}.s = {other_alias}.s"
        tie = f"{self._column([new])} {self._choose(['='] * 12 + ['<', '<=>'])} {self._column(seen)}"
        return f"({tie} OR {self._column([new])} = {self._column(seen)})" if self._chance(0.1) else tie

    def _keyed(self, name, seen, depth):
        if depth and self._chance(0.1):
            source, inner = self._source(0)
            return (
                f"{self._column(seen)} IN (SELECT {self._column([inner])} FROM {source} "
                f"WHERE {self._stored([inner])} = :{name})"
            )
        own = f"{self._stored(seen[:1] if self._chance(0.7) else seen)} = :{name}"
        return f"({own} OR {self._stored(seen)} = :{name})" if self._chance(0.08) else own

    def _condition(self, seen, depth):
        source, inner = self._source(0)
        negated = self._choose(["", "NOT "])
        plain = [f"{self._column(seen)} < 5", f"{self._column(seen)} IS {negated}NULL"]
        nested = [
            f"{negated}EXISTS (SELECT * FROM {source} WHERE {self._tie(inner, seen)})",
            f"{self._column(seen)} {negated}IN (SELECT {self._column([inner])} FROM {source})",
        ]
        chosen = self._choose(plain + nested * depth)
        return f"({chosen} OR {self._choose(plain)})" if self._chance(0.2) else chosen

    def _value(self, seen, depth):
        alias, table = self._choose(seen)
        if depth and self._chance(0.4):
            tables, inner = self._from(0)
            where = f" WHERE {self._tie(self._choose(inner), seen)}" * self._chance(0.9)
            total = self._choose(["COUNT(*)", f"SUM({self._column(inner)})", f"MAX({self._column(inner)})"])
            return f"(SELECT {total} FROM {tables}{where})"
        return f"{alias}.d" if table.key and self._chance(0.15) else self._column(seen)

    def _column(self, seen):
        alias, table = self._choose(seen)
        return f"{alias}.{self._choose([*table.key, *table.numbers])}"

    def _stored(self, seen):
        """A column whose values can be listed, as a key needs."""
        alias, table = self._choose(seen)
        return self._column([(alias, table)]) if table.name else f"{alias}.x"

    def _table(self, name):
        return next(each for each in self._schema.tables if each.name == name)

    def _name(self, table):
        return f"{self._schema.database}.{table.name}"
