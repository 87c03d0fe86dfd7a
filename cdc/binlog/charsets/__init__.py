"""Text in any of the servers' character sets, read as the server converts it to utf8mb4."""

from cdc.binlog.charsets.decoding import text_decoder
from cdc.binlog.charsets.names import canonical_name, charset_of, widest_character
from cdc.binlog.charsets.storing import as_stored, encoded

__all__ = ["as_stored", "canonical_name", "charset_of", "encoded", "text_decoder", "widest_character"]
