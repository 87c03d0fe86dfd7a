"""Unicode as the servers keep it."""


def utf8(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return with_surrogates(raw, "utf_8")


def with_surrogates(raw: bytes, codec: str) -> str:
    """Servers store surrogates, which JSON cannot hold. A pair is its character and a lone one is U+FFFD."""
    units = raw.decode(codec, "surrogatepass").encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace")
