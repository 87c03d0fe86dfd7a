"""Random column definitions, each with a function that gives random SQL literals for it."""

import json
import struct

INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}
ALPHABETS = (
    "abc XYZ 019 ~\\'\"%,\0\n\t\x1f\x7f",
    "éßñ€ÿœ†Ω",
    "Привет ёж",
    "数据库語十卅許功蓋表ｱ～①한글",
    "😀𝄞\u2028\ufeff\ufffd",
)
LABEL_LETTERS = "abcdefghé语"


def quoted(text):
    return f"_utf8mb4 x'{text.encode().hex()}'"


class RandomValues:
    def __init__(self, random, session):
        self.random = random
        self.charsets = [row[0] for row in session.run("SHOW CHARACTER SET")]
        self.charsets.sort()
        self.mariadb = session.mariadb
        self.kinds = [self.integer, self.decimal, self.real, self.bit, self.temporal, self.temporal]
        self.kinds += [self.string, self.string, self.labelled, self.json, self.geometry]
        if session.mariadb:
            self.kinds += [self.address, self.compressed]
        if session.server.flavor == "mysql-9":
            self.kinds.append(self.vector)

    def column(self):
        return self.random.choice(self.kinds)()

    def bits(self, count):
        """Small, large and edge numbers are all likely."""
        choice = self.random.choice
        return choice(
            (0, 1 << count - 1, (1 << count) - 1, *[self.random.getrandbits(choice(range(count)) + 1)] * 4)
        )

    def integer(self):
        name, bits = self.random.choice(list(INTEGER_BITS.items()))
        sign = self.random.choice(("", "", "UNSIGNED", "ZEROFILL"))
        return f"{name} {sign}", lambda: str(self.bits(bits) - (0 if sign else 1 << bits - 1))

    def digits(self, most):
        pool = self.random.choice(("0123456789", "9", "0001"))
        return "".join(self.random.choices(pool, k=self.random.choice((most, self.random.randint(0, most)))))

    def decimal(self):
        precision = self.random.randint(1, self.random.choice((12, 65)))
        scale = self.random.randint(0, min(precision, 38 if self.mariadb else 30))
        sign = self.random.choice(("", "", "", "UNSIGNED", "ZEROFILL"))
        return (
            f"DECIMAL({precision}, {scale}) {sign}",
            lambda: (
                f"'{self.random.choice('+-')}0{self.digits(precision - scale)}.{self.digits(scale + 1)}0'"
            ),
        )

    def double(self):
        sign = self.random.choice((1, -1))
        exponent = self.random.choice((2046, 1160, 1023 + 56))
        return sign * self.random.choice(
            (
                struct.unpack(
                    "<d",
                    struct.pack("<Q", self.random.randint(2046 - exponent, exponent) << 52 | self.bits(52)),
                )[0],
                round(self.random.uniform(0, 1000), self.random.randint(0, 5)),
                float(f"{self.random.randint(0, 99)}e{self.random.randint(-20, 20)}"),
            )
        )

    def real(self):
        places = self.random.randint(0, 12)
        size = self.random.choice(("", "", f"({places + self.random.randint(1, 20)}, {places})"))
        sign = self.random.choice(("", "", "", "ZEROFILL"))
        return f"{self.random.choice(('FLOAT', 'DOUBLE'))}{size} {sign}", lambda: f"{self.double():.17e}"

    def bit(self):
        count = self.random.randint(1, 64)
        return f"BIT({count})", lambda: f"b'{self.bits(count):b}'"

    def temporal(self):
        between, digits = self.random.randint, self.random.randint(0, 6)

        def date(first=0, last=9999, least=0):
            return f"{between(first, last):04}-{between(least, 12):02}-{between(least, 28):02}"

        def clock(hours=23):
            return f"{between(0, hours)}:{between(0, 59)}:{between(0, 59)}.{self.digits(digits)}0"

        def or_zero(text):
            return lambda: "0" if self.random.random() < 0.1 else f"'{text()}'"

        return self.random.choice(
            (
                ("YEAR(2)" if self.mariadb and digits == 2 else "YEAR", or_zero(lambda: between(1901, 2155))),
                ("DATE", or_zero(date)),
                (f"DATETIME({digits})", or_zero(lambda: f"{date()} {clock()}")),
                (f"TIMESTAMP({digits})", or_zero(lambda: f"{date(1970, 2038, 1)} {clock()}")),
                (
                    f"TIME({digits})",
                    or_zero(lambda: self.random.choice(("", "-")) + clock(self.random.choice((0, 838)))),
                ),
            )
        )

    def text(self, most):
        alphabet = "".join(self.random.sample(ALPHABETS, self.random.randint(1, 3)))
        return "".join(
            self.random.choices(alphabet, k=self.random.choice((most, self.random.randint(0, most))))
        )

    def charset(self):
        return self.random.choice(("utf8mb4", "binary", *self.random.choices(self.charsets, k=3)))

    def string(self):
        length = self.random.choice((0, 1, 1, 7, 63, 64, 85, 86, 255))
        sized = (f"CHAR({length})", f"VARCHAR({length})", f"VARCHAR({length + 1})")
        name = self.random.choice((*sized, *sized, "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT"))
        charset = self.charset()
        return f"{name} CHARSET {charset}", lambda: f"CONVERT({quoted(self.text(length))} USING {charset})"

    def compressed(self):
        name = self.random.choice(("VARCHAR(254)", "VARCHAR(255)", "TINYTEXT", "TEXT", "LONGTEXT"))
        charset = self.charset()
        return (
            f"{name} COMPRESSED CHARSET {charset}",
            lambda: f"CONVERT({quoted(self.text(200))} USING {charset})",
        )

    def labelled(self):
        name = self.random.choice(("ENUM", "SET"))
        count = self.random.choice((1, 3, 255, 256, 300) if name == "ENUM" else (1, 8, 9, 17, 25, 33, 64))
        charset = self.random.choice(("utf8mb4", "utf8", "gbk", "utf16", "utf32", "ujis"))
        labels = [f"{self.random.choice(LABEL_LETTERS)}{number}" for number in range(count)]
        if self.random.random() < 0.3:
            labels[self.random.choice((0, -1))] = ""
        definition = f"{name}({', '.join(map(repr, labels))}) CHARSET {charset}"
        return definition, lambda: str(self.random.randint(0, count) if name == "ENUM" else self.bits(count))

    def document(self, depth=0):
        count = self.random.choice((0, 1, 3, 6))
        kinds = [
            lambda: [self.document(depth + 1) for _ in range(count)],
            lambda: {self.text(3): self.document(depth + 1) for _ in range(count)},
        ] * (3 - depth)
        kinds += [
            lambda: self.random.choice((None, True, False)),
            lambda: self.bits(self.random.choice((16, 32, 64))),
            lambda: -self.bits(self.random.choice((16, 32, 63))),
            lambda: self.text(self.random.choice((5, 5, 130))),
            self.double,
        ]
        return self.random.choice(kinds)()

    def json_value(self):
        """An SQL expression that JSON functions take as a value."""
        if self.mariadb or self.random.random() < 0.7:
            text = quoted(json.dumps(self.document(), ensure_ascii=False))
            return text if self.mariadb else f"CAST({text} AS JSON)"
        definition, literal = self.random.choice((self.decimal, self.temporal))()
        if definition.startswith(("YEAR", "TIMESTAMP")):
            return f"x'{self.random.randbytes(self.random.choice((1, 57, 58, 200))).hex()}'"
        return f"CAST({literal()} AS {definition.removesuffix('UNSIGNED').removesuffix('ZEROFILL')})"

    def json(self):
        def literal():
            if self.random.random() < 0.5 or self.mariadb:
                return f"JSON_ARRAY({self.json_value()}, {self.json_value()})"
            return f"CAST({self.json_value()} AS JSON)"

        return "JSON", literal

    def geometry(self):
        name = self.random.choice(("GEOMETRY", "POINT"))
        return name, lambda: f"POINT({self.double():e}, {self.double():e})"

    def vector(self):
        return "VECTOR(8)", lambda: f"TO_VECTOR('{[self.random.random()] * self.random.randint(1, 8)}')"

    def address(self):
        name, groups = self.random.choice((("INET4", 2), ("INET6", 8), ("INET6", 8), ("UUID", 8)))

        def literal():
            zeros = self.random.choice((0, 2, 12))
            pool = ["0000"] * zeros + ["ffff", f"{self.bits(16):04x}", self.random.randbytes(2).hex()]
            return f"x'{''.join(self.random.choices(pool, k=groups))}'"

        return name, literal


def damaged(random, data, first=0):
    """With a bit flipped, or some bytes overwritten, dropped or added."""
    while True:
        at = random.randrange(first, random.choice((len(data), min(len(data), first + 60))))
        count = random.choice((1, 2, 4, 9))
        flipped = bytes([data[at] ^ 1 << random.randrange(8)])
        new, old = random.choice(
            [(flipped, 1)] * 3
            + [(filler, count) for filler in (b"\0" * count, b"\xff" * count, random.randbytes(count), b"")]
            + [(random.randbytes(count), 0)]
        )
        if (result := data[:at] + new + data[at + old :]) != data:
            return result
