"""Character sets against the servers themselves."""

from random import Random

import pytest

from cdc.binlog.charsets import (
    MULTI_BYTE_CODECS,
    SINGLE_BYTE_CODECS,
    as_stored,
    canonical_name,
    charset_of,
    text_decoder,
    widest_character,
)
from cdc.sandbox.mysql import FLAVORS, MARIADB
from tests.binlog.charset_differences import server_characters


@pytest.mark.parametrize("flavor", FLAVORS)
def test_every_collation_and_character_set_of_the_server_is_known(session_on, flavor):
    session = session_on(flavor)
    table = "COLLATION_CHARACTER_SET_APPLICABILITY" if session.mariadb else "COLLATIONS"
    collations = session.run(f"SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table}")
    assert len(collations) > 200
    assert [charset_of(int(number)) for number, _ in collations] == [canonical_name(n) for _, n in collations]
    for name, *_, widest in session.run("SHOW CHARACTER SET"):
        assert widest_character(name) == int(widest)
        assert name == "binary" or text_decoder(name)(b"") == ""


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mysql-9", MARIADB])  # the oldest, the newest and the fork
def test_every_character_is_converted_as_the_server_converts_it(session_on, flavor):
    session = session_on(flavor)
    present = {row[0] for row in session.run("SHOW CHARACTER SET")}
    for charset in sorted(present & {*SINGLE_BYTE_CODECS, *MULTI_BYTE_CODECS}):
        characters, decode = server_characters(session, charset), text_decoder(charset)
        assert len(characters) >= 128
        assert {raw: decode(raw) for raw in characters} == characters, charset
        # Together too: the bytes of two neighbours can look like a third character.
        mixed = list(characters)
        Random(charset).shuffle(mixed)
        assert decode(b"".join(mixed)) == "".join(map(characters.get, mixed)), charset


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mysql-9", MARIADB])
def test_what_a_character_set_makes_of_a_character_is_foretold_rightly_or_not_at_all(session_on, flavor):
    session, random = session_on(flavor), Random(flavor)
    codes = [
        *range(0x80, 0x600),
        *random.sample(range(0x600, 0xD800), 2000),
        0x6661,
        *range(0xF8F0, 0xF8F5),
        0x1F600,
    ]
    text = "".join(map(chr, codes))
    for charset in sorted({*SINGLE_BYTE_CODECS, *MULTI_BYTE_CODECS, "ucs2"} - {"gb18030"}):
        ((stored,),) = session.run(f"SELECT CONVERT(CONVERT(%s USING {charset}) USING utf8mb4)", [text])
        pairs = [(as_stored(charset, each), found) for each, found in zip(text, stored, strict=True)]
        assert [pair for pair in pairs if pair[0] not in (None, pair[1])] == [], charset
        assert sum(foretold is None for foretold, _ in pairs) < len(text) / 10, charset


@pytest.mark.parametrize("flavor", ["mysql-5.7", MARIADB])
def test_surrogates_that_a_server_stored_do_not_stop_the_stream(session_on, flavor):
    session = session_on(flavor)
    session.run("CREATE TABLE t (a TEXT CHARSET utf8, b TEXT CHARSET utf8mb4, c TEXT CHARSET ucs2)")
    images = session.images("INSERT INTO t VALUES (x'eda0bdedb880', x'61eda080', x'd83dde00')", unrolls=False)
    assert images == [{"a": "😀", "b": "a\ufffd", "c": "😀"}]


@pytest.mark.parametrize(("charset", "raw"), [("utf8mb4", b"\xff"), ("gbk", b"a\x81"), ("utf16", b"a")])
def test_bytes_that_no_server_stores_are_refused(charset, raw):
    with pytest.raises(UnicodeDecodeError):
        text_decoder(charset)(raw)
