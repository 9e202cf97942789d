"""What /metrics shows. No label holds a client's text."""

from collections import Counter as Counts
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from deciderflow.models.answers import Answer

LATENCIES = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class ServerMetrics:
    def __init__(self, queued: Callable[[], int]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "deciderflow", "registry": self.registry}
        self._requests = Counter("requests", "Requests.", ["route", "status"], **own)
        self._latency = Histogram("request_seconds", "Time to answer a request.", ["route"], buckets=LATENCIES, **own)
        self._answers = Counter("answers", "Answers, by whether they clear.", ["version", "clears"], **own)
        self._share = Gauge("clears_share", "The share of a version's answers that have cleared.", ["version"], **own)
        Gauge("queued_records", "Records waiting for the model.", **own).set_function(queued)
        self._counts: Counts[tuple[str, bool]] = Counts()

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._latency.labels(route).observe(seconds)

    def count_answers(self, version: str, answers: Sequence[Mapping[str, Answer]]) -> None:
        counts = self._counts
        for clears, count in Counts(each.clears for found in answers for each in found.values()).items():
            self._answers.labels(version, str(clears).lower()).inc(count)
            counts[version, clears] += count
            self._share.labels(version).set(counts[version, True] / (counts[version, True] + counts[version, False]))
