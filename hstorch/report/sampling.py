"""Picks the images that a report shows, from a stream of any length."""

import heapq
import random
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any


def spread(total: int, count: int) -> list[int]:
    """Indices at even steps, so that each folder of a sorted collection gets its share."""
    count = min(count, total)
    return [step * total // count for step in range(count)]


class Spread:
    """Keeps parses at even steps, without the descriptors, which would hold on to their whole batch."""

    def __init__(self, total: int, count: int) -> None:
        self.wanted, self.kept = set(spread(total, count)), list[Any]()

    def watch(self, records: Iterable[Any]) -> Iterator[Any]:
        for number, record in enumerate(records):
            if number in self.wanted:
                self.kept.append(replace(record, descriptors={}, dag=None))
            yield record

    def records(self) -> list[Any]:
        return self.kept


class Gravest:
    """Keeps the findings with the highest scores and, to compare them with, a random third of others."""

    def __init__(self, count: int) -> None:
        self.room = (count - count // 3, count // 3)
        self.heaps = (list[tuple[float, int, Any]](), list[tuple[float, int, Any]]())

    def watch(self, findings: Iterable[Any]) -> Iterator[Any]:
        lots = random.Random(0)
        for number, finding in enumerate(findings):
            if (left_out := self._offer(0, finding.anomaly_score, number, finding)) is not None:
                self._offer(1, lots.random(), number, left_out)
            yield finding

    def records(self) -> list[Any]:
        return [finding for heap in self.heaps for _, _, finding in heap]

    def _offer(self, which: int, priority: float, number: int, finding: Any) -> Any:
        """The finding that there is then no room for, if any."""
        heapq.heappush(self.heaps[which], (priority, number, finding))
        return heapq.heappop(self.heaps[which])[2] if len(self.heaps[which]) > self.room[which] else None
