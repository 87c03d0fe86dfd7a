"""What consumers count. Each is touched once a batch."""

from prometheus_client import Counter, Gauge, Histogram

MESSAGES = Counter("cdc_consumed_messages", "Messages acknowledged.", ["consumer"])
KEYS = Counter("cdc_applied_keys", "Keys acted on, after repeats were dropped.", ["consumer"])
BATCH_SECONDS = Histogram(
    "cdc_batch_seconds",
    "Time from taking a batch to acknowledging it.",
    ["consumer"],
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30),
)
DEAD_LETTERS = Counter(
    "cdc_consumer_dead_letters", "Messages and keys that were dead-lettered.", ["consumer"]
)
BACKFILLS = Counter("cdc_view_refills", "Backfills that a view finished by itself.", ["view"])
PASSES = Counter("cdc_view_passes", "Passes for changes that lead to no key, or for the clock.", ["view"])
DRIFT = Gauge("cdc_view_drift", "Entries that differed from MySQL at the last verify.", ["view", "kind"])
VERIFIED_AT = Gauge("cdc_view_verified_timestamp_seconds", "When the last verify ended.", ["view"])
