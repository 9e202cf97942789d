"""What every request passes: the key, and the clock that /metrics shows.

What /metrics shows. No label holds a client's text.

What every request passes: the key, and the clock. Plain ASGI, which costs a request microseconds.
"""

import hmac
import os
import time
from collections import Counter as Counts
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deciderflow.models.answers import Answer
from deciderflow.serving.server.protocol import error_response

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


KEY_VARIABLE = "DECIDERFLOW_API_KEY"
OPEN_ROUTE = "/health"


class RequireKey:
    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app, self._key = app, os.fsencode(key)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] != OPEN_ROUTE:
            scheme, _, key = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(key.strip(), self._key):
                message = "Send the server's key, as `Authorization: Bearer KEY`."
                app = error_response(HTTPException(401, message, {"WWW-Authenticate": "Bearer"}))
        await app(scope, receive, send)


class CountRequests:
    def __init__(self, app: ASGIApp, metrics: ServerMetrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.count_request(route, status, time.perf_counter() - started)
