"""From a table's changed rows to records. Pure: no sockets."""
