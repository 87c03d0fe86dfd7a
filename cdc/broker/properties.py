"""Reads the properties of a message, whatever another publisher put in them.

Left to itself, pika discards a message whose headers nest too deeply, and drops the connection over
one whose headers it cannot decode.
"""

from pika import spec

_FLAGS_BYTES, _TABLE_SIZE_BYTES = 2, 4


class Properties(spec.BasicProperties):
    def decode(self, encoded: bytes, offset: int = 0) -> "Properties":
        try:
            super().decode(encoded, offset)
        except Exception:  # pika's decoding errors share no narrower base
            super().decode(_with_empty_headers(encoded[offset:]))
        # pika leaves as bytes what is not UTF-8, and a dead letter needs text.
        if isinstance(self.message_id, bytes):
            self.message_id = self.message_id.decode(errors="ignore")
        if isinstance(self.content_type, bytes):
            self.content_type = self.content_type.decode(errors="ignore")
        return self


def _with_empty_headers(encoded: bytes) -> bytes:
    flags, start = int.from_bytes(encoded[:_FLAGS_BYTES]), _FLAGS_BYTES
    for text_before in (Properties.FLAG_CONTENT_TYPE, Properties.FLAG_CONTENT_ENCODING):
        if flags & text_before:
            start += 1 + encoded[start]
    fields = start + _TABLE_SIZE_BYTES
    end = fields + int.from_bytes(encoded[start:fields])
    return encoded[:start] + bytes(_TABLE_SIZE_BYTES) + encoded[end:]


def read_properties_leniently() -> None:
    """For the whole process: pika has no such setting for one connection."""
    spec.props[Properties.INDEX] = Properties
