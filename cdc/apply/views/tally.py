"""Compares two large sets of keys in fixed memory."""

from collections.abc import Iterable

_BUCKETS = 1 << 14


class Tally:
    """Sums the hashes of keys, bucket by bucket. A bucket that both sets fill alike ends at zero."""

    def __init__(self) -> None:
        self._sums = [0] * _BUCKETS

    def add(self, keys: Iterable[str], sign: int = 1) -> None:
        sums = self._sums
        for number in map(hash, keys):
            # Made odd, because the empty string hashes to zero, which would count for nothing.
            sums[number % _BUCKETS] += sign * (number | 1)

    def subtract(self, keys: Iterable[str]) -> None:
        self.add(keys, -1)

    def is_even(self) -> bool:
        return not any(self._sums)

    def doubts(self, key: str) -> bool:
        """True for every key that only one of the sets has, and for those that share its bucket."""
        return bool(self._sums[hash(key) % _BUCKETS])
