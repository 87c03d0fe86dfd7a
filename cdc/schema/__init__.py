"""The schema that each table had at each place in the binlog."""
