"""What capture counts. Each is updated once a batch, never once a row."""

from prometheus_client import Counter, Histogram

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300)

ROWS = Counter("cdc_rows", "Changed rows read from watched tables")
PUBLISHED = Counter("cdc_messages_published", "Messages handed to the broker")
CONFIRMED = Counter("cdc_messages_confirmed", "Messages that the broker confirmed as routed")
GAPS = Counter("cdc_gaps", "Times that changes were not row-logged, or were lost", ["cause"])
DEAD_LETTERS = Counter(
    "cdc_messages_parked", "Dead letters from capture: too large, or for a broken consumer"
)
CONFIRM_SECONDS = Histogram(
    "cdc_confirm_seconds", "From publishing a batch to its confirm", buckets=_LATENCY_BUCKETS
)
END_TO_END_SECONDS = Histogram(
    "cdc_end_to_end_seconds", "From a batch's last commit to its confirm", buckets=_LATENCY_BUCKETS
)
