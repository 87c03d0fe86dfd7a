"""Asks a server for every character of every set. Run as a module, it rewrites `charset_differences.json`."""

import json
from contextlib import closing

from cdc.binlog.charsets import DIFFERENCES, MULTI_BYTE_CODECS, SINGLE_BYTE_CODECS, by_codec
from cdc.sandbox import MySQL
from tests.binlog.session import SqlSession


def server_characters(session, charset):
    """What the server converts each character to, among all byte sequences that could be one."""
    every_byte = ", ".join(f"({code}, x'{code:02x}')" for code in range(256))
    session.run(f"""
        SET sql_log_bin = 0;
        DROP TABLE IF EXISTS bytes, characters;
        CREATE TABLE bytes (code INT PRIMARY KEY, byte BINARY(1)) ENGINE = MEMORY;
        INSERT INTO bytes VALUES {every_byte};
        CREATE TABLE characters (raw VARBINARY(4), text VARCHAR(4) CHARSET {charset}) ENGINE = MyISAM
    """)
    sources = ["SELECT byte AS raw FROM bytes"]
    pairs = "FROM bytes a, bytes b WHERE a.code >= 128"
    if charset in MULTI_BYTE_CODECS:
        sources.append(f"SELECT CONCAT(a.byte, b.byte) AS raw {pairs}")
    if charset in ("ujis", "eucjpms"):
        sources.append(f"SELECT CONCAT(x'8f', a.byte, b.byte) AS raw {pairs}")
    if charset == "gb18030":
        # All of the basic plane, and the edges of the others, which are mapped in order.
        sources.append("""
            SELECT CONCAT(a.byte, b.byte, c.byte, d.byte) AS raw FROM bytes a, bytes b, bytes c, bytes d
            WHERE a.code IN (129, 130, 131, 132, 133, 144, 227, 254) AND c.code BETWEEN 129 AND 254
              AND b.code BETWEEN 48 AND 57 AND d.code BETWEEN 48 AND 57
        """)
    for source in sources:
        session.run(f"INSERT INTO characters SELECT raw, raw FROM ({source}) source")
    stored = session.run("""
        SET sql_log_bin = 1;
        SELECT GROUP_CONCAT(HEX(raw), ':', HEX(CONVERT(text USING utf8mb4))) FROM characters
        WHERE HEX(raw) = HEX(text) AND CHAR_LENGTH(text) = 1
    """)
    pairs = (pair.split(":") for pair in stored[0][0].split(","))
    return {bytes.fromhex(raw): bytes.fromhex(text).decode() for raw, text in pairs}


def runs(differences):
    """Joins neighbouring characters into one entry, and neighbouring code points into one span."""
    entries, previous = {}, None
    for character in sorted(differences, key=int.from_bytes):
        code, code_point = int.from_bytes(character), ord(differences[character])
        if code - 1 != previous:
            spans = entries[character.hex()] = []
        if spans and spans[-1][1] == code_point - 1:
            spans[-1][1] = code_point
        else:
            spans.append([code_point, code_point])
        previous = code
    return {
        start: " ".join(f"{first:x}" if first == last else f"{first:x}-{last:x}" for first, last in spans)
        for start, spans in entries.items()
    }


def rewrite(session):
    codecs = SINGLE_BYTE_CODECS | {charset: codec for charset, (codec, _) in MULTI_BYTE_CODECS.items()}
    lines = []
    for charset, codec in sorted(codecs.items()):
        characters = server_characters(session, charset)
        if differences := {raw: text for raw, text in characters.items() if by_codec(raw, codec) != text}:
            lines.append(f'"{charset}": {json.dumps(runs(differences))}')
    DIFFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with MySQL("mysql-8.4") as server, closing(SqlSession(server)) as connection:
        rewrite(connection)
