"""Picks the images that a report shows, from a stream of any length."""

import heapq
import itertools
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hstorch.images.labels import is_good

Entry = tuple[int, Any]  # a record after its number in the stream, which settles ties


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
    """Keeps the findings with the highest scores and, to compare them with, a random third of others.

    With `labels`, missed faults and false alarms come first, and take up to two thirds of the room.
    """

    def __init__(self, count: int, labels: Mapping[str, str] | None = None) -> None:
        self.count, self.most, self.labels = count, count - count // 3, labels or {}
        self.gravest, self.others = _Highest(self.most), _Highest(count - self.most)
        self.missed, self.false_alarms = _Highest(self.most), _Highest(self.most)

    def watch(self, findings: Iterable[Any]) -> Iterator[Any]:
        lots = random.Random(0)
        for number, finding in enumerate(findings):
            entry, score = (number, finding), finding.anomaly_score
            if left_out := self.gravest.offer(score, entry):
                self.others.offer(lots.random(), left_out)
            if self.labels and finding.path in self.labels and is_good(self.labels[finding.path]) != finding.ok:
                if finding.ok:
                    self.missed.offer(-score, entry)
                else:
                    self.false_alarms.offer(score, entry)
            yield finding

    def records(self) -> list[Any]:
        mistakes = _in_turns(self.missed.entries(), self.false_alarms.entries())[: self.most]
        gravest = self.gravest.entries()
        rest = _in_turns(gravest[::2], gravest[1::2], self.others.entries())
        return list(dict(mistakes + rest).values())[: self.count]


class _Highest:
    def __init__(self, room: int) -> None:
        self.room, self.heap = room, list[tuple[float, Entry]]()

    def offer(self, priority: float, entry: Entry) -> Entry | None:
        """The entry that there is then no room for, if any."""
        heapq.heappush(self.heap, (priority, entry))
        return heapq.heappop(self.heap)[1] if len(self.heap) > self.room else None

    def entries(self) -> list[Entry]:
        return [entry for _, entry in sorted(self.heap, reverse=True)]


def _in_turns(*lists: list[Entry]) -> list[Entry]:
    return [entry for turn in itertools.zip_longest(*lists) for entry in turn if entry]
