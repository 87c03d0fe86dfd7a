"""Kafka, as a sink. `settings` is light; the other modules import the client library."""
