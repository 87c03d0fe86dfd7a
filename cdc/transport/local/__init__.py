"""The back end that needs no broker. Its queues are in memory, and the binlog is their only log."""
